//! `landfall explain`: why a task lands when it does, and what would help.

use anyhow::anyhow;
use clap::Args;
use landfall_predictor::study::Study;

use crate::failure::{BadInput, Failure};
use crate::forecast_table::printable;
use crate::prediction_text::{Clock, diagnosis};
use crate::scene_arguments::{ReportFormat, SceneArguments};
use crate::time_arguments;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    scene: SceneArguments,
    /// The task to explain [default: the SLA with the most at stake]
    #[arg(long, value_name = "WORKFLOW/TASK")]
    task: Option<String>,
    /// The tick of its run [default: the earliest in which it has not succeeded]
    #[arg(long, value_name = "TIME", requires = "task")]
    tick: Option<String>,
    #[arg(long, value_enum, default_value_t = ReportFormat::Table)]
    format: ReportFormat,
}

pub fn run(arguments: Arguments) -> Result<(), Failure> {
    let loaded = arguments.scene.load()?;
    let tick = arguments.tick.map(|it| time_arguments::moment("--tick", &it, &loaded.zone));
    let tick = tick.transpose()?;
    let mut past = loaded.past();
    let (scene, models) = past.scene(loaded.at, loaded.horizon).bad_input()?;
    let asked = arguments.task.map(|name| {
        scene.open_instance(&name, tick).ok_or_else(|| {
            let name = printable(&name);
            anyhow!("`{name}` is no `workflow/task` that has yet to succeed within the horizon")
        })
    });
    let asked = asked.transpose().bad_input()?;
    let study = Study::new(&scene, models, loaded.sampling).bad_input()?;
    let clock = Clock { as_of: loaded.at, zone: &loaded.zone };
    arguments.format.print(&study.diagnose(&study.forecast(), asked), |it| diagnosis(it, clock))
}
