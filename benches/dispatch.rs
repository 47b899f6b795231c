//! What the scheduler adds to the bare cost of starting processes, and what it uses when idle.
//!
//! Run it with `cargo bench --bench dispatch`. Each time is that of a whole `landfall run`, from
//! reading the project to its exit, on a new SQLite file under `target/` with full sync.

mod targets;

use std::fs;
use std::io::Write as _;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use targets::Targets;

const LANDFALL: &str = env!("CARGO_BIN_EXE_landfall");
const ROUNDS: usize = 5;
const CHAIN: usize = 400;
const FAN_OUT: usize = 4000;
const IDLE: Duration = Duration::from_secs(30);

fn main() -> ExitCode {
    println!("One write and fsync here takes {:.2} ms.", fsync_seconds() * 1000.0);
    let mut targets = Targets::default();

    let needs =
        |task: usize| task.checked_sub(1).map_or(String::new(), |previous| format!("t{previous}"));
    let shell_loop = format!("for i in $(seq {CHAIN}); do sh -c true; done");
    let (ours, bare) = compare(&workflow("bench", "", CHAIN, needs), &shell_loop);
    let text =
        format!("Chain of {CHAIN}: {ours:.2} s, shell loop {bare:.2} s, {:.1} times", ours / bare);
    targets.check(text + " (at most 2.5)", ours / bare <= 2.5);

    let xargs = format!("seq {FAN_OUT} | xargs -P16 -n1 sh -c true");
    let (ours, bare) = compare(&workflow("bench", "", FAN_OUT, |_| String::new()), &xargs);
    let share = 100.0 * bare / ours;
    let text =
        format!("Fan-out of {FAN_OUT}: {ours:.2} s, xargs {bare:.2} s, {share:.0}% of its rate");
    targets.check(text + " (at least 75%)", share >= 75.0);

    for (workflows, limit) in [(1, 30.0), (350, 50.0)] {
        let ([mebibytes, private], percent) = idle(workflows);
        let text = format!(
            "Idle with {} tasks a day: {mebibytes:.0} MiB, {private:.0} of them not mapped from files, {percent:.2}% of a core",
            workflows * 20
        );
        targets.check(
            format!("{text} (under {limit} MiB and 1%)"),
            mebibytes < limit && percent < 1.0,
        );
    }
    targets.status()
}

fn workflow(name: &str, keys: &str, tasks: usize, needs: impl Fn(usize) -> String) -> String {
    let task = |task| format!("  t{task}: {{shell: 'true', needs: [{}]}}\n", needs(task));
    format!("name: {name}\n{keys}\ntasks:\n{}", (0..tasks).map(task).collect::<String>())
}

/// Creates a project under `target/`, since `/tmp` may be in memory and make fsync free.
fn project(workflows: &[String]) -> TempDir {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    fs::create_dir(folder.path().join("workflows")).unwrap();
    fs::write(folder.path().join("landfall.yaml"), "").unwrap();
    for (number, text) in workflows.iter().enumerate() {
        fs::write(folder.path().join(format!("workflows/{number}.yaml")), text).unwrap();
    }
    folder
}

/// Returns the median seconds of the workflow and of the script, run alternately.
fn compare(workflow: &str, script: &str) -> (f64, f64) {
    let (mut ours, mut bare) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let folder = project(&[workflow.to_owned()]);
        ours.push(seconds(
            command(LANDFALL, folder.path()).args(["run", "bench", "--slots", "16"]),
        ));
        bare.push(seconds(command("sh", folder.path()).args(["-c", script])));
    }
    (median(ours), median(bare))
}

/// Clears the environment, since Cargo's library path slows each process start.
fn command(program: &str, folder: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", "/usr/bin:/bin").current_dir(folder).stderr(Stdio::null());
    command
}

fn seconds(command: &mut Command) -> f64 {
    let start = Instant::now();
    assert!(command.status().unwrap().success(), "{command:?} failed");
    start.elapsed().as_secs_f64()
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn fsync_seconds() -> f64 {
    let mut file = tempfile::tempfile_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let one = |_| {
        let start = Instant::now();
        file.write_all(&[1; 4096]).and_then(|()| file.sync_all()).unwrap();
        start.elapsed().as_secs_f64()
    };
    median((0..101).map(one).collect())
}

/// The resident and the anonymous memory, and the share of a core of `serve` and its spawner together.
fn idle(workflows: usize) -> ([f64; 2], f64) {
    let hour = (jiff::Timestamp::now().as_second() / 3600 + 12) % 24;
    let schedule = format!("schedule: '0 {hour} * * *'");
    let daily = |number: usize| {
        workflow(&format!("w{number}"), &schedule, 20, |task| match (task, number) {
            (0, 0) => String::new(),
            (0, _) => format!("w{}/t19", number / 2),
            _ => format!("t{}", (task - 1) / 2),
        })
    };
    let folder = project(&(0..workflows).map(daily).collect::<Vec<_>>());
    let mut serve = command(LANDFALL, folder.path());
    let mut serve = serve.args(["serve", "--listen", "127.0.0.1:0"]).spawn().unwrap();
    sleep(Duration::from_secs(5));
    let before = usage(serve.id());
    sleep(IDLE);
    let (kibibytes, cpu) = usage(serve.id());
    assert!(serve.try_wait().unwrap().is_none(), "serve stopped");
    serve.kill().and_then(|()| serve.wait()).unwrap();
    (kibibytes.map(|own| own / 1024.0), (cpu - before.1) / IDLE.as_secs_f64() * 100.0)
}

/// Resident and anonymous KiB, and CPU seconds of a process and its children.
fn usage(serve: u32) -> ([f64; 2], f64) {
    let (mut kibibytes, mut ticks) = ([0.0; 2], 0.0);
    for process in fs::read_dir("/proc").unwrap().flatten() {
        let read = |name| fs::read_to_string(process.path().join(name)).unwrap_or_default();
        let status = read("status");
        let field = |name: &str| -> Option<f64> {
            status.split_once(&format!("\n{name}:"))?.1.split_whitespace().next()?.parse().ok()
        };
        if [field("Pid"), field("PPid")].contains(&Some(serve.into())) {
            kibibytes[0] += field("VmRSS").unwrap();
            kibibytes[1] += field("RssAnon").unwrap();
            let stat = read("stat");
            let user_and_system =
                stat.rsplit_once(')').unwrap().1.split_whitespace().skip(11).take(2);
            ticks += user_and_system.map(|field| field.parse::<f64>().unwrap()).sum::<f64>();
        }
    }
    // Linux counts in hundredths of a second here, whatever its real clock rate.
    (kibibytes, ticks / 100.0)
}
