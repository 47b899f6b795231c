//! Waits for conditions, so that tests need no sleeps.

use std::time::{Duration, Instant};

/// Generous, because a busy machine runs many tests at once.
const TIMEOUT: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(15);

/// Returns the first value that `check` gives, and panics if none comes in time.
pub async fn eventually<T>(what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let polling = async {
        loop {
            match check().await {
                Some(value) => return value,
                None => tokio::time::sleep(POLL_INTERVAL).await,
            }
        }
    };
    let value = tokio::time::timeout(TIMEOUT, polling).await;
    value.unwrap_or_else(|_| panic!("timed out waiting for {what}"))
}

pub fn eventually_blocking<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        if let Some(value) = check() {
            return value;
        }
        assert!(Instant::now() < deadline, "timed out waiting for {what}");
        std::thread::sleep(POLL_INTERVAL);
    }
}
