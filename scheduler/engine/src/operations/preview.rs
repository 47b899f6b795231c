//! Rejects a clear or a backfill whose effects differ from its preview.
//!
//! A command may name its preview. Otherwise the actor's last preview of the same request applies,
//! so a dry run also protects callers that ignore its output.

use landfall_model::time::{Millis, Moment};
use landfall_store::{Change, DryRun, digest};
use serde::Serialize;

use crate::error::Result;
use crate::leader::SchedulerState;
use crate::{Actor, Affected, Effect, Refusal};

/// How long a preview applies to a command that does not name it.
const PREVIEW_TTL: Millis = Millis::hours(1);

/// An actor's request, with the preview that it must match.
pub(super) struct PreviewCheck {
    request: String,
    /// The preview's time and the fingerprint of its effects.
    expected: Option<(Moment, String)>,
    now: Moment,
}

/// A digest of what a command would do.
pub(super) struct Fingerprint(String);

impl Fingerprint {
    /// Hashes the affected instances and the ticks of the runs to create.
    pub fn of(affected: &[Affected], new_ticks: &[Moment]) -> Self {
        let effects = affected.iter().map(|instance| match instance.effect {
            // Confirming a rerun answers the preview, so it must not change the fingerprint.
            Effect::NeedsConfirmation => (instance.run, &instance.task, Effect::Rerun.word()),
            effect => (instance.run, &instance.task, effect.word()),
        });
        let mut effects: Vec<_> = effects.collect();
        effects.sort();
        Self(digest_of(&(effects, new_ticks))[..16].to_owned())
    }
}

impl PreviewCheck {
    /// `request` must omit the options that differ between a dry run and its confirmation.
    pub fn new(actor: &Actor, request: &impl Serialize, now: Moment) -> Self {
        Self { request: digest_of(&(&actor.name, request)), expected: None, now }
    }

    /// Loads the preview that the real command must match.
    pub async fn expect(&mut self, scheduler: &SchedulerState, named: Option<&str>) -> Result<()> {
        let stored = scheduler.store().dry_run(&self.request).await?;
        let stored = stored.filter(|dry_run| self.now - dry_run.written_at < PREVIEW_TTL);
        let Some(preview) = named.or(stored.as_ref().map(|dry_run| &*dry_run.preview)) else {
            return Ok(());
        };
        let parts = preview.split_once('-');
        let parsed =
            parts.and_then(|(at, effects)| Some((Moment(at.parse().ok()?), effects.into())));
        let invalid =
            || Refusal::Invalid("`preview` must be a value returned by a dry run".to_owned());
        self.expected = Some(parsed.ok_or_else(invalid)?);
        Ok(())
    }

    /// When the preview was made, or now if there is none.
    pub fn as_of(&self) -> Moment {
        self.expected.as_ref().map_or(self.now, |(at, _)| self.now.min(*at))
    }

    /// Stores the effects shown to the actor, and returns the preview's token.
    pub fn remember(self, scheduler: &mut SchedulerState, effects: &Fingerprint) -> String {
        let preview = format!("{}-{}", self.as_of().0, effects.0);
        let dry_run =
            DryRun { request: self.request, preview: preview.clone(), written_at: self.now };
        scheduler.batch.changes.push(Change::PutDryRun(dry_run));
        preview
    }

    /// Calls `apply` unless the effects differ from the preview. A confirmation request counts as a
    /// preview, since the user agrees only to what it listed.
    pub fn confirm<T>(
        self,
        scheduler: &mut SchedulerState,
        effects: &Fingerprint,
        apply: impl FnOnce(&mut SchedulerState) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        if self.expected.as_ref().is_some_and(|(_, expected)| *expected != effects.0) {
            return Err(Refusal::PreviewOutdated);
        }
        let applied = apply(scheduler);
        match applied {
            Ok(_) => scheduler.batch.changes.push(Change::DeleteDryRun { request: self.request }),
            Err(Refusal::NeedsConfirmation(_)) => drop(self.remember(scheduler, effects)),
            Err(_) => {}
        }
        applied
    }
}

fn digest_of(value: &impl Serialize) -> String {
    digest(&serde_json::to_vec(value).expect("commands have only text keys"))
}
