//! Plans one attempt at a copy from the checkpoints of earlier attempts.

use landfall_spec::digest;
use landfall_spec::transfer::{IncrementalSettings, Mode, Transfer};

use super::checkpoint::{self, CopyCheckpoint, SourceShape};
use crate::incremental::{IncrementalWindow, Positions, Replay};
use crate::{Cell, JobSummary, Result};

/// How many files or partitions are remembered as holding the rows of earlier runs.
const MAX_EARLIER_SCOPES: usize = 1000;

pub(super) struct CopyPlan {
    pub window: Option<IncrementalWindow>,
    /// The checkpoint to save, as far as it is known before the copy.
    checkpoint: CopyCheckpoint,
    /// The checkpoint of this instance's earlier success.
    pub own: Option<CopyCheckpoint>,
    /// Whether a changed `table`, `column` or `after` would restart the copy from the first row.
    pub is_restart: bool,
    /// Whether the copy replaces everything that earlier runs copied.
    pub is_refresh: bool,
}

impl CopyPlan {
    /// `None` if a later run has copied this run's rows.
    pub fn new(transfer: &Transfer) -> Result<Option<Self>> {
        let (definition, scope) =
            (checkpoint::definition(transfer), checkpoint::scope(&transfer.sink));
        let checkpoints = transfer.memory.read::<CopyCheckpoint>();
        let has_copied = checkpoints[2].as_ref().is_some_and(|checkpoint| {
            transfer.sink.mode == Mode::Append || !checkpoint.to.is_empty()
        });
        let [own, next, latest] = checkpoints
            .map(|checkpoint| checkpoint.filter(|checkpoint| checkpoint.definition == definition));
        let mut checkpoint = own.clone().unwrap_or_default();
        (checkpoint.definition, checkpoint.scope, checkpoint.unconfirmed) =
            (definition, scope.clone(), None);
        checkpoint.run.clone_from(&transfer.identity.run);
        match &own {
            Some(_) => checkpoint.repeats += 1,
            None => checkpoint.serial = latest.as_ref().map_or(0, |latest| latest.serial + 1),
        }
        let mut plan = Self { window: None, checkpoint, own, is_restart: false, is_refresh: false };
        let Some(settings) = &transfer.incremental else { return Ok(Some(plan)) };
        let is_overtaken = transfer.memory.is_overtaken;
        let is_replaced = |checkpoint: &CopyCheckpoint| {
            transfer.sink.mode == Mode::Replace && checkpoint.scope == scope
        };
        match (plan.own.clone(), &latest) {
            _ if transfer.full_refresh && !is_overtaken => {
                (plan.is_refresh, plan.checkpoint.is_refresh) = (true, true);
                plan.read_from(transfer, settings, Positions::new())?;
            }
            (None, _) if transfer.full_refresh => {
                return Err("a full refresh must be the task's latest run: leave out `--ds`".into());
            }
            // When runs replace the same scope, each includes the rows of the earlier ones.
            (Some(_), Some(latest)) if is_replaced(latest) => {
                plan.replay(transfer, latest, latest)?
            }
            (Some(_), _) if next.as_ref().is_some_and(is_replaced) => return Ok(None),
            (Some(own), latest) => plan.replay(transfer, &own, latest.as_ref().unwrap_or(&own))?,
            (None, Some(_)) if is_overtaken => return Ok(None),
            (None, Some(latest)) if is_replaced(latest) => {
                plan.checkpoint.is_refresh = latest.is_refresh;
                plan.checkpoint.set_earlier_scopes(latest.earlier_scopes().to_vec());
                plan.read_from(transfer, settings, latest.start_positions())?;
            }
            (None, Some(latest)) => {
                plan.record_scope(transfer, latest)?;
                plan.read_from(transfer, settings, latest.end_positions())?;
            }
            (None, None) => {
                plan.is_restart = has_copied && settings.after.is_none();
                plan.read_from(transfer, settings, Positions::new())?;
            }
        }
        Ok(Some(plan))
    }

    fn read_from(
        &mut self,
        transfer: &Transfer,
        settings: &IncrementalSettings,
        from: Positions,
    ) -> Result<()> {
        let after = settings.after.clone().filter(|_| !self.checkpoint.is_refresh);
        let settings = IncrementalSettings { after, ..settings.clone() };
        self.window =
            Some(IncrementalWindow::new(settings, transfer.sink.mode, transfer.time_zone()?, from));
        Ok(())
    }

    /// Plans to copy the rows of `earlier` again.
    fn replay(
        &mut self,
        transfer: &Transfer,
        earlier: &CopyCheckpoint,
        latest: &CopyCheckpoint,
    ) -> Result<()> {
        let is_replace = transfer.sink.mode == Mode::Replace;
        if is_replace && earlier.has_lost_margins() {
            return Err(
                "this run is too old to repeat: it is no longer known which rows near its \
                        watermarks were its own"
                    .to_owned(),
            );
        }
        let CopyCheckpoint { run, repeats, serial, scope, .. } =
            std::mem::take(&mut self.checkpoint);
        self.checkpoint = earlier.clone();
        let checkpoint = &mut self.checkpoint;
        (checkpoint.run, checkpoint.repeats, checkpoint.serial, checkpoint.scope) =
            (run, repeats, serial, scope);
        checkpoint.unconfirmed = None;
        let settings = transfer.incremental.clone().unwrap_or_default();
        self.read_from(transfer, &settings, earlier.start_positions())?;
        if let Some(window) = &mut self.window {
            window.replay = Some(Replay {
                to: earlier.end_positions(),
                late_floors: earlier.late_floors.clone(),
                covered: if is_replace { earlier } else { latest }.end_positions(),
            });
        }
        Ok(())
    }

    /// Records the latest scope. Fails if this run's new rows would replace an older run's scope.
    fn record_scope(&mut self, transfer: &Transfer, latest: &CopyCheckpoint) -> Result<()> {
        if transfer.sink.mode != Mode::Replace {
            return Ok(());
        }
        let mut scopes = latest.earlier_scopes().to_vec();
        if scopes.contains(&self.checkpoint.scope) {
            return Err(format!(
                "an earlier run wrote its rows to this part of `{}`, and this run would replace \
                 them with only the new ones; clear that run to write it again",
                transfer.sink.name
            ));
        }
        scopes.push(latest.scope.clone());
        scopes.drain(..scopes.len().saturating_sub(MAX_EARLIER_SCOPES));
        self.checkpoint.set_earlier_scopes(scopes);
        Ok(())
    }

    pub fn is_replay(&self) -> bool {
        self.window.as_ref().is_some_and(|window| window.replay.is_some())
    }

    /// Incremental copies share a receipt, so that two cannot both append the same rows.
    pub fn receipt_key(&self, transfer: &Transfer) -> String {
        let Transfer { identity, sink, .. } = transfer;
        let run = self.window.is_none().then_some((&identity.run, self.checkpoint.repeats));
        digest(&(&identity.task, &sink.name, &self.checkpoint.definition, run))
    }

    /// Resumes from a receipt, which the scheduler may not know of. Returns it if this instance has
    /// already committed.
    pub fn resume_from(&mut self, receipt: CopyCheckpoint) -> Option<CopyCheckpoint> {
        // The receipt is stale if copies in another mode ran since.
        let is_current = receipt.serial >= self.checkpoint.serial && !self.is_restart;
        match &mut self.window {
            _ if self.is_refresh => {}
            Some(IncrementalWindow { replay: Some(replay), .. }) if is_current => {
                replay.covered = receipt.end_positions();
            }
            Some(IncrementalWindow { replay: Some(_), .. }) => {}
            _ if receipt.run == self.checkpoint.run => return Some(receipt),
            Some(window) if is_current => {
                (window.from, self.checkpoint.serial) =
                    (receipt.end_positions(), receipt.serial + 1);
            }
            _ => {}
        }
        None
    }

    /// Returns the checkpoint, once all rows have been read.
    pub fn checkpoint(&self, source: SourceShape, summary: &JobSummary) -> CopyCheckpoint {
        let mut checkpoint = self.checkpoint.clone();
        (checkpoint.rows, checkpoint.source) = (summary.rows, Some(source));
        match &self.window {
            Some(window) if window.replay.is_none() => {
                let (from, to) = (window.from.clone(), window.to.borrow().clone());
                checkpoint.set_positions(from, to, window.mode == Mode::Replace);
                checkpoint.late_floors = window.late_floors.borrow().clone();
            }
            // A checkpoint that predates margins must not look as if it had lost them.
            Some(window) if self.own.as_ref().is_some_and(|own| own.source.is_none()) => {
                let (from, to) = (checkpoint.start_positions(), checkpoint.end_positions());
                checkpoint.set_positions(from, to, window.mode == Mode::Replace);
            }
            _ => {}
        }
        checkpoint
    }
}

/// Sets the outputs `watermark_from` and `watermark` for a single-shard source.
pub(super) fn report_watermarks(checkpoint: &CopyCheckpoint, summary: &mut JobSummary) {
    if checkpoint.to.len() != 1 {
        return;
    }
    for (name, watermarks) in [("watermark_from", &checkpoint.from), ("watermark", &checkpoint.to)]
    {
        if let Some(watermark) = watermarks.values().find_map(Cell::text) {
            println!("{name}: {watermark}");
            summary.outputs.insert(name.to_owned(), watermark);
        }
    }
}
