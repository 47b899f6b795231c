//! Handles data that earlier runs wrote but did not record in a checkpoint.

use landfall_spec::SavedCheckpoints;
use landfall_spec::transfer::{Mode, Sink, Transfer};

use super::attempt::CopyAttempt;
use super::checkpoint::{self, CopyCheckpoint, Destination};
use super::guards::has_rows;
use crate::pipeline::BadRows;
use crate::{Hooks, JobSummary, Result, database_of};

impl CopyAttempt<'_> {
    /// Rewrites the previous run's file or partition if that run was killed during its commit, so
    /// that its rows are neither lost nor duplicated.
    pub(super) async fn confirm_earlier_run(&self) -> Result<()> {
        let Self { transfer, context, hooks } = *self;
        let [None, _, Some(latest)] = transfer.memory.read::<CopyCheckpoint>() else {
            return Ok(());
        };
        let Some(Destination { name, partition, filter }) = latest.unconfirmed else {
            return Ok(());
        };
        let is_continued = latest.definition == checkpoint::definition(transfer)
            && !transfer.memory.is_overtaken
            && !transfer.full_refresh;
        if !is_continued || latest.scope == checkpoint::scope(&transfer.sink) {
            return Ok(());
        }
        println!("the previous run was interrupted while writing `{name}`, so it is written again");
        let own = transfer.memory.latest.clone();
        let earlier = Transfer {
            sink: Sink { name, partition, filter, mode: Mode::Replace, ..transfer.sink.clone() },
            memory: SavedCheckpoints { latest: own.clone(), own, ..SavedCheckpoints::default() },
            lost_sinks: Vec::new(),
            // The earlier run's rows may have changed since, and then belong to this run.
            allow_empty: !transfer.source.is_dated,
            ..transfer.clone()
        };
        let again =
            CopyAttempt { transfer: &earlier, context, hooks: Hooks { check: None, ..hooks } };
        let mut bad = BadRows::new(transfer.limits.bad_rows, None)?;
        let written = Box::pin(again.run(&mut bad, &mut JobSummary::default())).await;
        written.map_err(|reason| format!("clear the run before this one, which failed: {reason}"))
    }

    /// Fails if a run whose worker was lost may have committed without a checkpoint, since this run
    /// would copy the same rows again.
    pub(super) async fn check_lost_runs(&self) -> Result<()> {
        let Self { transfer, context, .. } = *self;
        if transfer.sink.mode != Mode::Replace || transfer.full_refresh {
            return Ok(());
        }
        for (run, sink) in &transfer.lost_sinks {
            if checkpoint::scope(sink) != checkpoint::scope(&transfer.sink)
                && has_rows(context, transfer, sink).await?
            {
                return Err(format!(
                    "the worker of run {run} was lost as it wrote to `{}`, and this run could copy \
                     the same rows again; clear that run first",
                    sink.name
                ));
            }
        }
        Ok(())
    }

    /// Upgrades old checkpoints (those without `source`), which hash the sink's `where` differently
    /// and so would not match this run's scope.
    pub(super) async fn with_current_scopes(&self) -> Result<Option<Transfer>> {
        let Self { transfer, context, .. } = *self;
        let sink = &transfer.sink;
        let is_table = database_of(&sink.target).is_ok();
        let is_scoped = sink.mode == Mode::Replace && sink.filter.is_some();
        if !is_table || !is_scoped || transfer.incremental.is_none() {
            return Ok(None);
        }
        let old_scope = match transfer.memory.read::<CopyCheckpoint>() {
            [Some(own), ..] if own.source.is_none() => own.scope,
            [None, _, Some(latest)]
                if latest.source.is_none() && has_rows(context, transfer, sink).await? =>
            {
                latest.scope
            }
            _ => return Ok(None),
        };
        let mut updated = transfer.clone();
        let SavedCheckpoints { own, next, latest, .. } = &mut updated.memory;
        for body in [own, next, latest].into_iter().flatten() {
            *body = body.replace(&old_scope, &checkpoint::scope(sink));
        }
        Ok(Some(updated))
    }
}
