//! Forecasts the live state again whenever that is due, and answers questions in between.

use std::sync::Arc;
use std::time::Duration;

use landfall_engine::features::Features;
use landfall_engine::{AttemptNotice, Engine, Notice, Pulse, Snapshot, giving_back_memory};
use landfall_predictor::steering::Steering;
use landfall_scheduler::dispatch::Progress;
use landfall_scheduler::time::Moment;
use landfall_store::{AttemptKey, Lesson, Store, StoreError, Term};
use tokio::sync::broadcast::error::{RecvError, TryRecvError};
use tokio::sync::{Mutex, broadcast, mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::evidence::Evidence;
use crate::learner::{Basis, Learner};
use crate::pace::{News, rest};
use crate::preflight::Finding;
use crate::prober::Readings;
use crate::questions::Inquiry;
use crate::remedies::Remedies;
use crate::{Answer, MonitorError, Outlook, Question, background};

/// How often the store is asked whether another process has imported history.
const IMPORT_POLL: Duration = Duration::from_secs(3);
const REST_AFTER_ERROR: Duration = Duration::from_secs(10);
/// A forecast that costs less is made anew for a question, and waits for its remedies.
const CHEAP: Duration = Duration::from_millis(250);
const MOST_ANSWERS_KEPT: usize = 16;

/// A fit that takes longer is mentioned in the log.
const SLOW_FIT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Inputs {
    pub findings: watch::Receiver<Option<Arc<Vec<Finding>>>>,
    pub readings: watch::Receiver<Arc<Readings>>,
    /// Shared, so that it outlives a forecaster that crashes.
    pub inquiries: Arc<Mutex<mpsc::Receiver<Inquiry>>>,
}

struct Forecaster {
    engine: Engine,
    inputs: Inputs,
    notices: broadcast::Receiver<Notice>,
    pulse: watch::Receiver<Pulse>,
    /// `None` when the models must be fitted from the store.
    mind: Option<Mind>,
    /// That of the term in which the models last learned.
    epoch: i64,
    last_import: Option<Moment>,
    unlearned: Vec<Lesson>,
    /// Attempts may have ended unheard, so the store must be asked for them.
    has_missed_notices: bool,
    /// Attempts' features with their probes' readings, which the store has yet to be given.
    unstored: Vec<(AttemptKey, Features)>,
    /// It came when a forecast was due anyway.
    postponed: Option<Inquiry>,
}

/// All that goes to another thread for the heavy work.
struct Mind {
    learner: Learner,
    steering: Steering,
    evidence: Evidence,
    remedies: Remedies,
}

pub async fn run(engine: Engine, inputs: Inputs, outlooks: watch::Sender<Option<Arc<Outlook>>>) {
    let (notices, pulse) = (engine.notices(), engine.pulse());
    let (mind, epoch, last_import, unlearned, unstored, postponed) = Default::default();
    let mut forecaster = Forecaster {
        engine,
        inputs,
        notices,
        pulse,
        mind,
        epoch,
        last_import,
        unlearned,
        has_missed_notices: false,
        unstored,
        postponed,
    };
    loop {
        let seen = *forecaster.pulse.borrow_and_update();
        match forecaster.refresh().await {
            Ok(Some(outlook)) => {
                let outlook = Arc::new(outlook);
                outlooks.send_replace(Some(Arc::clone(&outlook)));
                forecaster.wait(seen, Some(outlook)).await;
            }
            Ok(None) => {
                outlooks.send_if_modified(|outlook| outlook.take().is_some());
                forecaster.wait(seen, None).await;
            }
            Err(error) => {
                tracing::warn!("cannot forecast: {error}");
                sleep(REST_AFTER_ERROR).await;
            }
        }
    }
}

impl Forecaster {
    /// `None` while there is nothing to forecast.
    async fn refresh(&mut self) -> Result<Option<Outlook>, MonitorError> {
        let Some(mut snapshot) = self.engine.view().await? else { return Ok(None) };
        let store = self.engine.store().clone();
        self.last_import = store.last_import().await?;
        let basis = Basis::of(&snapshot.project, self.last_import);
        // A standby learns from the store, and so keeps its models when it takes over.
        let is_same_term = [Term::NONE.epoch, snapshot.term.epoch].contains(&self.epoch);
        let is_usable =
            |mind: &Mind| mind.learner.is_usable(&basis, &snapshot.project, snapshot.at);
        if !(is_same_term && self.mind.as_ref().is_some_and(is_usable)) {
            self.fit(&store, &snapshot, basis).await?;
            // Fitting takes a while, so the snapshot is taken anew. Whatever else has changed
            // meanwhile waits for the next refresh, or a busy service would never forecast.
            let Some(later) = self.engine.view().await? else { return Ok(None) };
            snapshot = later;
        }
        for _ in 0..self.notices.len() {
            match self.notices.try_recv() {
                Ok(notice) => self.hear(Ok(notice)),
                Err(TryRecvError::Lagged(count)) => self.hear(Err(RecvError::Lagged(count))),
                Err(_) => break,
            }
        }
        self.store_features(&store, snapshot.term).await;
        let Some(mind) = &mut self.mind else { return Ok(None) };
        if self.has_missed_notices || self.epoch == Term::NONE.epoch {
            // What was heard has its probes' readings, so it goes before the store's copy.
            self.unlearned.extend(mind.learner.catch_up(&store, snapshot.at).await?);
            self.unlearned.sort_by_key(|lesson| lesson.ended_at);
            mind.evidence.forget_outputs();
        }
        (self.epoch, self.has_missed_notices) = (snapshot.term.epoch, false);
        mind.evidence.findings = self.inputs.findings.borrow_and_update().clone();
        mind.evidence.readings = self.inputs.readings.borrow_and_update().clone();
        mind.evidence.gather(&store, &snapshot).await?;
        let lessons = std::mem::take(&mut self.unlearned);
        let made = self.think(move |Mind { learner, steering, evidence, remedies }| {
            learner.follow(&snapshot.project, snapshot.at);
            learner.learn_all(lessons);
            learner.note_complete_until(snapshot.at);
            let mut outlook = Outlook::of(snapshot, &mut learner.models, steering, evidence)?;
            outlook.hasty.clone_from(&learner.hasty);
            remedies.renew(&outlook, &learner.models, outlook.took < CHEAP);
            Ok::<_, MonitorError>(outlook)
        });
        let Some(outlook) = made.await?.transpose()? else { return Ok(None) };
        if let Some(steered) = &outlook.steered {
            self.engine.prioritize(&outlook.snapshot.graph, steered.latest_starts.clone());
        }
        Ok(Some(outlook))
    }

    async fn fit(
        &mut self,
        store: &Store,
        snapshot: &Snapshot,
        basis: Basis,
    ) -> Result<(), MonitorError> {
        let steering = self.mind.take().map(|mind| mind.steering).unwrap_or_default();
        (self.unlearned, self.has_missed_notices) = (Vec::new(), false);
        self.notices = self.notices.resubscribe();
        let began = Instant::now();
        let fitting = Learner::fit(store, &snapshot.project, basis, landfall_engine::now());
        let mut fitting = std::pin::pin!(fitting);
        let learner = match timeout(SLOW_FIT, &mut fitting).await {
            Ok(fitted) => fitted?,
            Err(_) => {
                tracing::info!("learning from the history; the next forecast waits for that");
                let learner = fitting.await?;
                tracing::info!("learned from the history in {} s", began.elapsed().as_secs());
                learner
            }
        };
        let (evidence, remedies) = Default::default();
        self.mind = Some(Mind { learner, steering, evidence, remedies });
        self.epoch = snapshot.term.epoch;
        Ok(())
    }

    /// What cannot be stored now waits for the next refresh.
    async fn store_features(&mut self, store: &Store, term: Term) {
        let stored = match term {
            Term::NONE => Err(StoreError::Deposed),
            term => store.set_features(term, &self.unstored).await,
        };
        match stored {
            Ok(()) | Err(StoreError::Deposed) => self.unstored.clear(),
            Err(error) => tracing::warn!("cannot record features yet, and will try again: {error}"),
        }
    }

    /// `None` if the models must first be fitted again.
    async fn think<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut Mind) -> T + Send + 'static,
    ) -> Result<Option<T>, MonitorError> {
        let Some(mut mind) = self.mind.take() else { return Ok(None) };
        let thinking = move || (giving_back_memory(|| work(&mut mind)), mind);
        let (result, mind) = background::run(thinking).await?;
        self.mind = Some(mind);
        Ok(Some(result))
    }

    /// Returns when the next forecast is due, judging by what has happened since `seen`.
    async fn wait(&mut self, seen: Pulse, outlook: Option<Arc<Outlook>>) {
        let (began, mut answers) = (Instant::now(), Vec::new());
        let mut next_poll = began + IMPORT_POLL;
        let (mut news, took) = outlook
            .as_ref()
            .map_or((News::Running, Duration::ZERO), |it| (standing_news(it), it.took));
        if let Some(outlook) = &outlook {
            if let Some(inquiry) = self.postponed.take() {
                self.answer(inquiry, outlook, &mut answers).await;
            }
            if took >= CHEAP && self.pulse.borrow().failures == seen.failures {
                let own = Arc::clone(outlook);
                let _ =
                    self.think(move |it| it.remedies.renew(&own, &it.learner.models, true)).await;
            }
        }
        if !self.unstored.is_empty() {
            news = news.max(News::Running);
        }
        let inquiries = Arc::clone(&self.inputs.inquiries);
        let mut inquiries = inquiries.lock().await;
        loop {
            let pulse = *self.pulse.borrow_and_update();
            if pulse.failures != seen.failures {
                news = News::Failure;
            } else if pulse.changes != seen.changes || self.mind.is_none() && outlook.is_some() {
                news = news.max(News::Change);
            }
            let can_answer = outlook.is_some() && self.mind.is_some();
            tokio::select! {
                biased;
                () = sleep_until(began + rest(news, took)) => return,
                notice = self.notices.recv() => self.hear(notice),
                Ok(()) = self.pulse.changed() => {}
                Ok(()) = self.inputs.findings.changed() => news = news.max(News::Change),
                Ok(()) = self.inputs.readings.changed() => news = news.max(News::Change),
                Some(inquiry) = inquiries.recv(), if can_answer => match &outlook {
                    Some(outlook) if news < News::Change || took >= CHEAP => {
                        self.answer(inquiry, outlook, &mut answers).await;
                    }
                    _ => return self.postponed = Some(inquiry),
                },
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

    /// `known` has the answers that were given from this outlook: pages ask the same again and again.
    async fn answer(
        &mut self,
        inquiry: Inquiry,
        outlook: &Arc<Outlook>,
        known: &mut Vec<(Question, Answer)>,
    ) {
        if let Some((_, answer)) = known.iter().find(|(question, _)| *question == inquiry.question)
        {
            return drop(inquiry.reply.send(Ok(answer.clone())));
        }
        if inquiry.reply.is_closed() {
            return;
        }
        let outlook = Arc::clone(outlook);
        let work = self.think(move |it| {
            (inquiry.answer(&outlook, &mut it.learner.models, &it.evidence), inquiry)
        });
        if let Ok(Some((answer, Inquiry { question, reply, .. }))) = work.await {
            known.truncate(MOST_ANSWERS_KEPT - 1);
            known.splice(..0, answer.iter().map(|answer| (question.clone(), answer.clone())));
            drop(reply.send(answer));
        }
    }

    fn hear(&mut self, notice: Result<Notice, RecvError>) {
        match (notice, &mut self.mind) {
            (Ok(Notice::AttemptEnded(ended)), Some(mind)) => {
                let (AttemptNotice { attempt, .. }, readings) =
                    (&*ended, self.inputs.readings.borrow());
                mind.evidence.hear(&ended);
                let Some(mut lesson) = mind.learner.lesson(&ended) else { return };
                if let Some(read) = readings.get(&attempt.run).and_then(|it| it.get(&attempt.task))
                {
                    lesson.features.extend(read.clone());
                    self.unstored.push((attempt.id, lesson.features.clone()));
                }
                self.unlearned.push(lesson);
            }
            (Ok(_), _) => {}
            (Err(_), _) => self.has_missed_notices = true,
        }
    }
}

fn standing_news(outlook: &Outlook) -> News {
    let dispatcher = &outlook.snapshot.dispatcher;
    let is_running = |it| matches!(dispatcher.progress(it), Progress::Running { .. });
    if dispatcher.plan().instances().any(is_running) { News::Running } else { News::None }
}
