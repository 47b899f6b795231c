//! The threads that fit models and simulate, at a lower priority than dispatch.

use std::sync::LazyLock;

use rayon::{ThreadPool, ThreadPoolBuilder};
use tokio::task::{JoinError, spawn_blocking};

/// Gives a third of a normal thread's CPU share, so that a busy machine still forecasts.
const NICENESS: i32 = 5;
/// Gives a third of a forecasting thread's share.
const IDLE_NICENESS: i32 = 10;

static THREADS: LazyLock<ThreadPool> = LazyLock::new(|| {
    let threads = ThreadPoolBuilder::new().thread_name(|_| "forecast".to_owned());
    threads.start_handler(|_| lower_priority(NICENESS)).build().expect("threads can be started")
});

static IDLE_THREAD: LazyLock<ThreadPool> = LazyLock::new(|| {
    let thread = ThreadPoolBuilder::new().num_threads(1).thread_name(|_| "review".to_owned());
    thread
        .start_handler(|_| lower_priority(IDLE_NICENESS))
        .build()
        .expect("a thread can be started")
});

/// Runs `work` on the pool. A panic is resumed in the caller, so that its supervisor sees it.
pub async fn run<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, JoinError> {
    match spawn_blocking(|| THREADS.install(work)).await {
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        ended => ended,
    }
}

/// Runs `work` on one thread of its own, so that no forecast waits for it.
pub async fn run_idle<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, JoinError> {
    spawn_blocking(|| IDLE_THREAD.install(work)).await
}

#[expect(unsafe_code, reason = "nix has no wrapper for nice")]
fn lower_priority(niceness: i32) {
    // SAFETY: it takes no pointer. On Linux it changes the calling thread alone.
    unsafe { nix::libc::nice(niceness) };
}

#[cfg(test)]
mod tests {
    use super::*;

    fn niceness() -> i32 {
        let stat = std::fs::read_to_string("/proc/thread-self/stat").unwrap();
        stat.rsplit_once(") ").unwrap().1.split(' ').nth(16).unwrap().parse().unwrap()
    }

    #[tokio::test]
    async fn only_its_own_threads_give_way() {
        let usual = niceness();
        assert_eq!(run(niceness).await.unwrap(), (usual + NICENESS).min(19));
        assert_eq!(spawn_blocking(niceness).await.unwrap(), usual);
    }
}
