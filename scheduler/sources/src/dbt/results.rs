//! Reads `run_results.json`: one invocation of dbt. Schema versions 4 to 6 are alike here.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use landfall_model::state::AttemptStatus;
use landfall_model::time::{Millis, Moment};
use serde::Deserialize;
use serde_json::Value;

use super::file::{self, ArtifactError, Metadata, Time};
use super::graph::{Kind, package_of};

/// The commands whose results say how long a node takes. `compile` and others write results too.
const BUILDING_COMMANDS: [&str; 6] = ["build", "run", "test", "seed", "snapshot", "retry"];
const MAX_SECONDS: f64 = 366.0 * 86_400.0;

pub(super) struct Invocation {
    pub id: String,
    /// `build` if the file does not say.
    pub command: String,
    /// Whether it ran only a selection of the nodes.
    pub is_partial: bool,
    is_empty_build: bool,
    pub threads: Option<u32>,
    /// `None` if it was left to the profile.
    pub target: Option<String>,
    /// By `unique_id`: the table or view that a node was built as. dbt records it since 1.7.
    pub relations: BTreeMap<String, String>,
    /// When its first node started.
    pub started_at: Moment,
    pub ended_at: Moment,
    /// By `unique_id`.
    pub results: BTreeMap<String, NodeResult>,
}

#[derive(Clone, Copy)]
pub(super) struct NodeResult {
    pub status: AttemptStatus,
    /// dbt records no times for a skipped node, and in some versions none for a failed one.
    pub started_at: Option<Moment>,
    pub length: Millis,
    pub rows: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
pub struct Attempt {
    pub status: AttemptStatus,
    pub started_at: Moment,
    pub ended_at: Moment,
    pub rows: Option<u64>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct ResultsFile {
    metadata: Metadata,
    results: Vec<ResultKeys>,
    elapsed_time: Option<f64>,
    args: Option<Arguments>,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an object")]
struct Arguments {
    which: Option<String>,
    threads: Value,
    target: Value,
    empty: Value,
    select: Value,
    models: Value,
    exclude: Value,
    selector: Value,
    selector_name: Value,
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct ResultKeys {
    unique_id: String,
    status: Status,
    timing: Option<Vec<Timing>>,
    thread_id: Option<String>,
    relation_name: Option<String>,
    execution_time: Option<f64>,
    adapter_response: Option<AdapterResponse>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Status {
    Success,
    Pass,
    Warn,
    Error,
    Fail,
    #[serde(rename = "runtime error")]
    RuntimeError,
    /// Some batches of a microbatch model failed.
    #[serde(rename = "partial success")]
    PartialSuccess,
    Skipped,
    #[serde(rename = "no-op", alias = "reused")]
    NoOp,
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct Timing {
    started_at: Option<Time>,
    completed_at: Option<Time>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct AdapterResponse {
    #[serde(default)]
    rows_affected: Value,
}

impl Invocation {
    pub fn read(path: &Path) -> Result<Self, ArtifactError> {
        let ResultsFile { metadata, results: written, elapsed_time, args } = file::parse(path)?;
        metadata.check("run-results", path)?;
        let (mut results, mut threads) = (BTreeMap::new(), BTreeSet::new());
        let mut relations = BTreeMap::new();
        for (index, keys) in written.into_iter().enumerate() {
            if !(0.0..MAX_SECONDS).contains(&keys.execution_time.unwrap_or(0.0)) {
                let cause = format!("`results[{index}].execution_time`: this is not a duration");
                return Err(ArtifactError::new(path, cause));
            }
            // Hooks, exposures and the like have results too.
            if Kind::of(&keys.unique_id).is_some() {
                let result = keys.result();
                threads.extend(keys.thread_id.filter(|_| result.started_at.is_some()));
                relations.extend(keys.relation_name.map(|name| (keys.unique_id.clone(), name)));
                results.insert(keys.unique_id, result);
            }
        }
        let spans = results.values().filter_map(|own| Some((own.started_at?, own.length)));
        let spans: Vec<_> = spans.map(|(start, length)| (start, start + length)).collect();
        let written_at = metadata.generated_at.map(|time| time.0);
        let ended_at = spans.iter().map(|span| span.1).max().or(written_at);
        let ended_at = ended_at.ok_or_else(|| {
            ArtifactError::new(path, "`metadata.generated_at` is missing, and no result has a time")
        })?;
        let elapsed = Millis::from_seconds(elapsed_time.unwrap_or(0.0).clamp(0.0, MAX_SECONDS));
        let arguments = args.unwrap_or_default();
        let Arguments { select, models, exclude, selector, selector_name, .. } = &arguments;
        let is_set =
            |value: &Value| !value.is_null() && value.as_array().is_none_or(|all| !all.is_empty());
        // `threads` is among the arguments only if it was not left to the profile.
        let stated = arguments.threads.as_u64().filter(|&count| count > 0);
        let seen = (!threads.is_empty()).then(|| threads.len().max(most_at_once(&spans)) as u64);
        let id = metadata.invocation_id.filter(|id| !id.is_empty());
        Ok(Self {
            id: id.unwrap_or_else(|| ended_at.timestamp().to_string()),
            is_partial: [select, models, exclude, selector, selector_name].into_iter().any(is_set),
            is_empty_build: arguments.empty == true,
            threads: stated.or(seen).and_then(|count| count.try_into().ok()),
            command: arguments.which.clone().unwrap_or_else(|| "build".to_owned()),
            started_at: spans.iter().map(|span| span.0).min().unwrap_or(ended_at - elapsed),
            ended_at,
            target: arguments.target.as_str().filter(|name| !name.is_empty()).map(str::to_owned),
            relations,
            results,
        })
    }

    /// Names the kind of invocation, if it is not a run.
    pub fn reason_to_ignore(&self) -> Option<String> {
        match &*self.command {
            "generate" => Some("`dbt docs generate`".to_owned()),
            other if !BUILDING_COMMANDS.contains(&other) => Some(format!("`dbt {other}`")),
            _ if self.is_empty_build => Some("`--empty`".to_owned()),
            _ => self.results.is_empty().then(|| "an empty selection".to_owned()),
        }
    }

    /// The package with the most results, which stands in for the project's name.
    pub fn main_package(&self) -> String {
        let mut sizes = BTreeMap::<&str, usize>::new();
        self.results.keys().for_each(|id| *sizes.entry(package_of(id)).or_default() += 1);
        sizes.into_iter().max_by_key(|&(_, size)| size).map_or("dbt", |(name, _)| name).to_owned()
    }
}

impl ResultKeys {
    fn result(&self) -> NodeResult {
        let timing = || self.timing.iter().flatten();
        let started_at = timing().filter_map(|step| Some(step.started_at?.0)).min();
        let ended_at = timing().filter_map(|step| Some(step.completed_at?.0)).max();
        let timed = started_at.zip(ended_at).map_or(Millis::ZERO, |(start, end)| end - start);
        let rows = self.adapter_response.as_ref().and_then(|own| own.rows_affected.as_u64());
        NodeResult {
            status: match self.status {
                Status::Success | Status::Pass | Status::Warn => AttemptStatus::Success,
                Status::Error | Status::Fail | Status::RuntimeError | Status::PartialSuccess => {
                    AttemptStatus::Failed
                }
                // dbt skips a node only after a failure, so this is no branch to be learned.
                Status::Skipped => AttemptStatus::Cancelled,
                Status::NoOp => AttemptStatus::Skipped,
            },
            started_at,
            length: timed.max(Millis::from_seconds(self.execution_time.unwrap_or(0.0))),
            rows,
        }
    }
}

fn most_at_once(spans: &[(Moment, Moment)]) -> usize {
    let mut changes: Vec<_> =
        spans.iter().flat_map(|&(start, end)| [(start, 1), (end, -1)]).collect();
    changes.sort_unstable();
    let counts = changes.into_iter().scan(0_isize, |count, (_, change)| {
        *count += change;
        Some(*count)
    });
    counts.max().unwrap_or(0).max(0) as usize
}
