//! What tasks do: the task types, and their validation.
//!
//! A task in a workflow file has exactly one of the keys in [`Action::KEYS`], whose value is the
//! matching type: [`ShellTask`], [`SqlTask`] or [`SyncTask`]. Beside it the task may have `params`
//! ([`Params`]) and `env` ([`Env`]). The project's loader reads those, builds an [`Action`], and
//! calls [`Action::validate`].

mod action;
mod env;
mod tasks;
mod validation;

pub use action::Action;
pub use env::{Env, EnvValue, Params};
pub use tasks::shell::ShellTask;
pub use tasks::sql::SqlTask;
pub use tasks::sync::{SyncMode, SyncSink, SyncSource, SyncTask};
pub use validation::{Problem, Surroundings};
