//! Answers a service's questions about the past, one at a time, and keeps the answers.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use jiff::civil::Date;
use landfall_engine::now;
use landfall_model::time::Moment;
use landfall_predictor::review::{PastTarget, Period, Retrospective, Review};
use landfall_project::Project;
use landfall_store::Store;
use tokio::sync::Semaphore;

use crate::background;
use crate::past::{Past, PastError, explain_stored, last_activity};

/// The lengths of the periods that the metrics cover, shortest first.
pub const WINDOW_DAYS: [i64; 3] = [7, 30, 90];
/// An answer is kept for this multiple of the time that it took, and then until an outcome changes.
const LIFETIME_FACTOR: u32 = 100;
const MAX_LIFETIME: Duration = Duration::from_hours(1);
const MAX_ANSWERS: usize = 32;
const MAX_WAITING: usize = 16;

/// Cheap to clone.
#[derive(Clone)]
pub struct Reviewer(Arc<Shared>);

struct Shared {
    store: Store,
    /// The most recent first.
    answers: Mutex<VecDeque<Kept>>,
    /// Kept apart, so that a scrape has them while they are being renewed.
    windows: Mutex<Arc<[Review]>>,
    renewing_windows: Arc<Semaphore>,
    waiting: Arc<Semaphore>,
    /// Held while an answer is worked out, which bounds the memory in use.
    turn: tokio::sync::Mutex<()>,
}

#[derive(Clone, PartialEq)]
enum Question {
    Review { from: Option<Date>, to: Option<Date> },
    Windows,
    Explain(PastTarget),
}

#[derive(Clone, Default)]
struct Answer {
    reviews: Arc<[Review]>,
    explained: Option<Arc<Retrospective>>,
}

#[derive(Clone)]
struct Kept {
    question: Question,
    answer: Answer,
    project: Weak<Project>,
    last_import: Option<Moment>,
    outcome_counts: (u64, u64),
    began: Instant,
    took: Duration,
}

impl Reviewer {
    pub fn new(store: Store) -> Self {
        let (answers, windows, turn) = Default::default();
        let [renewing_windows, waiting] =
            [1, MAX_WAITING].map(|count| Arc::new(Semaphore::new(count)));
        Self(Arc::new(Shared { store, answers, windows, renewing_windows, waiting, turn }))
    }

    /// The dates are as in [`Period::new`].
    pub async fn review(
        &self,
        project: Arc<Project>,
        from: Option<Date>,
        to: Option<Date>,
    ) -> Result<Review, PastError> {
        Ok(self.ask(project, Question::Review { from, to }).await?.reviews[0].clone())
    }

    pub async fn explain(
        &self,
        project: Arc<Project>,
        target: PastTarget,
    ) -> Result<Option<Retrospective>, PastError> {
        Ok(self.ask(project, Question::Explain(target)).await?.explained.as_deref().cloned())
    }

    /// Returns the latest reviews of the [`WINDOW_DAYS`] at once, and renews them in the background
    /// if they are stale. There are none until the first call has made them.
    pub fn windows(&self, project: Arc<Project>) -> Arc<[Review]> {
        if let Ok(permit) = Arc::clone(&self.0.renewing_windows).try_acquire_owned() {
            let reviewer = self.clone();
            tokio::spawn(async move {
                match reviewer.ask(project, Question::Windows).await {
                    Ok(answer) => *lock(&reviewer.0.windows) = answer.reviews,
                    Err(error) => {
                        tracing::warn!("cannot review past nights for the metrics: {error}");
                        tokio::time::sleep(Duration::from_mins(5)).await;
                    }
                }
                drop(permit);
            });
        }
        Arc::clone(&lock(&self.0.windows))
    }

    async fn ask(&self, project: Arc<Project>, question: Question) -> Result<Answer, PastError> {
        if let Some(answer) = self.0.kept(&project, &question).await? {
            return Ok(answer);
        }
        let permit =
            Arc::clone(&self.0.waiting).try_acquire_owned().map_err(|_| PastError::Busy)?;
        let shared = Arc::clone(&self.0);
        // Spawned, so that an answer that outlasts one request still serves the next.
        let answering = tokio::spawn(async move {
            let (_permit, _turn) = (permit, shared.turn.lock().await);
            match shared.kept(&project, &question).await? {
                Some(answer) => Ok(answer),
                None => shared.work_out_and_keep(project, question).await,
            }
        });
        answering.await?
    }
}

impl Shared {
    async fn kept(
        &self,
        project: &Arc<Project>,
        question: &Question,
    ) -> Result<Option<Answer>, PastError> {
        let kept = lock(&self.answers).iter().find(|kept| kept.question == *question).cloned();
        let Some(kept) = kept else { return Ok(None) };
        let age = kept.began.elapsed();
        let is_fresh = age < MAX_LIFETIME
            && kept.project.ptr_eq(&Arc::downgrade(project))
            && kept.last_import == self.store.last_import().await?
            && (age < kept.took * LIFETIME_FACTOR
                || kept.outcome_counts == self.store.outcome_counts().await?);
        Ok(is_fresh.then_some(kept.answer))
    }

    async fn work_out_and_keep(
        &self,
        project: Arc<Project>,
        question: Question,
    ) -> Result<Answer, PastError> {
        let (began, weak) = (Instant::now(), Arc::downgrade(&project));
        let (last_import, outcome_counts) =
            (self.store.last_import().await?, self.store.outcome_counts().await?);
        let answer = self.work_out(project, &question).await?;
        // The latest run, and one that is not over, can change without any new outcome.
        let is_lasting = match (&question, &answer.explained) {
            (Question::Explain(target), Some(explained)) => {
                let mut incident =
                    explained.cause.iter().filter(|charge| charge.incident.is_some());
                let is_mended = incident.all(|charge| charge.mend_seconds.is_some());
                target.tick.is_some() && explained.landed_at.is_some() && is_mended
            }
            (question, _) => !matches!(question, Question::Explain(_)),
        };
        let mut answers = lock(&self.answers);
        answers.retain(|kept| kept.question != question);
        if is_lasting {
            let (answer, took) = (answer.clone(), began.elapsed());
            let kept =
                Kept { question, answer, project: weak, last_import, outcome_counts, began, took };
            answers.push_front(kept);
            answers.truncate(MAX_ANSWERS);
        }
        Ok(answer)
    }

    async fn work_out(
        &self,
        project: Arc<Project>,
        question: &Question,
    ) -> Result<Answer, PastError> {
        let zone = &project.definitions.timezone;
        let periods = match question {
            Question::Explain(target) => {
                let explained = explain_stored(&self.store, project, target.clone(), now()).await?;
                return Ok(Answer { explained: explained.map(Arc::new), ..Answer::default() });
            }
            Question::Review { from, to } => {
                let latest = last_activity(&self.store, now()).await?.date(zone);
                vec![Period::new(*from, *to, latest).map_err(PastError::Period)?]
            }
            Question::Windows => {
                let latest = last_activity(&self.store, now()).await?.date(zone);
                WINDOW_DAYS.map(|days| Period::ending(latest, days)).to_vec()
            }
        };
        let past =
            Past::for_review(&self.store, periods[periods.len() - 1].bounds(zone), now()).await?;
        let reviews =
            background::run(background::Work::Idle, move || past.reviews(Some(&project), &periods))
                .await?;
        Ok(Answer { reviews: reviews.into(), explained: None })
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
