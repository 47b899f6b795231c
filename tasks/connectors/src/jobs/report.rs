//! Writes a job's report to the `LANDFALL_OUTPUT` file for the runner.

use std::io;

use landfall_spec::JobReport;

use crate::Result;

pub fn write_report(report: &JobReport) -> io::Result<()> {
    let path = std::env::var_os("LANDFALL_OUTPUT")
        .ok_or(io::Error::other("LANDFALL_OUTPUT is not set"))?;
    std::fs::write(path, serde_json::to_vec(report)?)
        .map_err(|cause| io::Error::other(format!("cannot write the report: {cause}")))
}

/// Reports a checkpoint immediately, in case the process is killed.
pub fn save_checkpoint(report: &mut JobReport, mark: String) -> Result<()> {
    (report.mark, report.is_mark_saved) = (Some(mark), true);
    write_report(report).map_err(|error| error.to_string())
}
