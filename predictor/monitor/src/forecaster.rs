//! Forecasts the leader's state again whenever that is due.

use std::sync::Arc;
use std::time::Duration;

use landfall_engine::{Engine, Notice, Pulse};
use landfall_predictor::model::Days;
use landfall_predictor::steering::{Steering, Verdict};
use landfall_scheduler::dispatch::Progress;
use landfall_scheduler::time::Moment;
use landfall_store::Lesson;
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::{broadcast, watch};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, sleep_until};

use crate::learner::{Basis, Learner};
use crate::pace::{News, rest};
use crate::{MonitorError, Outlook};

/// How often the store is asked whether another process has imported history.
const IMPORT_POLL: Duration = Duration::from_secs(3);
const REST_AFTER_ERROR: Duration = Duration::from_secs(10);

struct Forecaster {
    engine: Engine,
    notices: broadcast::Receiver<Notice>,
    pulse: watch::Receiver<Pulse>,
    /// `None` when the models must be fitted from the store.
    learner: Option<Learner>,
    /// The leader's term in which the models were fitted.
    epoch: i64,
    last_import: Option<Moment>,
    unlearned: Vec<Lesson>,
    steering: Steering,
}

pub async fn run(engine: Engine, outlooks: watch::Sender<Option<Arc<Outlook>>>) {
    let (notices, pulse) = (engine.notices(), engine.pulse());
    let (learner, last_import, unlearned, steering) = Default::default();
    let mut forecaster =
        Forecaster { engine, notices, pulse, learner, epoch: 0, last_import, unlearned, steering };
    loop {
        let seen = *forecaster.pulse.borrow_and_update();
        match forecaster.refresh().await {
            Ok(Some(outlook)) => {
                let (took, news) = (outlook.took, standing_news(&outlook));
                outlooks.send_replace(Some(Arc::new(outlook)));
                forecaster.wait(seen, news, took).await;
            }
            Ok(None) => {
                outlooks.send_if_modified(|outlook| outlook.take().is_some());
                forecaster.wait(seen, News::Running, Duration::ZERO).await;
            }
            Err(error) => {
                tracing::warn!("cannot forecast: {error}");
                sleep(REST_AFTER_ERROR).await;
            }
        }
    }
}

impl Forecaster {
    /// `None` while this node does not lead.
    async fn refresh(&mut self) -> Result<Option<Outlook>, MonitorError> {
        let (mut learner, snapshot) = loop {
            let Some(snapshot) = self.engine.snapshot().await else { return Ok(None) };
            while !self.notices.is_empty() {
                let notice = self.notices.recv().await;
                self.hear(notice);
            }
            self.last_import = self.engine.store().last_import().await?;
            let (definitions, settings) =
                (&snapshot.project.definitions, &snapshot.project.settings);
            let days = Days::new(definitions.timezone.clone(), &settings.calendars);
            let basis = Basis::of(definitions, days, self.last_import);
            match self.learner.take() {
                Some(learner) if learner.rests_on(&basis) && self.epoch == snapshot.term.epoch => {
                    break (learner, snapshot);
                }
                // Fitting takes a while, so the snapshot is then taken anew.
                _ => {
                    self.unlearned.clear();
                    self.notices = self.notices.resubscribe();
                    let now = landfall_engine::now();
                    self.learner = Some(Learner::fit(self.engine.store(), basis, now).await?);
                    self.epoch = snapshot.term.epoch;
                }
            }
        };
        let lessons = std::mem::take(&mut self.unlearned);
        let mut steering = std::mem::take(&mut self.steering);
        let work = spawn_blocking(move || {
            learner = learner.taught(lessons);
            (Outlook::of(snapshot, &mut learner.models, &mut steering), learner, steering)
        });
        let (outlook, learner, steering) = work.await?;
        (self.learner, self.steering) = (Some(learner), steering);
        let outlook = outlook?;
        if let Some(steered) = &outlook.steered {
            self.engine.prioritize(&outlook.snapshot.graph, steered.latest_starts.clone());
        }
        Ok(Some(outlook))
    }

    /// Returns when the next forecast is due, judging by what has happened since `seen`.
    async fn wait(&mut self, seen: Pulse, mut news: News, took: Duration) {
        let began = Instant::now();
        let mut next_poll = began + IMPORT_POLL;
        loop {
            let pulse = *self.pulse.borrow_and_update();
            if pulse.failures != seen.failures {
                news = News::Failure;
            } else if pulse.changes != seen.changes {
                news = news.max(News::Change);
            }
            tokio::select! {
                biased;
                () = sleep_until(began + rest(news, took)) => return,
                notice = self.notices.recv() => self.hear(notice),
                Ok(()) = self.pulse.changed() => {}
                () = sleep_until(next_poll) => {
                    next_poll += IMPORT_POLL;
                    let last_import = self.engine.store().last_import().await;
                    if last_import.is_ok_and(|last| last != self.last_import) {
                        news = news.max(News::Change);
                    }
                }
            }
        }
    }

    fn hear(&mut self, notice: Result<Notice, RecvError>) {
        match (notice, &self.learner) {
            (Ok(Notice::AttemptEnded(ended)), Some(learner)) => {
                self.unlearned.extend(learner.lesson(&ended));
            }
            (Ok(_), _) => {}
            // The store has what was missed.
            (Err(_), _) => self.learner = None,
        }
    }
}

fn standing_news(outlook: &Outlook) -> News {
    // The forecast was of the order that has just been replaced.
    if let Some(Verdict::Adopted { misses_before, misses_after }) =
        outlook.steered.as_ref().map(|steered| steered.verdict)
        && misses_after < misses_before
    {
        return News::Change;
    }
    let dispatcher = &outlook.snapshot.dispatcher;
    let is_running = |it| matches!(dispatcher.progress(it), Progress::Running { .. });
    if dispatcher.plan().instances().any(is_running) { News::Running } else { News::None }
}
