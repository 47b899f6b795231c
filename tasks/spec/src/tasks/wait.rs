//! The `wait` task. Each poll is an attempt, and an unsuccessful one releases its slot.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use landfall_connections::System;
use landfall_connectors::files::FileStore;
use landfall_connectors::hive::{self, Beeline};
use landfall_connectors::web::{HttpClient, error_message};
use landfall_connectors::{JobContext, Source};
use reqwest::Method;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::http::{prepare_address, validate_address};
use super::sync::{prepare_name, validate_partition};
use super::{ProcessSpec, TaskType};
use crate::WaitProgress;
use crate::built_in::{Job, JobReport};
use crate::database::{self, Cell, Dialect, Target};
use crate::keys::Length;
use crate::preparation::Preparation;
use crate::validation::Validator;

pub(super) const SQL_SYSTEMS: &[System] =
    &[System::MySql, System::Postgres, System::Sqlite, System::Hive];
const ONE_CONDITION_ERROR: &str = "give one of `file`, `partition`, `query` and `url`";

/// Waits for something outside Landfall. It holds no slot between polls.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WaitTask {
    /// Where to look. Without it, a file is on the worker's machine and a URL is whole.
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
pub(crate) struct WaitJob {
    sought: WaitCondition,
    every: Duration,
    /// The timeout. It is zero in a test run, which polls once.
    patience: Duration,
    /// The progress saved by the previous poll.
    earlier: Option<WaitProgress>,
}

#[derive(Serialize, Deserialize)]
enum WaitCondition {
    File(Target, String),
    /// With the statement that lists it.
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
                    None => validator.report(&[], "`table` and `partition` go together", None),
                }
            }
            (None, false, Some(query), None, Some(name)) => {
                let dialect = validator.dialect(key, name, SQL_SYSTEMS);
                let statements = validator.statements(&["query"], query, name, dialect);
                validator.one_query(&["query"], statements);
            }
            (None, true, None, None, None) | (None, false, Some(_), None, None) => {
                validator.report(&[], "the key `connection` is missing", None);
            }
            _ => validator.report(&[], ONE_CONDITION_ERROR, None),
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
                Some(database::query(&preparation.render("the query", query)?, target.dialect()?)?);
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
            sought: condition,
            every: length(&self.every, Duration::from_mins(1)),
            patience: match preparation.attempt.test_run {
                true => Duration::ZERO,
                false => length(&self.give_up_after, Duration::from_hours(24)),
            },
            earlier: preparation
                .attempt
                .memory
                .own
                .as_ref()
                .and_then(|saved| serde_json::from_str(saved).ok()),
        };
        Job::Wait(job.into()).into_process()
    }

    fn connections(&self) -> Vec<&str> {
        Vec::from_iter(self.connection.as_deref())
    }
}

impl WaitJob {
    pub async fn run(&self, context: &JobContext, report: &mut JobReport) -> Result<(), String> {
        // A wait that was broken off long ago, as by a kill, starts afresh.
        let is_recent =
            |at: Timestamp| Timestamp::now() < at + self.patience.max(Duration::from_hours(1));
        let earlier = self.earlier.filter(|earlier| earlier.again_at.is_some_and(is_recent));
        let since = earlier.map_or(Timestamp::now(), |earlier| earlier.since);
        let found = self.sought.poll(context, report).await;
        let (now, limit) = (Timestamp::now(), since + self.patience);
        let is_pending = matches!(found, Ok(Some(_))) && now < limit;
        let wait =
            WaitProgress { since, again_at: is_pending.then(|| (now + self.every).min(limit)) };
        (report.wait, report.mark) = (Some(wait), serde_json::to_string(&wait).ok());
        match found? {
            None => println!("the condition is met"),
            Some(missing) if is_pending => println!("{missing}"),
            Some(missing) if self.patience.is_zero() => return Err(missing),
            Some(missing) => {
                let timeout = SignedDuration::try_from(self.patience).unwrap_or_default();
                return Err(format!("gave up after {timeout:#}: {missing}"));
            }
        }
        Ok(())
    }
}

impl WaitCondition {
    /// Returns a description of what is still missing, if anything.
    async fn poll(
        &self,
        context: &JobContext,
        report: &mut JobReport,
    ) -> Result<Option<String>, String> {
        Ok(match self {
            Self::File(target, path) => {
                let found = FileStore::open(target)?.find(path).await?;
                report
                    .outputs
                    .extend(found.first().map(|first| ("path".to_owned(), first.clone())));
                report.outputs.insert("files".to_owned(), found.len().to_string());
                found.is_empty().then(|| format!("there is no file `{path}`"))
            }
            Self::Partition(target, listing) => {
                let mut beeline = Beeline::connect(context, target).await?;
                let found = beeline.lines(listing).await?;
                beeline.close().await;
                found.is_empty().then(|| "there is no such partition".to_owned())
            }
            Self::Row(source) => {
                let mut first = None;
                source.visit(context, |_, row| Ok(_ = first.get_or_insert(row))).await?;
                let text = first.and_then(|row| row.first().and_then(Cell::text));
                let is_true = text.as_ref().is_some_and(|value| {
                    !matches!(&**value, "" | "false") && value.parse() != Ok(0.0)
                });
                (!is_true)
                    .then(|| format!("the query gives {}", text.as_deref().unwrap_or("nothing")))
            }
            Self::Page(target, url) => {
                let request = HttpClient::of(target)?
                    .request(Method::GET, url)
                    .timeout(Duration::from_mins(1));
                match request.send().await.map(|reply| reply.status()) {
                    Ok(status) if status.is_success() => None,
                    Ok(status) if status == 401 => return Err(format!("the answer was {status}")),
                    Ok(status) => Some(format!("the answer is {status}")),
                    Err(error) => Some(format!("there is no answer: {}", error_message(error))),
                }
            }
        })
    }
}
