//! Deals with what earlier runs wrote and their marks do not show.

use landfall_connections::System;

use super::attempt::{Attempt, Hooks};
use super::guards::has_rows;
use super::mark::{self, Destination, Mark};
use super::{BadRows, Mode, Sink, Summary, Transfer};
use crate::{Memory, Result};

impl Attempt<'_> {
    /// The run before this one may have been killed as it committed its file or partition. That is
    /// then written again, so that its rows are there and not also in this run's.
    pub(super) async fn confirm_earlier_run(&self) -> Result<()> {
        let Self { transfer, context, hooks } = *self;
        let [None, _, Some(latest)] = transfer.memory.read::<Mark>() else { return Ok(()) };
        let Some(Destination { name, partition, filter }) = latest.unconfirmed else {
            return Ok(());
        };
        let is_continued = latest.definition == mark::definition(transfer)
            && !transfer.memory.is_overtaken
            && !transfer.full_refresh;
        if !is_continued || latest.scope == mark::scope(&transfer.sink) {
            return Ok(());
        }
        println!("the run before this one ended as it wrote `{name}`, so that is written again");
        let own = transfer.memory.latest.clone();
        let earlier = Transfer {
            sink: Sink { name, partition, filter, mode: Mode::Replace, ..transfer.sink.clone() },
            memory: Memory { latest: own.clone(), own, ..Memory::default() },
            lost_sinks: Vec::new(),
            // Its rows may have changed since, and then they are this run's.
            allow_empty: !transfer.source.is_dated,
            ..transfer.clone()
        };
        let again = Attempt { transfer: &earlier, context, hooks: Hooks { check: None, ..hooks } };
        let mut bad = BadRows::new(transfer.limits.bad_rows, None)?;
        let written = Box::pin(again.run(&mut bad, &mut Summary::default())).await;
        written.map_err(|reason| format!("clear the run before this one, which failed: {reason}"))
    }

    /// A run whose worker was lost may have committed its file or partition and left no mark. This
    /// run would then copy the same rows into its own.
    pub(super) async fn refuse_rows_of_lost_runs(&self) -> Result<()> {
        let Self { transfer, context, .. } = *self;
        if transfer.sink.mode != Mode::Replace || transfer.full_refresh {
            return Ok(());
        }
        for (run, sink) in &transfer.lost_sinks {
            if mark::scope(sink) != mark::scope(&transfer.sink)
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

    /// Marks without a `source` identify a sink's `where` by a digest of another form of it, so they do
    /// not show that this run replaces the same rows. Returns the transfer with marks that do.
    pub(super) async fn with_current_scopes(&self) -> Result<Option<Transfer>> {
        let Self { transfer, context, .. } = *self;
        let sink = &transfer.sink;
        let is_table =
            sink.target.system().is_some_and(|system| System::DATABASES.contains(&system));
        let is_scoped = sink.mode == Mode::Replace && sink.filter.is_some();
        if !is_table || !is_scoped || transfer.incremental.is_none() {
            return Ok(None);
        }
        let old_scope = match transfer.memory.read::<Mark>() {
            [Some(own), ..] if own.source.is_none() => own.scope,
            [None, _, Some(latest)]
                if latest.source.is_none() && has_rows(context, transfer, sink).await? =>
            {
                latest.scope
            }
            _ => return Ok(None),
        };
        let mut updated = transfer.clone();
        let Memory { own, next, latest, .. } = &mut updated.memory;
        for body in [own, next, latest].into_iter().flatten() {
            *body = body.replace(&old_scope, &mark::scope(sink));
        }
        Ok(Some(updated))
    }
}
