//! Looks at a database without changing it: whether it lets us in, and what its tables are like.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use landfall_connections::Connection;
use landfall_sync::{Refusal, Variables, reach};
use tokio::time::timeout;

use super::{Dialect, Purpose, Session, Statement, Target, explain};

const PATIENCE: Duration = Duration::from_secs(10);

/// One session, in which nothing of the user's is run.
pub struct Inspection(Box<dyn Session>);

/// Why a database could not be looked at, in its own words, which may need masking.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Denial {
    /// It answers, and is not of a kind whose tables can be looked at.
    NotDatabase,
    NoSecret(String),
    /// An SQLite file, which a task may be going to create.
    NoFile(String),
    Unreachable(String),
    LoginRefused(String),
}

/// What a statement names that is not there, in the database's own words.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Lack {
    Table(String),
    Column(String),
}

/// The session has failed or hangs, so it can tell nothing more.
#[derive(Debug)]
pub struct Interrupted;

impl Inspection {
    /// Relative paths start at `base`.
    pub async fn open(name: &str, connection: &Connection, base: &Path) -> Result<Self, Denial> {
        let target = Target::of(name, connection, false, base).map_err(Denial::NoSecret)?;
        let silent = |_| Denial::Unreachable("no answer in 10 seconds".to_owned());
        let Some(dialect) = target.dialect().ok().filter(|&it| it != Dialect::Hive) else {
            return Err(match timeout(PATIENCE, reach(&target)).await.map_err(silent)? {
                Ok(()) => Denial::NotDatabase,
                Err(Refusal::Unreachable(words)) => Denial::Unreachable(words),
                Err(Refusal::Login(words)) => Denial::LoginRefused(words),
            });
        };
        let opened = timeout(PATIENCE, target.open(Purpose::Source)).await.map_err(silent)?;
        let mut session = opened.map_err(|error| match state(&error) {
            _ if dialect == Dialect::Sqlite => Denial::NoFile(explain(&error)),
            // MySQL gives 42000 for a database that is not the user's.
            state if state.starts_with("28") || state.starts_with("42") => {
                Denial::LoginRefused(explain(&error))
            }
            _ => Denial::Unreachable(explain(&error)),
        })?;
        // A look that waits for a lock must not outlive us on the server.
        let setting = match dialect {
            Dialect::MySql => "SET lock_wait_timeout = 3",
            Dialect::Postgres => "SET lock_timeout = '3s'",
            _ => "PRAGMA busy_timeout = 3000",
        };
        let _ = timeout(PATIENCE, session.execute(setting)).await;
        Ok(Self(session))
    }

    pub async fn is_read_only(&mut self) -> Result<bool, Interrupted> {
        let query = Statement::plain(match self.0.dialect() {
            Dialect::MySql => "SELECT @@global.read_only",
            Dialect::Postgres => "SELECT current_setting('transaction_read_only')",
            _ => return Ok(false),
        });
        let rows = patiently(self.0.all(&query)).await?.unwrap_or_default();
        let answer = rows.first().and_then(|row| row.first()?.text());
        Ok(answer.is_some_and(|it| it == "1" || it.eq_ignore_ascii_case("on")))
    }

    /// Why a MySQL server's binary log cannot be followed, as words to follow its name.
    pub async fn log_fault(&mut self) -> Result<Option<String>, Interrupted> {
        let variables = patiently(Variables::read(&mut *self.0)).await?;
        Ok(variables.ok().and_then(|variables| variables.log_fault()))
    }

    /// Types by the names of columns, in lower case. There are none if the table does not exist.
    pub async fn columns(&mut self, table: &str) -> Result<BTreeMap<String, String>, Interrupted> {
        let columns = patiently(self.0.table(table)).await?.map_err(|_| Interrupted)?;
        Ok(columns
            .into_iter()
            .map(|it| (it.name.to_lowercase(), it.type_name.to_lowercase()))
            .collect())
    }

    /// Has the server prepare a statement, which it does not run.
    pub async fn lack(&mut self, sql: &str) -> Result<Option<Lack>, Interrupted> {
        let Err(error) = patiently(self.0.rehearse(&Statement::plain(sql))).await? else {
            return Ok(None);
        };
        let words = explain(&error);
        let says = |marks: &[&str]| marks.iter().any(|mark| words.contains(mark));
        Ok(match (&error, &*state(&error)) {
            (_, "42S22" | "42703") => Some(Lack::Column(words)),
            (_, "42S02" | "42P01") => Some(Lack::Table(words)),
            _ if says(&["no such column", "has no column named"]) => Some(Lack::Column(words)),
            _ if says(&["no such table"]) => Some(Lack::Table(words)),
            (sqlx::Error::Database(_), _) => None,
            _ => return Err(Interrupted),
        })
    }

    pub async fn close(self) {
        let _ = timeout(PATIENCE, self.0.close()).await;
    }
}

async fn patiently<T>(work: impl Future<Output = T>) -> Result<T, Interrupted> {
    timeout(PATIENCE, work).await.map_err(|_| Interrupted)
}

/// The SQLSTATE, or nothing.
fn state(error: &sqlx::Error) -> String {
    error.as_database_error().and_then(|it| it.code()).unwrap_or_default().into_owned()
}
