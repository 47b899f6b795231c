//! The live forecast of the synthetic warehouse: how soon it starts, refreshes, shows a failure and
//! explains, and what it costs in memory and in the speed of dispatch.
//!
//!     BASELINE=path/to/landfall cargo bench --bench live [-- TASKS]
//!
//! The baseline is a build of the release 99e15cf. Without it, times are only printed.

mod refreshes;
mod service;
mod targets;
mod warehouse;

use std::fs;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use jiff::Timestamp;
use serde_json::{Value, json};

use refreshes::{forecast_metric, median_and_worst, wait_for_forecast, wait_for_review};
use service::{LANDFALL, Service, mebibytes, wait_until};
use targets::Targets;
use warehouse::run;

const DAYS: &str = "30";
const ROUNDS: usize = 3;
const CHAIN: usize = 400;
const GATES: [&str; 3] = ["a", "b", "c"];
/// More than the warehouse's pools allow. With the default 16, one night would take weeks.
const SLOTS: &[&str] = &["--slots", "2000"];

/// In seconds, but for the peaks.
#[derive(Default)]
struct Figures {
    restarts: Vec<f64>,
    explanations: Vec<f64>,
    /// From a failure to the forecast and the alert that show it.
    failures: Vec<f64>,
    /// From a failure to the forecast that has simulated it.
    simulated: Vec<f64>,
    refreshes: Vec<f64>,
    /// The refreshes that follow the failures which start a chain.
    refreshes_beside_chain: Vec<f64>,
    chains: Vec<f64>,
    /// In MiB.
    peak: f64,
    /// In MiB, during the review that a scrape starts. The baseline has none.
    review_peak: f64,
}

/// A run whose three gates fail when their pipes are written to. Each has an SLA behind it, and the
/// first also a chain of tasks.
struct Probe<'a> {
    service: &'a Service,
    folder: &'a Path,
    round: usize,
    run: i64,
}

fn main() -> Result<ExitCode> {
    let size =
        std::env::args().find(|argument| argument.parse::<u32>().is_ok()).unwrap_or("60000".into());
    let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let folder = scratch.path();
    let [project, empty, history] = ["night", "empty", "past.csv"].map(|name| folder.join(name));
    warehouse::make(&project, &history, &size, DAYS)?;
    fs::create_dir_all(empty.join("workflows"))?;
    fs::write(empty.join("landfall.yaml"), "")?;
    for round in 0..=ROUNDS {
        run(Command::new("mkfifo").args(GATES.map(|gate| folder.join(format!("{gate}{round}")))))?;
        for project in [&project, &empty] {
            fs::write(
                project.join(format!("workflows/probe{round}.yaml")),
                workflow(folder, round),
            )?;
        }
    }
    let mut alone = Figures::default();
    let service = Service::start(LANDFALL, &empty, SLOTS)?;
    Probe::start(&service, folder, 0..ROUNDS)?
        .iter()
        .try_for_each(|probe| probe.measure(&mut alone))?;
    drop(service);

    println!("{size} tasks a day, {DAYS} days of synthetic history");
    let baseline = match std::env::var("BASELINE") {
        Ok(program) => Some(measure(&program, &project, &history)?.0),
        Err(_) => None,
    };
    let (ours, service) = measure(LANDFALL, &project, &history)?;
    let mut targets = Targets::default();
    let mut compare = |name: &str, of: fn(&Figures) -> &Vec<f64>, limit: f64| {
        let (median, worst) = median_and_worst(of(&ours));
        let text = format!("{name}: {median:.2} s, at worst {worst:.2} s");
        let Some((earlier, earlier_worst)) = baseline.as_ref().map(|own| median_and_worst(of(own)))
        else {
            return println!("{text}");
        };
        let text = format!("{text}; the baseline {earlier:.2} and {earlier_worst:.2} s");
        targets.check(
            format!("{text}; {:.2} of its median (at most {limit})", median / earlier),
            median <= limit * earlier,
        );
    };
    compare("A failure, to its forecast and alert", |own| &own.failures, 0.1);
    compare("A refresh", |own| &own.refreshes, 0.5);
    compare("A restart, to the first forecast", |own| &own.restarts, 0.2);
    compare("An explanation", |own| &own.explanations, 0.1);
    let beside_chain = median_and_worst(&ours.refreshes_beside_chain).0;
    println!("A refresh beside the chain: {beside_chain:.2} s");
    println!(
        "A failure, to the forecast that simulates it: {:.2} s",
        median_and_worst(&ours.simulated).0
    );
    let (beside, alone) = (median_and_worst(&ours.chains).0, median_and_worst(&alone.chains).0);
    let text =
        format!("A chain of {CHAIN} meanwhile: {beside:.2} s, in an empty project {alone:.2} s");
    targets.check(text + " (at most 1.5 times)", beside <= 1.5 * alone);
    baseline.inspect(|own| println!("The baseline's peak memory: {:.0} MiB", own.peak));
    targets.check(format!("Peak memory: {:.0} MiB (at most 400)", ours.peak), ours.peak <= 400.0);
    let text = format!("Peak memory during a review: {:.0} MiB (at most 400)", ours.review_peak);
    targets.check(text, ours.review_peak <= 400.0);

    let (slowed, usual) = (
        refresh_beside_a_question(&service, folder)?,
        median_and_worst(&ours.refreshes_beside_chain).1,
    );
    let text = format!("A refresh beside an explanation with remedies: {slowed:.2} s");
    targets.check(text + " (at most 1.2 times the worst other)", slowed <= 1.2 * usual);
    Ok(targets.status())
}

/// Starts from an empty store, and returns the service still running.
fn measure(program: &str, project: &Path, history: &Path) -> Result<(Figures, Service)> {
    let (state, mut figures) = (project.join(".landfall"), Figures::default());
    let _ = fs::remove_dir_all(&state);
    run(&mut warehouse::import(program, project, history))?;
    let start = || -> Result<(Service, f64)> {
        let (began, service) = (Instant::now(), Service::start(program, project, SLOTS)?);
        wait_for_forecast(&service)?;
        Ok((service, began.elapsed().as_secs_f64()))
    };
    // The first start publishes the project. Only the baseline saves no models.
    if program == LANDFALL {
        let (service, seconds) = start()?;
        wait_until(|| Ok(state.join("models.cache").exists().then_some(())))?;
        figures.peak = mebibytes(&service.process, "VmHWM")?;
        println!("The first start, to the first forecast: {seconds:.1} s, {:.0} MiB", figures.peak);
    } else {
        let service = Service::start(program, project, SLOTS)?;
        wait_until(|| Ok(service.first("workflows?limit=1")?.as_object().map(drop)))?;
    }
    let (service, seconds) = start()?;
    figures.restarts.push(seconds);

    wait_until_idle(&service)?;
    for sla in slas(&service)?.iter().step_by(97).take(ROUNDS) {
        let began = Instant::now();
        explain(&service, sla, false)?;
        figures.explanations.push(began.elapsed().as_secs_f64());
    }
    figures.peak = figures.peak.max(mebibytes(&service.process, "VmHWM")?);
    if program == LANDFALL {
        figures.review_peak = wait_for_review(&service)?;
    }
    let probes = Probe::start(&service, project.parent().context("no folder")?, 0..ROUNDS)?;
    for probe in &probes {
        probe.measure(&mut figures)?;
        figures.refreshes.push(probe.refresh_alone()?);
    }
    figures.peak = figures.peak.max(mebibytes(&service.process, "VmHWM")?);
    Ok((figures, service))
}

/// Waits for the simulations that follow a first forecast, until a second has passed without any.
fn wait_until_idle(service: &Service) -> Result<()> {
    let ticks = || -> Result<u64> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", service.process.id()))?;
        Ok(stat.split(' ').skip(13).take(2).filter_map(|field| field.parse::<u64>().ok()).sum())
    };
    wait_until(|| {
        let before = ticks()?;
        sleep(Duration::from_secs(1));
        Ok((ticks()? - before < 30).then_some(()))
    })
}

/// The SLAs of one team, which fit one page.
fn slas(service: &Service) -> Result<Vec<Value>> {
    let page: Value =
        service.request("/api/v1/forecast?sla=true&owner=bi&limit=1000", None)?.json()?;
    page["items"].as_array().cloned().context("there is no forecast")
}

fn explain(service: &Service, sla: &Value, remedies: bool) -> Result<()> {
    let [workflow, task] = ["workflow", "task"].map(|key| sla[key].as_str().unwrap_or_default());
    let path = format!("/api/v1/explain?task={workflow}/{task}&remedies={remedies}");
    service.request(&path, None)?.error_for_status()?.bytes()?;
    Ok(())
}

fn refresh_beside_a_question(service: &Service, folder: &Path) -> Result<f64> {
    let probe = &Probe::start(service, folder, ROUNDS..ROUNDS + 1)?[0];
    let chance = |sla: &&Value| (sla["on_time_probability"].as_f64().unwrap_or(1.0) - 0.3).abs();
    let (slas, mut figures) = (slas(service)?, Figures::default());
    let at_risk =
        slas.iter().min_by(|one, other| chance(one).total_cmp(&chance(other))).context("no SLA")?;
    scope(|scope| {
        let question = scope.spawn(|| explain(service, at_risk, true));
        sleep(Duration::from_millis(500));
        probe.measure(&mut figures)?;
        anyhow::ensure!(!question.is_finished(), "the question ended before the refresh");
        Ok(figures.refreshes_beside_chain[0])
    })
}

fn workflow(folder: &Path, round: usize) -> String {
    let gate = |name: &str| {
        let pipe = folder.join(format!("{name}{round}"));
        format!(
            "  {name}: {{shell: 'read word < \"{}\"; exit 1'}}\n  \
             after_{name}: {{shell: 'true', needs: [{name}], sla: {{within: 12h}}}}\n",
            pipe.display()
        )
    };
    let link = |task| format!("  t{task}: {{shell: 'true', needs: [t{}]}}\n", task - 1);
    let chain: String = (2..=CHAIN).map(link).collect();
    format!(
        "tasks:\n{}  t1: {{shell: 'true', needs: [a], when: all_done}}\n{chain}",
        GATES.map(gate).concat()
    )
}

impl<'a> Probe<'a> {
    /// Returns once the forecast has the runs.
    fn start(
        service: &'a Service,
        folder: &'a Path,
        rounds: std::ops::Range<usize>,
    ) -> Result<Vec<Self>> {
        let probes = rounds.map(|round| {
            let trigger = || {
                service.request(&format!("/api/v1/workflows/probe{round}/runs"), Some(json!({})))
            };
            let run = wait_until(|| Ok(trigger()?.json::<Value>()?["id"].as_i64()))?;
            Ok(Self { service, folder, round, run })
        });
        let probes = probes.collect::<Result<Vec<_>>>()?;
        for probe in &probes {
            wait_until(|| Ok(probe.forecast("b")?["items"][0]["on_time_probability"].as_f64()))?;
        }
        Ok(probes)
    }

    /// The second gate fails as soon as the first has shown, which is the worst moment: a refresh
    /// has just begun or, in the baseline, just ended.
    fn measure(&self, figures: &mut Figures) -> Result<()> {
        let (first, mut began) = (Timestamp::now(), Instant::now());
        for gate in ["a", "b"] {
            began = Instant::now();
            self.fail(gate)?;
            let alerts = format!(
                "alerts?alertname=SlaAtRisk&workflow=probe{}&task=after_{gate}&limit=1",
                self.round
            );
            wait_until(|| Ok(self.service.first(&alerts)?.as_object().map(drop)))?;
            figures.failures.push(began.elapsed().as_secs_f64());
        }
        self.wait_for_simulation()?;
        figures.simulated.push(began.elapsed().as_secs_f64());
        figures.refreshes_beside_chain.push(forecast_metric(self.service, "duration_seconds")?);
        let ended: Timestamp = wait_until(|| {
            let path = format!("/api/v1/runs/{}/instances/t{CHAIN}", self.run);
            let last: Value = self.service.request(&path, None)?.error_for_status()?.json()?;
            Ok(last["ended_at"].as_str().map(str::parse).transpose()?)
        })?;
        figures.chains.push(ended.duration_since(first).as_secs_f64());
        Ok(())
    }

    /// Times a refresh once the chain has ended, so that both builds have the processors to themselves.
    fn refresh_alone(&self) -> Result<f64> {
        self.fail("c")?;
        self.wait_for_simulation()?;
        forecast_metric(self.service, "duration_seconds")
    }

    /// Returns once a forecast shows the failure.
    fn fail(&self, gate: &str) -> Result<()> {
        fs::write(self.folder.join(format!("{gate}{}", self.round)), "fail\n")?;
        wait_until(|| {
            Ok((self.forecast(gate)?["items"][0]["on_time_probability"] == 0.0).then_some(()))
        })
    }

    fn wait_for_simulation(&self) -> Result<()> {
        wait_until(|| Ok((self.forecast("b")?["provisional"] != true).then_some(())))
    }

    fn forecast(&self, gate: &str) -> Result<Value> {
        let path = format!("/api/v1/forecast?workflow=probe{}&task=after_{gate}", self.round);
        Ok(self.service.request(&path, None)?.json()?)
    }
}
