//! The states of many workflows or runs at once, so that a list needs no query for each row.

use std::collections::BTreeMap;

use jiff::civil::Date;
use landfall_model::state::InstanceState;

use crate::matching::id_list;
use crate::{Result, Run, RunKey, Store};

record! {
    /// A run with a failure that no clear, mark or later success has ended.
    pub struct OpenFailure {
        pub workflow: String,
        pub ds: Date,
        pub run: RunKey,
    }
}

/// Whether a later success covers the period of the run `r`. Each half has an index of its own.
const HAS_SUCCEEDED_SINCE: &str = "(
    EXISTS (SELECT 1 FROM runs later
            WHERE later.workflow = r.workflow AND later.ds = r.ds
              AND later.tick = coalesce(r.period_end, r.tick)
              AND later.origin IN ('schedule', 'backfill') AND later.state = 'success'
              AND later.period_start <= r.period_start AND later.ended_at >= r.ended_at)
    OR EXISTS (SELECT 1 FROM runs later
               WHERE later.workflow = r.workflow AND later.ds = r.ds
                 AND later.origin IN ('hand', 'alone', 'event') AND later.state = 'success'
                 AND later.period_start <= r.period_start AND later.ended_at >= r.ended_at
                 AND coalesce(later.period_end, later.tick) >= coalesce(r.period_end, r.tick)))";

impl Store {
    /// Returns each workflow's run with the latest business date, and of those the latest tick.
    /// A run after the date given with the workflow counts only if there is no other. A skipped
    /// tick does not count.
    pub async fn latest_runs(&self, workflows: &[(&str, Date)]) -> Result<Vec<Run>> {
        // Each value of the list is a date of ten characters, and then a name.
        let values = Vec::from_iter(workflows.iter().map(|(name, last)| format!("{last}{name}")));
        let runs = "SELECT id FROM runs
                    WHERE workflow = substr(names.value, 11)
                      AND origin <> 'test' AND state <> 'passed_over'";
        let latest = "ORDER BY ds DESC, tick DESC, id DESC LIMIT 1";
        let text = format!(
            "FROM runs WHERE id IN (
                 SELECT coalesce(({runs} AND ds <= substr(names.value, 1, 10) {latest}),
                                 ({runs} {latest}))
                 FROM"
        );
        let query = sql!(text).selecting::<Run>().then(self.listed(), values);
        query.followed_by(" names)").all(&self.reader).await
    }

    /// Returns the failed runs whose period has not succeeded since or whose alert still fires, and
    /// the open runs with a failed task. The latest business date is first.
    pub async fn open_failures(&self, workflows: Vec<String>) -> Result<Vec<OpenFailure>> {
        let alerted = self.runs_with_failure_alerts().await?;
        let (names, ids) = (self.listed().replace('?', "$1"), self.listed_ids().replace('?', "$2"));
        let text = format!(
            "SELECT workflow, ds, id FROM runs r
             WHERE state = 'failed' AND origin <> 'test' AND workflow IN {names}
               AND (id IN {ids} OR NOT {HAS_SUCCEEDED_SINCE})
             UNION ALL
             SELECT workflow, ds, id FROM runs r
             WHERE ended_at IS NULL AND origin <> 'test' AND workflow || '' IN {names}
               AND EXISTS (SELECT 1 FROM instances WHERE run = r.id AND state = 'failed')
             ORDER BY 2 DESC, 3 DESC"
        );
        sql!(text, workflows, alerted).all(&self.reader).await
    }

    /// Returns the ids of the runs for which `TaskFailed` fires. Only the alert rules know whether
    /// a failure still holds something up after a later run has succeeded.
    async fn runs_with_failure_alerts(&self) -> Result<Vec<String>> {
        let text = r#"SELECT labels FROM alerts
                      WHERE is_open = 1 AND ended_at IS NULL
                        AND labels LIKE '%"alertname":"TaskFailed"%'"#;
        let all: Vec<(BTreeMap<String, String>,)> = sql!(text).all(&self.reader).await?;
        let runs = all.into_iter().filter_map(|(mut labels,)| labels.remove("run"));
        Ok(runs.filter(|run| run.parse::<i64>().is_ok()).collect())
    }

    /// Counts each run's instances by state.
    pub async fn instance_counts(
        &self,
        runs: &[RunKey],
    ) -> Result<Vec<(RunKey, InstanceState, u32)>> {
        let query = sql!("SELECT run, state, count(*) FROM instances WHERE run IN");
        let query = query.then(&self.listed_ids(), id_list(runs));
        query.followed_by(" GROUP BY run, state").all(&self.reader).await
    }

    /// Returns the state of each of these tasks in each of these runs.
    pub async fn instance_states(
        &self,
        runs: &[RunKey],
        tasks: Vec<String>,
    ) -> Result<Vec<(RunKey, String, InstanceState)>> {
        let query = sql!("SELECT run, task, state FROM instances WHERE run IN");
        let query = query.then(&self.listed_ids(), id_list(runs)).followed_by(" AND task IN");
        query.then(self.listed(), tasks).all(&self.reader).await
    }

    /// Returns the tasks that have one of `states` in these runs, each with the state and the last
    /// business date on which it does.
    pub async fn tasks_in_states(
        &self,
        runs: &[RunKey],
        states: &[InstanceState],
    ) -> Result<Vec<(String, InstanceState, Date)>> {
        let text = "SELECT i.task, i.state, max(r.ds) FROM runs r CROSS JOIN instances i
                    WHERE i.run = r.id AND r.id IN";
        let query = sql!(text).then(&self.listed_ids(), id_list(runs));
        let query = query.followed_by(" AND i.state IN").then(self.listed(), id_list(states));
        query.followed_by(" GROUP BY i.task, i.state").all(&self.reader).await
    }

    /// Returns the instances whose attempt has been told to stop, and has not exited yet.
    pub async fn stopping_instances(&self) -> Result<Vec<(RunKey, String)>> {
        let text = "SELECT run, task FROM attempts WHERE ended_at IS NULL AND stop IS NOT NULL";
        sql!(text).all(&self.reader).await
    }

    /// Returns the runs that end as soon as their killed or marked attempts have exited.
    pub async fn stopping_runs(&self) -> Result<Vec<RunKey>> {
        let text = "SELECT run FROM (SELECT DISTINCT run FROM attempts
                                     WHERE ended_at IS NULL AND stop IS NOT NULL) stopped
                    WHERE NOT EXISTS (SELECT 1 FROM instances
                                      WHERE run = stopped.run AND intervention IS NULL
                                        AND state IN ('waiting', 'running'))";
        let runs: Vec<(RunKey,)> = sql!(text).all(&self.reader).await?;
        Ok(runs.into_iter().map(|(run,)| run).collect())
    }
}
