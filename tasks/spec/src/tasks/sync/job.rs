//! Runs a `sync` task's copy, in the task's own process.

use std::cell::RefCell;

use landfall_connectors::{Hooks, JobContext, JobSummary, Transfer};
use serde::{Deserialize, Serialize};

use crate::built_in::JobReport;
use crate::tasks::sql::check::Check;
use crate::{Column, Preview};

#[derive(Serialize, Deserialize)]
pub(crate) struct SyncJob {
    pub(super) transfer: Transfer,
    pub(super) check: Option<Check>,
}

impl SyncJob {
    pub async fn run(&self, context: &JobContext, report: &mut JobReport) -> Result<(), String> {
        let check = self.check.as_ref().map(|check| {
            |summary: &JobSummary| {
                let JobSummary { rows, bad_count, first_row, .. } = summary;
                check.with("bad_rows", *bad_count).apply(*rows, *rows, first_row)
            }
        });
        let mut summary = JobSummary::default();
        let shared = RefCell::new(&mut *report);
        let save_checkpoint = |mark| shared.borrow_mut().save_checkpoint(mark);
        let hooks = Hooks {
            check: check.as_ref().map(|check| check as _),
            save_checkpoint: &save_checkpoint,
        };
        let copied = self.transfer.run(context, hooks, &mut summary).await;
        fill_report(report, summary, copied)
    }
}

/// Reports what a copy did, even if it failed.
pub(crate) fn fill_report(
    report: &mut JobReport,
    summary: JobSummary,
    copied: Result<(), String>,
) -> Result<(), String> {
    let JobSummary { rows, bytes, bad_count, bad_rows, checkpoint: mark, outputs, .. } = summary;
    report.outputs = outputs;
    if bad_count > 0 {
        let columns =
            ["reason", "row"].map(|name| Column { name: name.to_owned(), is_numeric: false });
        let rows = bad_rows
            .into_iter()
            .map(|bad| [bad.reason, bad.row].map(|text| Some(text.replace('\0', "\u{fffd}"))));
        let rows = rows.map(Vec::from).collect();
        report.preview = Some(Preview { columns: columns.into(), rows, total_rows: bad_count });
        report.outputs.insert("bad_rows".to_owned(), bad_count.to_string());
    }
    copied?;
    report.record_counts(Some(rows), Some(bytes));
    report.mark = mark;
    Ok(())
}
