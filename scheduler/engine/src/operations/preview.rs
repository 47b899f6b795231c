//! Holds a clear or a backfill to what its preview showed.
//!
//! A command may name its preview. One that does not is held to the last that its actor was given
//! for the same request, so that a dry run protects those who pass nothing on from it.

use landfall_scheduler::time::{Millis, Moment};
use landfall_store::{Change, DryRun, digest};
use serde::Serialize;

use crate::error::Result;
use crate::leader::Ledger;
use crate::{Actor, Affected, Effect, Refusal};

/// How long a preview applies to a command that does not name it.
const REMEMBERED: Millis = Millis::hours(1);

/// One actor's request, with the preview that it is held to.
pub(super) struct PreviewCheck {
    request: String,
    /// The preview's time and the fingerprint of its effects.
    expected: Option<(Moment, String)>,
    now: Moment,
}

/// A digest of what a command would do.
pub(super) struct Fingerprint(String);

impl Fingerprint {
    /// `new_ticks` are those of the runs that it would start.
    pub fn of(affected: &[Affected], new_ticks: &[Moment]) -> Self {
        let effects = affected.iter().map(|instance| match instance.effect {
            // Agreeing to repeat it is the answer to the preview, and no change.
            Effect::NeedsConfirmation => (instance.run, &instance.task, Effect::Rerun.word()),
            effect => (instance.run, &instance.task, effect.word()),
        });
        let mut effects: Vec<_> = effects.collect();
        effects.sort();
        Self(digest_of(&(effects, new_ticks))[..16].to_owned())
    }
}

impl PreviewCheck {
    /// `request` is the command without the options by which a dry run and its confirmation differ.
    pub fn new(actor: &Actor, request: &impl Serialize, now: Moment) -> Self {
        Self { request: digest_of(&(&actor.name, request)), expected: None, now }
    }

    /// Finds the preview that a command which is no dry run must match.
    pub async fn expect(&mut self, ledger: &Ledger, named: Option<&str>) -> Result<()> {
        let remembered = ledger.store().dry_run(&self.request).await?;
        let remembered = remembered.filter(|dry_run| self.now - dry_run.written_at < REMEMBERED);
        let Some(preview) = named.or(remembered.as_ref().map(|dry_run| &*dry_run.preview)) else {
            return Ok(());
        };
        let parts = preview.split_once('-');
        let parsed =
            parts.and_then(|(at, effects)| Some((Moment(at.parse().ok()?), effects.into())));
        let invalid = || Refusal::Invalid("`preview` is not one that a dry run gave".to_owned());
        self.expected = Some(parsed.ok_or_else(invalid)?);
        Ok(())
    }

    /// When the preview was made, or now if there is none.
    pub fn as_of(&self) -> Moment {
        self.expected.as_ref().map_or(self.now, |(at, _)| self.now.min(*at))
    }

    /// Remembers that the actor has been shown these effects, and returns the preview's name.
    pub fn remember(self, ledger: &mut Ledger, effects: &Fingerprint) -> String {
        let preview = format!("{}-{}", self.as_of().0, effects.0);
        let dry_run =
            DryRun { request: self.request, preview: preview.clone(), written_at: self.now };
        ledger.batch.changes.push(Change::PutDryRun(dry_run));
        preview
    }

    /// Calls `apply`, unless the effects are not those that were previewed. A request for
    /// confirmation counts as a preview, since the answer agrees only to what was asked.
    pub fn confirm<T>(
        self,
        ledger: &mut Ledger,
        effects: &Fingerprint,
        apply: impl FnOnce(&mut Ledger) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        if self.expected.as_ref().is_some_and(|(_, expected)| *expected != effects.0) {
            return Err(Refusal::PreviewOutdated);
        }
        let applied = apply(ledger);
        match applied {
            Ok(_) => ledger.batch.changes.push(Change::ForgetDryRun { request: self.request }),
            Err(Refusal::NeedsConfirmation(_)) => drop(self.remember(ledger, effects)),
            Err(_) => {}
        }
        applied
    }
}

fn digest_of(value: &impl Serialize) -> String {
    digest(&serde_json::to_vec(value).expect("commands have only text keys"))
}
