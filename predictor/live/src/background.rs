//! The threads that fit models and simulate, at a lower priority than dispatch.

use std::sync::LazyLock;

use rayon::{ThreadPool, ThreadPoolBuilder};
use tokio::task::{JoinError, spawn_blocking};

/// Gives a third of a normal thread's CPU share, so that a busy machine still forecasts.
const NICENESS: i32 = 5;

static THREADS: LazyLock<ThreadPool> = LazyLock::new(|| {
    let threads = ThreadPoolBuilder::new().thread_name(|_| "forecast".to_owned());
    threads.start_handler(|_| lower_priority()).build().expect("threads can be started")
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

#[expect(unsafe_code, reason = "nix has no wrapper for nice")]
fn lower_priority() {
    // SAFETY: it takes no pointer. On Linux it changes the calling thread alone.
    unsafe { nix::libc::nice(NICENESS) };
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
