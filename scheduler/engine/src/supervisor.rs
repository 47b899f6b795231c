//! Restarts the service's background loops when they panic, and keeps each one's health.

use std::any::Any;
use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt as _;
use landfall_connections::Masker;
use landfall_model::time::Moment;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::now;

const FIRST_BACKOFF: Duration = Duration::from_millis(if cfg!(test) { 1 } else { 500 });
const MAX_BACKOFF: Duration = FIRST_BACKOFF.saturating_mul(120);
/// A loop that has run this long since its restart has recovered.
const STABLE_AFTER: Duration = MAX_BACKOFF.saturating_mul(2);
/// A loop is failing after this many consecutive crashes.
const FAILING_THRESHOLD: u32 = 3;

/// Cheap to clone.
#[derive(Clone, Default)]
pub struct Supervisor {
    loops: watch::Sender<BTreeMap<String, LoopHealth>>,
    masker: Arc<Masker>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LoopHealth {
    /// The number of crashes since the process started.
    pub crashes: u64,
    /// The time and message of the last crash.
    pub last_crash: Option<(Moment, String)>,
    consecutive_crashes: u32,
    is_waiting: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoopState {
    Running,
    /// The loop has crashed, and will restart shortly.
    Restarting,
    /// The loop crashes again after each restart.
    Failing,
}

impl Supervisor {
    pub(crate) fn new(masker: Masker) -> Self {
        Self { masker: Arc::new(masker), ..Self::default() }
    }

    /// Runs the loop from `start`, restarting it after each panic, until it returns or is dropped.
    pub fn supervise<Start, Loop>(
        &self,
        name: &str,
        mut start: Start,
    ) -> impl Future<Output = ()> + Send + use<Start, Loop>
    where
        Start: FnMut() -> Loop + Send,
        Loop: Future<Output = ()> + Send,
    {
        let entry = Entry { supervisor: self.clone(), name: name.to_owned() };
        entry.update(|_| {});
        async move {
            let mut backoff = FIRST_BACKOFF;
            loop {
                let mut running = Box::pin(AssertUnwindSafe(start()).catch_unwind());
                let ended = match timeout(STABLE_AFTER, &mut running).await {
                    Ok(ended) => ended,
                    Err(_) => {
                        backoff = FIRST_BACKOFF;
                        entry.update(|health| health.consecutive_crashes = 0);
                        (&mut running).await
                    }
                };
                drop(running);
                let Err(panic) = ended else { return };
                entry.record_crash(&*panic);
                drop(panic);
                sleep(backoff).await;
                backoff = MAX_BACKOFF.min(backoff * 2);
                entry.update(|health| health.is_waiting = false);
            }
        }
    }

    pub fn loops(&self) -> BTreeMap<String, LoopHealth> {
        self.loops.borrow().clone()
    }
}

/// A loop's entry in the health list, removed on drop.
struct Entry {
    supervisor: Supervisor,
    name: String,
}

impl Entry {
    fn update(&self, change: impl FnOnce(&mut LoopHealth)) {
        let loops = &self.supervisor.loops;
        loops.send_modify(|loops| change(loops.entry(self.name.clone()).or_default()));
    }

    fn record_crash(&self, panic: &(dyn Any + Send)) {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
        let message = self.supervisor.masker.mask(text);
        tracing::error!("the {} loop crashed, and will be restarted: {message}", self.name);
        self.update(|health| {
            (health.last_crash, health.is_waiting) = (Some((now(), message)), true);
            health.crashes += 1;
            health.consecutive_crashes += 1;
        });
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.supervisor.loops.send_modify(|loops| drop(loops.remove(&self.name)));
    }
}

impl LoopHealth {
    pub fn state(&self) -> LoopState {
        match (self.consecutive_crashes, self.is_waiting) {
            (FAILING_THRESHOLD.., _) => LoopState::Failing,
            (_, true) => LoopState::Restarting,
            (_, false) => LoopState::Running,
        }
    }
}

impl LoopState {
    pub fn word(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Restarting => "restarting",
            Self::Failing => "failing",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_loop_that_panics_is_restarted_until_it_recovers() {
        let (supervisor, mut starts) = (Supervisor::default(), 0);
        let supervision = tokio::spawn(supervisor.supervise("prober", move || {
            starts += 1;
            async move {
                assert!(starts > 3, "start {starts} fails");
                std::future::pending().await
            }
        }));
        let mut loops = supervisor.loops.subscribe();
        for (crashes, state) in [(1, "restarting"), (3, "failing"), (3, "running")] {
            let reached = loops.wait_for(|loops| {
                (loops["prober"].crashes, loops["prober"].state().word()) == (crashes, state)
            });
            timeout(Duration::from_secs(60), reached).await.expect(state).unwrap();
        }
        assert_eq!(supervisor.loops()["prober"].last_crash.as_ref().unwrap().1, "start 3 fails");
        supervision.abort();
        assert!(supervision.await.is_err() && supervisor.loops().is_empty());
    }
}
