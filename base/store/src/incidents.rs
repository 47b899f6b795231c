//! Incidents: each root cause, what it held up, and what people did about it.

use std::collections::BTreeMap;

use landfall_model::state::InstanceState;
use landfall_model::time::{Millis, Moment};
use sqlx::AnyConnection;

use crate::statement::insert;
use crate::{IncidentKey, Result, RunKey, Store, Term};

landfall_model::named_enum! {
    pub enum IncidentKind {
        /// A task failed, and no retry was left.
        Failed,
        Cancelled,
        Paused,
        /// A task lacked a worker, an upstream run or a large enough pool.
        Stuck,
        /// A check or the task's record showed that it would probably fail.
        LikelyToFail,
        /// Failed attempts cost time, and a retry was left.
        Retried,
        Slow,
        /// A task waited longer than usual for data from outside.
        LateArrival,
        /// Tasks waited for the slots of a pool or a queue.
        Slots,
        /// Nothing unusual happened, but the work did not fit before the deadline.
        Tight,
        /// Runs began after their deadlines, as after an outage.
        LateRuns,
    }
}

stored_by_name!(IncidentKind);

record! {
    pub struct Incident {
        pub id: IncidentKey,
        pub kind: IncidentKind,
        /// `workflow/task`, or a kind and a name, such as `pool:warehouse`.
        pub root: String,
        /// The tick and the run of the root, if it is a task.
        pub scheduled_at: Option<Moment>,
        pub run: Option<RunKey>,
        /// The root's owner. A pool or a queue has none.
        pub owner: Option<String>,
        /// What happened, as a sentence.
        pub cause: String,
        pub cause_zh: String,
        /// The time that the root lost, if it failed, was retried or was slow.
        pub delay: Millis,
        pub began_at: Moment,
        /// When the first message about it was queued.
        pub told_at: Option<Moment>,
        /// The first acknowledgement of an alert of the root's owner, or of any if it has none.
        pub acknowledged_at: Option<Moment>,
        pub acknowledged_by: Option<String>,
        /// The comments of all acknowledgements, as `name: comment` lines.
        pub comments: String,
        /// When the root succeeded, or stopped holding anything back.
        pub mended_at: Option<Moment>,
        /// Who last cleared or marked the root. Set while its rerun is still in progress.
        pub mended_by: Option<String>,
        /// When the last of what it held up landed. `None` if some of it never did.
        pub landed_at: Option<Moment>,
        /// `None` while it is open.
        pub closed_at: Option<Moment>,
    }
}

record! {
    /// An instance that an incident blocked, or whose SLA it put at risk.
    pub struct HeldUp {
        pub incident: IncidentKey,
        pub workflow: String,
        pub task: String,
        pub scheduled_at: Moment,
        /// `None` before the run is created.
        pub run: Option<RunKey>,
        pub owner: Option<String>,
        pub deadline: Option<Moment>,
        /// False once the warning was withdrawn, or another incident took over.
        pub is_cause: bool,
        /// Since when the SLA has been at risk without a break.
        pub warned_at: Option<Moment>,
        /// When the SLA was last expected on time again.
        pub withdrawn_at: Option<Moment>,
        pub landed_at: Option<Moment>,
    }
}

record! {
    /// The last clear or mark of an instance that had failed or was running.
    pub struct Repair {
        pub run: RunKey,
        pub task: String,
        pub made_at: Moment,
        pub made_by: String,
        pub is_mark: bool,
    }
}

record! {
    /// An instance of an open incident that has succeeded or was skipped.
    pub struct FinishedInstance {
        pub workflow: String,
        pub task: String,
        pub scheduled_at: Moment,
        pub state: InstanceState,
        pub ended_at: Moment,
    }
}

/// Filters that must all match. The range is of `began_at`, and is inclusive.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct IncidentFilter {
    pub since: Option<Moment>,
    pub until: Option<Moment>,
    /// The owner of the root, or of anything that it held up.
    pub owner: Option<String>,
    pub is_open: Option<bool>,
    /// A part of the root, or of the `workflow/task` of anything that it held up, in any case.
    pub search: Option<String>,
}

/// The comments of an incident or an alert stop growing at this many characters.
pub(crate) const MAX_COMMENTS_CHARS: u32 = 20_000;

impl Store {
    /// Upserts incidents and what they held up, unless the term is over. It leaves alone the
    /// columns that messages and acknowledgements write.
    pub async fn put_incidents(
        &self,
        term: Term,
        incidents: &[Incident],
        held_up: &[HeldUp],
    ) -> Result<()> {
        let mut transaction = self.begin_with_idle_timeout(term).await?;
        let replace = "ON CONFLICT (id) DO UPDATE
                       SET kind = excluded.kind, run = excluded.run, cause = excluded.cause,
                           cause_zh = excluded.cause_zh, delay = excluded.delay,
                           mended_at = excluded.mended_at, mended_by = excluded.mended_by,
                           landed_at = excluded.landed_at, closed_at = excluded.closed_at";
        insert(&mut transaction, "incidents", incidents, replace).await?;
        let replace = "ON CONFLICT (incident, workflow, task, scheduled_at) DO UPDATE
                       SET run = excluded.run, deadline = excluded.deadline,
                           is_cause = excluded.is_cause, warned_at = excluded.warned_at,
                           withdrawn_at = excluded.withdrawn_at, landed_at = excluded.landed_at";
        insert(&mut transaction, "held_up", held_up, replace).await?;
        self.commit_fenced(term, transaction).await
    }

    pub async fn incident(&self, id: IncidentKey) -> Result<Option<Incident>> {
        sql!("FROM incidents WHERE id = $1", id).selecting::<Incident>().first(&self.reader).await
    }

    /// Lists incidents, newest first.
    pub async fn incidents(
        &self,
        filter: &IncidentFilter,
        before: Option<IncidentKey>,
        limit: u32,
    ) -> Result<Vec<Incident>> {
        let involves = "(owner = ? OR EXISTS (
                             SELECT 1 FROM held_up h WHERE h.incident = id AND h.owner = ?))";
        let text = filter.search.as_deref().unwrap_or_default();
        let (in_root, pattern) = self.contains("root", text);
        let (in_held_up, _) = self.contains("h.workflow || '/' || h.task", text);
        let is_found = format!(
            "({in_root} OR EXISTS (SELECT 1 FROM held_up h WHERE h.incident = id AND {in_held_up}))"
        );
        (sql!("FROM incidents WHERE TRUE").selecting::<Incident>())
            .and("began_at >= ?", filter.since)
            .and("began_at <= ?", filter.until)
            .and(involves, filter.owner.as_ref())
            .and("CASE WHEN closed_at IS NULL THEN 1 ELSE 0 END = ?", filter.is_open)
            .and(&is_found, filter.search.is_some().then_some(pattern))
            .and("id < ?", before)
            .then("ORDER BY id DESC LIMIT ?", limit)
            .all(&self.reader)
            .await
    }

    /// Returns what an incident held up: SLAs by deadline, then the other instances.
    pub async fn held_up_by(&self, id: IncidentKey) -> Result<Vec<HeldUp>> {
        let text = "FROM held_up WHERE incident = $1
                    ORDER BY deadline IS NULL, deadline, scheduled_at, workflow, task";
        sql!(text, id).selecting::<HeldUp>().all(&self.reader).await
    }

    /// Returns the incidents that are open or closed at or after `since`, with what they held up.
    pub async fn recent_incidents(&self, since: Moment) -> Result<(Vec<Incident>, Vec<HeldUp>)> {
        let recent = "FROM incidents WHERE closed_at IS NULL OR closed_at >= $1";
        let incidents = sql!(recent, since).selecting::<Incident>().all(&self.reader).await?;
        let text = format!("FROM held_up WHERE incident IN (SELECT id {recent})");
        Ok((incidents, sql!(text, since).selecting::<HeldUp>().all(&self.reader).await?))
    }

    pub async fn open_incidents(&self) -> Result<Vec<Incident>> {
        let query = sql!("FROM incidents WHERE closed_at IS NULL");
        query.selecting::<Incident>().all(&self.reader).await
    }

    pub async fn last_incident(&self) -> Result<IncidentKey> {
        sql!("SELECT coalesce(max(id), 0) FROM incidents").one(&self.reader).await.map(|(id,)| id)
    }

    /// Returns the roots and held-up instances of open incidents that have finished since.
    pub async fn finished_in_incidents(&self) -> Result<Vec<FinishedInstance>> {
        let text = "
            SELECT r.workflow, i.task, r.tick, i.state, i.ended_at
            FROM incidents n CROSS JOIN held_up h CROSS JOIN runs r CROSS JOIN instances i
            WHERE n.closed_at IS NULL AND h.incident = n.id AND h.landed_at IS NULL
              AND r.workflow = h.workflow AND r.tick = h.scheduled_at AND r.origin <> 'test'
              AND i.run = r.id AND i.task = h.task AND i.state IN ('success', 'skipped')
            UNION ALL
            SELECT r.workflow, i.task, r.cause_tick, i.state, i.ended_at
            FROM incidents n CROSS JOIN held_up h CROSS JOIN runs r CROSS JOIN instances i
            WHERE n.closed_at IS NULL AND h.incident = n.id AND h.landed_at IS NULL
              AND r.workflow = h.workflow AND r.cause_tick = h.scheduled_at
              AND i.run = r.id AND i.task = h.task AND i.state IN ('success', 'skipped')
            UNION ALL
            SELECT r.workflow, i.task, r.tick, i.state, i.ended_at
            FROM incidents n CROSS JOIN runs r CROSS JOIN instances i
            WHERE n.closed_at IS NULL AND n.mended_at IS NULL AND r.id = n.run AND i.run = r.id
              AND r.workflow || '/' || i.task = n.root AND i.state IN ('success', 'skipped')";
        sql!(text).all(&self.reader).await
    }

    pub async fn repairs_since(&self, since: Moment) -> Result<Vec<Repair>> {
        let query = sql!("FROM repairs WHERE made_at >= $1", since);
        query.selecting::<Repair>().all(&self.reader).await
    }
}

pub(crate) async fn put_repair(connection: &mut AnyConnection, repair: &Repair) -> Result<u64> {
    let replace = "ON CONFLICT (run, task) DO UPDATE
                   SET made_at = excluded.made_at, made_by = excluded.made_by,
                       is_mark = excluded.is_mark";
    insert(connection, "repairs", std::slice::from_ref(repair), replace).await
}

pub(crate) async fn note_told(
    connection: &mut AnyConnection,
    told: &BTreeMap<IncidentKey, Moment>,
) -> Result<()> {
    for (id, at) in told {
        let text = "UPDATE incidents SET told_at = $2 WHERE id = $1 AND told_at IS NULL";
        sql!(text, id, at).run(&mut *connection).await?;
    }
    Ok(())
}

/// Records that someone acknowledged an alert of `owner`. A downstream owner's acknowledgement
/// adds only its comment, since it does not mean that anyone is mending the cause.
pub(crate) async fn note_acknowledged(
    connection: &mut AnyConnection,
    id: IncidentKey,
    owner: &str,
    (by, comment): (&str, &str),
    now: Moment,
) -> Result<()> {
    let text = "UPDATE incidents SET acknowledged_at = $2, acknowledged_by = $3
                WHERE id = $1 AND acknowledged_at IS NULL AND coalesce(owner, $4) = $4";
    sql!(text, id, now, by, owner).run(&mut *connection).await?;
    if !comment.is_empty() {
        // One request often acknowledges several alerts of an incident with the same comment.
        let text = "UPDATE incidents SET comments = comments || $2
                    WHERE id = $1 AND length(comments) < $3
                      AND replace(comments, $2, '') = comments";
        sql!(text, id, format!("{by}: {comment}\n"), MAX_COMMENTS_CHARS).run(connection).await?;
    }
    Ok(())
}
