//! An Airflow's DAGs, pools and assets, and their conversion to workflows.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use jiff::tz::TimeZone;
use landfall_engine::observed::PushedWorkflow;
use landfall_model::time::{Millis, Moment};
use landfall_project::{Airflow, ObservedWorkflow, Project};
use landfall_scheduler::calendar::Timetable;

use super::client::{AirflowError, Client, Result, Version, fetch_all};
use super::dag::{Dag, PARALLELISM};
use super::schedule::{self, InferredSchedule};
use super::wire;

/// Limits re-reads per scan, because Airflow re-parses even unchanged DAGs twice a minute.
const MAX_REREAD_DAGS: usize = 25;
/// The longest chain of asset-triggered DAGs that is followed.
const MAX_ASSET_CHAIN: u32 = 8;

#[derive(Default)]
pub struct DagCatalog {
    pub dags: BTreeMap<String, Dag>,
    /// All listed DAGs, including unreadable ones.
    pub listed: BTreeSet<String>,
    pub problems: Vec<String>,
    pools: Vec<wire::Pool>,
    /// By DAG: the `(dag, task)` pairs that produce the assets that trigger it.
    producers: BTreeMap<String, BTreeSet<(String, String)>>,
}

/// The inputs to workflow conversion that do not come from Airflow's API.
#[derive(Clone, Copy)]
pub struct PollContext<'a> {
    pub project: &'a Project,
    pub source: &'a str,
    /// The workflows as last pushed.
    pub pushed: &'a BTreeMap<String, PushedWorkflow>,
    /// By Airflow's clock.
    pub now: Timestamp,
}

impl DagCatalog {
    /// Reads the DAG list, and the tasks of new DAGs, `urgent` DAGs and a few outdated ones.
    pub async fn read(
        &mut self,
        client: &Client,
        airflow: &Airflow,
        urgent: &BTreeSet<String>,
        PollContext { pushed, now, .. }: PollContext<'_>,
    ) -> Result<()> {
        let by_name = [("order_by", "dag_id".to_owned())];
        let mut listed: Vec<wire::Dag> =
            client.list((&["dags"], "dags"), &by_name, usize::MAX).await?;
        listed.retain(|dag| is_observed(airflow, &dag.dag_id));
        self.problems.clear();
        let assets = if client.version == Version::Two { "datasets" } else { "assets" };
        let (pools, assets) = (
            client.list((&["pools"], "pools"), &[], usize::MAX).await,
            client.list::<wire::Asset>((&[assets], assets), &[], usize::MAX).await,
        );
        if let Some(pools) = self.skip_unreadable(pools)? {
            self.pools = pools;
        }
        if let Some(assets) = self.skip_unreadable(assets)? {
            self.link_assets(&assets);
        }

        let (mut wanted, mut outdated) = (Vec::new(), Vec::new());
        for dag in &listed {
            let Some(known) = self.dags.get_mut(&dag.dag_id) else {
                wanted.push(dag);
                continue;
            };
            known.listed = dag.clone();
            if known.parsed != dag.last_parsed_time {
                outdated.push(((!urgent.contains(&dag.dag_id), known.read_at), dag));
            }
        }
        outdated.sort_by_key(|entry| entry.0);
        wanted.extend(outdated.iter().take(MAX_REREAD_DAGS.max(urgent.len())).map(|entry| entry.1));
        let requests = wanted.iter().map(|&dag| read_dag(client, dag, now)).collect();
        for dag in fetch_all(requests).await? {
            let Some(mut dag) = self.skip_unreadable(dag)? else { continue };
            let name = dag.listed.dag_id.clone();
            match (self.dags.remove(&name), pushed.get(&name)) {
                (Some(known), _) => dag.observed = known.observed,
                (None, Some(pushed)) => dag.restore_from(pushed),
                (None, None) => {}
            }
            self.dags.insert(name, dag);
        }
        self.listed = listed.into_iter().map(|dag| dag.dag_id).collect();
        self.dags.retain(|name, _| self.listed.contains(name));
        Ok(())
    }

    fn skip_unreadable<T>(&mut self, reply: Result<T>) -> Result<Option<T>> {
        match reply {
            Err(AirflowError::Unreadable(problem) | AirflowError::NotFound(problem)) => {
                self.problems.push(problem);
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    fn link_assets(&mut self, assets: &[wire::Asset]) {
        self.producers.clear();
        for asset in assets {
            let tasks = asset.producing_tasks.iter();
            let tasks = tasks.map(|task| (task.dag_id.clone(), task.task_id.clone()));
            for wire::Consumer { dag_id } in &asset.scheduled_dags {
                let others = tasks.clone().filter(|task| task.0 != *dag_id);
                self.producers.entry(dag_id.clone()).or_default().extend(others);
            }
        }
    }

    pub fn pools(&self, airflow: &Airflow) -> BTreeMap<String, u32> {
        let limited =
            |pool: &wire::Pool| Some((pool.name.clone(), u32::try_from(pool.slots).ok()?));
        let own = self.dags.values().filter_map(Dag::own_pool);
        let all = (PARALLELISM.to_owned(), airflow.parallelism);
        self.pools.iter().filter_map(limited).chain(own).chain([all]).collect()
    }

    pub fn workflow(&self, dag: &Dag, context: PollContext<'_>) -> PushedWorkflow {
        let (name, schedule) =
            (&dag.listed.dag_id, self.inferred_schedule(dag, context, MAX_ASSET_CHAIN));
        let producers = self.producers_of(dag).filter(|_| is_started_only_by_assets(dag));
        let producers: Vec<_> = producers.map(|(dag, task)| format!("{dag}/{task}")).collect();
        let resolve = |target: &str| self.resolve(target, context.project);
        let tasks = dag.pushed_tasks(&producers, &self.pools, resolve);
        let resumes_at = self.resumes_at(dag, schedule.as_ref(), context);
        // Airflow 2 counts the tasks of all of a DAG's runs together.
        let own_pool = dag.own_pool().filter(|_| dag.version == Version::Three);
        let zone =
            schedule.as_ref().map(|inferred| inferred.zone.clone()).or_else(|| stated_zone(dag));
        let owners: BTreeSet<_> = tasks.iter().filter_map(|task| task.owner.as_ref()).collect();
        PushedWorkflow {
            name: name.clone(),
            timezone: zone.and_then(|zone| Some(zone.iana_name()?.to_owned())),
            schedule: schedule.map(|inferred| inferred.crontab),
            owner: owners.first().filter(|_| owners.len() == 1).map(|&owner| owner.clone()),
            paused: dag.listed.is_paused == Some(true),
            resumes_at,
            pools_per_run: own_pool.into_iter().map(|(name, _)| name).collect(),
            max_active_runs: dag.listed.max_active_runs.filter(|&limit| limit > 0),
            takes_weights: dag.takes_weights(),
            tasks,
        }
    }

    /// Returns a DAG's timetable, and whether its runs are due exactly at the ticks.
    pub fn timetable(&self, dag: &Dag, context: PollContext<'_>) -> Option<(Timetable, bool)> {
        let (declared, inferred_schedule) =
            (context.declared(dag), self.inferred_schedule(dag, context, MAX_ASSET_CHAIN));
        let zone = declared.and_then(|workflow| workflow.timezone.clone());
        let zone =
            zone.or_else(|| Some(inferred_schedule.as_ref()?.zone.clone())).or(stated_zone(dag));
        let zone = zone.unwrap_or_else(|| context.project.definitions.timezone.clone());
        match declared.and_then(|workflow| workflow.schedule.clone()) {
            Some(schedule) => Some((Timetable::scheduled(schedule, zone), false)),
            None => inferred_schedule.and_then(|inferred| {
                Some((Timetable::cron(&inferred.crontab, zone).ok()?, inferred.is_exact))
            }),
        }
    }

    /// Returns the tick of Airflow's next run, if Airflow skips earlier ticks. The value changes
    /// only when more ticks are skipped, so that an ordinary run does not change the workflow.
    fn resumes_at(
        &self,
        dag: &Dag,
        schedule: Option<&InferredSchedule>,
        context: PollContext<'_>,
    ) -> Option<Timestamp> {
        let is_declared = context.declared(dag).is_some_and(|keys| keys.schedule.is_some());
        // Assets may start a run before the next one of a timetable.
        let uses_assets = dag
            .listed
            .summary()
            .is_some_and(|summary| summary.starts_with("Asset") || summary.starts_with("Dataset"));
        let next = match is_declared {
            true => dag.listed.next_tick().filter(|_| !uses_assets),
            false => schedule?.next,
        };
        let (timetable, _) = self.timetable(dag, context)?;
        let next = timetable.last_at_or_before(next?.into())?.at.timestamp();
        let upcoming = timetable.next_after(context.now.into())?.at.timestamp();
        let former = context.pushed.get(&dag.listed.dag_id).and_then(|pushed| pushed.resumes_at);
        if upcoming < next { Some(next) } else { former.map(|former| former.min(next)) }
    }

    fn inferred_schedule(
        &self,
        dag: &Dag,
        context: PollContext<'_>,
        steps: u32,
    ) -> Option<InferredSchedule> {
        if is_started_only_by_assets(dag) {
            return self.producer_schedule(dag, context, steps.checked_sub(1)?);
        }
        let next = dag.listed.next_tick();
        let former = context.pushed.get(&dag.listed.dag_id);
        let former = former.and_then(|pushed| schedule::zone(pushed.timezone.as_deref()?));
        let zones = [
            context.declared(dag).and_then(|workflow| workflow.timezone.clone()),
            stated_zone(dag),
            former.filter(|_| next.is_none()),
            Some(context.project.definitions.timezone.clone()),
            schedule::zone("UTC"),
        ];
        let zones: Vec<_> = zones.into_iter().flatten().collect();
        let inferred = schedule::infer(&dag.listed.timetable_summary, next, &zones)?;
        // No run is expected after the DAG's end date.
        let timetable = Timetable::cron(&inferred.crontab, inferred.zone.clone()).ok()?;
        let upcoming = timetable.next_after(Moment::from(context.now) + Millis::minutes(2))?.at;
        let is_active =
            next.is_some() || dag.details.end_date.is_none_or(|end| upcoming <= end.into());
        is_active.then_some(inferred)
    }

    /// Returns an asset-triggered DAG's schedule: that of its least frequent, then latest,
    /// producer.
    fn producer_schedule(
        &self,
        dag: &Dag,
        context: PollContext<'_>,
        steps: u32,
    ) -> Option<InferredSchedule> {
        let names: BTreeSet<_> = self.producers_of(dag).map(|producer| &producer.0).collect();
        let schedules = names
            .into_iter()
            .map(|name| self.inferred_schedule(self.dags.get(name)?, context, steps));
        let rarity = |schedule: &InferredSchedule| {
            let timetable = Timetable::cron(&schedule.crontab, schedule.zone.clone()).ok()?;
            // Use a fixed date, so that the choice does not depend on the current time.
            let timetable = timetable.starting(jiff::civil::date(2024, 1, 1));
            let first = timetable.next_after(timetable.start()? - Millis(1))?;
            let count = timetable.ticks(first.at, first.at + Millis::days(366)).take(400).count();
            Some((Reverse(count), timetable.next_after(first.at)?.at - first.at, first.at))
        };
        let schedules: Vec<_> = schedules.collect::<Option<_>>()?;
        let rarest = match &schedules[..] {
            [only] => only,
            several => several.iter().max_by_key(|candidate| rarity(candidate))?,
        };
        Some(InferredSchedule { is_exact: false, ..rarest.clone() })
    }

    /// Returns a DAG's producers. Empty if any one asset triggers it, since edges require all.
    fn producers_of(&self, dag: &Dag) -> impl Iterator<Item = &(String, String)> {
        let needs_all = !has_choice(&dag.details.asset_expression);
        self.producers.get(&dag.listed.dag_id).filter(|_| needs_all).into_iter().flatten()
    }

    /// Resolves a sensor's target to dependencies. Empty if the target is unknown.
    fn resolve(&self, target: &str, project: &Project) -> Vec<String> {
        let Some((workflow, wanted)) = target.split_once('/') else { return Vec::new() };
        let defined = project.definitions.workflows.get(workflow);
        let tasks: Vec<&str> = match (defined, self.dags.get(workflow)) {
            (Some(definition), dag) if definition.observed.is_none() || dag.is_none() => {
                definition.tasks.iter().map(|task| &*task.name).collect()
            }
            (_, dag) => dag.iter().flat_map(|dag| &dag.tasks).map(|task| &*task.task_id).collect(),
        };
        if wanted == "*" && !tasks.is_empty() {
            return vec![target.to_owned()];
        }
        let is_match = |task: &&str| {
            wanted.strip_suffix('*').map_or(*task == wanted, |prefix| task.starts_with(prefix))
        };
        tasks.into_iter().filter(is_match).map(|task| format!("{workflow}/{task}")).collect()
    }
}

impl<'a> PollContext<'a> {
    pub fn declares(&self, name: &str) -> Option<&'a ObservedWorkflow> {
        self.project.settings.sources.get(self.source)?.workflows.get(name)
    }

    fn declared(&self, dag: &Dag) -> Option<&'a ObservedWorkflow> {
        self.declares(&dag.listed.dag_id)
    }
}

async fn read_dag(client: &Client, listed: &wire::Dag, now: Timestamp) -> Result<Dag> {
    let wire::Tasks { tasks } = client.get(&["dags", &listed.dag_id, "tasks"], &[]).await?;
    Ok(Dag {
        details: client.get(&["dags", &listed.dag_id, "details"], &[]).await?,
        listed: listed.clone(),
        version: client.version,
        tasks,
        parsed: listed.last_parsed_time.clone(),
        read_at: now,
        observed: Default::default(),
    })
}

fn stated_zone(dag: &Dag) -> Option<TimeZone> {
    schedule::zone(dag.details.timezone.as_deref()?).filter(|zone| zone.iana_name() != Some("UTC"))
}

fn is_started_only_by_assets(dag: &Dag) -> bool {
    matches!(dag.listed.summary(), Some("Asset" | "Dataset"))
}

fn has_choice(expression: &serde_json::Value) -> bool {
    let parts = |key: &str| expression[key].as_array().map_or(&[][..], Vec::as_slice);
    parts("any").len() > 1 || parts("any").iter().chain(parts("all")).any(has_choice)
}

pub fn is_observed(airflow: &Airflow, dag: &str) -> bool {
    airflow.dags.is_empty() || airflow.dags.iter().any(|pattern| matches(pattern, dag))
}

fn matches(pattern: &str, name: &str) -> bool {
    let Some((head, rest)) = pattern.split_once('*') else { return pattern == name };
    let (middle, tail) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = name.strip_prefix(head).and_then(|text| text.strip_suffix(tail));
    let mut parts = middle.split('*');
    inner
        .and_then(|inner| parts.try_fold(inner, |text, part| Some(text.split_once(part)?.1)))
        .is_some()
}
