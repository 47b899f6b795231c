//! One look at a connection: does it answer, let us in, and take writes?

use std::path::Path;
use std::time::{Duration, Instant};

use landfall_connections::{Connection, Secret};
use landfall_executors::{ConnectionUse, Denial, Inspection, Interrupted};
use landfall_predictor::risk::Cause;
use landfall_project::Project;

use super::memory::Known;
use super::{Coming, Found, schema};

/// A server that is restarting gets a second chance, this much later.
const SECOND_TRY: Duration = Duration::from_secs(2);
/// A login that was refused is not tried for this many rounds, lest the account be locked.
const ROUNDS_AFTER_REFUSAL: u32 = 4;

pub(super) struct Errand<'a> {
    pub name: &'a str,
    pub project: &'a Project,
    pub base: &'a Path,
    pub users: Vec<(&'a Coming<'a>, &'a ConnectionUse)>,
}

#[derive(Default)]
pub(super) struct Visit {
    pub found: Found,
    /// How long its session was open.
    pub busy: Duration,
    /// What was refused, and how many rounds are still to be left out.
    refusal: Option<(Login, u32)>,
}

type Login = (Connection, Option<Secret>);

impl Errand<'_> {
    pub async fn visit(self, known: &mut Known, earlier: Option<Visit>) -> Visit {
        let (earlier, connection) =
            (earlier.unwrap_or_default(), &self.project.connections[self.name]);
        let password = connection.password.as_ref().and_then(|it| it.read(self.base).ok());
        let login = (connection.clone(), password);
        if let Some((refused, rounds @ 1..)) = &earlier.refusal
            && *refused == login
        {
            return Visit { refusal: Some((login, rounds - 1)), ..earlier };
        }
        let mut opened = Inspection::open(self.name, connection, self.base).await;
        if matches!(opened, Err(Denial::Unreachable(_))) {
            tokio::time::sleep(SECOND_TRY).await;
            opened = Inspection::open(self.name, connection, self.base).await;
        }
        let (mut visit, began) = (Visit::default(), Instant::now());
        match opened {
            Ok(mut session) => {
                known.was_reached = true;
                // A look that was cut short neither finds nor clears anything.
                visit.found = self.look(&mut session, known).await.unwrap_or(earlier.found);
                session.close().await;
                visit.busy = began.elapsed();
            }
            Err(Denial::NotDatabase) => known.was_reached = true,
            Err(denial) => {
                visit.refusal = matches!(denial, Denial::LoginRefused(_))
                    .then_some((login, ROUNDS_AFTER_REFUSAL));
                self.denied(denial, known, &mut visit.found);
            }
        }
        if known.changed_at.is_some() {
            let evidence = format!(
                "the settings of `{}` have changed since the task last succeeded",
                self.name
            );
            let probability = if known.was_reached { 0.05 } else { 0.2 };
            for (task, _) in &self.users {
                visit.found.add(
                    task,
                    &self.root(),
                    (Cause::SettingsChanged, probability),
                    evidence.clone(),
                );
            }
        }
        visit
    }

    pub fn root(&self) -> String {
        format!("connection:{}", self.name)
    }

    /// An SQLite file or a folder is each machine's own.
    pub fn concerns(&self, task: &Coming<'_>) -> bool {
        task.is_local || !matches!(self.project.connections[self.name].scheme(), "sqlite" | "file")
    }

    async fn look(
        &self,
        session: &mut Inspection,
        known: &mut Known,
    ) -> Result<Found, Interrupted> {
        let mut found = Found::default();
        let writers: Vec<_> = self.users.iter().filter(|(_, used)| used.writes).collect();
        if !writers.is_empty() && session.is_read_only().await? {
            let evidence = format!("`{}` is read-only, and the task writes to it", self.name);
            for (task, _) in writers {
                found.add(task, &self.root(), (Cause::ReadOnly, 0.9), evidence.clone());
            }
        }
        let followers: Vec<_> = self.users.iter().filter(|(_, used)| used.follows_log).collect();
        if !followers.is_empty()
            && let Some(fault) = session.log_fault().await?
        {
            let evidence = format!("`{}` {fault}", self.name);
            for (task, _) in followers {
                found.add(task, &self.root(), (Cause::SettingsChanged, 0.95), evidence.clone());
            }
        }
        schema::check(self, session, known, &mut found).await?;
        Ok(found)
    }

    fn denied(&self, denial: Denial, known: &Known, found: &mut Found) {
        let name = self.name;
        let (verdict, evidence) = match denial {
            Denial::Unreachable(words) => {
                ((Cause::Unreachable, 0.9), format!("`{name}` cannot be reached: {words}"))
            }
            Denial::LoginRefused(words) => {
                ((Cause::LoginRefused, 0.95), format!("`{name}` refuses the login: {words}"))
            }
            Denial::NoFile(words) if !known.tables.is_empty() => {
                ((Cause::Missing, 0.9), format!("`{name}` cannot be opened: {words}"))
            }
            // A file that never held a table may be a task's to create. Secrets are checked apart.
            Denial::NoFile(_) | Denial::NoSecret(_) | Denial::NotDatabase => return,
        };
        // Other workers may be let through where this node never was.
        let is_concerned =
            |task: &Coming<'_>| self.concerns(task) && (task.is_local || known.was_reached);
        for (task, _) in self.users.iter().filter(|(task, _)| is_concerned(task)) {
            found.add(task, &self.root(), verdict, evidence.clone());
        }
    }
}
