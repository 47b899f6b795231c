//! `landfall risks`: what is likely to go wrong, and which SLAs that endangers.

use clap::Args;
use landfall_predictor::forecast::forecast;
use landfall_predictor::risk::{Risk, risks};

use crate::failure::{BadInput, Failure};
use crate::forecast_arguments::{ForecastArguments, ReportFormat};
use crate::live_forecast;
use crate::prediction_text::{Clock, risk_list};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    options: ForecastArguments,
    #[arg(long, value_enum, default_value_t = ReportFormat::Table)]
    format: ReportFormat,
}

pub fn run(arguments: Arguments) -> Result<(), Failure> {
    if let Some(remote) = arguments.options.service()? {
        let client = remote.connect()?;
        let zone = live_forecast::zone(&client)?;
        let risks = client.list::<Risk>(&["risks"], &(), None)?.items;
        let clock = Clock { as_of: landfall_engine::now(), zone: &zone };
        return arguments.format.print(&risks, |risks| risk_list(risks, clock));
    }
    let loaded = arguments.options.load()?;
    let mut replay = loaded.replay();
    let (input, models) = replay.input_at(loaded.at, loaded.horizon).bad_input()?;
    let forecast = forecast(&input, models, loaded.sampling).bad_input()?;
    let clock = Clock { as_of: loaded.at, zone: &loaded.zone };
    arguments.format.print(&risks(&input, models, &forecast), |risks| risk_list(risks, clock))
}
