//! Data that only the leader computes, stored for the other nodes to read.

use crate::{Result, Store, Term};

impl Store {
    pub async fn leader_report(&self, subject: &str) -> Result<Option<String>> {
        let query = sql!("SELECT body FROM bulletins WHERE subject = $1", subject);
        Ok(query.first(&self.reader).await?.map(|(body,)| body))
    }

    /// Replaces the report on `subject`, unless the term is over.
    pub async fn put_leader_report(&self, term: Term, subject: &str, body: &str) -> Result<()> {
        let text = "INSERT INTO bulletins (subject, body) VALUES ($1, $2)
                    ON CONFLICT (subject) DO UPDATE SET body = excluded.body";
        let mut transaction = self.begin_with_idle_timeout(term).await?;
        sql!(text, subject, body).run(&mut *transaction).await?;
        self.commit_fenced(term, transaction).await
    }
}
