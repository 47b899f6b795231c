use landfall_model::state::AttemptStatus;
use landfall_project::{SourceFile, Sources};
use landfall_store::{Location, PastAttempt};

use super::*;

const START: Moment = Moment(1_767_225_600_000);

/// One workflow, with the tasks of these numbers.
fn project(tasks: std::ops::Range<i64>) -> Arc<Project> {
    let tasks: String = tasks.map(|number| format!("  t{number}: {{shell: 'true'}}\n")).collect();
    project_of("", &tasks)
}

fn project_of(settings: &str, tasks: &str) -> Arc<Project> {
    let files =
        [("landfall.yaml", settings.to_owned()), ("workflows/w.yaml", format!("tasks:\n{tasks}"))];
    let files = files.map(|(path, text)| {
        (path.to_owned(), SourceFile { bytes: text.into_bytes().into(), executable: false })
    });
    Arc::new(Project::from_sources(&Sources::from_files(files).unwrap()).unwrap())
}

fn attempt(task: i64, at: Moment, seconds: i64) -> PastAttempt {
    PastAttempt {
        workflow: "w".to_owned(),
        task: format!("t{task}"),
        run: String::new(),
        scheduled_at: at,
        attempt: 1,
        ready_at: None,
        started_at: Some(at),
        ended_at: Some(at + Millis::seconds(seconds)),
        timed: true,
        status: AttemptStatus::Success,
        upstream: Vec::new(),
        pool: None,
        deadline: None,
        features: Default::default(),
        peak_memory: None,
        row_count: None,
    }
}

fn training_row(task: i64, at: Moment, seconds: i64) -> TrainingRow {
    TrainingRow {
        workflow: "w".to_owned(),
        task: format!("t{task}"),
        scheduled_at: at,
        run: at.0.to_string(),
        imported: false,
        started_at: at,
        ended_at: at + Millis::seconds(seconds),
        status: AttemptStatus::Success,
        features: Default::default(),
        peak_memory: None,
        start_delay: None,
    }
}

async fn open_store() -> (tempfile::TempDir, Store) {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(&Location::Sqlite(folder.path().join("store.db"))).await.unwrap();
    (folder, store)
}

fn usual_seconds(learner: &mut Learner, task: &str) -> Option<f32> {
    let task = learner.models.task("w", task);
    learner.models.mean_of_last_ten(task)
}

/// Each day five of the project's twenty tasks are deleted, and five are added.
#[tokio::test]
async fn the_number_of_models_stays_flat_over_a_year_of_deleted_tasks() {
    let (_folder, store) = open_store().await;
    let first = project(0..20);
    let mut learner =
        Learner::fit(&store, &first, RefitKey::of(&first, None), START).await.unwrap();
    let mut counts = Vec::new();
    for day in 0..365 {
        let (now, tasks) = (START + Millis::days(day), day * 5..day * 5 + 20);
        let (today, key) = (project(tasks.clone()), RefitKey::of(&first, None));
        if !learner.is_usable(&key, &today, now) {
            learner = Learner::fit(&store, &today, key, now).await.unwrap();
        }
        learner.sync_project(&today, now);
        learner.learn_all(tasks.clone().map(|task| training_row(task, now, 60)).collect(), None);
        learner.set_complete_until(now);
        store.import(&Vec::from_iter(tasks.map(|task| attempt(task, now, 60))), now).await.unwrap();
        counts.push(learner.models.task_count());
    }
    let peaks = Vec::from_iter(counts.chunks(92).map(|quarter| *quarter.iter().max().unwrap()));
    println!("the most models in each quarter: {peaks:?}");
    assert!(peaks[1..].iter().all(|&peak| peak <= peaks[0] + 5) && peaks[0] < 310, "{peaks:?}");

    // A rollback to the tasks of three months ago finds their history again.
    let (old, now) = (project(1400..1420), START + Millis::days(365));
    assert!(!learner.is_usable(&RefitKey::of(&old, None), &old, now));
    let mut learner = Learner::fit(&store, &old, RefitKey::of(&old, None), now).await.unwrap();
    assert_eq!(usual_seconds(&mut learner, "t1400"), Some(60.0));
}

#[tokio::test]
async fn an_attempt_from_both_an_event_and_the_store_is_learned_once() {
    let ((_folder, store), project) = (open_store().await, project(0..1));
    let mut learner =
        Learner::fit(&store, &project, RefitKey::of(&project, None), START).await.unwrap();
    let later = START + Millis::seconds(30);
    learner.learn_all(vec![training_row(0, START, 10), training_row(0, later, 40)], None);
    learner.set_complete_until(later + Millis::minutes(1));
    learner.learn_all(vec![training_row(0, later, 40)], None);
    assert_eq!(usual_seconds(&mut learner, "t0"), Some(25.0));
}

#[tokio::test]
async fn each_part_of_an_import_calls_for_a_new_fit() {
    let (_folder, store) = open_store().await;
    let mut seen = vec![store.last_import().await.unwrap()];
    for day in 0..2 {
        store.import(&[attempt(0, START + Millis::days(day), 60)], START).await.unwrap();
        seen.push(store.last_import().await.unwrap());
    }
    assert!(seen[0] < seen[1] && seen[1] < seen[2]);
}

#[tokio::test]
async fn a_pods_pending_time_is_a_start_delay_and_a_wait_for_a_slot_is_not() {
    let settings = "connections: {pods: {url: 'kubernetes:in-cluster'}}";
    let project = project_of(settings, "  t0: {kubernetes: {connection: pods, image: score}}");
    let (_folder, store) = open_store().await;
    let learner =
        Learner::fit(&store, &project, RefitKey::of(&project, None), START).await.unwrap();
    let mut row = TrainingRow { start_delay: Some(Millis::hours(1)), ..training_row(0, START, 10) };
    assert_eq!(learner.start_delay("w", &row), Some(Millis::ZERO));
    row.features.insert(START_DELAY.to_owned(), "90000".to_owned());
    assert_eq!(learner.start_delay("w", &row), Some(Millis::seconds(90)));
}
