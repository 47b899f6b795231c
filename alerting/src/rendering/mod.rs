//! Renders a message for one reader, within a channel's size limit.
//!
//! Text templates give plain text. Each channel escapes all of it and adds its own markup, so
//! neither a log line nor a template can mention anyone or break a message.

mod notification;
mod page;
mod renderer;
mod templates;
mod view;

pub use self::page::LinkPage;
pub(crate) use self::renderer::{MessageRenderer, PlainMessage, sample};
pub(crate) use self::templates::{Escape, render};
pub use self::templates::{TemplateName, Templates};
pub(crate) use self::view::{ReaderContext, one_line, truncated};
