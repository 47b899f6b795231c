use std::sync::Arc;

use landfall_model::state::AttemptStatus;
use landfall_predictor::forecast::{Sampling, forecast};
use landfall_predictor::input::SimulationInput;
use landfall_predictor::row::Row;
use landfall_project::{Project, SourceFile, Sources};
use landfall_scheduler::dispatch::{Dispatcher, Progress};
use landfall_scheduler::instance_graph::{InstanceGraph, PlannedRun, UpstreamLookup};
use landfall_scheduler::priority::Ranks;
use landfall_store::{Location, PastAttempt};
use tempfile::TempDir;

use super::*;

const NOW: Moment = Moment(1_767_225_600_000);
const TASKS: i64 = 100;

struct Fixture {
    folder: TempDir,
    store: Store,
    project: Arc<Project>,
}

impl Fixture {
    /// Has enough history to be saved, with a feature that matters and some failures.
    async fn new() -> Self {
        let tasks: String =
            (0..TASKS).map(|task| format!("  t{task}: {{shell: 'true', pool: db}}\n")).collect();
        let files = [
            ("landfall.yaml", "timezone: Asia/Shanghai\npools: {db: 30}".to_owned()),
            ("workflows/w.yaml", format!("schedule: '0 9 * * *'\ntasks:\n{tasks}")),
        ];
        let files = files.map(|(path, text)| (path.to_owned(), SourceFile::plain(text)));
        let project =
            Arc::new(Project::from_sources(&Sources::from_files(files).unwrap()).unwrap());
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(&Location::Sqlite(folder.path().join("store.db"))).await.unwrap();
        let attempts = (1..=101).flat_map(|day| (0..TASKS).map(move |task| attempt(day, task)));
        store.import(&Vec::from_iter(attempts), NOW).await.unwrap();
        Self { folder, store, project }
    }

    async fn key(&self) -> RefitKey {
        RefitKey::of(&self.project, self.store.last_import().await.unwrap())
    }

    async fn load(&self, now: Moment) -> Option<Learner> {
        ModelCache::new(self.folder.path()).load(&self.store, &self.key().await, now).await.unwrap()
    }

    fn rows(&self, learner: &mut Learner) -> Vec<Row> {
        let workflow = &self.project.definitions.workflows["w"];
        let runs =
            vec![PlannedRun::scheduled(workflow, workflow.timetable.next_after(NOW).unwrap())];
        let graph = InstanceGraph::expand(&self.project.definitions, None, runs, |_, _| {
            UpstreamLookup::Missing
        })
        .unwrap();
        let dispatcher =
            Dispatcher::restore(Arc::clone(graph.plan()), Ranks::graph(graph.plan()), |_| {
                Progress::FRESH
            });
        learner.sync_project(&self.project, NOW);
        let input = SimulationInput::from_graph(&graph, dispatcher, NOW, &mut learner.models);
        forecast(&input, &learner.models, Sampling { samples: Some(50), seed: 0 }).unwrap().rows
    }
}

fn attempt(days_ago: i64, task: i64) -> PastAttempt {
    let (at, rows) =
        (NOW - Millis::days(days_ago), 100 + days_ago % 7 * 50 + (days_ago * task) % 13);
    let fails = (days_ago * 31 + task) % 41 == 0;
    PastAttempt {
        workflow: "w".to_owned(),
        task: format!("t{task}"),
        run: String::new(),
        scheduled_at: at,
        attempt: 1,
        ready_at: None,
        started_at: Some(at),
        ended_at: Some(at + Millis::seconds(task + rows)),
        timed: true,
        status: if fails { AttemptStatus::Failed } else { AttemptStatus::Success },
        upstream: Vec::new(),
        pool: None,
        deadline: None,
        features: [("rows".to_owned(), rows.to_string())].into(),
        peak_memory: None,
        row_count: None,
    }
}

#[tokio::test]
async fn saved_models_give_the_same_forecast_and_are_ignored_once_damaged_or_outdated() {
    let fixture = Fixture::new().await;
    assert!(fixture.load(NOW).await.is_none());
    let mut fitted =
        Learner::fit(&fixture.store, &fixture.project, fixture.key().await, NOW).await.unwrap();
    let (expected, mut cache) = (fixture.rows(&mut fitted), ModelCache::new(fixture.folder.path()));
    cache.save_if_due(&fixture.store, &fitted).await.unwrap();
    cache.saving.take().unwrap().await.unwrap();
    assert_eq!(fixture.rows(&mut fixture.load(NOW).await.unwrap()), expected);
    assert_eq!(fs::metadata(&cache.path).unwrap().mode() & 0o777, 0o600);
    cache.save_if_due(&fixture.store, &fitted).await.unwrap();
    assert!(cache.saving.is_none(), "nothing has changed");

    let whole = fs::read(&cache.path).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    for damaged in [&flipped[..], &whole[..whole.len() - 1], &whole[..2], &[0; 4], &[]] {
        fs::write(&cache.path, damaged).unwrap();
        assert!(fixture.load(NOW).await.is_none(), "{} bytes", damaged.len());
    }

    let changes: [fn(&mut Header); 3] = [
        |header| header.build.push('x'),
        |header| header.renames += 1,
        |header| header.last_attempt = Some((1, NOW, NOW)),
    ];
    for change in changes {
        let mut header = Header::of(&fixture.store, fitted.refit_key(), NOW).await.unwrap();
        change(&mut header);
        write(&cache.path, (header, fitted.clone())).unwrap();
        assert!(fixture.load(NOW).await.is_none());
    }

    fs::write(&cache.path, whole).unwrap();
    assert!(fixture.load(NOW + Millis::hours(23)).await.is_some());
    assert!(fixture.load(NOW + Millis::hours(25)).await.is_none());
    assert!(fixture.load(NOW - Millis::hours(1)).await.is_none(), "the clock has stepped back");
    fixture.store.import(&[attempt(200, 0)], NOW).await.unwrap();
    assert!(fixture.load(NOW).await.is_none());
}
