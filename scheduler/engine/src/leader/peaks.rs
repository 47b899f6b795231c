//! Learns how much memory to keep free for each task.

use std::collections::HashMap;

use landfall_store::{AttemptEnd, AttemptStatus, Peak};

/// Less is not worth keeping track of.
const LEAST: u64 = 64 << 20;

/// By workflow and task, in bytes.
#[derive(Default)]
pub(crate) struct Peaks(HashMap<String, HashMap<String, u64>>);

impl Peaks {
    pub fn of(&self, workflow: &str, task: &str) -> u64 {
        self.0.get(workflow).and_then(|tasks| tasks.get(task)).copied().unwrap_or(0)
    }

    /// It rises at once, and falls by at most a fifth with each success. Gives what to store.
    pub fn learn(&mut self, workflow: &str, task: &str, end: &AttemptEnd) -> Option<Peak> {
        let (known, measured) = (self.of(workflow, task), end.peak_memory?);
        let floor = if end.status == AttemptStatus::Success { known - known / 5 } else { known };
        let bytes = Some(measured.max(floor)).filter(|&bytes| bytes >= LEAST).unwrap_or(0);
        (bytes.abs_diff(known) > known / 20).then(|| {
            let peak = Peak {
                workflow: workflow.to_owned(),
                task: task.to_owned(),
                bytes,
                noted_at: end.at,
            };
            self.extend([peak.clone()]);
            peak
        })
    }
}

impl Extend<Peak> for Peaks {
    fn extend<I: IntoIterator<Item = Peak>>(&mut self, peaks: I) {
        for Peak { workflow, task, bytes, .. } in peaks {
            self.0.entry(workflow).or_default().insert(task, bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use landfall_scheduler::time::Moment;

    use super::*;

    #[test]
    fn a_peak_rises_at_once_and_falls_slowly_with_successes() {
        let mut peaks = Peaks::default();
        let mut after = |status, mebibytes: u64| {
            let end = AttemptEnd::bare(status, Moment(0), None);
            peaks.learn("w", "t", &AttemptEnd { peak_memory: Some(mebibytes << 20), ..end });
            peaks.of("w", "t") >> 20
        };
        assert_eq!(after(AttemptStatus::Success, 10), 0);
        assert_eq!(after(AttemptStatus::Failed, 1000), 1000);
        assert_eq!(after(AttemptStatus::Failed, 10), 1000);
        assert_eq!(after(AttemptStatus::Success, 10), 800);
        assert_eq!(after(AttemptStatus::Success, 790), 800);
    }
}
