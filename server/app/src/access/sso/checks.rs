//! Asks the providers about their users at intervals, so that leaving a group takes effect.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::join_all;
use landfall_engine::{Engine, now};
use landfall_model::time::{Millis, Moment};
use landfall_store::{Provider, UserCheck};

use super::account::Membership;
use super::providers::SingleSignOn;
use super::user_log::{UserEvent, UserLog};
use crate::access::owners::unknown_owners;

const POLL_INTERVAL: Duration = Duration::from_secs(1);
const CHECKS_AT_ONCE: u32 = 16;
/// Longer than all of a check's requests together, so that only a dead node's claim runs out.
const CLAIM_LENGTH: Millis = Millis::minutes(1);
const MAX_RETRY_DELAY: Millis = Millis::seconds(30);
const REPEATED_FAILURE_INTERVAL: Millis = Millis::minutes(10);

#[derive(Clone)]
struct Checker {
    sso: SingleSignOn,
    provider: Provider,
    engine: Engine,
    log: UserLog,
}

/// Starts a loop for each provider, so that one that hangs does not delay the other. Every node
/// runs them, and they share the users through the store.
pub(crate) fn start_checks(sso: &SingleSignOn, engine: &Engine, log: fn(&str)) {
    for (provider, _) in sso.mappings() {
        let log = UserLog { provider, engine: engine.clone(), log };
        let checker = Checker { sso: sso.clone(), provider, engine: engine.clone(), log };
        tokio::spawn(engine.supervise(provider.word(), move |_| checker.clone().run()));
    }
}

impl Checker {
    async fn run(self) {
        self.apply_settings().await;
        let mut last_failure = (String::new(), Moment::default());
        let (mut warned, mut next_warning) = (BTreeSet::new(), Moment::default());
        loop {
            let (store, now) = (self.engine.store(), now());
            let due =
                store.claim_user_checks(self.provider, now, now + CLAIM_LENGTH, CHECKS_AT_ONCE);
            // The engine reports an outage of the store.
            let due = due.await.unwrap_or_default();
            let is_idle = due.is_empty();
            let outcomes = join_all(due.into_iter().map(|user| self.check(user))).await;
            if let Some(cause) = outcomes.into_iter().find_map(|outcome| outcome.err())
                && (cause != last_failure.0 || now - last_failure.1 > REPEATED_FAILURE_INTERVAL)
            {
                let (provider, length) = (self.provider, self.sso.valid_for);
                self.log.line(&format!(
                    "{provider} users cannot be checked, and lose access {length} after their last \
                     check: {cause}"
                ));
                last_failure = (cause, now);
            }
            if now >= next_warning {
                self.warn_of_unknown_owners(&mut warned).await;
                next_warning = now + self.sso.check_every;
            }
            if is_idle {
                tokio::time::sleep(POLL_INTERVAL).await;
            }
        }
    }

    /// Applies the file's lengths and groups to existing users, since it may have changed.
    async fn apply_settings(&self) {
        let (store, valid_for) = (self.engine.store(), self.sso.valid_for);
        while store.restart_user_checks(self.provider, now(), now() + valid_for).await.is_err() {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    async fn check(&self, mut user: UserCheck) -> Result<(), String> {
        let (store, began) = (self.engine.store(), now());
        let stored = |error| format!("the store failed: {error}");
        let (membership, failure) = match self.sso.membership(self.provider, &mut user).await {
            Ok(membership) => (membership, None),
            Err(cause) => (Membership::Unknown, Some(cause)),
        };
        let delay = self.sso.check_every;
        let delay = if failure.is_some() { delay.min(MAX_RETRY_DELAY) } else { delay };
        let event = self.apply(membership, &mut user, began);
        let is_applied = match event {
            Some(UserEvent::Removed { .. }) => store.remove_checked_user(&user).await,
            _ => store.finish_user_check(&user, began + delay).await,
        };
        if is_applied.map_err(stored)?
            && let Some(event) = event
        {
            if matches!(event, UserEvent::Refused { .. }) {
                store.end_sessions(&user.name).await.map_err(stored)?;
            }
            self.log.record(&user.name, event).await.map_err(stored)?;
        }
        failure.map_or(Ok(()), Err)
    }

    /// Updates `user` by the provider's answer. A refusal only suspends at first, because a wrong
    /// setting looks the same as everyone having left.
    fn apply(&self, answer: Membership, user: &mut UserCheck, now: Moment) -> Option<UserEvent> {
        let SingleSignOn { valid_for, remove_after, .. } = self.sso;
        let refusal = match answer {
            Membership::Groups(groups) => {
                let roles = self.sso.roles(self.provider, &groups);
                if !roles.is_empty() {
                    let event = match user.is_suspended() {
                        true => Some(UserEvent::Restored(roles.clone())),
                        false => {
                            (roles != user.roles).then(|| UserEvent::RolesChanged(roles.clone()))
                        }
                    };
                    (user.roles, user.valid_until, user.refused_at) =
                        (roles, now + valid_for, None);
                    return event;
                }
                Some(groups.why_no_role())
            }
            Membership::Refused(reason) => Some(reason.to_owned()),
            Membership::GoneWithoutId => {
                let reason = "their entry is gone, and had no id to tell it from a later one";
                return Some(UserEvent::Removed { reason: reason.to_owned() });
            }
            Membership::Unknown => None,
        };
        match (user.refused_at, refusal) {
            (Some(since), _) => (now - since >= remove_after).then(|| UserEvent::Removed {
                reason: format!(
                    "the provider has not accepted them with a role for {remove_after}"
                ),
            }),
            (None, Some(reason)) => {
                user.suspend();
                user.refused_at = Some(now);
                Some(UserEvent::Refused { reason, remove_after })
            }
            (None, None) if user.valid_until <= now && !user.is_suspended() => {
                user.suspend();
                Some(UserEvent::Lapsed)
            }
            (None, None) => None,
        }
    }

    /// Logs each mapping to an owner that the current release lacks, once.
    async fn warn_of_unknown_owners(&self, warned: &mut BTreeSet<(String, String)>) {
        let Ok(Some(current)) = self.engine.current_release().await else { return };
        let mut unknown = BTreeSet::new();
        for (_, mapping) in self.sso.mappings().filter(|(kind, _)| *kind == self.provider) {
            for (group, roles) in &mapping.0 {
                let owners = unknown_owners(&current.project, roles).into_iter();
                unknown.extend(owners.map(|owner| (group.clone(), owner)));
            }
        }
        for (group, owner) in unknown.difference(warned) {
            self.log.line(&format!(
                "warning: the {} group `{group}` has a role for `{owner}`, but the project has no \
                 such owner",
                self.provider
            ));
        }
        *warned = unknown;
    }
}
