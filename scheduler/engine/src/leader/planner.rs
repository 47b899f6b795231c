//! Builds the board from the ledger, reading the stored runs that it turns out to need.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use landfall_scheduler::calendar::Tick;
use landfall_scheduler::instance_graph::{Found, InstanceGraph, PlannedRun, Wanted};
use landfall_scheduler::plan::RunSettings;
use landfall_scheduler::time::Moment;
use landfall_scheduler::workflow::{Definitions, Workflow};
use landfall_store::{BackfillKey, InstanceState, Origin, Run, RunKey, RunState};

use super::Ledger;
use super::board::Board;
use super::ledger::{LiveRun, WATCHED_PAST_DEADLINE};
use super::office::Terms;
use super::outlook::Outlook;
use super::passed_over::{NeededTicks, runs_needed_ticks, tick_limit};
use super::placement::Capacity;
use super::upstream::{LATELY, RunIndex, tick_of};
use crate::Mode;
use crate::error::Result;

/// What is worth remembering from one plan to the next.
#[derive(Default)]
pub(super) struct Planner {
    definitions: Option<Definitions>,
    /// The wishes whose stored runs are in the ledger.
    known: HashSet<(String, Wanted)>,
    oldest_first: HashMap<BackfillKey, bool>,
}

/// One try at a graph.
struct Draft<'a> {
    ledger: &'a Ledger,
    now: Moment,
    turns: &'a HashMap<RunKey, u32>,
    /// Workflows that are paused or catching up, whose coming ticks cannot be counted on.
    held: &'a HashSet<String>,
    indexes: HashMap<&'a str, RunIndex<'a>>,
    wishes: HashSet<(String, Wanted)>,
    needed: NeededTicks,
    /// Whether passed-over ticks may be run. One round of that bounds a turn's work.
    may_run_ticks: bool,
    /// Workflows of which one blocked run is shown with its cause. A chain of all could be endless.
    explained: HashSet<&'a str>,
}

impl Planner {
    /// `None` while there is no release.
    pub async fn plan(&mut self, ledger: &mut Ledger, terms: &Terms<'_>) -> Result<Option<Board>> {
        let (Some(current), now) = (ledger.current.clone(), terms.now) else { return Ok(None) };
        lighten(ledger);
        let turns = self.backfill_turns(ledger).await?;
        let definitions = &*self
            .definitions
            .get_or_insert_with(|| with_starts(&current.project.definitions, ledger));
        let mode = ledger.engine.settings().mode;
        let capacity = Capacity::of(terms.workers, ledger.occupants());
        let Outlook { coming, left_out, held, expires } = Outlook::of(ledger, now);
        let is_root = |live: &&LiveRun| match mode {
            Mode::Service => live.run.is_open() || is_watched(live, now),
            Mode::Foreground => live.run.id > terms.inherited && live.run.origin == Origin::Alone,
        };
        let mut may_run_ticks = true;
        loop {
            let mut draft = Draft { may_run_ticks, ..Draft::new(ledger, now, &turns, &held) };
            let roots = ledger.runs.values().filter(is_root).map(|live| draft.planned(live, true));
            let roots = roots.chain(coming.iter().cloned()).collect();
            let find = |workflow: &Arc<Workflow>, wanted| draft.find(workflow, wanted);
            let graph = InstanceGraph::expand(definitions, Some(&capacity.planned), roots, find)?;
            let Draft { wishes, needed, .. } = draft;
            let mut unknown = BTreeMap::<_, Vec<_>>::new();
            for (workflow, wanted) in wishes.difference(&self.known) {
                unknown.entry(workflow.clone()).or_default().push(*wanted);
            }
            let held_before = ledger.runs.len();
            for (workflow, wanted) in unknown {
                ledger.hold_upstream(&definitions.workflows[&workflow], wanted, now).await?;
            }
            let is_complete = ledger.runs.len() == held_before;
            if is_complete && !needed.is_empty() {
                ledger.run_needed_ticks(needed, now);
                may_run_ticks = false;
            } else if is_complete {
                ledger.earlier_cursors.clear();
                self.known = wishes;
                let mut board =
                    Board::new(graph, ledger, terms, definitions.prioritize, capacity, expires);
                board.left_out = left_out;
                board.rank(ledger, terms);
                return Ok(Some(board));
            }
            self.known.extend(wishes);
        }
    }

    /// Earlier backfills first, and each in the order that was asked for.
    async fn backfill_turns(&mut self, ledger: &Ledger) -> Result<HashMap<RunKey, u32>> {
        let mut order = Vec::new();
        for Run { id, tick, backfill, .. } in ledger.runs.values().map(|live| &live.run) {
            let &Some(backfill) = backfill else { continue };
            let oldest_first = match self.oldest_first.get(&backfill) {
                Some(&known) => known,
                None => {
                    let known = ledger.backfill(backfill).await?.is_some_and(|it| it.oldest_first);
                    *self.oldest_first.entry(backfill).or_insert(known)
                }
            };
            order.push((backfill, if oldest_first { tick.0 } else { -tick.0 }, *id));
        }
        order.sort();
        Ok(order.into_iter().map(|(.., run)| run).zip(0..).collect())
    }
}

impl<'a> Draft<'a> {
    fn new(
        ledger: &'a Ledger,
        now: Moment,
        turns: &'a HashMap<RunKey, u32>,
        held: &'a HashSet<String>,
    ) -> Self {
        let mut indexes = HashMap::<_, RunIndex<'_>>::new();
        for LiveRun { run, .. } in ledger.runs.values() {
            indexes.entry(&*run.workflow).or_default().add(run);
        }
        Self {
            ledger,
            now,
            turns,
            held,
            indexes,
            wishes: HashSet::new(),
            needed: NeededTicks::new(),
            may_run_ticks: false,
            explained: HashSet::new(),
        }
    }

    fn planned(&self, live: &LiveRun, with_upstream: bool) -> PlannedRun {
        let (run, version) = (&live.run, &live.source.version);
        let is_alone = matches!(run.origin, Origin::Alone | Origin::Test);
        let workflow = if with_upstream && !is_alone { &version.workflow } else { version.alone() };
        PlannedRun {
            workflow: Arc::clone(workflow),
            tick: run.period(),
            by_hand: !run.origin.is_on_schedule() || !workflow.timetable.is_scheduled(),
            key: run.id.0 as u64,
            settings: RunSettings {
                paused: run.is_open() && !is_alone && self.ledger.is_paused(&run.workflow),
                backfill: match run.source {
                    Some(_) => (run.origin == Origin::Backfill).then_some(0),
                    None => self.turns.get(&run.id).copied(),
                },
                ..RunSettings::default()
            },
            extra_needs: self.ledger.extra_needs(run.id),
        }
    }

    fn find(&mut self, workflow: &Arc<Workflow>, wanted: Wanted) -> Found {
        let (ledger, name) = (self.ledger, &workflow.name);
        let outstanding = tick_of(wanted).filter(|tick| ledger.is_outstanding(workflow, tick));
        let will_tick = outstanding.is_some_and(|tick| tick.at > self.now);
        if !will_tick {
            self.wishes.insert((name.clone(), wanted));
        }
        let index = self.indexes.get(&**name);
        let keys =
            index.map_or(Vec::new(), |it| it.matching(&workflow.timetable, wanted, will_tick));
        if keys.first().is_some_and(|key| ledger.runs[key].run.is_passed_over()) {
            let ticks = keys.iter().map(|key| (ledger.runs[key].run.period(), Some(*key)));
            return self.need(workflow, ticks.collect());
        }
        if !keys.is_empty() {
            let runs = keys.iter().map(|key| &ledger.runs[key]).map(|live| {
                let is_blocked = live.run.ended_at.is_some_and(|end| self.now - end < LATELY)
                    && live.instances.iter().any(|it| it.state == InstanceState::Blocked);
                let with_upstream = is_blocked && self.explained.insert(&live.run.workflow);
                self.planned(live, with_upstream)
            });
            return Found::Runs(runs.collect());
        }
        if let (Some(tick), Ok(source)) = (outstanding, ledger.latest(name)) {
            let paused = self.held.contains(name);
            let workflow = if paused { source.version.alone() } else { &source.version.workflow };
            let settings = RunSettings { paused, ..RunSettings::default() };
            return Found::Runs(vec![PlannedRun {
                settings,
                ..PlannedRun::scheduled(workflow, tick)
            }]);
        }
        let (Some(tick), Some(state)) = (tick_of(wanted), ledger.workflows.get(name)) else {
            return Found::Missing;
        };
        // An observed workflow had a past before Landfall first heard of it.
        let is_early = workflow.observed.is_none()
            && workflow.timetable.start().is_none()
            && tick.at <= state.first_published;
        let is_pruned = state.pruned_through >= Some(tick.at);
        if is_early || is_pruned {
            Found::Succeeded
        } else if ledger.has_just_passed(name, &tick) {
            self.need(workflow, vec![(tick, None)])
        } else {
            Found::Missing
        }
    }

    /// Notes that ticks which were passed over are to be run, if their workflow allows that.
    fn need(&mut self, workflow: &Arc<Workflow>, ticks: Vec<(Tick, Option<RunKey>)>) -> Found {
        let current = self.ledger.current.as_ref().filter(|_| self.may_run_ticks);
        let is_allowed = current.is_some_and(|current| {
            current.versions.contains_key(&workflow.name)
                && runs_needed_ticks(&current.project, workflow)
        });
        let count = self.needed.get(&workflow.name).map_or(0, BTreeMap::len);
        if !is_allowed || count >= tick_limit(workflow, 1) {
            return Found::Missing;
        }
        // Their own upstream is planned too, since that may have been passed over as well.
        let runs = ticks.iter().map(|&(tick, _)| PlannedRun::scheduled(workflow, tick)).collect();
        self.needed.entry(workflow.name.clone()).or_default().extend(ticks);
        Found::Runs(runs)
    }
}

/// Whether a failure in an ended run can still cost, or has only just cost, a deadline.
fn is_watched(live: &LiveRun, now: Moment) -> bool {
    let mut failed = live.instances.iter().filter(|it| it.state.is_failure());
    live.run.state != RunState::Success
        && failed.any(|it| it.deadline.is_some_and(|due| due + WATCHED_PAST_DEADLINE > now))
}

/// Lets go of the old releases that only successful runs still hold.
fn lighten(ledger: &mut Ledger) {
    let current = ledger.current.as_ref().map(|it| it.release.id);
    let heavy = ledger.runs.values().filter(|live| {
        let is_old = Some(live.source.release) != current && live.source.version.project.is_some();
        is_old && live.run.state == RunState::Success
    });
    let light = heavy.map(|live| (live.run.id, ledger.light_source(&live.run, &live.instances)));
    for (run, source) in light.collect::<Vec<_>>() {
        ledger.live(run).source = source;
    }
}

/// A workflow without a schedule has no past before its first publication. One with a schedule may
/// have, through a backfill, so for it [`Draft::find`] decides tick by tick.
fn with_starts(definitions: &Definitions, ledger: &Ledger) -> Definitions {
    let mut definitions = definitions.clone();
    for (name, workflow) in &mut definitions.workflows {
        if let Some(state) =
            ledger.workflows.get(name).filter(|_| !workflow.timetable.is_scheduled())
        {
            Arc::make_mut(workflow).timetable =
                workflow.timetable.published_at(state.first_published);
        }
    }
    definitions
}
