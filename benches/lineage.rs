//! The cost of lineage: `validate` on 60,000 tasks, nine in ten of them SQL with text of its own.
//!
//!     cargo bench --bench lineage
//!
//! With `BASELINE` set to the path of an earlier `landfall`, it also compares the two.

mod targets;

use std::ffi::OsStr;
use std::fmt::Write as _;
use std::fs;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::Instant;

use anyhow::{Result, ensure};

use targets::Targets;

const LANDFALL: &str = env!("CARGO_BIN_EXE_landfall");
const TASKS_PER_WORKFLOW: usize = 20;
const SETTINGS: &str =
    "connections: {mart: {url: 'postgres://etl@db/mart'}, hive: {url: 'hive2://hive:10000'}}";

fn main() -> Result<ExitCode> {
    let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let [small, large] = ["small", "large"].map(|name| scratch.path().join(name));
    write_project(&small, 6000)?;
    write_project(&large, 60_000)?;
    let mut targets = Targets::default();
    let seconds = validate(LANDFALL.as_ref(), &large)?;
    let growth = seconds / validate(LANDFALL.as_ref(), &small)?;
    let text =
        format!("60,000 tasks: {seconds:.2} s, {growth:.1} times that of 6,000 (at most 13)");
    targets.check(text, growth <= 13.0);
    if let Some(baseline) = std::env::var_os("BASELINE") {
        let ratio = seconds / validate(&baseline, &large)?;
        targets.check(format!("{ratio:.2} times the baseline (at most 2)"), ratio <= 2.0);
    }
    Ok(targets.status())
}

/// Each task joins a table that it needs with one further upstream, or with one that it forgot.
fn write_project(folder: &Path, tasks: usize) -> Result<()> {
    fs::create_dir_all(folder.join("workflows"))?;
    fs::write(folder.join("landfall.yaml"), SETTINGS)?;
    let name = |task: usize| format!("w{}/t{task}", task / TASKS_PER_WORKFLOW);
    for workflow in 0..tasks / TASKS_PER_WORKFLOW {
        let mut text = "schedule: '0 1 * * *'\ntasks:\n".to_owned();
        for task in (workflow * TASKS_PER_WORKFLOW..).take(TASKS_PER_WORKFLOW) {
            if task % 10 == 0 {
                writeln!(text, "  t{task}:\n    shell: ./load.sh {task}")?;
                continue;
            }
            let (parent, other) = (task / 2, task / if task % 50 == 1 { 3 } else { 4 });
            let (kind, connection, verb) = match workflow % 2 {
                0 => ("sql", "mart", "INTO"),
                _ => ("hive", "hive", "OVERWRITE TABLE"),
            };
            writeln!(
                text,
                "  t{task}:
    needs: [{}, {}]
    {kind}:
      connection: {connection}
      query: |
        INSERT {verb} dw.t{task}
        SELECT o.shop_id, u.region, count(*) AS orders, sum(o.amount * {task}) AS amount,
               max(CASE WHEN o.status = 'paid' THEN o.paid_at END) AS last_paid
        FROM dw.t{parent} o
        LEFT JOIN (SELECT id, region FROM dw.t{other} WHERE is_active) u ON u.id = o.user_id
        WHERE o.ds = '{{{{ ds }}}}' AND o.kind IN (1, 2, 3)
        GROUP BY o.shop_id, u.region",
                name(parent),
                name(task - 1),
            )?;
        }
        fs::write(folder.join(format!("workflows/w{workflow}.yaml")), text)?;
    }
    Ok(())
}

/// Returns the best seconds of three tries.
fn validate(program: &OsStr, project: &Path) -> Result<f64> {
    let mut best = f64::INFINITY;
    for _ in 0..3 {
        let began = Instant::now();
        let output = Command::new(program).arg("validate").arg(project).output()?;
        best = best.min(began.elapsed().as_secs_f64());
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
    Ok(best)
}
