//! Every built-in message, in every language.
//!
//! A message is a function that takes its values and returns a [`Text`]. A name that is stored,
//! such as an [`AlertKind`], is an enum's variant. An entry does not compile without each language.
//! English that other crates write is translated by [`message`], from `locales/zh/`.

#[macro_use]
mod text;

mod alerts;
mod layout;
mod patterns;
pub mod post_mortem;

pub use self::alerts::*;
pub use self::layout::*;
pub use self::patterns::{message, schedule, word};
pub use self::text::{Language, Localize, Text};
