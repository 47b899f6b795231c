//! The `wait` task. Each look is an attempt, and one that finds nothing gives its slot back.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use landfall_connections::System;
use landfall_sync::files::Folder;
use landfall_sync::hive::{self, Beeline};
use landfall_sync::web::{Web, explain};
use landfall_sync::{Context, Source};
use reqwest::Method;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::http::{prepare_address, review_address};
use super::sync::{prepare_name, review_partition};
use super::{Process, TaskType};
use crate::Wait;
use crate::built_in::{Job, Report};
use crate::database::{self, Cell, Dialect, Target};
use crate::keys::Length;
use crate::preparation::Preparation;
use crate::validation::Review;

pub(super) const WITH_SQL: &[System] =
    &[System::MySql, System::Postgres, System::Sqlite, System::Hive];
const ONE_THING: &str = "give one of `file`, `partition`, `query` and `url`";

/// Waits for something outside Landfall. It holds no slot between looks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WaitTask {
    /// Where to look. Without it, a file is on the worker's machine and a URL is whole.
    connection: Option<String>,
    /// A path or a pattern, until it finds a file.
    file: Option<String>,
    /// With `partition`, a table in Hive.
    table: Option<String>,
    /// Values of the table's partition columns, until a partition has them.
    #[serde(default)]
    partition: BTreeMap<String, String>,
    /// One SELECT, until it gives a row whose first value is not NULL, 0 or false.
    query: Option<String>,
    /// An address, until it answers GET with success.
    url: Option<String>,
    /// The time between looks: 1m by default.
    every: Option<Length>,
    /// It fails if nothing is found for so long: 24h by default.
    give_up_after: Option<Length>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct WaitJob {
    sought: Sought,
    every: Duration,
    /// A test run has none, and looks once.
    patience: Duration,
    /// What the look before left.
    earlier: Option<Wait>,
}

#[derive(Serialize, Deserialize)]
enum Sought {
    File(Target, String),
    /// With the statement that lists it.
    Partition(Target, String),
    Row(Source),
    Page(Target, String),
}

impl TaskType for WaitTask {
    fn review(&self, review: &mut Review<'_>) {
        let (key, name) = (&["connection"], self.connection.as_deref());
        let has_partition = self.table.is_some() || !self.partition.is_empty();
        match (&self.file, has_partition, &self.query, &self.url, name) {
            (Some(path), false, None, None, _) => {
                review.template(&["file"], path);
                name.and_then(|name| review.system(key, name, &[System::Files]));
            }
            (None, false, None, Some(url), _) => review_address(name, url, review),
            (None, true, None, None, Some(name)) => {
                review.system(key, name, &[System::Hive]);
                review_partition(&self.partition, &["partition"], true, review);
                match self.table.as_ref().filter(|_| !self.partition.is_empty()) {
                    Some(table) => drop(review.template(&["table"], table)),
                    None => review.report(&[], "`table` and `partition` go together", None),
                }
            }
            (None, false, Some(query), None, Some(name)) => {
                let dialect = review.dialect(key, name, WITH_SQL);
                let statements = review.statements(&["query"], query, name, dialect);
                review.one_query(&["query"], statements);
            }
            (None, true, None, None, None) | (None, false, Some(_), None, None) => {
                review.report(&[], "the key `connection` is missing", None);
            }
            _ => review.report(&[], ONE_THING, None),
        }
    }

    fn prepare(&self, preparation: &mut Preparation<'_>) -> Result<Process, String> {
        let name = self.connection.as_deref();
        let sought = if let Some(path) = &self.file {
            Sought::File(
                preparation.target_or_files(name, &[System::Files])?,
                preparation.path("`file`", path)?,
            )
        } else if let Some(url) = &self.url {
            let (target, url) = prepare_address(name, url, preparation)?;
            Sought::Page(target, url)
        } else if let Some(query) = &self.query {
            let target = preparation.target(name.unwrap_or_default(), WITH_SQL)?;
            let query =
                Some(database::query(&preparation.render("the query", query)?, target.dialect()?)?);
            let session_zone = Some(preparation.zone());
            Sought::Row(Source { targets: vec![target], query, session_zone, ..Source::default() })
        } else {
            let target = preparation.target(name.unwrap_or_default(), &[System::Hive])?;
            let table = prepare_name(preparation, &target, self.table.as_ref().ok_or(ONE_THING)?)?;
            let values = self
                .partition
                .iter()
                .map(|(name, it)| Ok((name.clone(), preparation.text(name, it)?)));
            let partition = hive::equalities(&values.collect::<Result<_, String>>()?).join(", ");
            Sought::Partition(
                target,
                format!("SHOW PARTITIONS {} PARTITION ({partition})", Dialect::Hive.table(&table)),
            )
        };
        let length = |given: &Option<Length>, usual| given.as_ref().map_or(usual, Length::duration);
        let job = WaitJob {
            sought,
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
                .and_then(|it| serde_json::from_str(it).ok()),
        };
        Job::Wait(job.into()).into_process()
    }

    fn connections(&self) -> Vec<&str> {
        Vec::from_iter(self.connection.as_deref())
    }
}

impl WaitJob {
    pub async fn run(&self, context: &Context, report: &mut Report) -> Result<(), String> {
        // A wait that was broken off long ago, as by a kill, starts afresh.
        let goes_on =
            |at: Timestamp| Timestamp::now() < at + self.patience.max(Duration::from_hours(1));
        let earlier = self.earlier.filter(|earlier| earlier.again_at.is_some_and(goes_on));
        let since = earlier.map_or(Timestamp::now(), |earlier| earlier.since);
        let found = self.sought.look(context, report).await;
        let (now, limit) = (Timestamp::now(), since + self.patience);
        let is_pending = matches!(found, Ok(Some(_))) && now < limit;
        let wait = Wait { since, again_at: is_pending.then(|| (now + self.every).min(limit)) };
        (report.wait, report.mark) = (Some(wait), serde_json::to_string(&wait).ok());
        match found? {
            None => println!("it is there"),
            Some(lack) if is_pending => println!("{lack}"),
            Some(lack) if self.patience.is_zero() => return Err(lack),
            Some(lack) => {
                let patience = SignedDuration::try_from(self.patience).unwrap_or_default();
                return Err(format!("gave up after {patience:#}: {lack}"));
            }
        }
        Ok(())
    }
}

impl Sought {
    /// What is still lacking, if anything is.
    async fn look(&self, context: &Context, report: &mut Report) -> Result<Option<String>, String> {
        Ok(match self {
            Self::File(target, path) => {
                let found = Folder::open(target)?.find(path).await?;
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
                let is_true = text
                    .as_ref()
                    .is_some_and(|it| !matches!(&**it, "" | "false") && it.parse() != Ok(0.0));
                (!is_true)
                    .then(|| format!("the query gives {}", text.as_deref().unwrap_or("nothing")))
            }
            Self::Page(target, url) => {
                let request =
                    Web::of(target)?.request(Method::GET, url).timeout(Duration::from_mins(1));
                match request.send().await.map(|reply| reply.status()) {
                    Ok(status) if status.is_success() => None,
                    Ok(status) if status == 401 => return Err(format!("the answer was {status}")),
                    Ok(status) => Some(format!("the answer is {status}")),
                    Err(error) => Some(format!("there is no answer: {}", explain(error))),
                }
            }
        })
    }
}
