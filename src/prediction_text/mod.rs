//! Renders risks, explanations and what-ifs as text, from the same values as the JSON output.

mod comparison;
mod diagnosis;
mod format;
mod retrospective;
mod review;
mod risks;

pub use comparison::{comparison, effect_on_slas};
pub use diagnosis::diagnosis;
pub use format::{Clock, first_names, percent, printable, section, with_tables};
pub use retrospective::retrospective;
pub use review::review;
pub use risks::{headline, risk_list};
