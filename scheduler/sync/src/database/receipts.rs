//! Notes that a copy leaves in its sink, in the transaction that writes its rows.
//!
//! A task can die after its rows are committed and before the scheduler hears of it. The next
//! attempt finds the receipt, and does not write them again.

use super::{Conditions, Dialect, Session, Statement};
use crate::Cell;

const TABLE: &str = "landfall_receipts";

/// One row of the table.
#[derive(Clone)]
pub struct Receipt {
    key: String,
    /// As it was last read or written.
    pub body: Option<String>,
}

impl Receipt {
    pub fn creation(dialect: Dialect) -> String {
        // MySQL's TEXT is too small for the marks of many shards.
        let (text, engine) =
            if dialect == Dialect::MySql { ("LONGTEXT", " ENGINE = InnoDB") } else { ("TEXT", "") };
        format!("CREATE TABLE {TABLE} (name VARCHAR(64) PRIMARY KEY, body {text} NOT NULL){engine}")
    }

    /// Makes the table if there is none, so it must not be called within a transaction. It fails
    /// if the receipt could not be written later.
    pub async fn read(session: &mut (dyn Session + 'static), key: String) -> sqlx::Result<Self> {
        if session.table(TABLE).await?.is_empty() {
            let made = session.execute(&Self::creation(session.dialect())).await;
            // Another task may have made it meanwhile.
            if made.is_err() && session.table(TABLE).await?.is_empty() {
                made?;
            }
        }
        for needs_right in [
            format!("INSERT INTO {TABLE} (name, body) SELECT name, body FROM {TABLE} WHERE 1 = 0"),
            format!("UPDATE {TABLE} SET body = body WHERE 1 = 0"),
        ] {
            session.execute(&needs_right).await?;
        }
        let mut conditions = Conditions::new(session.dialect(), None, None);
        conditions.compare("name", "=", key.as_str().into());
        let body = session.value(&conditions.after(&format!("SELECT body FROM {TABLE}"))).await?;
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
                conditions.after(&format!("INSERT INTO {TABLE} (body, name) VALUES ({new}, {key})"))
            }
            Some(old) => {
                conditions.compare("name", "=", self.key.as_str().into());
                conditions.compare("body", "=", Cell::from(old.as_str()));
                conditions.after(&format!("UPDATE {TABLE} SET body = {new}"))
            }
        };
        match session.change(&statement).await {
            Ok(1) => {}
            Err(error) if !error.as_database_error().is_some_and(|it| it.is_unique_violation()) => {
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
