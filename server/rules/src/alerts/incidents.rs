//! Decides which incident holds up each SLA and each blocked task. Alerts, pages and reports all
//! take their cause from here, and it stays the cause until the data lands.

use std::collections::{HashMap, HashSet};

use landfall_alerting::AlertKind::SlaAtRisk;
use landfall_alerting::catalogue;
use landfall_model::state::InstanceState;
use landfall_model::time::{Millis, Moment};
use landfall_scheduler::dispatch::Progress;
use landfall_scheduler::plan::InstanceId;
use landfall_store::{FailedInstance, HeldUp, Incident, IncidentKey, IncidentKind, SlaMiss};

use super::cause::{self, Cause, is_blocking, is_event, is_usual};
use super::closing::{self, is_abandoned};
use super::context::{EXPIRY_GRACE, InstanceName, RuleContext};
use super::estimate::{estimate, run_label_of, watched_slas};
use super::incident_set::IncidentSet;
use super::setbacks::{Setback, Setbacks};
use super::{contention, expected_runs, remedy};

/// An incident lists at most this many instances, apart from SLAs.
const MAX_BLOCKED_ROWS: usize = 1000;
/// A severe setback is the cause if it explains this fraction of the lateness.
const EXPLAINED_FRACTION: i64 = 3;

#[derive(Default)]
pub struct Incidents {
    pub set: IncidentSet,
    setbacks: Setbacks,
    /// The present state of the cause of each open SLA that an incident holds up.
    causes: HashMap<InstanceName, Cause>,
    /// The incidents whose root is still in trouble, with its present state.
    active: HashMap<IncidentKey, Cause>,
    /// The failures whose downstream SLAs have been listed, with the time at which each failed.
    listed: HashMap<IncidentKey, Moment>,
}

impl Incidents {
    pub fn restore(incidents: Vec<Incident>, held_up: Vec<HeldUp>, last: IncidentKey) -> Self {
        Self { set: IncidentSet::restore(incidents, held_up, last), ..Self::default() }
    }

    pub fn update(&mut self, context: &RuleContext<'_>) {
        context.records.incidents.iter().for_each(|stored| self.set.copy_responses(stored));
        (self.causes, self.active) = Default::default();
        expected_runs::hand_over(context, &mut self.set);
        let late_runs = context.records.misses.iter().filter(|miss| began_late(miss));
        let late_runs: HashSet<_> = late_runs.map(|miss| (Some(miss.run), &*miss.task)).collect();
        let mut slas = watched_slas(context);
        slas.retain(|&(instance, deadline)| {
            !matches!(context.progress(instance), Progress::Ended { ending, .. } if !ending.is_failure())
                && !context.has_expired(deadline)
                && !context.failure_of(instance).is_some_and(|failure| is_abandoned(context, failure, Some(deadline)))
                && !late_runs.contains(&(context.run_key(instance), context.names(instance).1))
        });
        self.setbacks.update(context, &slas.iter().map(|sla| sla.0).collect::<Vec<_>>());
        for &(instance, deadline) in &slas {
            self.attribute_sla(context, instance, deadline);
        }
        self.attribute_misses(context);
        self.attribute_failures(context, &slas.into_iter().collect());
        closing::settle(context, &mut self.set, &self.active.keys().copied().collect());
        self.set.forget(context.now - context.settings.keep_firing - EXPIRY_GRACE);
    }

    /// Prepares [`Self::cause_of`] without changing any incident, for a node that only reads them.
    pub fn look_for_setbacks(&mut self, context: &RuleContext<'_>) {
        let slas: Vec<_> = watched_slas(context).into_iter().map(|sla| sla.0).collect();
        self.setbacks.update(context, &slas);
    }

    /// Returns the cause of an SLA in trouble: its incident's, or else what the present state shows.
    pub fn cause_of(
        &self,
        context: &RuleContext<'_>,
        instance: InstanceId,
        deadline: Moment,
    ) -> Cause {
        let cause = self.causes.get(&context.instance_name(instance)).cloned();
        let cause = cause.unwrap_or_else(|| self.choose(context, instance, deadline).cause);
        // An event that is still going on has its own remedy.
        let is_general = !is_event(cause.kind) || cause.remedy.is_none();
        let is_blocked = context.predictions.of(instance).blocked_by.is_some();
        let remedy = remedy::simulated(context, instance).filter(|_| is_general && !is_blocked);
        Cause { remedy: remedy.or(cause.remedy.clone()), ..cause }
    }

    /// Returns the present state of an incident's root, if that is still in trouble.
    pub fn active(&self, id: IncidentKey) -> Option<&Cause> {
        self.active.get(&id)
    }

    pub fn all_active(&self) -> impl Iterator<Item = &Cause> {
        self.active.values()
    }

    fn attribute_sla(&mut self, context: &RuleContext<'_>, instance: InstanceId, deadline: Moment) {
        let (name, is_overdue) = (context.instance_name(instance), deadline < context.now);
        let current = self.set.cause_of(&name).map(|(incident, row)| (incident.id, row.warned_at));
        let is_warned = current.is_some_and(|(_, warned_at)| warned_at.is_some())
            || context
                .firing_alert(SlaAtRisk, [&name.0, &name.1, &run_label_of(context, instance)])
                .is_some();
        let estimate = estimate(context, instance, deadline);
        let is_clear = match estimate {
            _ if is_overdue => true,
            Some(estimate) if is_warned && estimate.has_recovered(context, deadline) => {
                if let Some((id, _)) = current {
                    self.set.change_row(id, &name, |row| {
                        (row.is_cause, row.warned_at, row.withdrawn_at) =
                            (false, None, Some(context.now));
                    });
                }
                return;
            }
            _ if is_warned => true,
            Some(estimate) if estimate.is_at_risk(context, deadline) => {
                estimate.is_clearly_at_risk(context, deadline)
            }
            _ => return,
        };
        let Choice { cause, incident, is_active } = self.choose(context, instance, deadline);
        if !is_clear
            && is_usual(cause.kind)
            && !self.is_owner_warned(&cause.root, context.owner(instance))
        {
            return;
        }
        let id = incident.unwrap_or_else(|| self.set.open_for(&cause, context.now));
        let warned_at = (!is_overdue).then_some(context.now);
        self.set.charge(HeldUp { warned_at, ..sla_row(context, id, instance, deadline) });
        if is_active {
            self.active.insert(id, cause.clone());
        }
        self.causes.insert(name, cause);
    }

    /// Returns whether an owner has an SLA at risk from this root, so that another adds no message.
    fn is_owner_warned(&self, root: &str, owner: Option<String>) -> bool {
        let entries =
            self.set.open_with_root(root).filter_map(|incident| self.set.get(incident.id));
        let mut rows = entries.flat_map(|entry| entry.held_up.values());
        rows.any(|row| row.is_cause && row.landed_at.is_none() && row.owner == owner)
    }

    /// Something that blocks the SLA comes first. Otherwise an event stays the cause unless another
    /// has cost more time, and a general condition stays until something more specific appears.
    fn choose(&self, context: &RuleContext<'_>, instance: InstanceId, deadline: Moment) -> Choice {
        let name = context.instance_name(instance);
        let observed = cause::of_lateness(context, instance, deadline);
        let current = self.set.cause_of(&name).map(|(incident, _)| incident);
        if context.predictions.of(instance).blocked_by.is_some() {
            let unmended = current.and_then(|incident| root_failure(context, incident));
            return Choice::active(
                unmended.map_or(observed, |failure| cause::of_failure(context, failure)),
            );
        }
        let late = contention::end(context, instance).max(context.now) - deadline;
        let is_material = |delay: Millis, is_severe| {
            let explained = if is_severe { Millis(late.0 / EXPLAINED_FRACTION) } else { late };
            delay >= cause::material_delay(context, instance, deadline).max(explained)
        };
        let of_setback = |Setback { cause, is_current, .. }: &Setback| Choice {
            cause: cause.clone(),
            incident: None,
            is_active: *is_current,
        };
        // A task off the critical path is blamed only if the SLA was not at risk before it.
        let warned_at = self.set.cause_of(&name).and_then(|(_, row)| row.warned_at);
        let setback = self.setbacks.of(&name).filter(|Setback { cause, is_critical, .. }| {
            *is_critical
                || current.is_some_and(|incident| incident.root == cause.root)
                || warned_at.is_none_or(|since| Some(since) >= cause.began_at)
        });
        // A pause that ended before the tick cost nothing.
        let has_cost_time = |incident: &&Incident| {
            incident.run.is_some() || incident.mended_at.unwrap_or(context.now) > name.2
        };
        if let Some(event) =
            current.filter(|incident| is_event(incident.kind)).filter(has_cost_time)
        {
            let delay = match event.mended_at {
                None if is_blocking(event.kind) => context.now - event.began_at,
                _ => event.delay,
            };
            let takes_over =
                |Setback { cause, is_severe, .. }: &&Setback| match cause.root == event.root {
                    true => !is_blocking(event.kind),
                    false => cause.delay > delay && is_material(cause.delay, *is_severe),
                };
            return setback.filter(takes_over).map_or_else(|| Choice::recorded(event), of_setback);
        }
        if let Some(setback) =
            setback.filter(|setback| is_material(setback.cause.delay, setback.is_severe))
        {
            return of_setback(setback);
        }
        let withdrawn = self.set.rows_of(&name).map(|(incident, _)| incident).filter(|incident| {
            incident.closed_at.is_none()
                && is_event(incident.kind)
                && is_material(incident.delay, true)
        });
        if let Some(event) = withdrawn.filter(has_cost_time).max_by_key(|incident| incident.delay) {
            return Choice::recorded(event);
        }
        // One busy pool is one incident, although each SLA shows it at another moment.
        let busy = || {
            let roots = contention::limits_on_path(context, instance).into_iter();
            let mut open =
                roots.flat_map(|limit| self.set.open_with_root(&cause::limit_root(&limit)).next());
            open.find(|incident| {
                incident.kind == IncidentKind::Slots && incident.mended_at.is_none()
            })
        };
        let kept = match (observed.kind, current.map(|incident| incident.kind)) {
            (IncidentKind::Slots | IncidentKind::Tight, Some(IncidentKind::Slots)) => current,
            (IncidentKind::Tight, Some(IncidentKind::Tight)) => current,
            (IncidentKind::Tight, _) => busy(),
            _ => None,
        };
        match kept {
            Some(incident) if incident.root != observed.root => Choice::recorded(incident),
            _ => Choice { incident: kept.map(|incident| incident.id), ..Choice::active(observed) },
        }
    }

    /// Gives a cause to the misses that the plan no longer shows.
    fn attribute_misses(&mut self, context: &RuleContext<'_>) {
        for miss in &context.records.misses {
            let SlaMiss { workflow, task, tick, owner, .. } = miss;
            let name = (workflow.clone(), task.clone(), *tick);
            if self.set.rows_of(&name).any(|(_, row)| row.is_cause) {
                continue;
            }
            let cause = match context.failed_instance(miss.run, task) {
                _ if began_late(miss) => {
                    let (root, text) =
                        (format!("resumed:{workflow}"), catalogue::began_late(workflow));
                    Cause::new(IncidentKind::LateRuns, root, text)
                }
                Some(failure) => cause::of_failure(context, failure),
                None => Cause {
                    tick: Some(*tick),
                    run: Some(miss.run),
                    owner: owner.clone(),
                    began_at: Some(miss.deadline),
                    ..Cause::new(
                        IncidentKind::Tight,
                        format!("{workflow}/{task}"),
                        catalogue::cause_not_seen(),
                    )
                },
            };
            let incident = self.set.open_for(&cause, context.now);
            let (run, deadline, landed_at) = (Some(miss.run), Some(miss.deadline), miss.landed_at);
            self.set.charge(HeldUp {
                run,
                deadline,
                landed_at,
                ..row(incident, name, owner.clone())
            });
        }
    }

    /// Opens an incident for each failure, and lists what it blocks.
    fn attribute_failures(
        &mut self,
        context: &RuleContext<'_>,
        slas: &HashMap<InstanceId, Moment>,
    ) {
        let mut listed = std::mem::take(&mut self.listed);
        for failure in &context.records.failed_instances {
            let is_reported = failure.state != InstanceState::Cancelled && !failure.is_backfill;
            if !is_reported || is_abandoned(context, failure, None) {
                continue;
            }
            let name = (failure.workflow.clone(), failure.task.clone(), failure.tick);
            let is_known = self
                .set
                .cause_of(&name)
                .is_some_and(|(incident, _)| root_failure(context, incident).is_some());
            if failure.state == InstanceState::Blocked && is_known {
                continue;
            }
            let cause = cause::of_failure(context, failure);
            let id = self.set.open_for(&cause, context.now);
            self.active.insert(id, cause);
            if failure.state == InstanceState::Failed {
                if listed.remove(&id) != Some(failure.ended_at) {
                    self.list_slas_behind(context, id, failure, slas);
                }
                self.listed.insert(id, failure.ended_at);
            } else if self.set.get(id).is_some_and(|entry| entry.held_up.len() < MAX_BLOCKED_ROWS) {
                self.set.charge(HeldUp {
                    run: Some(failure.run),
                    ..row(id, name, failure.owner.clone())
                });
            }
        }
    }

    /// An SLA behind two failures has one of them as its cause, but both hold it up.
    fn list_slas_behind(
        &mut self,
        context: &RuleContext<'_>,
        id: IncidentKey,
        failure: &FailedInstance,
        slas: &HashMap<InstanceId, Moment>,
    ) {
        let root = context.locate(failure.run, failure.position, &failure.task);
        let (mut unvisited, mut seen) = (Vec::from_iter(root), HashSet::new());
        while let Some(instance) = unvisited.pop() {
            if context.predictions.of(instance).blocked_by.is_some() && seen.insert(instance) {
                unvisited.extend(context.plan.downstream(instance));
                if let Some(&deadline) = slas.get(&instance) {
                    self.set.add_row(HeldUp {
                        is_cause: false,
                        ..sla_row(context, id, instance, deadline)
                    });
                }
            }
        }
    }
}

struct Choice {
    cause: Cause,
    /// Set if the cause is that of a known incident.
    incident: Option<IncidentKey>,
    /// The root is still in trouble.
    is_active: bool,
}

impl Choice {
    fn active(cause: Cause) -> Self {
        Self { cause, incident: None, is_active: true }
    }

    fn recorded(incident: &Incident) -> Self {
        Self { cause: Cause::of_incident(incident), incident: Some(incident.id), is_active: false }
    }
}

/// Returns whether the run was created after the deadline, as after a pause or an outage. A run
/// that another started is late because of that one.
pub fn began_late(miss: &SlaMiss) -> bool {
    miss.run_created_at > miss.deadline && miss.cause_tick.is_none()
}

/// Returns the record of an incident's root, if that has failed and has not been cleared.
fn root_failure<'a>(context: &RuleContext<'a>, incident: &Incident) -> Option<&'a FailedInstance> {
    let failure = context.failed_instance(incident.run?, incident.root.split_once('/')?.1)?;
    (incident.kind == IncidentKind::Failed && failure.state == InstanceState::Failed)
        .then_some(failure)
}

fn sla_row(
    context: &RuleContext<'_>,
    id: IncidentKey,
    instance: InstanceId,
    deadline: Moment,
) -> HeldUp {
    let row = row(id, context.instance_name(instance), context.owner(instance));
    HeldUp { run: context.run_key(instance), deadline: Some(deadline), ..row }
}

fn row(
    incident: IncidentKey,
    (workflow, task, scheduled_at): InstanceName,
    owner: Option<String>,
) -> HeldUp {
    HeldUp {
        incident,
        workflow,
        task,
        scheduled_at,
        run: None,
        owner,
        deadline: None,
        is_cause: true,
        warned_at: None,
        withdrawn_at: None,
        landed_at: None,
    }
}
