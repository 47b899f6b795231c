//! The threads that fit models and simulate, at a lower priority than dispatch.

use std::cell::Cell;
use std::sync::{Condvar, LazyLock, Mutex, MutexGuard, PoisonError};

use rayon::{ThreadPool, ThreadPoolBuilder};
use tokio::task::{JoinError, spawn_blocking};

/// Gives a third of a normal thread's CPU share, so that a busy machine still forecasts.
const NICENESS: i32 = 5;
/// Gives a third of a forecasting thread's share.
const IDLE_NICENESS: i32 = 10;

/// Each has threads of its own. The most urgent comes first.
#[derive(Clone, Copy)]
pub enum Work {
    Forecast,
    Question,
    /// Simulations that nobody waits for.
    Upkeep,
    /// Reviews of past nights, and saving the models. It has one thread.
    Idle,
}

static POOLS: [LazyLock<ThreadPool>; 4] = [
    LazyLock::new(|| pool(Work::Forecast, "forecast", 0, NICENESS)),
    LazyLock::new(|| pool(Work::Question, "question", 0, NICENESS)),
    LazyLock::new(|| pool(Work::Upkeep, "upkeep", 0, IDLE_NICENESS)),
    LazyLock::new(|| pool(Work::Idle, "review", 1, IDLE_NICENESS)),
];

/// By [`Work`], the jobs in progress.
static JOBS: Mutex<[usize; 4]> = Mutex::new([0; 4]);
static JOB_ENDED: Condvar = Condvar::new();

thread_local! {
    static THREAD_WORK: Cell<Work> = const { Cell::new(Work::Forecast) };
}

/// Counts in [`JOBS`] until it is dropped.
struct Job(Work);

/// Runs `job` on the threads for its kind of work.
pub async fn run<T: Send + 'static>(
    work: Work,
    job: impl FnOnce() -> T + Send + 'static,
) -> Result<T, JoinError> {
    spawn_blocking(move || {
        let _job = Job::begin(work);
        POOLS[work as usize].install(job)
    })
    .await
}

/// Like [`run`], but a panic is resumed in the caller, so that its supervisor sees it.
pub async fn run_supervised<T: Send + 'static>(
    work: Work,
    job: impl FnOnce() -> T + Send + 'static,
) -> Result<T, JoinError> {
    match run(work, job).await {
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        ended => ended,
    }
}

/// Blocks while more urgent work than this thread's is in progress.
pub fn give_way() {
    let own = THREAD_WORK.get() as usize;
    drop(JOB_ENDED.wait_while(jobs(), |jobs| jobs[..own].iter().any(|&count| count > 0)));
}

impl Job {
    fn begin(work: Work) -> Self {
        jobs()[work as usize] += 1;
        Self(work)
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        jobs()[self.0 as usize] -= 1;
        JOB_ENDED.notify_all();
    }
}

fn jobs() -> MutexGuard<'static, [usize; 4]> {
    JOBS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// With 0 `threads`, there is one for each processor.
fn pool(work: Work, name: &'static str, threads: usize, niceness: i32) -> ThreadPool {
    let pool = ThreadPoolBuilder::new().num_threads(threads).thread_name(|_| name.to_owned());
    let pool = pool.start_handler(move |_| {
        THREAD_WORK.set(work);
        lower_priority(niceness);
    });
    pool.build().expect("threads can be started")
}

#[expect(unsafe_code, reason = "nix has no wrapper for nice")]
fn lower_priority(niceness: i32) {
    // SAFETY: it takes no pointer. On Linux it changes the calling thread alone.
    unsafe { nix::libc::nice(niceness) };
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tokio::sync::oneshot;

    use super::*;

    fn niceness() -> i32 {
        let stat = std::fs::read_to_string("/proc/thread-self/stat").unwrap();
        stat.rsplit_once(") ").unwrap().1.split(' ').nth(16).unwrap().parse().unwrap()
    }

    #[tokio::test]
    async fn only_its_own_threads_give_way() {
        let usual = niceness();
        assert_eq!(run(Work::Forecast, niceness).await.unwrap(), (usual + NICENESS).min(19));
        assert_eq!(spawn_blocking(niceness).await.unwrap(), usual);
    }

    #[tokio::test]
    async fn a_question_pauses_until_a_forecast_has_ended() {
        let (forecast, log) = (Job::begin(Work::Forecast), Arc::new(Mutex::new(Vec::new())));
        let ((began, has_begun), own) = (oneshot::channel(), Arc::clone(&log));
        let question = tokio::spawn(run(Work::Question, move || {
            began.send(()).unwrap();
            give_way();
            own.lock().unwrap().push("question");
        }));
        has_begun.await.unwrap();
        // Another forecast runs to its end while the question is in progress.
        run(Work::Forecast, give_way).await.unwrap();
        log.lock().unwrap().push("forecast");
        drop(forecast);
        question.await.unwrap().unwrap();
        assert_eq!(*log.lock().unwrap(), ["forecast", "question"]);
    }
}
