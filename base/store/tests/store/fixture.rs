//! A fresh store with a leader, and records to put in it.

use std::sync::Arc;

use landfall_model::state::{AttemptStatus, InstanceState, RunState};
use landfall_model::time::{Millis, Moment};
use landfall_store::*;
use sqlx::{AnyConnection, AssertSqlSafe, Connection as _};

#[derive(Clone)]
pub struct Fixture {
    pub store: Store,
    pub location: Location,
    pub term: Term,
    pub folder: Arc<tempfile::TempDir>,
}

impl Fixture {
    pub async fn sqlite() -> Self {
        let folder = tempfile::Builder::new().prefix("a b?%#").tempdir().unwrap();
        Self::at(Location::of(folder.path(), None).unwrap(), folder).await
    }

    /// In a database of its own.
    pub async fn postgres() -> Self {
        let server = std::env::var("LANDFALL_TEST_POSTGRES_URL").expect("a PostgreSQL server");
        let folder = tempfile::tempdir().unwrap();
        let name = format!("store_{}", &digest(folder.path().as_os_str().as_encoded_bytes())[..16]);
        execute(&server, &format!("CREATE DATABASE {name}")).await;
        let url = format!("{}/{name}", server.rsplit_once('/').unwrap().0);
        Self::at(Location::Postgres(url), folder).await
    }

    async fn at(location: Location, folder: tempfile::TempDir) -> Self {
        let store = Store::open(&location).await.unwrap();
        let term = store.take_lease("first", Millis::hours(1), false).await.unwrap().unwrap();
        Self { store, location, term, folder: Arc::new(folder) }
    }

    pub async fn commit(&self, changes: impl Into<Vec<Change>>) {
        self.store.commit(self.term, LastKeys::default(), &changes.into()).await.unwrap();
    }

    /// A run of `orders` at tick `id`, whose one task `extract` succeeded then, as attempt `id`.
    pub async fn finished_run(&self, id: i64) {
        let (key, at) = (RunKey(id), Moment(id));
        let progress = InstanceProgress::ended(InstanceState::Success, at);
        self.commit([
            Change::AddRun(run(id), vec![instance(id, "extract", 0)]),
            Change::StartAttempt(attempt(id, id, "extract")),
            Change::AppendLogs(vec![chunk(id, 0, "done")]),
            Change::EndAttempt(
                AttemptKey(id),
                AttemptEnd::without_usage(AttemptStatus::Success, at, None),
            ),
            Change::SetInstance { run: key, task: "extract".into(), progress },
            Change::EndRun(key, RunState::Success, at),
        ])
        .await;
    }
}

pub async fn execute(url: &str, text: &str) {
    sqlx::any::install_default_drivers();
    let mut connection = AnyConnection::connect(url).await.unwrap();
    sqlx::raw_sql(AssertSqlSafe(text)).execute(&mut connection).await.unwrap();
}

pub fn workflow(name: &str) -> WorkflowState {
    WorkflowState {
        name: name.into(),
        first_published: Moment(0),
        cursor: Moment(0),
        cursor_ds: None,
        pruned_through: None,
        paused_by: None,
        paused_until: None,
        waives_slas: false,
    }
}

pub fn release(id: i64) -> Release {
    Release {
        id: ReleaseKey(id),
        draft: false,
        digest: id.to_string(),
        created_at: Moment(id),
        created_by: "ci".into(),
        note: String::new(),
        restores: None,
        kept: Default::default(),
        problems: Vec::new(),
    }
}

pub fn run(id: i64) -> Run {
    Run {
        id: RunKey(id),
        workflow: "orders".into(),
        tick: Moment(id),
        period_start: Moment(id - 1),
        period_end: None,
        ds: jiff::civil::date(2026, 1, 1),
        origin: Origin::Schedule,
        release: ReleaseKey(1),
        params: [("region".into(), "华东 '--".into())].into(),
        backfill: None,
        state: RunState::Waiting,
        created_at: Moment(id),
        created_by: None,
        started_at: None,
        ended_at: None,
        source: None,
        external_id: None,
        events: Vec::new(),
        cause_tick: None,
        running_since: None,
        ran_for: None,
    }
}

pub fn instance(run: i64, task: &str, position: u32) -> Instance {
    Instance {
        run: RunKey(run),
        task: task.into(),
        position,
        owner: Some("trade".into()),
        upstream: vec!["users/snapshot".into()],
        pool: None,
        deadline: None,
        state: InstanceState::Waiting,
        attempts: 0,
        failures: 0,
        not_before: None,
        ended_at: None,
        intervention: None,
    }
}

pub fn attempt(id: i64, run: i64, task: &str) -> Attempt {
    Attempt {
        id: AttemptKey(id),
        run: RunKey(run),
        task: task.into(),
        number: 1,
        release: ReleaseKey(1),
        worker: "local".into(),
        status: AttemptStatus::Running,
        stop: None,
        ready_at: Moment(run),
        started_at: Moment(run),
        ended_at: None,
        exit_code: None,
        message: None,
        peak_memory: None,
        cpu_time: None,
        row_count: None,
        outputs: Outputs::new(),
        features: Default::default(),
    }
}

pub fn chunk(attempt: i64, start: u64, text: &str) -> LogChunk {
    LogChunk {
        attempt: AttemptKey(attempt),
        start,
        written_at: Moment(attempt),
        bytes: text.into(),
    }
}
