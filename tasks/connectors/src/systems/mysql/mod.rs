//! MySQL and MariaDB.

mod new_tables;
mod profile;
mod session;
mod transactions;
mod values;
mod zone;

pub use self::session::MySql;
pub use self::values::keeps_json_numbers;
