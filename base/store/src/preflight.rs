//! The saved state of preflight checks, and probe readings.

use std::collections::BTreeMap;

use crate::{AttemptKey, Result, Store, Term};

impl Store {
    pub async fn preflight_state(&self) -> Result<Option<serde_json::Value>> {
        Ok(sql!("SELECT body FROM preflight_memory").first(&self.reader).await?.map(|(body,)| body))
    }

    pub async fn save_preflight_state(&self, term: Term, body: &serde_json::Value) -> Result<()> {
        let text = "INSERT INTO preflight_memory (id, body) VALUES (1, $1)
            ON CONFLICT (id) DO UPDATE SET body = excluded.body";
        let mut transaction = self.begin_with_idle_timeout(term).await?;
        sql!(text, *body).run(&mut *transaction).await?;
        self.commit_fenced(term, transaction).await
    }

    /// Replaces the features of attempts, unless the term is over.
    pub async fn set_features(
        &self,
        term: Term,
        attempts: &[(AttemptKey, BTreeMap<String, String>)],
    ) -> Result<()> {
        for attempts in attempts.chunks(256) {
            let mut transaction = self.begin_with_idle_timeout(term).await?;
            for (id, features) in attempts {
                let update =
                    sql!("UPDATE attempts SET features = $2 WHERE id = $1", *id, *features);
                update.run(&mut *transaction).await?;
            }
            self.commit_fenced(term, transaction).await?;
        }
        Ok(())
    }
}
