//! Checks that a connection is reachable, accepts the login, and accepts writes.

use std::time::{Duration, Instant};

use landfall_connections::{Connection, Secret};
use landfall_connectors::{DatabaseInspector, InspectionError, SessionLost};
use landfall_predictor::risk::Cause;

use super::findings::{ConnectionCheck, Findings, UpcomingTask};
use super::schema;
use super::state::ConnectionBaseline;

/// An unreachable server is retried once after this delay, in case it is restarting.
const RETRY_DELAY: Duration = Duration::from_secs(2);
/// A rejected login is not retried for this many rounds, to avoid locking the account.
const LOGIN_BACKOFF_ROUNDS: u32 = 4;

#[derive(Default)]
pub(super) struct CheckResult {
    pub findings: Findings,
    /// How long the session was open.
    pub busy: Duration,
    /// The rejected login, and the number of rounds left to skip.
    rejected_login: Option<(Login, u32)>,
}

type Login = (Connection, Option<Secret>);

impl ConnectionCheck<'_> {
    pub(super) async fn run(
        self,
        baseline: &mut ConnectionBaseline,
        earlier: Option<CheckResult>,
    ) -> CheckResult {
        let (earlier, connection) =
            (earlier.unwrap_or_default(), &self.project.connections[self.name]);
        let password = connection.password.as_ref().and_then(|source| source.read(self.base).ok());
        let login = (connection.clone(), password);
        if let Some((refused, rounds @ 1..)) = &earlier.rejected_login
            && *refused == login
        {
            return CheckResult { rejected_login: Some((login, rounds - 1)), ..earlier };
        }
        let mut opened = DatabaseInspector::open(self.name, connection, self.base).await;
        if matches!(opened, Err(InspectionError::Unreachable(_))) {
            tokio::time::sleep(RETRY_DELAY).await;
            opened = DatabaseInspector::open(self.name, connection, self.base).await;
        }
        let (mut result, began) = (CheckResult::default(), Instant::now());
        match opened {
            Ok(mut session) => {
                baseline.was_reached = true;
                // An interrupted check neither adds nor clears findings.
                result.findings =
                    self.inspect(&mut session, baseline).await.unwrap_or(earlier.findings);
                session.close().await;
                result.busy = began.elapsed();
            }
            Err(InspectionError::NotDatabase) => baseline.was_reached = true,
            Err(denial) => {
                result.rejected_login = matches!(denial, InspectionError::LoginRefused(_))
                    .then_some((login, LOGIN_BACKOFF_ROUNDS));
                self.report_denial(denial, baseline, &mut result.findings);
            }
        }
        if baseline.changed_at.is_some() {
            let evidence = format!(
                "the settings of `{}` have changed since the task last succeeded",
                self.name
            );
            let probability = if baseline.was_reached { 0.05 } else { 0.2 };
            for (task, _) in &self.users {
                result.findings.add(
                    task,
                    (&self.root(), ""),
                    (Cause::SettingsChanged, probability),
                    evidence.clone(),
                );
            }
        }
        result
    }

    async fn inspect(
        &self,
        session: &mut DatabaseInspector,
        baseline: &mut ConnectionBaseline,
    ) -> Result<Findings, SessionLost> {
        let mut found = Findings::default();
        let writers: Vec<_> = self.users.iter().filter(|(_, used)| used.writes).collect();
        if !writers.is_empty() && session.is_read_only().await? {
            let evidence = format!("`{}` is read-only, and the task writes to it", self.name);
            for (task, _) in writers {
                found.add(task, (&self.root(), ""), (Cause::ReadOnly, 0.9), evidence.clone());
            }
        }
        let followers: Vec<_> = self.users.iter().filter(|(_, used)| used.follows_log).collect();
        if !followers.is_empty()
            && let Some(fault) = session.binlog_problem().await?
        {
            let evidence = format!("`{}` {fault}", self.name);
            for (task, _) in followers {
                found.add(
                    task,
                    (&self.root(), "binlog"),
                    (Cause::SettingsChanged, 0.95),
                    evidence.clone(),
                );
            }
        }
        schema::check(self, session, baseline, &mut found).await?;
        Ok(found)
    }

    fn report_denial(
        &self,
        denial: InspectionError,
        baseline: &ConnectionBaseline,
        found: &mut Findings,
    ) {
        let name = self.name;
        let (verdict, evidence) = match denial {
            InspectionError::Unreachable(message) => {
                ((Cause::Unreachable, 0.9), format!("`{name}` cannot be reached: {message}"))
            }
            InspectionError::LoginRefused(message) => {
                ((Cause::LoginRefused, 0.95), format!("`{name}` refuses the login: {message}"))
            }
            InspectionError::NoFile(message) if !baseline.tables.is_empty() => {
                ((Cause::Missing, 0.9), format!("`{name}` cannot be opened: {message}"))
            }
            // A task may create a file that never had a table. Secrets are checked separately.
            InspectionError::NoFile(_)
            | InspectionError::NoSecret(_)
            | InspectionError::NotDatabase => return,
        };
        // If this node has never reached the server, other workers may still have access.
        let is_concerned = |task: &UpcomingTask<'_>| {
            self.concerns(task) && (task.is_local || baseline.was_reached)
        };
        for (task, _) in self.users.iter().filter(|(task, _)| is_concerned(task)) {
            found.add(task, (&self.root(), ""), verdict, evidence.clone());
        }
    }
}
