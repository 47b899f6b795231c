//! Routes for the forecast, its explanations and what-ifs.

use landfall_app::use_cases::forecast::{
    self, ForecastPage, ForecastQuery, Priority, PriorityQuery,
};
use landfall_app::use_cases::outcomes::{self, OutcomeQuery, SlaOutcome};
use landfall_app::use_cases::questions::{self, EstimateQuery, WhatIf, WhatIfPublished};
use landfall_app::use_cases::releases::MAX_UPLOAD_BYTES;
use landfall_app::use_cases::review::{self, ExplainRequest, Explained, ReviewQuery};
use landfall_app::use_cases::risks::{self, Risk, RiskQuery};
use landfall_app::{Page, Paging};
use landfall_predictor::explain::Estimate;
use landfall_predictor::review::Review;
use landfall_predictor::what_if::Comparison;

use crate::route::routes;

routes! {
    tag "forecast" {
        /// Forecast the unfinished instances and those scheduled within 24 hours
        get "/api/v1/forecast" => forecast::list_forecast, query(ForecastQuery), page(Paging)
            -> OK "By tick, then workflow": ForecastPage;

        /// List the forecast's priorities
        get "/api/v1/priorities" => forecast::list_priorities, query(PriorityQuery), page(Paging)
            -> OK "By tick, then workflow": Page<Priority>;

        /// List the SLAs that have landed or fallen due
        get "/api/v1/sla-outcomes" => outcomes::list_sla_outcomes, query(OutcomeQuery), page(Paging)
            -> OK "Latest deadline first": Page<SlaOutcome>;

        /// Review a period: SLAs met, causes of misses, changes that would help, and safe deadlines
        get "/api/v1/review" => review::get_review, query(ReviewQuery)
            -> OK "It may be up to an hour old, as `as_of` shows": Review;

        /// Explain a task's landing time, and what would help or would have saved its SLA
        get "/api/v1/explain" => review::explain, query(ExplainRequest)
            -> OK "As of the latest forecast, or of the records for a past run": Explained;

        /// Show the model, past error and factors behind a task's estimated duration
        get "/api/v1/estimate" => questions::get_estimate, query(EstimateQuery)
            -> OK "The estimate for an unfinished instance": Estimate;

        /// Compare the forecast before and after a change
        post "/api/v1/what-if" => questions::what_if, body(WhatIf)
            -> OK "Both use the same random samples. Nothing is changed": Comparison;

        /// Compare the forecast before and after publishing some files
        post "/api/v1/what-if/published" => questions::what_if_published, body(WhatIfPublished),
            limit(MAX_UPLOAD_BYTES)
            -> OK "Both use the same random samples. Nothing is published": Comparison;

        /// List what is likely to go wrong, and the SLAs that it endangers
        get "/api/v1/risks" => risks::list_risks, query(RiskQuery), page(Paging)
            -> OK "The most at stake first": Page<Risk>;
    }
}
