//! Idempotency records, which a copy writes to its sink in the same transaction as its rows.
//!
//! A task can die after it commits but before the scheduler learns of it. The next attempt then
//! finds the receipt and does not write the rows again.

use landfall_spec::sql::Statement;

use super::{Conditions, Profile, Session};
use crate::Cell;

const TABLE: &str = "landfall_receipts";

#[derive(Clone)]
pub struct Receipt {
    key: String,
    /// The value last read or written.
    pub body: Option<String>,
}

impl Receipt {
    pub fn create_table_sql(profile: &Profile) -> String {
        let Profile { long_text_type: text, table_options: options, .. } = profile;
        format!(
            "CREATE TABLE {TABLE} (name VARCHAR(64) PRIMARY KEY, body {text} NOT NULL){options}"
        )
    }

    /// Reads a receipt and checks that it can be written later. May create the table, so it must
    /// not be called inside a transaction.
    pub async fn read(session: &mut (dyn Session + 'static), key: String) -> sqlx::Result<Self> {
        if session.table(TABLE).await?.is_empty() {
            let created = session.execute(&Self::create_table_sql(session.profile())).await;
            // Another task may have created the table concurrently.
            if created.is_err() && session.table(TABLE).await?.is_empty() {
                created?;
            }
        }
        for permission_probe in [
            format!("INSERT INTO {TABLE} (name, body) SELECT name, body FROM {TABLE} WHERE 1 = 0"),
            format!("UPDATE {TABLE} SET body = body WHERE 1 = 0"),
        ] {
            session.execute(&permission_probe).await?;
        }
        let mut conditions = Conditions::new(session.dialect(), None, None);
        conditions.compare("name", "=", key.as_str().into());
        let body = session
            .fetch_value(&conditions.to_statement(&format!("SELECT body FROM {TABLE}")))
            .await?;
        Ok(Self { key, body: body.text() })
    }

    /// Fails if another attempt has written the receipt since it was read.
    pub async fn write(
        &mut self,
        session: &mut (dyn Session + 'static),
        body: String,
    ) -> sqlx::Result<()> {
        let mut conditions = Conditions::new(session.dialect(), None, None);
        let new = conditions.bind(body.as_str().into());
        let statement: Statement = match &self.body {
            None => {
                let key = conditions.bind(self.key.as_str().into());
                conditions.to_statement(&format!(
                    "INSERT INTO {TABLE} (body, name) VALUES ({new}, {key})"
                ))
            }
            Some(old) => {
                conditions.compare("name", "=", self.key.as_str().into());
                conditions.compare("body", "=", Cell::from(old.as_str()));
                conditions.to_statement(&format!("UPDATE {TABLE} SET body = {new}"))
            }
        };
        match session.execute_counted(&statement).await {
            Ok(1) => {}
            Err(error)
                if !error.as_database_error().is_some_and(|error| error.is_unique_violation()) =>
            {
                return Err(error);
            }
            _ => {
                let message = "another run of this task wrote to the table meanwhile, so this one \
                               is undone";
                return Err(sqlx::Error::InvalidArgument(message.to_owned()));
            }
        }
        self.body = Some(body);
        Ok(())
    }
}
