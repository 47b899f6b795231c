//! The clocks that the scheduler reads. This crate's own tests can set them.

use landfall_model::time::Moment;
use tokio::time::Instant;

#[cfg(test)]
thread_local! {
    /// What both clocks read on this thread, once a test has set that.
    pub(crate) static VIRTUAL: std::cell::Cell<Option<(Moment, Instant)>> = Default::default();
}

pub fn now() -> Moment {
    #[cfg(test)]
    if let Some((wall, _)) = VIRTUAL.get() {
        return wall;
    }
    jiff::Timestamp::now().into()
}

/// Returns the monotonic time.
pub(crate) fn instant() -> Instant {
    #[cfg(test)]
    if let Some((_, monotonic)) = VIRTUAL.get() {
        return monotonic;
    }
    Instant::now()
}
