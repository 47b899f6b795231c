//! The runs of one task, with the checkpoints that the scheduler would keep for them.

use std::collections::BTreeMap;

use landfall_spec::{Attempt, AttemptResult, FULL_REFRESH, SavedCheckpoints};
use landfall_testing::execute;
use serde_json::{Value, json};

use super::sql::Databases;

pub(super) struct RunSeries {
    pub task: Value,
    pub checkpoints: BTreeMap<u32, String>,
    pub last_run: u32,
}

impl RunSeries {
    pub fn of(sync: Value) -> Self {
        Self { task: json!({ "sync": sync }), checkpoints: BTreeMap::new(), last_run: 0 }
    }

    /// Builds an attempt whose business date is day number `run` of 2026.
    pub fn attempt(&self, databases: &Databases, run: u32) -> Attempt {
        let next =
            self.checkpoints.range(run + 1..).next().map(|(_, checkpoint)| checkpoint.clone());
        let (own, latest) =
            (self.checkpoints.get(&run).cloned(), self.checkpoints.values().last().cloned());
        Attempt {
            run: run.to_string(),
            ds: jiff::civil::date(2025, 12, 31) + jiff::Span::new().days(run),
            checkpoints: SavedCheckpoints { is_overtaken: next.is_some(), own, next, latest },
            ..databases.task(&self.task)
        }
    }

    pub fn next_attempt(&mut self, databases: &Databases) -> Attempt {
        self.last_run += 1;
        self.attempt(databases, self.last_run)
    }

    pub async fn succeed(&mut self, databases: &mut Databases, attempt: Attempt) -> AttemptResult {
        let run = attempt.run.parse().unwrap();
        let ended = databases.worker.succeed(attempt).await.ended;
        self.checkpoints.extend(ended.mark.clone().map(|checkpoint| (run, checkpoint)));
        ended
    }

    /// Starts a new run, expects success, and returns the number of rows written.
    pub async fn run(&mut self, databases: &mut Databases) -> u64 {
        let attempt = self.next_attempt(databases);
        self.succeed(databases, attempt).await.rows.unwrap()
    }

    pub async fn clear(&mut self, databases: &mut Databases, run: u32) {
        let attempt = self.attempt(databases, run);
        self.succeed(databases, attempt).await;
    }

    pub async fn refresh(&mut self, databases: &mut Databases) -> u64 {
        let mut attempt = self.next_attempt(databases);
        attempt.params.insert(FULL_REFRESH.to_owned(), attempt.task.clone());
        self.succeed(databases, attempt).await.rows.unwrap()
    }

    /// Starts a new run and expects a failure that contains `expected_text`.
    pub async fn fail(&mut self, databases: &mut Databases, expected_text: &str) {
        let attempt = self.next_attempt(databases);
        databases.worker.fail(attempt, expected_text).await;
    }
}

/// Returns a query that selects `first..=last` as `i`, up to 90,000 rows.
pub(super) fn numbers(first: i64, last: i64) -> String {
    let hundreds = (last - first) / 300;
    format!(
        "SELECT i FROM (
             WITH RECURSIVE n (k) AS (SELECT 0 UNION ALL SELECT k + 1 FROM n WHERE k < 299)
             SELECT {first} + a.k * 300 + b.k AS i FROM n a, n b WHERE a.k <= {hundreds}
         ) numbers WHERE i <= {last}"
    )
}

/// Adds the connection `limited` to the same database, for a new user with these rights.
pub(super) async fn connect_limited_user(databases: &mut Databases, kind: &str, rights: &[&str]) {
    let mut connection = databases.connections[kind].clone();
    let (scheme, rest) = connection.url.split_once("://").unwrap();
    let (address, database) = (rest.split_once('@').unwrap().1, rest.rsplit('/').next().unwrap());
    let password = std::fs::read_to_string(databases.worker.sandbox.path(kind)).unwrap();
    let (user, login) = match kind {
        "postgres" => (database.to_owned(), "PASSWORD"),
        _ => (format!("{database}@'127.0.0.1'"), "IDENTIFIED BY"),
    };
    let mut admin = databases.direct(kind).await;
    execute(&mut admin, &format!("CREATE USER {user} {login} '{password}'")).await;
    for right in rights {
        execute(&mut admin, &format!("GRANT {right} TO {user}")).await;
    }
    connection.url = format!("{scheme}://{database}@{address}");
    databases.connections.insert("limited".to_owned(), connection);
}

/// The first field of each row of the CSV files in a folder, as sorted numbers.
pub(super) fn ids_in_files(databases: &Databases, folder: &str) -> Vec<i64> {
    let files = std::fs::read_dir(databases.worker.sandbox.path(folder)).unwrap();
    let paths = files.map(|file| file.unwrap().path());
    let mut ids = Vec::new();
    for path in paths.filter(|path| !path.file_name().unwrap().to_string_lossy().starts_with('.')) {
        let text = std::fs::read_to_string(path).unwrap();
        let fields = text.lines().skip(1).map(|line| line.split(',').next().unwrap());
        ids.extend(fields.map(|id| id.parse::<i64>().unwrap()));
    }
    ids.sort_unstable();
    ids
}
