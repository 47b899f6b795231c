//! Decides who hears of an alert and when, words the message, and sends it.
//!
//! It sees labels, never tasks or graphs. Whoever raises alerts needs only [`Alerter`], [`Alert`]
//! and [`Report`].

mod alert;
mod alerter;
mod report;

pub use alert::{Alert, Labels, Severity, annotation, label};
pub use alerter::{Alerter, Firing, Request, Unavailable};
pub use report::{Addressee, Cell, DueReport, Report, ReportKind, Row, Section, Tone};
