//! Writes what happens to a provider's users to the service's log and the audit log.

use landfall_engine::{Engine, now};
use landfall_model::time::Millis;
use landfall_store::{AuditEntry, AuditKey, Provider, Result};

pub(crate) enum UserEvent {
    RolesChanged(Vec<String>),
    /// The provider has not confirmed the user within `valid_for`.
    Lapsed,
    Refused {
        reason: String,
        remove_after: Millis,
    },
    Restored(Vec<String>),
    Removed {
        reason: String,
    },
}

#[derive(Clone)]
pub(crate) struct UserLog {
    pub provider: Provider,
    pub engine: Engine,
    pub log: fn(&str),
}

impl UserLog {
    pub async fn record(&self, name: &str, event: UserEvent) -> Result<()> {
        let with = |roles: Vec<String>| format!("now with {}", roles.join(", "));
        let (action, verb, detail) = match event {
            UserEvent::RolesChanged(roles) => ("set_roles", "changed", with(roles)),
            UserEvent::Lapsed => {
                let detail = "the provider has not confirmed them within `valid_for`";
                ("suspend_user", "suspended", detail.to_owned())
            }
            UserEvent::Refused { reason, remove_after } => {
                let detail =
                    format!("{reason}; unless that changes, they are removed in {remove_after}");
                ("suspend_user", "suspended", detail)
            }
            UserEvent::Restored(roles) => ("restore_user", "restored", with(roles)),
            UserEvent::Removed { reason } => ("remove_user", "removed", reason),
        };
        self.line(&format!("the {} user `{name}` was {verb}: {detail}", self.provider));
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

    /// Escapes the line, since it may quote the provider.
    pub fn line(&self, line: &str) {
        (self.log)(&self.engine.settings().masker.mask(line).escape_debug().to_string());
    }
}
