//! The `wait` task. Each poll is an attempt, and an unsuccessful one releases its slot.

use std::collections::BTreeMap;
use std::time::Duration;

use landfall_connections::{System, Target};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::http::{prepare_address, validate_address};
use super::sync::{prepare_name, validate_partition};
use crate::keys::Length;
use crate::preparation::Preparation;
use crate::sql::{self, Dialect, hive};
use crate::task_type::TaskType;
use crate::transfer::Source;
use crate::validation::Validator;
use crate::{ProcessSpec, WaitProgress};

pub(super) const SQL_SYSTEMS: &[System] = &[
    System::MySql,
    System::Postgres,
    System::Sqlite,
    System::ClickHouse,
    System::Trino,
    System::Hive,
];
const ONE_CONDITION_ERROR: &str = "give one of `file`, `partition`, `query` and `url`";

/// Waits for something outside Landfall. It holds no slot between polls.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WaitTask {
    /// Where to look. Without a connection, `file` is on the worker and `url` must be absolute.
    connection: Option<String>,
    /// A path or a pattern. Waits until it matches a file.
    file: Option<String>,
    /// With `partition`, a table in Hive.
    table: Option<String>,
    /// Values of the table's partition columns. Waits until that partition exists.
    #[serde(default)]
    partition: BTreeMap<String, String>,
    /// One SELECT. Waits until it returns a row whose first value is not NULL, 0 or false.
    query: Option<String>,
    /// A URL. Waits until a GET request succeeds.
    url: Option<String>,
    /// The time between polls: 1m by default.
    every: Option<Length>,
    /// The task fails after waiting this long: 24h by default.
    give_up_after: Option<Length>,
}

#[derive(Serialize, Deserialize)]
pub struct WaitJob {
    pub condition: WaitCondition,
    pub every: Duration,
    /// Zero in a test run, which polls once.
    pub give_up_after: Duration,
    /// The progress saved by the previous poll.
    pub earlier: Option<WaitProgress>,
}

#[derive(Serialize, Deserialize)]
pub enum WaitCondition {
    File(Target, String),
    /// Holds the statement that lists the partition.
    Partition(Target, String),
    Row(Source),
    Page(Target, String),
}

impl TaskType for WaitTask {
    fn validate(&self, validator: &mut Validator<'_>) {
        let (key, name) = (&["connection"], self.connection.as_deref());
        let has_partition = self.table.is_some() || !self.partition.is_empty();
        match (&self.file, has_partition, &self.query, &self.url, name) {
            (Some(path), false, None, None, _) => {
                validator.template(&["file"], path);
                name.and_then(|name| validator.system(key, name, &[System::Files]));
            }
            (None, false, None, Some(url), _) => validate_address(name, url, validator),
            (None, true, None, None, Some(name)) => {
                validator.system(key, name, &[System::Hive]);
                validate_partition(&self.partition, &["partition"], true, validator);
                match self.table.as_ref().filter(|_| !self.partition.is_empty()) {
                    Some(table) => drop(validator.template(&["table"], table)),
                    None => validator.report(&[], "`table` and `partition` go together"),
                }
            }
            (None, false, Some(query), None, Some(name)) => {
                let dialect = validator.dialect(key, name, SQL_SYSTEMS);
                let statements = validator.statements(&["query"], query, name, dialect);
                validator.one_query(&["query"], statements);
            }
            (None, true, None, None, None) | (None, false, Some(_), None, None) => {
                validator.report(&[], "the key `connection` is missing");
            }
            _ => validator.report(&[], ONE_CONDITION_ERROR),
        }
    }

    fn prepare(&self, preparation: &mut Preparation<'_>) -> Result<ProcessSpec, String> {
        let name = self.connection.as_deref();
        let condition = if let Some(path) = &self.file {
            WaitCondition::File(
                preparation.target_or_files(name, &[System::Files])?,
                preparation.path("`file`", path)?,
            )
        } else if let Some(url) = &self.url {
            let (target, url) = prepare_address(name, url, preparation)?;
            WaitCondition::Page(target, url)
        } else if let Some(query) = &self.query {
            let target = preparation.target(name.unwrap_or_default(), SQL_SYSTEMS)?;
            let query =
                Some(sql::query(&preparation.render("the query", query)?, Dialect::of(&target)?)?);
            let session_zone = Some(preparation.zone());
            WaitCondition::Row(Source {
                targets: vec![target],
                query,
                session_zone,
                ..Source::default()
            })
        } else {
            let target = preparation.target(name.unwrap_or_default(), &[System::Hive])?;
            let table = prepare_name(
                preparation,
                &target,
                self.table.as_ref().ok_or(ONE_CONDITION_ERROR)?,
            )?;
            let values = self
                .partition
                .iter()
                .map(|(name, value)| Ok((name.clone(), preparation.text(name, value)?)));
            let partition =
                hive::partition_conditions(&values.collect::<Result<_, String>>()?).join(", ");
            WaitCondition::Partition(
                target,
                format!("SHOW PARTITIONS {} PARTITION ({partition})", Dialect::Hive.table(&table)),
            )
        };
        let length =
            |given: &Option<Length>, default| given.as_ref().map_or(default, Length::duration);
        let job = WaitJob {
            condition,
            every: length(&self.every, Duration::from_mins(1)),
            give_up_after: match preparation.test_run {
                true => Duration::ZERO,
                false => length(&self.give_up_after, Duration::from_hours(24)),
            },
            earlier: preparation
                .checkpoints
                .own
                .as_ref()
                .and_then(|saved| serde_json::from_str(saved).ok()),
        };
        ProcessSpec::built_in("Wait", &job)
    }

    fn uses_checkpoints(&self) -> bool {
        true
    }

    fn connections(&self) -> Vec<&str> {
        Vec::from_iter(self.connection.as_deref())
    }
}
