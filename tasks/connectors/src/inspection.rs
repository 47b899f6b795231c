//! Read-only inspection of a database: whether login works, and what its tables contain.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use landfall_connections::{Connection, System, Target};
use landfall_spec::sql::Statement;
use tokio::time::timeout;

use crate::binlog::ServerVariables;
use crate::connectivity::{check_http, check_tcp};
use crate::database::{Session, SessionPurpose, error_message};
use crate::systems::connector_of;
use crate::{InspectionError, Result, database_of};

const QUERY_TIMEOUT: Duration = Duration::from_secs(10);

/// A session that never executes the user's SQL.
pub struct DatabaseInspector(Box<dyn Session>);

/// A table or column that a statement refers to but does not exist, with the database's message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MissingObject {
    Table(String),
    Column(String),
}

/// The session failed or timed out, and cannot be used again.
#[derive(Debug)]
pub struct SessionLost;

impl DatabaseInspector {
    /// Relative paths are resolved against `base`.
    pub async fn open(
        name: &str,
        connection: &Connection,
        base: &Path,
    ) -> Result<Self, InspectionError> {
        let target =
            Target::of(name, connection, false, base).map_err(InspectionError::NoSecret)?;
        let timed_out = |_| InspectionError::Unreachable("no answer in 10 seconds".to_owned());
        let Ok(database) = database_of(&target) else {
            let check = match connector_of(&target) {
                Ok(connector) => connector.check(&target),
                Err(_) if target.system() == Some(System::Yarn) => {
                    Box::pin(check_http(&target, "/ws/v1/cluster/info"))
                }
                Err(_) => Box::pin(check_tcp(&target)),
            };
            timeout(QUERY_TIMEOUT, check).await.map_err(timed_out)??;
            return Err(InspectionError::NotDatabase);
        };
        let opening = database.connect(&target, SessionPurpose::Source);
        let opened = timeout(QUERY_TIMEOUT, opening).await.map_err(timed_out)?;
        let mut session = opened.map_err(|error| match sql_state(&error) {
            _ if database.profile().is_file => InspectionError::NoFile(error_message(&error)),
            // MySQL returns 42000 if the user has no access to the database.
            state if state.starts_with("28") || state.starts_with("42") => {
                InspectionError::LoginRefused(error_message(&error))
            }
            _ => InspectionError::Unreachable(error_message(&error)),
        })?;
        // A query that waits for a lock must not outlive this process.
        let _ =
            timeout(QUERY_TIMEOUT, session.execute(database.profile().short_lock_timeout)).await;
        Ok(Self(session))
    }

    pub async fn is_read_only(&mut self) -> Result<bool, SessionLost> {
        let Some(sql) = self.0.profile().read_only_query else { return Ok(false) };
        let query = Statement::plain(sql);
        let rows = with_timeout(self.0.fetch_all(&query)).await?.unwrap_or_default();
        let answer = rows.first().and_then(|row| row.first()?.text());
        Ok(answer.is_some_and(|value| value == "1" || value.eq_ignore_ascii_case("on")))
    }

    /// Returns why a MySQL server's binary log is unusable, as a phrase to put after its name.
    pub async fn binlog_problem(&mut self) -> Result<Option<String>, SessionLost> {
        let variables = with_timeout(ServerVariables::read(&mut *self.0)).await?;
        Ok(variables.ok().and_then(|variables| variables.binlog_problem()))
    }

    /// Returns lowercase types by lowercase column name. Empty if the table does not exist.
    pub async fn columns(&mut self, table: &str) -> Result<BTreeMap<String, String>, SessionLost> {
        let columns = with_timeout(self.0.table(table)).await?.map_err(|_| SessionLost)?;
        Ok(columns
            .into_iter()
            .map(|column| (column.name.to_lowercase(), column.type_name.to_lowercase()))
            .collect())
    }

    /// Prepares a statement without running it, and returns any missing table or column.
    pub async fn find_missing(&mut self, sql: &str) -> Result<Option<MissingObject>, SessionLost> {
        let Err(error) = with_timeout(self.0.prepare_only(&Statement::plain(sql))).await? else {
            return Ok(None);
        };
        let message = error_message(&error);
        let contains_any = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
        Ok(match (&error, &*sql_state(&error)) {
            (_, "42S22" | "42703") => Some(MissingObject::Column(message)),
            (_, "42S02" | "42P01") => Some(MissingObject::Table(message)),
            _ if contains_any(&["no such column", "has no column named"]) => {
                Some(MissingObject::Column(message))
            }
            _ if contains_any(&["no such table"]) => Some(MissingObject::Table(message)),
            (sqlx::Error::Database(_), _) => None,
            _ => return Err(SessionLost),
        })
    }

    pub async fn close(self) {
        let _ = timeout(QUERY_TIMEOUT, self.0.close()).await;
    }
}

async fn with_timeout<T>(work: impl Future<Output = T>) -> Result<T, SessionLost> {
    timeout(QUERY_TIMEOUT, work).await.map_err(|_| SessionLost)
}

/// Returns the SQLSTATE, or an empty string.
fn sql_state(error: &sqlx::Error) -> String {
    error.as_database_error().and_then(|error| error.code()).unwrap_or_default().into_owned()
}
