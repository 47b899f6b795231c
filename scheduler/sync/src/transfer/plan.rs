//! Works out what one attempt at a copy is to do, from the marks of the attempts before it.

use super::mark::{self, Mark, SourceShape};
use super::{Mode, Summary, Transfer};
use crate::context::digest;
use crate::incremental::{Incremental, Positions, Replay, Window};
use crate::{Cell, Result};

/// How many files or partitions are remembered as holding the rows of earlier runs.
const MAX_EARLIER_SCOPES: usize = 1000;

pub(super) struct Plan {
    pub window: Option<Window>,
    /// The mark that it leaves, as far as that is known before the copy.
    mark: Mark,
    /// What its instance copied before.
    pub own: Option<Mark>,
    /// The task has copied rows under another `table`, `column` or `after`, and would now start
    /// from the first row.
    pub is_restart: bool,
    /// It replaces all that earlier runs copied.
    pub is_refresh: bool,
}

impl Plan {
    /// `None` if a later run has copied this run's rows.
    pub fn new(transfer: &Transfer) -> Result<Option<Self>> {
        let (definition, scope) = (mark::definition(transfer), mark::scope(&transfer.sink));
        let marks = transfer.memory.read::<Mark>();
        let has_copied = marks[2]
            .as_ref()
            .is_some_and(|mark| transfer.sink.mode == Mode::Append || !mark.to.is_empty());
        let [own, next, latest] =
            marks.map(|mark| mark.filter(|mark| mark.definition == definition));
        let mut mark = own.clone().unwrap_or_default();
        (mark.definition, mark.scope, mark.unconfirmed) = (definition, scope.clone(), None);
        mark.run.clone_from(&transfer.identity.run);
        match &own {
            Some(_) => mark.repeats += 1,
            None => mark.serial = latest.as_ref().map_or(0, |latest| latest.serial + 1),
        }
        let mut plan = Self { window: None, mark, own, is_restart: false, is_refresh: false };
        let Some(settings) = &transfer.incremental else { return Ok(Some(plan)) };
        let is_overtaken = transfer.memory.is_overtaken;
        let is_replaced = |mark: &Mark| transfer.sink.mode == Mode::Replace && mark.scope == scope;
        match (plan.own.clone(), &latest) {
            _ if transfer.full_refresh && !is_overtaken => {
                (plan.is_refresh, plan.mark.is_refresh) = (true, true);
                plan.read_from(transfer, settings, Positions::new())?;
            }
            (None, _) if transfer.full_refresh => {
                return Err("a full refresh must be the task's latest run: leave out `--ds`".into());
            }
            // Runs that replace the same thing each carry the rows of those before them.
            (Some(_), Some(latest)) if is_replaced(latest) => {
                plan.replay(transfer, latest, latest)?
            }
            (Some(_), _) if next.as_ref().is_some_and(is_replaced) => return Ok(None),
            (Some(own), latest) => plan.replay(transfer, &own, latest.as_ref().unwrap_or(&own))?,
            (None, Some(_)) if is_overtaken => return Ok(None),
            (None, Some(latest)) if is_replaced(latest) => {
                plan.mark.is_refresh = latest.is_refresh;
                plan.mark.set_earlier_scopes(latest.earlier_scopes().to_vec());
                plan.read_from(transfer, settings, latest.start_positions())?;
            }
            (None, Some(latest)) => {
                plan.note_scope(transfer, latest)?;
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
        settings: &Incremental,
        from: Positions,
    ) -> Result<()> {
        let after = settings.after.clone().filter(|_| !self.mark.is_refresh);
        let settings = Incremental { after, ..settings.clone() };
        self.window = Some(Window::new(settings, transfer.sink.mode, transfer.time_zone()?, from));
        Ok(())
    }

    /// Copies again what `earlier` did.
    fn replay(&mut self, transfer: &Transfer, earlier: &Mark, latest: &Mark) -> Result<()> {
        let is_replace = transfer.sink.mode == Mode::Replace;
        if is_replace && earlier.has_lost_margins() {
            return Err(
                "this run is too old to repeat: it is no longer known which rows near its \
                        watermarks were its own"
                    .to_owned(),
            );
        }
        let Mark { run, repeats, serial, scope, .. } = std::mem::take(&mut self.mark);
        self.mark = earlier.clone();
        let mark = &mut self.mark;
        (mark.run, mark.repeats, mark.serial, mark.scope) = (run, repeats, serial, scope);
        mark.unconfirmed = None;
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

    /// A new run writes only new rows, so it must not replace those of a run before the latest.
    fn note_scope(&mut self, transfer: &Transfer, latest: &Mark) -> Result<()> {
        if transfer.sink.mode != Mode::Replace {
            return Ok(());
        }
        let mut scopes = latest.earlier_scopes().to_vec();
        if scopes.contains(&self.mark.scope) {
            return Err(format!(
                "an earlier run wrote its rows to this part of `{}`, and this run would replace \
                 them with only the new ones; clear that run to write it again",
                transfer.sink.name
            ));
        }
        scopes.push(latest.scope.clone());
        scopes.drain(..scopes.len().saturating_sub(MAX_EARLIER_SCOPES));
        self.mark.set_earlier_scopes(scopes);
        Ok(())
    }

    pub fn is_replay(&self) -> bool {
        self.window.as_ref().is_some_and(|window| window.replay.is_some())
    }

    /// Incremental copies share a receipt, so that two cannot both append the same rows.
    pub fn receipt_key(&self, transfer: &Transfer) -> String {
        let Transfer { identity, sink, .. } = transfer;
        let run = self.window.is_none().then_some((&identity.run, self.mark.repeats));
        digest(&(&identity.task, &sink.name, &self.mark.definition, run))
    }

    /// Goes on from a receipt, which the scheduler may not know of. Returns the receipt if it is
    /// this instance's own, so that all is done.
    pub fn resume_from(&mut self, receipt: Mark) -> Option<Mark> {
        // It is older than what the scheduler knows if copies in another mode came between.
        let is_current = receipt.serial >= self.mark.serial && !self.is_restart;
        match &mut self.window {
            _ if self.is_refresh => {}
            Some(Window { replay: Some(replay), .. }) if is_current => {
                replay.covered = receipt.end_positions();
            }
            Some(Window { replay: Some(_), .. }) => {}
            _ if receipt.run == self.mark.run => return Some(receipt),
            Some(window) if is_current => {
                (window.from, self.mark.serial) = (receipt.end_positions(), receipt.serial + 1);
            }
            _ => {}
        }
        None
    }

    /// The mark, once all rows have been read.
    pub fn mark(&self, source: SourceShape, summary: &Summary) -> Mark {
        let mut mark = self.mark.clone();
        (mark.rows, mark.source) = (summary.rows, Some(source));
        match &self.window {
            Some(window) if window.replay.is_none() => {
                let (from, to) = (window.from.clone(), window.to.borrow().clone());
                mark.set_positions(from, to, window.mode == Mode::Replace);
                mark.late_floors = window.late_floors.borrow().clone();
            }
            // A mark from before margins were kept must not seem to have lost them.
            Some(window) if self.own.as_ref().is_some_and(|own| own.source.is_none()) => {
                let (from, to) = (mark.start_positions(), mark.end_positions());
                mark.set_positions(from, to, window.mode == Mode::Replace);
            }
            _ => {}
        }
        mark
    }
}

/// The outputs `watermark_from` and `watermark`, of a source with one shard.
pub(super) fn report_watermarks(mark: &Mark, summary: &mut Summary) {
    if mark.to.len() != 1 {
        return;
    }
    for (name, levels) in [("watermark_from", &mark.from), ("watermark", &mark.to)] {
        if let Some(level) = levels.values().find_map(Cell::text) {
            println!("{name}: {level}");
            summary.outputs.insert(name.to_owned(), level);
        }
    }
}
