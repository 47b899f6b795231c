//! Estimates how much memory to reserve for each task.

use std::collections::HashMap;

use landfall_model::state::AttemptStatus;
use landfall_scheduler::fan_out::split_item_name;
use landfall_store::{AttemptEnd, MemoryPeak};

const MIN_TRACKED_BYTES: u64 = 64 << 20;

/// Estimated peak memory in bytes, by workflow and task.
#[derive(Default)]
pub(crate) struct MemoryEstimates(HashMap<String, HashMap<String, u64>>);

impl MemoryEstimates {
    pub fn of(&self, workflow: &str, task: &str) -> u64 {
        self.0.get(workflow).and_then(|tasks| tasks.get(shared_name(task))).copied().unwrap_or(0)
    }

    /// Raises the estimate at once, or lowers it by up to 20% per success. Returns a row to store.
    pub fn update(&mut self, workflow: &str, task: &str, end: &AttemptEnd) -> Option<MemoryPeak> {
        let (current, measured) = (self.of(workflow, task), end.peak_memory?);
        let floor =
            if end.status == AttemptStatus::Success { current - current / 5 } else { current };
        let bytes =
            Some(measured.max(floor)).filter(|&bytes| bytes >= MIN_TRACKED_BYTES).unwrap_or(0);
        (bytes.abs_diff(current) > current / 20).then(|| {
            let peak = MemoryPeak {
                workflow: workflow.to_owned(),
                task: shared_name(task).to_owned(),
                bytes,
                noted_at: end.at,
            };
            self.extend([peak.clone()]);
            peak
        })
    }
}

/// The items of a list share one estimate, because an item may be new in every run.
fn shared_name(task: &str) -> &str {
    split_item_name(task).map_or(task, |(list, _)| list)
}

impl Extend<MemoryPeak> for MemoryEstimates {
    fn extend<I: IntoIterator<Item = MemoryPeak>>(&mut self, peaks: I) {
        for MemoryPeak { workflow, task, bytes, .. } in peaks {
            self.0.entry(workflow).or_default().insert(task, bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use landfall_model::time::Moment;

    use super::*;

    #[test]
    fn a_peak_rises_at_once_and_falls_slowly_with_successes() {
        let mut peaks = MemoryEstimates::default();
        let mut after = |status, mebibytes: u64| {
            let end = AttemptEnd::without_usage(status, Moment(0), None);
            peaks.update("w", "t", &AttemptEnd { peak_memory: Some(mebibytes << 20), ..end });
            peaks.of("w", "t") >> 20
        };
        assert_eq!(after(AttemptStatus::Success, 10), 0);
        assert_eq!(after(AttemptStatus::Failed, 1000), 1000);
        assert_eq!(after(AttemptStatus::Failed, 10), 1000);
        assert_eq!(after(AttemptStatus::Success, 10), 800);
        assert_eq!(after(AttemptStatus::Success, 790), 800);
    }
}
