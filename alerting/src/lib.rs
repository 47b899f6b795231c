//! Decides who hears of an alert and when, words the message, and sends it.
//!
//! It sees labels, never tasks or graphs. Whoever raises alerts needs only [`Alerter`], [`Alert`]
//! and [`Report`].
//!
//! An alert passes three stages. The [`Router`] turns alerts into notices for people. The
//! [`Outbox`] queues each for its channels, and says what to send next. A [`Courier`] words a
//! message and sends it. The first two are pure: they are told the time, and hand over what must
//! be stored before anything is sent.

mod alert;
mod alerter;
pub mod channels;
mod config;
mod link;
mod message;
mod outbox;
mod report;
mod routing;
mod wording;

pub use alert::{Alert, Labels, Severity, annotation, label};
pub use alerter::{Alerter, Firing, Request, Unavailable};
pub use channels::{Channel, Courier, Failure};
pub use config::{Config, Contact, Escalation, QuietHours, ReportTimes, Rotation};
pub use link::{BadLink, LinkKey};
pub use message::{Content, Entry, Message, Notice, Reason, Undelivered};
pub use outbox::{Delivery, DeliveryState, Job, Outbox, Try};
pub use report::{Addressee, Cell, DueReport, Report, ReportKind, Row, Section, Tone};
pub use routing::{
    BadMatcher, GroupBy, Matcher, Muting, Pace, Route, Router, Silence, Target, Told, Tracked, Via,
};
pub use wording::{Language, LinkPage, TemplateName, Templates};
