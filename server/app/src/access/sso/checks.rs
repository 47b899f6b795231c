//! Asks the providers about their users at intervals, so that leaving a group takes effect.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::join_all;
use landfall_engine::{Engine, now};
use landfall_model::time::{Millis, Moment};
use landfall_store::{AuditEntry, AuditKey, Provider, Result, UserCheck};

use super::account::Membership;
use super::providers::SingleSignOn;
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
    log: fn(&str),
}

/// Starts a loop for each provider, so that one that hangs does not delay the other. Every node
/// runs them, and they share the users through the store.
pub(crate) fn start_checks(sso: &SingleSignOn, engine: &Engine, log: fn(&str)) {
    for (provider, _) in sso.mappings() {
        let checker = Checker { sso: sso.clone(), provider, engine: engine.clone(), log };
        tokio::spawn(engine.supervise(provider.word(), move |_| checker.clone().run()));
    }
}

impl Checker {
    async fn run(self) {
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
                self.log(&format!(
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

    async fn check(&self, mut user: UserCheck) -> Result<(), String> {
        let (store, began) = (self.engine.store(), now());
        let stored = |error| format!("the store failed: {error}");
        let (mut change, mut delay) = (None, self.sso.check_every);
        let membership = self.sso.membership(self.provider, &mut user).await;
        match &membership {
            Ok(Membership::Gone) => {
                return self
                    .remove(&user, "the provider no longer accepts them")
                    .await
                    .map_err(stored);
            }
            Ok(Membership::Groups(groups)) => {
                let roles = self.sso.roles(self.provider, groups);
                if roles.is_empty() {
                    return self
                        .remove(&user, "none of their groups has a role")
                        .await
                        .map_err(stored);
                }
                change = (roles != user.roles).then(|| format!("now with {}", roles.join(", ")));
                (user.roles, user.valid_until) = (roles, began + self.sso.valid_for);
            }
            Ok(Membership::Unknown) => {}
            Err(_) => delay = delay.min(MAX_RETRY_DELAY),
        }
        if store.finish_user_check(&user, began + delay).await.map_err(stored)?
            && let Some(detail) = change
        {
            self.audit("set_roles", &user.name, detail).await.map_err(stored)?;
        }
        membership.map(drop)
    }

    async fn remove(&self, user: &UserCheck, reason: &str) -> Result<()> {
        match self.engine.store().remove_checked_user(user).await? {
            true => self.audit("remove_user", &user.name, reason.to_owned()).await,
            false => Ok(()),
        }
    }

    async fn audit(&self, action: &str, name: &str, detail: String) -> Result<()> {
        let entry = AuditEntry {
            id: AuditKey::default(),
            at: now(),
            actor: Some(format!("@{}", self.provider)),
            token: None,
            address: String::new(),
            action: action.to_owned(),
            path: format!("/api/v1/users/{name}"),
            request: None,
            status: Some(200),
            detail: Some(detail),
        };
        self.engine.store().add_audit_entry(&entry).await.map(drop)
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
            self.log(&format!(
                "warning: the {} group `{group}` has a role for `{owner}`, but the project has no \
                 such owner",
                self.provider
            ));
        }
        *warned = unknown;
    }

    fn log(&self, line: &str) {
        (self.log)(&self.engine.settings().masker.mask(line).escape_debug().to_string());
    }
}
