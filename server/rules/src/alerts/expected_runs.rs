//! Keeps an SLA in its incident when an event creates its run, which gives it another tick.

use landfall_model::time::Moment;
use landfall_store::{HeldUp, RunKey};

use super::context::{InstanceName, RuleContext};
use super::estimate::sla_deadlines;
use super::incident_set::IncidentSet;

pub fn hand_over(context: &RuleContext<'_>, set: &mut IncidentSet) {
    for (instance, _) in sla_deadlines(context) {
        let cause_tick = context.snapshot.graph.run_of(instance).cause_tick;
        if let Some((run, cause_tick)) = context.run_key(instance).zip(cause_tick) {
            move_row(set, context.instance_name(instance), run, cause_tick);
        }
    }
    // A short run may have left the plan already.
    for miss in &context.records.misses {
        if let Some(cause_tick) = miss.cause_tick {
            let name = (miss.workflow.clone(), miss.task.clone(), miss.tick);
            move_row(set, name, miss.run, cause_tick);
        }
    }
}

fn move_row(set: &mut IncidentSet, name: InstanceName, run: RunKey, cause_tick: Moment) {
    let expected = (name.0.clone(), name.1.clone(), cause_tick);
    let found = set.rows_of(&expected).find(|(_, row)| row.is_cause && row.run.is_none());
    let Some(row) =
        found.map(|(_, row)| row.clone()).filter(|_| set.rows_of(&name).next().is_none())
    else {
        return;
    };
    // Rows are never deleted, so the earlier one stays, as a task without a deadline.
    set.change_row(row.incident, &expected, |earlier| {
        (earlier.is_cause, earlier.deadline, earlier.warned_at) = (false, None, None);
    });
    set.charge(HeldUp { scheduled_at: name.2, run: Some(run), ..row });
}
