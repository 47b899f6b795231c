//! A test harness: a project with a scheduler running in this process.
//!
//! In project files, `$NOTE` appends the task's name and date to a journal, `$GATE` waits until the
//! test opens the gate, `$FIXED` fails until the test fixes it, and `$DAILY` is a schedule whose
//! ticks are half a day away.

use jiff::ToSpan as _;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use landfall_engine::*;
use landfall_model::state::InstanceState;
use landfall_model::time::Millis;
use landfall_project::Sources;
use landfall_store::{Attempt, Instance, Location, Run, RunFilter, RunKey, Store};
use landfall_testing::{connect, eventually, execute};

use crate::sandbox::Sandbox;

#[derive(Clone, Copy)]
pub enum Database {
    Sqlite,
    Postgres,
}

pub struct TestNode {
    service: Option<Service>,
    pub settings: Settings,
    pub project: Folder,
}

/// A project under `p/`, with its journal and gates beside it.
pub struct Folder {
    pub sandbox: Sandbox,
    daily: String,
}

pub fn admin() -> Actor {
    Actor::unrestricted("admin")
}

pub fn member_of(owner: &str) -> Actor {
    Actor { name: "member".to_owned(), owners: Owners::Only([owner.to_owned()].into()) }
}

pub fn days_ago(days: i64) -> Date {
    now().date(&TimeZone::UTC) - days.days()
}

/// Formats each effect as `workflow/task effect`.
pub fn effects(reply: &Reply) -> Vec<String> {
    let (Reply::Affected(affected)
    | Reply::Previewed { affected, .. }
    | Reply::Backfill { affected, .. }) = reply
    else {
        panic!()
    };
    affected
        .iter()
        .map(|affected| {
            format!("{}/{} {}", affected.workflow, affected.task, affected.effect.word())
        })
        .collect()
}

impl Database {
    /// Returns the URL of a new, empty database, or `None` for the project's SQLite file.
    pub async fn url(self, folder: &Folder) -> Option<String> {
        let Self::Postgres = self else { return None };
        let server = std::env::var("LANDFALL_TEST_POSTGRES_URL").expect("a PostgreSQL server");
        let digest = landfall_store::digest(folder.sandbox.path("").as_os_str().as_encoded_bytes());
        let name = format!("service_{}", &digest[..16]);
        execute(&mut connect(&server).await, &format!("CREATE DATABASE {name}")).await;
        Some(format!("{}/{name}", server.rsplit_once('/').unwrap().0))
    }
}

impl Folder {
    /// Creates a project with one file per workflow, named from its first line.
    pub fn with(settings: &str, workflows: &[&str]) -> Self {
        let far = TimeZone::UTC.to_datetime((now() + Millis::hours(12)).timestamp());
        let folder =
            Self { sandbox: Sandbox::with(&[]), daily: format!("'0 {} * * *'", far.hour()) };
        folder.write("landfall.yaml", settings);
        folder.sandbox.write("journal", "");
        workflows.iter().for_each(|workflow| folder.define(workflow));
        folder
    }

    pub fn define(&self, workflow: &str) {
        let name = workflow.lines().next().unwrap().strip_prefix("name: ").unwrap();
        self.write(&format!("workflows/{name}.yaml"), workflow);
    }

    pub fn write(&self, path: &str, text: &str) {
        let text = text
            .replace(
                "$NOTE",
                "echo $LANDFALL_WORKFLOW/$LANDFALL_TASK $LANDFALL_DS >> $HERE/journal",
            )
            .replace("$GATE", "until test -e $HERE/gate; do sleep 0.02; done")
            .replace("$FIXED", "test -e $HERE/fixed")
            .replace("$DAILY", &self.daily)
            .replace("$HERE", self.sandbox.path("").to_str().unwrap());
        self.sandbox.write(&format!("p/{path}"), text);
    }

    pub fn sources(&self) -> Sources {
        Sources::read(&self.sandbox.path("p")).unwrap()
    }

    pub fn open_gate(&self) {
        self.sandbox.write("gate", "");
    }

    pub fn fix(&self) {
        self.sandbox.write("fixed", "");
    }

    pub fn journal(&self) -> Vec<String> {
        let text = std::fs::read_to_string(self.sandbox.path("journal")).unwrap();
        text.lines().map(str::to_owned).collect()
    }

    /// The journal without its dates.
    pub fn ran(&self) -> Vec<String> {
        self.journal().iter().map(|line| line.split(' ').next().unwrap().to_owned()).collect()
    }
}

impl TestNode {
    pub async fn begin(database: Database, slots: u32, settings: &str, workflows: &[&str]) -> Self {
        let project = Folder::with(settings, workflows);
        let (folder, url) = (project.sandbox.path("p"), database.url(&project).await);
        let mut settings = Settings::new(&folder, Location::of(&folder, url.as_deref()).unwrap());
        settings.program = Some(env!("CARGO_BIN_EXE_landfall").into());
        // Long enough for a machine that is very busy.
        (settings.slots, settings.lease) = (Slots::shared(slots), Millis::minutes(1));
        let mut node = Self { service: None, settings, project };
        assert_eq!(node.start().await.release.problems, []);
        node
    }

    pub async fn start(&mut self) -> Published {
        // A process that another test is forking holds a copy of the lock for an instant.
        let (settings, sources) = (&self.settings, self.project.sources());
        let service = eventually("the lock", async || {
            match Service::start(settings.clone(), Some(&sources)).await {
                Err(EngineError::Store(landfall_store::StoreError::InUse(_))) => None,
                started => Some(started.unwrap()),
            }
        });
        self.service.insert(service.await).first_publication().await.unwrap().unwrap()
    }

    /// Stops the service and kills running tasks.
    pub async fn stop(&mut self) {
        self.service.take().unwrap().stop(async {}).await.unwrap();
    }

    pub fn engine(&self) -> &Engine {
        self.service.as_ref().unwrap().engine()
    }

    pub fn store(&self) -> &Store {
        self.engine().store()
    }

    /// Runs SQL directly on the store, bypassing the service.
    pub async fn execute(&self, text: &str) {
        let url = match &self.settings.location {
            Location::Sqlite(path) => format!("sqlite://{}", path.display()),
            Location::Postgres(url) => url.clone(),
        };
        execute(&mut connect(&url).await, text).await;
    }

    pub async fn publish(&self) -> Published {
        let sources = self.project.sources();
        self.engine().publish(admin(), &sources, Publication::default()).await.unwrap()
    }

    pub async fn submit(&self, command: Command) -> Reply {
        self.engine().submit(admin(), command).await.unwrap()
    }

    pub async fn refusal(&self, actor: Actor, command: Command) -> Refusal {
        match self.engine().submit(actor, command).await {
            Err(EngineError::Refused(refusal)) => refusal,
            other => panic!("not refused: {other:?}"),
        }
    }

    pub async fn trigger(&self, workflow: &str) -> RunKey {
        self.trigger_for(workflow, None).await
    }

    pub async fn trigger_for(&self, workflow: &str, ds: Option<Date>) -> RunKey {
        let trigger = Trigger { workflow: workflow.to_owned(), ds, ..Trigger::default() };
        let Reply::Run(run) = self.submit(Command::Trigger(trigger)).await else { panic!() };
        run.id
    }

    /// Oldest first.
    pub async fn runs(&self, workflow: &str) -> Vec<Run> {
        let filter = RunFilter { workflow: Some(workflow.to_owned()), ..RunFilter::default() };
        let mut runs = self.store().runs(&filter, None, 10_000).await.unwrap();
        runs.sort_by_key(|run| run.tick);
        runs
    }

    /// Waits for a run to end, and returns its state.
    pub async fn end_of(&self, run: RunKey) -> &'static str {
        let ended = async || self.store().run(run).await.unwrap().filter(|run| !run.is_open());
        eventually("a run to end", ended).await.state.word()
    }

    pub async fn all_ended(&self) {
        let none = async || (self.store().count_open_runs().await.unwrap() == 0).then_some(());
        eventually("every run to end", none).await;
    }

    pub async fn reaches(&self, run: RunKey, task: &str, state: InstanceState) -> Instance {
        eventually(&format!("{task} to be {state}"), async || {
            let instances = self.store().instances_of(run).await.unwrap();
            instances.into_iter().find(|instance| instance.task == task && instance.state == state)
        })
        .await
    }

    pub async fn states(&self, run: RunKey) -> Vec<&'static str> {
        self.store()
            .instances_of(run)
            .await
            .unwrap()
            .iter()
            .map(|instance| instance.state.word())
            .collect()
    }

    pub async fn attempts(&self, run: RunKey) -> Vec<Attempt> {
        self.store().attempts(run, None, None, 10_000).await.unwrap()
    }

    pub async fn why(&self, run: RunKey, task: &str) -> String {
        let (_, why) = self.engine().why(run, Some(task)).await.unwrap().remove(0);
        why.map_or(String::new(), |why| why.to_string())
    }
}
