//! The review's answers for the past 7, 30 and 90 days, imported history included.

use jiff::tz::TimeZone;
use landfall_app::Call;
use landfall_app::access::policy::Viewer;
use landfall_app::use_cases::review::recent_reviews;
use landfall_app::use_cases::sessions::time_zone;
use landfall_predictor::review::{Period, Review};

use super::metric_set::{MetricSet, owner, seconds};

const MAX_CAUSES: usize = 20;
const MAX_CHANGES: usize = 10;

pub fn write(metrics: &mut MetricSet, call: &Call<Viewer>) {
    let ((days, reviews), zone) = (recent_reviews(call), time_zone(call));
    let Some(longest) = reviews.last() else { return };
    let help = "The start of the last day that the review's windows cover.";
    metrics.single("review_last_day_timestamp_seconds", help, midnight(longest.period.to, &zone));
    let help = "SLAs met and missed in each week of 90 days, named by its Monday.";
    let weekly = metrics.gauge("review_weekly_outcomes", help, ["week", "owner", "result"]);
    for record in &longest.owners {
        for week in record.weeks.iter().filter(|week| week.share_met().is_some()) {
            let (monday, owner) = (week.monday.to_string(), owner(&record.owner));
            weekly.add([&monday, owner, "met"], week.met as f64);
            weekly.add([&monday, owner, "missed"], week.missed as f64);
        }
    }
    let windows = days.map(|days| format!("{days}d"));
    let windows: Vec<(&str, &Review)> = windows.iter().map(String::as_str).zip(&*reviews).collect();
    write_owners(metrics, &windows);
    write_rankings(metrics, &windows);
    write_promises(metrics, &windows, &zone);
}

fn write_owners(metrics: &mut MetricSet, windows: &[(&str, &Review)]) {
    let outcomes =
        metrics.gauge("review_outcomes", "SLAs met and missed.", ["window", "owner", "result"]);
    let help = "Misses that an owner's tasks caused, of its own SLAs and of others'.";
    let caused = metrics.gauge("review_misses_caused", help, ["window", "owner", "of"]);
    let help = "The median time to acknowledge and to mend what caused a miss.";
    let response = metrics.gauge("review_response_seconds", help, ["window", "owner", "step"]);
    for &(window, review) in windows {
        for record in &review.owners {
            let (owner, to_others) = (owner(&record.owner), record.caused_to_others);
            outcomes.add([window, owner, "met"], record.met as f64);
            outcomes.add([window, owner, "missed"], record.missed as f64);
            caused.add([window, owner, "own"], (record.caused - to_others) as f64);
            caused.add([window, owner, "others"], to_others as f64);
            let steps =
                [("acknowledge", record.acknowledge_seconds), ("mend", record.mend_seconds)];
            for (step, took) in steps.into_iter().filter_map(|(step, took)| Some((step, took?))) {
                response.add([window, owner, step], took);
            }
        }
    }
}

fn write_rankings(metrics: &mut MetricSet, windows: &[(&str, &Review)]) {
    let help = "Misses by cause and its owner, for the commonest causes.";
    let causes = metrics.gauge("review_cause_misses", help, ["window", "cause", "owner"]);
    let help = "The misses that one change would have saved, for the best changes.";
    let saved = metrics.gauge("review_saved_misses", help, ["window", "change"]);
    for &(window, review) in windows {
        for record in review.causes.iter().take(MAX_CAUSES) {
            let cause = record.cause.describe().replace('`', "");
            causes.add([window, &cause, owner(&record.cause.owner)], record.missed as f64);
        }
        for saving in review.improvements.savings.iter().take(MAX_CHANGES) {
            let change = saving.improvement.describe().replace('`', "");
            saved.add([window, &change], saving.saved as f64);
        }
    }
}

fn write_promises(metrics: &mut MetricSet, windows: &[(&str, &Review)], zone: &TimeZone) {
    let labels = ["window", "workflow", "task", "owner"];
    let help = "How much later than its deadline an SLA would hold on 95% of nights.";
    let shortfalls = metrics.gauge("review_deadline_shortfall_seconds", help, labels);
    let help = "The day on which a drifting SLA's usual landing will pass its deadline.";
    let crossings = metrics.gauge("review_drift_crossing_timestamp_seconds", help, labels);
    for &(window, review) in windows {
        for promise in &review.promises {
            let labels = [window, &promise.workflow, &promise.task, owner(&promise.owner)];
            if let Some(shortfall) = promise.shortfall() {
                shortfalls.add(labels, shortfall.as_seconds());
            }
            if let Some(drift) = &promise.drift {
                crossings.add(labels, midnight(drift.crosses_on, zone));
            }
        }
    }
}

fn midnight(date: jiff::civil::Date, zone: &TimeZone) -> f64 {
    seconds(Period::ending(date, 1).bounds(zone)[0])
}
