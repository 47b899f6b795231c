//! Runs the copy of a `sync` or `binlog` task.

use std::cell::RefCell;

use landfall_spec::tasks::sync::SyncJob;
use landfall_spec::transfer::Replication;
use landfall_spec::{JobReport, Preview, PreviewColumn};

use super::report::save_checkpoint;
use crate::binlog::replicate;
use crate::{Hooks, JobContext, JobSummary, Result, copy_rows};

pub async fn run(job: &SyncJob, context: &JobContext, report: &mut JobReport) -> Result<()> {
    let check = job.check.as_ref().map(|check| {
        |summary: &JobSummary| {
            let JobSummary { rows, bad_count, first_row, .. } = summary;
            check.with("bad_rows", *bad_count).apply(*rows, *rows, first_row)
        }
    });
    let mut summary = JobSummary::default();
    let shared = RefCell::new(&mut *report);
    let save = |mark| save_checkpoint(&mut shared.borrow_mut(), mark);
    let hooks = Hooks { check: check.as_ref().map(|check| check as _), save_checkpoint: &save };
    let copied = copy_rows(&job.transfer, context, hooks, &mut summary).await;
    fill_report(report, summary, copied)
}

pub async fn run_binlog(
    job: &Replication,
    context: &JobContext,
    report: &mut JobReport,
) -> Result<()> {
    let mut summary = JobSummary::default();
    let copied = replicate(job, context, &mut summary).await;
    fill_report(report, summary, copied)
}

/// Reports what a copy did, even if it failed.
fn fill_report(report: &mut JobReport, summary: JobSummary, copied: Result<()>) -> Result<()> {
    let JobSummary { rows, bytes, bad_count, bad_rows, checkpoint: mark, outputs, .. } = summary;
    report.outputs = outputs;
    if bad_count > 0 {
        let columns = ["reason", "row"]
            .map(|name| PreviewColumn { name: name.to_owned(), is_numeric: false });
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
