//! Routes alerts to contacts, renders the messages, and sends them.
//!
//! This crate sees only labels, not tasks or graphs. To raise alerts, use [`Alerter`], [`Alert`]
//! and [`Report`].
//!
//! An alert passes three stages. The [`Router`] turns alerts into notifications. The [`Outbox`]
//! queues them by channel. A [`MessageSender`] renders and sends each. The first two are pure: they
//! take the time as an argument, and return what must be stored before anything is sent.

mod alert;
mod alerter;
pub mod catalogue;
pub mod channels;
mod config;
mod link;
mod message;
mod outbox;
mod rendering;
mod report;
mod routing;

pub use alert::{Alert, Labels, Severity, annotation, label};
pub use alerter::{Alerter, Firing, Request, Unavailable};
pub use catalogue::{AlertKind, Language, Localize, Term, Text};
pub use channels::{Channel, Failure, MessageSender};
pub use config::{Config, Contact, QuietHours, ReportTimes, Rotation};
pub use link::{BadLink, LinkKey};
pub use message::{Content, Entry, Message, Notification, Readers, Reason, Undelivered};
pub use outbox::{Delivery, DeliveryAttempt, DeliveryState, Job, Outbox};
pub use rendering::{LinkPage, TemplateName, Templates};
pub use report::{Addressee, Cell, DueReport, Report, ReportKind, Row, Section, Tone};
pub use routing::{
    BadMatcher, Briefing, Escalation, GroupBy, Grouping, Matcher, Muting, NotifiedContact, Route,
    Router, Silence, Stage, Target, Tracked, Via,
};
