//! An attempt whose process has been ordered, and how its end is put into words.

use std::path::PathBuf;
use std::time::Duration;

use jiff::SignedDuration;
use landfall_connections::Masker;
use landfall_spawner::{Ending, Launch, Usage};
use nix::sys::signal::Signal;

use crate::log::Log;
use crate::outputs::{self, OutputFile};
use crate::{Attempt, Ended, Outcome, built_in};

pub struct Live {
    pub log: Log,
    pub output: OutputFile,
    timeout: Duration,
    is_built_in: bool,
}

impl Live {
    pub fn new(
        attempt: &Attempt,
        launch: &Launch,
        masker: Masker,
        output: PathBuf,
        is_built_in: bool,
    ) -> Self {
        Self {
            log: Log::new(attempt.log_cap, masker),
            output: OutputFile { path: output, owner: launch.account.as_ref().map(|it| it.uid) },
            timeout: attempt.timeout.unwrap_or_default(),
            is_built_in,
        }
    }

    pub fn conclude(self, ending: Ending, usage: Usage, is_stopping: bool) -> Ended {
        let mut ended = Ended { usage, ..self.describe(ending, is_stopping) };
        let masker = self.log.masker();
        if self.is_built_in {
            let written = self.output.take(built_in::LARGEST_REPORT).unwrap_or_default();
            // Without a report, as after a crash, how the process ended says it all.
            if let Ok(report) = serde_json::from_str::<built_in::Report>(&written) {
                report.complete(&mut ended, masker);
            }
        } else {
            let written = self.output.take(outputs::LIMIT).map_err(|error| error.to_string());
            match written.and_then(|text| outputs::parse(&text, masker)) {
                _ if ended.outcome != Outcome::Succeeded => {}
                Ok(outputs) => {
                    ended.rows = outputs.get("rows").and_then(|rows| rows.parse().ok());
                    ended.outputs = outputs;
                }
                Err(cause) => {
                    ended.outcome = Outcome::Failed;
                    ended.reason = format!("cannot use the outputs in $LANDFALL_OUTPUT: {cause}");
                }
            }
        }
        ended.reason = masker.mask(&ended.reason);
        ended
    }

    fn describe(&self, ending: Ending, is_stopping: bool) -> Ended {
        let failed = |reason| Ended::new(Outcome::Failed, reason);
        match ending {
            Ending::Exited(0) => {
                Ended { exit_status: Some(0), ..Ended::new(Outcome::Succeeded, "") }
            }
            Ending::Exited(status) => {
                let meaning = match status {
                    126 => " (a command could not be run: is it executable?)",
                    127 => " (a command was not found)",
                    _ => "",
                };
                let reason = format!("exited with status {status}{meaning}");
                Ended { exit_status: Some(status), ..failed(reason) }
            }
            Ending::Signalled(number) => failed(match Signal::try_from(number) {
                Ok(Signal::SIGKILL) => "ended by SIGKILL, perhaps for lack of memory".to_owned(),
                Ok(signal) => format!("ended by {signal}"),
                Err(_) => format!("ended by signal {number}"),
            }),
            Ending::NotStarted(reason) => failed(reason),
            Ending::Killed => Ended::new(Outcome::Killed, "killed on request"),
            Ending::TimedOut => {
                let timeout = SignedDuration::try_from(self.timeout).unwrap_or(SignedDuration::MAX);
                Ended::new(Outcome::TimedOut, format!("timed out after {timeout:#}"))
            }
            Ending::Abandoned if is_stopping => Ended::new(Outcome::Lost, "the worker stopped"),
            Ending::Abandoned => Ended::new(Outcome::Lost, "the worker's lease ran out"),
        }
    }
}
