//! The accuracy page: stored forecasts compared with actual outcomes.

use std::collections::BTreeMap;

use landfall_app::Result;
use landfall_app::records::{ForecastedOutcome, Landing};
use landfall_app::use_cases::statistics::{forecasted_outcomes, latest_landings};
use landfall_model::sla::RiskRule;
use landfall_web::{Block, Chart, Layer, Line, Page, Point, Section, Shape, Tab, Tile, Tone};

use crate::page_request::PageRequest;
use crate::text::{percent, prose, seconds};
use crate::{axes, links};

const ATTEMPTS: u32 = 3000;
const OUTCOMES: u32 = 2000;
const MAX_POINTS: usize = 400;

/// A successful attempt's length and its forecast, in seconds.
struct Scored<'a> {
    landing: &'a Landing,
    took: f64,
    predicted: [f64; 3],
}

pub async fn show(request: PageRequest) -> Result<Page> {
    let (landings, outcomes) = tokio::try_join!(
        latest_landings(&request, ATTEMPTS),
        forecasted_outcomes(&request, OUTCOMES)
    )?;
    let scored = landings.iter().filter_map(|landing| {
        let predicted = [landing.duration_p10?, landing.duration_p50?, landing.duration_p90?];
        let took = (landing.ended_at - landing.started_at).as_seconds();
        Some(Scored { landing, took, predicted })
    });
    let mut page = Page::new(Tab::Accuracy, t!("Forecast accuracy"));
    page.subtitle = t!("Each run is scored against what was forecast just before its tick.").into();
    let rule = request.project().map(|project| project.settings.monitoring.risk_rule());
    page.sections.push(slas(&outcomes, rule.unwrap_or_default()));
    page.sections.extend(durations(&scored.collect::<Vec<_>>()));
    Ok(page)
}

fn slas(outcomes: &[ForecastedOutcome], rule: RiskRule) -> Section {
    let section = Section::new("slas", t!("SLAs"));
    if outcomes.is_empty() {
        let advice =
            t!("No SLA that was forecast has landed or fallen due yet. Come back after a night.");
        return section.with(Block::empty(advice));
    }
    let is_met =
        |outcome: &ForecastedOutcome| outcome.landed_at.is_some_and(|at| at <= outcome.deadline);
    let ends = outcomes.iter().filter_map(|outcome| {
        Some((outcome.landed_at?, [outcome.end_p10?, outcome.end_p50?, outcome.end_p90?]))
    });
    let error = median(ends.clone().map(|(at, end)| (at - end[1]).as_seconds().abs()));
    let covered = share(ends.map(|(at, end)| (end[0]..=end[2]).contains(&at)));
    let misses = outcomes.iter().filter(|outcome| !is_met(outcome));
    let was_at_risk = |outcome: &&ForecastedOutcome| {
        let spare = outcome.end_p50.map(|end| outcome.deadline - end);
        rule.is_at_risk(outcome.on_time_probability, spare) && !outcome.was_withdrawn
    };
    let predicted_misses = misses.clone().filter(was_at_risk).count();
    let covered = covered.map_or("?".to_owned(), percent);
    let detected = t!("{part} of {all}", part = predicted_misses, all = misses.count());
    let tiles = vec![
        Tile::new(
            t!("Error of the landing time"),
            error.map_or("?".to_owned(), seconds),
            t!("the median"),
        ),
        Tile::new(t!("Landed within the range"), covered, t!("80% is right")),
        Tile::new(t!("Misses predicted"), detected, t!("at risk from their tick on")),
    ];
    let bands = [
        (t!("Under 10%"), 0.0..0.1),
        (t!("10% to 50%"), 0.1..0.5),
        (t!("50% to 90%"), 0.5..0.9),
        (t!("90% to 99%"), 0.9..0.99),
        (t!("99% or more"), 0.99..2.0),
    ];
    let rows = bands.into_iter().filter_map(|(name, band)| {
        let within = outcomes.iter().filter(|outcome| band.contains(&outcome.on_time_probability));
        let (met, number) = (share(within.clone().map(is_met))?, within.clone().count());
        let mean = within.map(|outcome| outcome.on_time_probability).sum::<f64>() / number as f64;
        Some([name.into(), number.to_string(), percent(mean), percent(met)].map(Line::from))
    });
    section
        .note(t!("The latest {outcomes}", outcomes = count!("outcome", outcomes.len())))
        .with(Block::Tiles(tiles))
        .with(Block::table(
            [t!("Chance of being on time"), t!("SLAs"), t!("Mean chance"), t!("Were on time")],
            rows,
        ))
}

fn durations(scored: &[Scored<'_>]) -> Vec<Section> {
    let section = Section::new("durations", t!("Durations"));
    let Some(error) = median(scored.iter().map(Scored::error)) else {
        let advice = prose(t!(
            "No attempt that was forecast has succeeded yet. To score the models on a history \
         file, use `landfall backtest`."
        ));
        return vec![section.with(Block::Empty(advice))];
    };
    let covered = share(scored.iter().map(Scored::is_covered)).unwrap_or_default();
    let tiles = vec![
        Tile::new(t!("Error"), percent(error), t!("the median")),
        Tile::new(t!("Within the range"), percent(covered), t!("80% is right")),
    ];
    let logarithm = |seconds: f64| (seconds * 1000.0).max(1.0).ln();
    let drawn = scored.iter().step_by(scored.len().div_ceil(MAX_POINTS));
    let axis = axes::log_duration_axis(
        drawn.clone().flat_map(|attempt| [attempt.took, attempt.predicted[1]].map(logarithm)),
    );
    let points = drawn.map(|attempt| {
        let (took, predicted) = (seconds(attempt.took), seconds(attempt.predicted[1]));
        let Landing { workflow, task, .. } = attempt.landing;
        let title = t!(
            "{workflow}/{task}: took {took}, predicted {predicted}",
            workflow,
            task,
            took,
            predicted
        );
        Point { x: logarithm(attempt.predicted[1]), y: logarithm(attempt.took), title }
    });
    let diagonal = Shape::Line(vec![[axis.low; 2], [axis.high; 2]]);
    let layers = vec![
        Layer::new(t!("exactly as predicted"), Tone::Idle, diagonal),
        Layer::new(t!("an attempt"), Tone::Busy, Shape::Points(points.collect())),
    ];
    let x =
        landfall_web::Axis { unit: t!("Predicted across, actual up").to_owned(), ..axis.clone() };
    let chart =
        Chart { label: t!("Actual against predicted durations").to_owned(), x, y: axis, layers };
    let section = section
        .half()
        .note(t!("The latest {attempts}", attempts = count!("attempt", scored.len())));
    vec![section.with(Block::Tiles(tiles)).with(Block::Chart(chart)), least_accurate(scored)]
}

/// Ranks tasks by absolute error, since that is what moves a landing.
fn least_accurate(scored: &[Scored<'_>]) -> Section {
    let mut tasks = BTreeMap::<_, Vec<&Scored<'_>>>::new();
    scored.iter().for_each(|attempt| {
        tasks.entry((&attempt.landing.workflow, &attempt.landing.task)).or_default().push(attempt)
    });
    let median_error = |all: &[&Scored<'_>]| {
        median(all.iter().map(|attempt| (attempt.took - attempt.predicted[1]).abs()))
            .unwrap_or_default()
    };
    let mut tasks: Vec<_> =
        tasks.into_iter().map(|(name, all)| (median_error(&all), name, all)).collect();
    tasks.sort_by(|one, other| other.0.total_cmp(&one.0));
    let rows = tasks.iter().take(8).map(|(median_error, (workflow, task), all)| {
        let error = median(all.iter().map(|attempt| attempt.error())).map(percent);
        [
            links::task(workflow, task, None).into(),
            seconds(*median_error).into(),
            error.into(),
            all.len().to_string().into(),
        ]
    });
    Section::new("hardest", t!("Hardest to predict"))
        .half()
        .with(Block::table([t!("Task"), t!("Off by"), t!("Error"), t!("Attempts")], rows))
}

impl Scored<'_> {
    fn error(&self) -> f64 {
        (self.predicted[1] - self.took).abs() / self.took.max(0.001)
    }

    fn is_covered(&self) -> bool {
        (self.predicted[0]..=self.predicted[2]).contains(&self.took)
    }
}

fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}

fn share(checks: impl Iterator<Item = bool>) -> Option<f64> {
    let (passed, all) =
        checks.fold((0.0, 0.0), |(held, all), fact| (held + f64::from(fact), all + 1.0));
    (all > 0.0).then_some(passed / all)
}
