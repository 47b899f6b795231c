//! The audit log, and retention of tokens, sessions and failed logins.

use landfall_model::time::Moment;

use crate::{AuditKey, Result, Store};

record! {
    /// A request that changes state or was rejected.
    pub struct AuditEntry {
        /// Assigned by the store.
        pub id: AuditKey,
        pub at: Moment,
        /// `None` if the caller was not recognised.
        pub actor: Option<String>,
        /// The id of the token or session that was used.
        pub token: Option<String>,
        pub address: String,
        pub action: String,
        pub path: String,
        pub request: Option<String>,
        /// The HTTP status. `None` while the request is in progress, or after a crash.
        pub status: Option<u16>,
        pub detail: Option<String>,
    }
}

/// Filters that must all match.
#[derive(Clone, Debug, Default)]
pub struct AuditFilter {
    pub actor: Option<String>,
    pub action: Option<String>,
    /// A part of the actor, the action or the path, in any case. In a path, `workflow/task` also
    /// matches `workflow/tasks/task`.
    pub search: Option<String>,
    pub since: Option<Moment>,
    /// Whether the status is 400 or above.
    pub refused: Option<bool>,
}

const BATCH_SIZE: u32 = 500;

impl Store {
    pub async fn add_audit_entry(&self, entry: &AuditEntry) -> Result<AuditKey> {
        let AuditEntry { id: _, at, actor, token, address, action, path, request, status, detail } =
            entry;
        let text = "INSERT INTO audit
                        (at, actor, token, address, action, path, request, status, detail)
                    VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9) RETURNING id";
        let insert = sql!(text, at, actor, token, address, action, path, request, status, detail);
        insert.one(&self.writer).await.map(|(id,)| id)
    }

    /// Records how a request ended. An entry that has a status never changes.
    pub async fn close_audit_entry(
        &self,
        id: AuditKey,
        status: u16,
        detail: Option<&str>,
    ) -> Result<()> {
        let text = "UPDATE audit SET status = $2, detail = $3 WHERE id = $1 AND status IS NULL";
        sql!(text, id, status, detail).run(&self.writer).await.map(drop)
    }

    /// Newest first.
    pub async fn audit_entries(
        &self,
        filter: &AuditFilter,
        before: Option<AuditKey>,
        limit: u32,
    ) -> Result<Vec<AuditEntry>> {
        let searched = "coalesce(actor, '') || ' ' || action || ' ' || path || ' '
                        || replace(path, '/tasks/', '/')";
        let mut query = (sql!("FROM audit WHERE true").selecting::<AuditEntry>())
            .and("actor = ?", filter.actor.as_ref())
            .and("action = ?", filter.action.as_ref())
            .and("at >= ?", filter.since)
            .and("CASE WHEN status >= 400 THEN 1 ELSE 0 END = ?", filter.refused)
            .and("id < ?", before);
        if let Some(text) = &filter.search {
            let (found, plain) = self.contains(searched, text);
            let (_, encoded) = self.contains(searched, &as_in_path(text));
            query = query.then(&format!("AND ({found}"), plain);
            query = query.then(&format!("OR {found})"), encoded);
        }
        query.then("ORDER BY id DESC LIMIT ?", limit).all(&self.reader).await
    }

    /// Deletes audit entries and dead tokens older than `history_cutoff`, and failed logins and
    /// ended sessions older than `session_cutoff`.
    pub async fn prune_access(&self, history_cutoff: Moment, session_cutoff: Moment) -> Result<()> {
        sql!("DELETE FROM login_failures WHERE at < $1", session_cutoff).run(&self.writer).await?;
        let text = "DELETE FROM tokens
                    WHERE coalesce(revoked_at, expires_at)
                        < CASE WHEN kind = 'session' THEN $2 ELSE $1 END";
        sql!(text, history_cutoff, session_cutoff).run(&self.writer).await?;
        let text = "DELETE FROM audit WHERE id IN (SELECT id FROM audit WHERE at < $1 LIMIT $2)";
        while sql!(text, history_cutoff, BATCH_SIZE).run(&self.writer).await? > 0 {}
        Ok(())
    }
}

/// Paths are recorded as they were sent, so a name's spaces and other scripts are percent-encoded.
fn as_in_path(text: &str) -> String {
    let each = text.bytes().map(|byte| match byte.is_ascii_graphic() {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    });
    each.collect()
}
