//! The synthetic warehouse, as a project with imported history.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context as _, Result, ensure};

/// Writes the project, and moves its history to `history`.
pub fn make(project: &Path, history: &Path, tasks: &str, days: &str) -> Result<()> {
    let tool = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/tools/warehouse.py");
    let shape = ["--tasks", tasks, "--days", days];
    run(Command::new("python3").arg(tool).arg("make").arg(project).args(shape))?;
    Ok(fs::rename(project.join("history.csv"), history)?)
}

pub fn import(program: &str, project: &Path, history: &Path) -> Command {
    let mut import = Command::new(program);
    import.arg("import").arg(project).arg("--history").arg(history);
    import
}

pub fn run(command: &mut Command) -> Result<()> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}
