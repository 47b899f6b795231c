//! A MySQL or MariaDB server's variables, and whether they allow reading its binary log.

use std::collections::HashMap;

use landfall_spec::sql::Statement;

use crate::database::Session;

/// The required value of each variable, on servers that have it.
const REQUIRED_SETTINGS: [(&str, &str); 5] = [
    ("log_bin", "ON"),
    ("binlog_format", "ROW"),
    ("binlog_row_image", "FULL"),
    ("binlog_row_value_options", ""),
    ("log_bin_compress", "OFF"),
];

pub struct ServerVariables(HashMap<String, String>);

impl ServerVariables {
    pub async fn read(session: &mut (dyn Session + 'static)) -> sqlx::Result<Self> {
        let rows = session.fetch_all(&Statement::plain("SHOW GLOBAL VARIABLES")).await?;
        let pairs = rows.iter().filter_map(|row| Some((row.first()?.text()?, row.get(1)?.text()?)));
        Ok(Self(pairs.collect()))
    }

    /// Empty if the server has no such variable.
    pub(super) fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", |value| value)
    }

    /// Returns why the log is unusable, as a phrase to put after the server's name.
    pub fn binlog_problem(&self) -> Option<String> {
        for (setting, needed) in REQUIRED_SETTINGS {
            if let Some(found) =
                self.0.get(setting).filter(|value| !value.eq_ignore_ascii_case(needed))
            {
                return Some(format!(
                    "has {setting}='{found}', but reading its binary log requires {setting}='{needed}'"
                ));
            }
        }
        // A replica logs replicated changes only if this setting is on.
        let logs_updates = [self.get("log_replica_updates"), self.get("log_slave_updates")];
        (self.get("read_only") == "ON" && logs_updates.contains(&"OFF"))
            .then(|| "is a replica with log_slave_updates=OFF, so its log lacks the changes".into())
    }
}
