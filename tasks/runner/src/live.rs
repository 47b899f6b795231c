//! A running attempt: builds its process, and turns the outcome into a result.

use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::SignedDuration;
use landfall_model::state::AttemptStatus;
use landfall_spec::{
    Attempt, AttemptResult, JobReport, MAX_ARTIFACT_BYTES, ProcessSpec, SharedProcess, Usage,
};
use nix::sys::signal::Signal;

use crate::OutputFile;
use crate::account::Account;
use crate::environment::{Variables, task_variables};
use crate::log::Log;
use crate::protocol::{Launch, ProcessOutcome};
use crate::shared::SharedLaunch;

/// Large enough for the largest preview or two of the largest artifacts, with their escapes.
const MAX_REPORT_BYTES: usize = 4 * MAX_ARTIFACT_BYTES;

pub struct LiveAttempt {
    pub log: Log,
    pub output: OutputFile,
    timeout: Duration,
    is_built_in: bool,
}

impl LiveAttempt {
    /// Builds the process to launch, and any that it shares. The error message is masked.
    pub fn prepare(
        attempt: &Attempt,
        inherited: &Variables,
        output: PathBuf,
    ) -> Result<(Self, Launch, Option<SharedLaunch>), String> {
        let account = attempt.account.as_deref().map(Account::named).transpose();
        let account = account.map_err(|error| attempt.masker.mask(&error.to_string()))?.flatten();
        let (mut process, masker) = attempt.prepare(&|source, base| match &account {
            Some(account) => account.with_file_permissions(|| source.read(base)),
            None => source.read(base),
        })?;
        // The spawner has a working directory of its own.
        let folder = std::path::absolute(&attempt.folder).map_err(|error| error.to_string())?;
        let launch = |process: ProcessSpec, output: &Path, timeout| {
            let env = task_variables(inherited, account.as_ref(), process.env, output);
            Ok::<_, String>(Launch {
                id: attempt.id,
                program: process.program,
                arguments: process.arguments,
                env: env.map_err(|reason| masker.mask(&reason))?.into_iter().collect(),
                folder: folder.clone().into(),
                input: process.input,
                account: account.clone(),
                timeout,
                grace: attempt.grace,
            })
        };
        let shared = process.shared.take().map(|shared| {
            let (SharedProcess { key, process }, scratch) = (*shared, output.with_extension("d"));
            launch(process, &scratch, None).map(|launch| SharedLaunch { key, launch, scratch })
        });
        let (shared, is_built_in) = (shared.transpose()?, process.is_built_in);
        let launch = launch(process, &output, attempt.timeout)?;
        let live = Self {
            log: Log::new(attempt.log_cap, masker),
            output: OutputFile { path: output, owner: account.map(|account| account.uid) },
            timeout: attempt.timeout.unwrap_or_default(),
            is_built_in,
        };
        Ok((live, launch, shared))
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
            let written = self.output.take(MAX_REPORT_BYTES).unwrap_or_default();
            // Without a report, as after a crash, the process outcome is the result.
            if let Ok(report) = serde_json::from_str::<JobReport>(&written) {
                report.merge_into(&mut ended, masker);
            }
        } else {
            match self.output.take_outputs(masker) {
                _ if ended.outcome != AttemptStatus::Success => {}
                Ok(outputs) => {
                    ended.rows = outputs.get("rows").and_then(|rows| rows.parse().ok());
                    ended.outputs = outputs;
                }
                Err(reason) => (ended.outcome, ended.reason) = (AttemptStatus::Failed, reason),
            }
        }
        ended.reason = masker.mask(&ended.reason);
        ended
    }

    fn describe(&self, process_outcome: ProcessOutcome, is_stopping: bool) -> AttemptResult {
        let failed = |reason| AttemptResult::new(AttemptStatus::Failed, reason);
        match process_outcome {
            ProcessOutcome::Exited(0) => AttemptResult {
                exit_status: Some(0),
                ..AttemptResult::new(AttemptStatus::Success, "")
            },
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
            ProcessOutcome::Killed => {
                AttemptResult::new(AttemptStatus::Cancelled, "killed on request")
            }
            ProcessOutcome::TimedOut => {
                let timeout = SignedDuration::try_from(self.timeout).unwrap_or(SignedDuration::MAX);
                AttemptResult::new(AttemptStatus::TimedOut, format!("timed out after {timeout:#}"))
            }
            ProcessOutcome::Abandoned if is_stopping => {
                AttemptResult::new(AttemptStatus::Lost, "the worker stopped")
            }
            ProcessOutcome::Abandoned => {
                AttemptResult::new(AttemptStatus::Lost, "the worker's lease ran out")
            }
        }
    }
}
