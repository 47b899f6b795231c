//! A PostgreSQL session in the task's time zone.

use jiff::SignedDuration;
use landfall_spec::sql::Statement;

use crate::Cell;
use crate::database::{ZoneRules, shift};
use crate::row::times;

/// PostgreSQL knows zones by name, and prints each instant with its offset.
pub struct NamedZone(pub String);

impl ZoneRules for NamedZone {
    fn enter_and_leave(&self) -> Option<[Statement; 2]> {
        let sql = "SELECT set_config('TimeZone', $1, false)";
        let enter = Statement::with_values(sql, vec![self.0.as_str().into()]);
        Some([enter, Statement::plain("SET TIME ZONE 'UTC'")])
    }

    fn instant_to_utc(&self, cell: &mut Cell) {
        shift(cell, SignedDuration::ZERO);
    }

    fn instant_from_utc(&self, cell: &mut Cell) {
        if let Cell::Text(text) = cell
            && times::is_ordinary(text)
        {
            text.push_str("+00");
        }
    }
}
