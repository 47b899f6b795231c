//! A running attempt, and how its process outcome becomes a result.

use std::path::PathBuf;
use std::time::Duration;

use jiff::SignedDuration;
use landfall_connections::Masker;
use landfall_runner::{Launch, ProcessOutcome, Usage};
use nix::sys::signal::Signal;

use crate::log::Log;
use crate::outputs::{self, OutputFile};
use crate::{Attempt, AttemptResult, Outcome, built_in};

pub struct LiveAttempt {
    pub log: Log,
    pub output: OutputFile,
    timeout: Duration,
    is_built_in: bool,
}

impl LiveAttempt {
    pub fn new(
        attempt: &Attempt,
        launch: &Launch,
        masker: Masker,
        output: PathBuf,
        is_built_in: bool,
    ) -> Self {
        Self {
            log: Log::new(attempt.log_cap, masker),
            output: OutputFile {
                path: output,
                owner: launch.account.as_ref().map(|account| account.uid),
            },
            timeout: attempt.timeout.unwrap_or_default(),
            is_built_in,
        }
    }

    pub fn finish(
        self,
        process_outcome: ProcessOutcome,
        usage: Usage,
        is_stopping: bool,
    ) -> AttemptResult {
        let mut ended = AttemptResult { usage, ..self.describe(process_outcome, is_stopping) };
        let masker = self.log.masker();
        if self.is_built_in {
            let written = self.output.take(built_in::MAX_REPORT_BYTES).unwrap_or_default();
            // Without a report, as after a crash, the process outcome is the result.
            if let Ok(report) = serde_json::from_str::<built_in::JobReport>(&written) {
                report.merge_into(&mut ended, masker);
            }
        } else {
            let written =
                self.output.take(outputs::MAX_OUTPUT_BYTES).map_err(|error| error.to_string());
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

    fn describe(&self, process_outcome: ProcessOutcome, is_stopping: bool) -> AttemptResult {
        let failed = |reason| AttemptResult::new(Outcome::Failed, reason);
        match process_outcome {
            ProcessOutcome::Exited(0) => {
                AttemptResult { exit_status: Some(0), ..AttemptResult::new(Outcome::Succeeded, "") }
            }
            ProcessOutcome::Exited(status) => {
                let meaning = match status {
                    126 => " (a command could not be run: is it executable?)",
                    127 => " (a command was not found)",
                    _ => "",
                };
                let reason = format!("exited with status {status}{meaning}");
                AttemptResult { exit_status: Some(status), ..failed(reason) }
            }
            ProcessOutcome::Signalled(number) => failed(match Signal::try_from(number) {
                Ok(Signal::SIGKILL) => "ended by SIGKILL, perhaps for lack of memory".to_owned(),
                Ok(signal) => format!("ended by {signal}"),
                Err(_) => format!("ended by signal {number}"),
            }),
            ProcessOutcome::NotStarted(reason) => failed(reason),
            ProcessOutcome::Killed => AttemptResult::new(Outcome::Killed, "killed on request"),
            ProcessOutcome::TimedOut => {
                let timeout = SignedDuration::try_from(self.timeout).unwrap_or(SignedDuration::MAX);
                AttemptResult::new(Outcome::TimedOut, format!("timed out after {timeout:#}"))
            }
            ProcessOutcome::Abandoned if is_stopping => {
                AttemptResult::new(Outcome::Lost, "the worker stopped")
            }
            ProcessOutcome::Abandoned => {
                AttemptResult::new(Outcome::Lost, "the worker's lease ran out")
            }
        }
    }
}
