//! Renders a forecast as text: SLAs, worst first, then likely failures, then every task.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::fmt::Write as _;
use std::hash::Hash;

use jiff::tz::TimeZone;
use landfall_model::sla::RiskRule;
use landfall_model::time::{Millis, Moment};
use landfall_predictor::input::Named;
use landfall_predictor::risk::{MIN_LISTED_PROBABILITY, Risk};
use landfall_predictor::row::Row;

use crate::prediction_text::{Clock, headline, percent, printable, section, with_tables};

/// The limit without `--all`, so that the SLAs stay on the screen.
const MAX_TASK_LINES: usize = 60;
/// SLAs at risk are all listed, even beyond this limit.
const MAX_SLAS: usize = 30;
const MAX_FAILURES: usize = 10;
/// Without `--all`, a workflow or a task with more runs than this is shown once.
const MAX_RUNS: usize = 3;

pub struct ForecastTable<'a> {
    pub as_of: Moment,
    pub zone: &'a TimeZone,
    pub rows: &'a [Row],
    /// SLAs whose tasks have failed permanently.
    pub failed: &'a [Row],
    /// The risks that explain why a task is not expected to end.
    pub risks: &'a [Risk],
    pub rule: RiskRule,
    pub all: bool,
}

impl ForecastTable<'_> {
    pub fn render(&self) -> String {
        let mut text = self.clock().heading("Forecast");
        if self.rows.is_empty() && self.failed.is_empty() {
            return text + "\nNothing is unfinished, and nothing ticks within the horizon.\n";
        }
        for section in
            [self.slas(), self.blockers(), self.failures(), self.tasks()].into_iter().flatten()
        {
            let _ = write!(text, "\n{section}\n");
        }
        text + "\nThe end falls within the range 8 times in 10, given that the task succeeds.\n"
    }

    fn slas(&self) -> Option<String> {
        let with_sla = self.rows.iter().filter(|row| row.deadline.is_some());
        let mut slas: Vec<(&Row, bool)> = with_sla.map(|row| (row, false)).collect();
        slas.extend(self.failed.iter().map(|row| (row, true)));
        let chance = |row: &Row| row.on_time_probability.unwrap_or(0.0);
        slas.sort_by_key(|(row, _)| {
            let shown = (chance(row) * 100.0).round() as u8;
            let within = (chance(row) > 0.0, chance(row) == 1.0);
            (!row.is_at_risk(self.rule), shown, within, Reverse(row.importance), row.spare())
        });
        let at_risk = slas.iter().filter(|(row, _)| row.is_at_risk(self.rule)).count();
        let count = slas.len();
        let slas = self.folded(slas, |(row, _)| (&row.workflow, &row.task));
        let risky = slas.iter().filter(|((row, _), _)| row.is_at_risk(self.rule)).count();
        let shown = if self.all { slas.len() } else { slas.len().min(MAX_SLAS.max(risky)) };
        let lines = slas[..shown].iter().map(|&((row, failed), ref others)| {
            let risky = others.iter().filter(|(row, _)| row.is_at_risk(self.rule)).count();
            vec![
                percent(chance(row)),
                with_tables(name(row), &row.tables),
                row.owner.as_deref().map(printable).unwrap_or_default(),
                row.importance.unwrap_or(1).to_string(),
                self.time(row.deadline),
                if failed { "failed".to_owned() } else { self.expected(row) },
                self.range(row),
                match (row.mend_by, row.spare()) {
                    (Some(at), _) if at > self.as_of => {
                        format!("mend by {}", self.clock().limit(at))
                    }
                    (Some(_), _) => "mend now".to_owned(),
                    (_, Some(Millis(short @ ..0))) => format!("{} late", Millis(-short)),
                    (_, Some(spare)) => format!("{spare} early"),
                    (_, None) => String::new(),
                },
                match others.len() {
                    0 => String::new(),
                    others => format!("and {others} more runs, {risky} at risk"),
                },
            ]
        });
        let header = [
            "On time",
            "Task",
            "Owner",
            "Importance",
            "Deadline",
            "Expected",
            "Range",
            "Margin",
            "",
        ];
        let margin = match self.rule.margin {
            Millis::ZERO => String::new(),
            margin => format!(", or less than {margin} early"),
        };
        let title = format!(
            "SLAs, worst first: {at_risk} of {count} at risk (under {}{margin})",
            percent(self.rule.probability)
        );
        (!slas.is_empty())
            .then(|| section(&title, &header, &[0, 3], lines) + &more(slas.len() - shown))
    }

    /// Lists the certain risks that stop tasks, and their downstream, from ending.
    fn blockers(&self) -> Option<String> {
        let unfinished = self.rows.iter().filter(|row| row.end.is_none() || row.mend_by.is_some());
        let unfinished: HashSet<_> =
            unfinished.map(|row| (&row.workflow, row.scheduled_at)).collect();
        let is_unfinished =
            |task: &Named| unfinished.contains(&(&task.workflow, task.scheduled_at.into()));
        let certain = self.risks.iter().filter(|risk| risk.probability > 0.99).filter(|risk| {
            risk.tasks.iter().chain(risk.slas.iter().map(|sla| &sla.task)).any(is_unfinished)
        });
        let lines: Vec<_> = certain.map(|risk| headline(risk, self.clock())).collect();
        let shown = if self.all { lines.len() } else { lines.len().min(MAX_FAILURES) };
        let list = lines[..shown].join("\n") + &more(lines.len() - shown);
        (shown > 0).then(|| {
            format!("Not expected unless someone acts, with all that waits for it\n{list}")
        })
    }

    fn failures(&self) -> Option<String> {
        let chance = |row: &Row| row.failure_probability.unwrap_or(0.0);
        let mut likely: Vec<&Row> =
            self.rows.iter().filter(|row| chance(row) >= MIN_LISTED_PROBABILITY).collect();
        likely.sort_by(|one, other| chance(other).total_cmp(&chance(one)));
        let likely = self.folded(likely, |row| (&row.workflow, &row.task));
        let shown = if self.all { likely.len() } else { likely.len().min(MAX_FAILURES) };
        let lines = likely[..shown].iter().map(|(row, others)| {
            vec![percent(chance(row)), name(row), self.time(row.start), more_runs(others)]
        });
        let table = section("Most likely to fail", &["Fails", "Task", "Start", ""], &[0], lines);
        (shown > 0).then(|| table + &more(likely.len() - shown))
    }

    fn tasks(&self) -> Option<String> {
        // In the rows a run's end follows its tasks. Here it comes first.
        let runs = self.rows.split_inclusive(|row| row.task.is_empty());
        let runs = self.folded(runs.collect(), |run| &run[0].workflow);
        let count: usize = runs.iter().map(|(run, _)| run.len()).sum();
        let lines = runs.iter().flat_map(|(run, others)| {
            let (tasks, end) = run.split_at(run.partition_point(|row| !row.task.is_empty()));
            let mut tasks: Vec<&Row> = tasks.iter().collect();
            tasks.sort_by_key(|row| (row.start.is_none(), row.start));
            let heading = &run[0];
            let label = [heading.workflow.as_str(), &heading.run].map(printable).join(" ");
            let (expected, range) =
                end.first().map(|row| (self.expected(row), self.range(row))).unzip();
            let tick = self.time(Some(heading.scheduled_at));
            let mut heading =
                vec![label, tick, expected.unwrap_or_default(), range.unwrap_or_default()];
            heading.extend([String::new(), String::new(), more_runs(others)]);
            std::iter::once(heading).chain(tasks.into_iter().map(|row| {
                let takes =
                    row.duration.map(|[_, median, _]| Millis::from_seconds(median).to_string());
                vec![
                    format!("  {}", printable(&row.task)),
                    self.time(row.start),
                    self.expected(row),
                    self.range(row),
                    takes.unwrap_or_default(),
                    row.failure_probability.map(percent).unwrap_or_default(),
                ]
            }))
        });
        let shown = if self.all { usize::MAX } else { MAX_TASK_LINES };
        let header = ["Run and tasks", "Start", "End", "Range", "Takes", "Fails", ""];
        let table = section("Runs", &header, &[4, 5], lines.take(shown));
        (!self.rows.is_empty()).then(|| table + &more(count.saturating_sub(shown)))
    }

    /// Where many items share a key, lists only the first, with the others beside it.
    fn folded<T, Key: Copy + Eq + Hash>(
        &self,
        items: Vec<T>,
        key: impl Fn(&T) -> Key,
    ) -> Vec<(T, Vec<T>)> {
        let (mut counts, mut places) = (HashMap::<Key, usize>::new(), HashMap::new());
        items.iter().for_each(|item| *counts.entry(key(item)).or_default() += 1);
        let mut folded: Vec<(T, Vec<T>)> = Vec::new();
        for item in items {
            let place = *places.entry(key(&item)).or_insert(folded.len());
            match place < folded.len() && !self.all && counts[&key(&item)] > MAX_RUNS {
                true => folded[place].1.push(item),
                false => folded.push((item, Vec::new())),
            }
        }
        folded
    }

    fn expected(&self, row: &Row) -> String {
        let Some([_, median, _]) = row.end else { return "not expected".to_owned() };
        self.time(Some(median)) + if row.is_guess { " (guess)" } else { "" }
    }

    fn range(&self, row: &Row) -> String {
        let Some([low, _, high]) = row.end else { return String::new() };
        format!("{} to {}", self.time(Some(low)), self.time(Some(high)))
    }

    fn time(&self, moment: Option<Moment>) -> String {
        moment.map(|moment| self.clock().time(moment)).unwrap_or_default()
    }

    fn clock(&self) -> Clock<'_> {
        Clock { as_of: self.as_of, zone: self.zone }
    }
}

fn name(row: &Row) -> String {
    printable(&format!("{}/{}", row.workflow, row.task))
}

fn more_runs<T>(others: &[T]) -> String {
    if others.is_empty() { String::new() } else { format!("and {} more runs", others.len()) }
}

fn more(count: usize) -> String {
    match count {
        0 => String::new(),
        _ => format!("\n  and {count} more: narrow with --workflow or --owner, or add --all"),
    }
}
