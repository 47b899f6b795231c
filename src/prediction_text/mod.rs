//! Risks, explanations and what-ifs for people. Each is rendered from the value that JSON shows.

mod comparison;
mod diagnosis;
mod format;
mod risks;

pub use comparison::{comparison, effect_on_slas};
pub use diagnosis::diagnosis;
pub use format::{Clock, percent, printable, section};
pub use risks::{headline, risk_list};
