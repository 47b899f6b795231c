//! A MySQL or MariaDB server's settings, and whether its binary log is of use with them.

use std::collections::HashMap;

use crate::database::{Session, Statement};

/// Each with the value that it must have, if the server knows it.
const SETTINGS: [(&str, &str); 5] = [
    ("log_bin", "ON"),
    ("binlog_format", "ROW"),
    ("binlog_row_image", "FULL"),
    ("binlog_row_value_options", ""),
    ("log_bin_compress", "OFF"),
];

pub struct Variables(HashMap<String, String>);

impl Variables {
    pub async fn read(session: &mut (dyn Session + 'static)) -> sqlx::Result<Self> {
        let rows = session.all(&Statement::plain("SHOW GLOBAL VARIABLES")).await?;
        let pairs = rows.iter().filter_map(|row| Some((row.first()?.text()?, row.get(1)?.text()?)));
        Ok(Self(pairs.collect()))
    }

    /// Empty if the server has no such variable.
    pub(super) fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", |value| value)
    }

    /// Why the log cannot be followed, as words to follow the server's name.
    pub fn log_fault(&self) -> Option<String> {
        for (setting, needed) in SETTINGS {
            if let Some(found) = self.0.get(setting).filter(|it| !it.eq_ignore_ascii_case(needed)) {
                return Some(format!(
                    "has {setting}='{found}', and its log is of use only with {setting}='{needed}'"
                ));
            }
        }
        // A replica logs what it applies only when it is told to.
        let passes_on = [self.get("log_replica_updates"), self.get("log_slave_updates")];
        (self.get("read_only") == "ON" && passes_on.contains(&"OFF"))
            .then(|| "is a replica with log_slave_updates=OFF, so its log lacks the changes".into())
    }
}
