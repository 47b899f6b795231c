//! Works out each SLA's status and which alerts fire, from the live forecast, the store and the
//! task logs. A [`Watcher`] passes the alerts and reports on for delivery.

mod alerts;
mod error;
mod heartbeat;
pub mod logs;
mod reports;
mod service_health;
mod watcher;

pub use alerts::{RootCause, SlaStatus, Verdict, dispatch_paused};
use error::RulesError;
pub use watcher::{Watcher, sla_statuses_in};
