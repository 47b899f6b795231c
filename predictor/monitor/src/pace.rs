//! How soon the next forecast is due. Each wait grows with what a forecast costs, so forecasting
//! takes a bounded share of the machine at any size.

use std::time::Duration;

/// What has happened since the last forecast, from the least pressing to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum News {
    /// Nothing, and nothing is running.
    None,
    /// An attempt is running, so the passing of time is news.
    Running,
    Change,
    Failure,
}

/// The rest between a forecast that `took` this long and the next.
pub fn rest(news: News, took: Duration) -> Duration {
    let (times, least, most) = match news {
        News::None => (400, 60_000, 600_000),
        News::Running => (20, 2_000, 60_000),
        News::Change => (9, 500, 30_000),
        News::Failure => (1, 100, 1_000),
    };
    (took * times).clamp(Duration::from_millis(least), Duration::from_millis(most))
}
