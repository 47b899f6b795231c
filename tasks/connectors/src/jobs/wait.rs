//! Polls a `wait` task's condition once.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use landfall_connections::System;
use landfall_spec::tasks::wait::{WaitCondition, WaitJob};
use landfall_spec::{JobReport, WaitProgress};
use reqwest::Method;

use crate::systems::{Beeline, FileStore};
use crate::transfer::visit_rows;
use crate::web::{HttpClient, error_message};
use crate::{Cell, JobContext, Result};

pub async fn run(job: &WaitJob, context: &JobContext, report: &mut JobReport) -> Result<()> {
    // A wait that was interrupted long ago, for example by a kill, starts again.
    let is_recent =
        |at: Timestamp| Timestamp::now() < at + job.give_up_after.max(Duration::from_hours(1));
    let earlier = job.earlier.filter(|earlier| earlier.again_at.is_some_and(is_recent));
    let since = earlier.map_or(Timestamp::now(), |earlier| earlier.since);
    let found = poll(&job.condition, context, report).await;
    let (now, limit) = (Timestamp::now(), since + job.give_up_after);
    let is_pending = matches!(found, Ok(Some(_))) && now < limit;
    let wait = WaitProgress { since, again_at: is_pending.then(|| (now + job.every).min(limit)) };
    (report.wait, report.mark) = (Some(wait), serde_json::to_string(&wait).ok());
    match found? {
        None => println!("the condition is met"),
        Some(missing) if is_pending => println!("{missing}"),
        Some(missing) if job.give_up_after.is_zero() => return Err(missing),
        Some(missing) => {
            let timeout = SignedDuration::try_from(job.give_up_after).unwrap_or_default();
            return Err(format!("gave up after {timeout:#}: {missing}"));
        }
    }
    Ok(())
}

/// Returns a description of what is still missing, if anything.
async fn poll(
    condition: &WaitCondition,
    context: &JobContext,
    report: &mut JobReport,
) -> Result<Option<String>> {
    Ok(match condition {
        WaitCondition::File(target, path) => {
            let found = FileStore::open(target)?.find(path).await?;
            report.outputs.extend(found.first().map(|first| ("path".to_owned(), first.clone())));
            report.outputs.insert("files".to_owned(), found.len().to_string());
            found.is_empty().then(|| format!("there is no file `{path}`"))
        }
        WaitCondition::Partition(target, listing) => {
            let mut beeline = Beeline::connect(context, target).await?;
            let found = beeline.lines(listing).await?;
            beeline.close().await;
            found.is_empty().then(|| "there is no such partition".to_owned())
        }
        WaitCondition::Row(source) => {
            let mut first = None;
            visit_rows(source, context, |_, row| Ok(_ = first.get_or_insert(row))).await?;
            let text = first.and_then(|row| row.first().and_then(Cell::text));
            // In ClickHouse, the latest date of no rows is the start of 1970 in some zone, not NULL.
            let is_clickhouse = source.targets[0].system() == Some(System::ClickHouse);
            let is_zero_date = |value: &str| {
                ["1970-01-01", "1969-12-31", "0000-00-00"]
                    .iter()
                    .any(|zero| value.starts_with(zero))
            };
            let text = text.filter(|value| !(is_clickhouse && is_zero_date(value)));
            let is_true = text
                .as_ref()
                .is_some_and(|value| !matches!(&**value, "" | "false") && value.parse() != Ok(0.0));
            (!is_true).then(|| format!("the query gives {}", text.as_deref().unwrap_or("nothing")))
        }
        WaitCondition::Page(target, url) => {
            let request =
                HttpClient::of(target)?.request(Method::GET, url).timeout(Duration::from_mins(1));
            match request.send().await.map(|reply| reply.status()) {
                Ok(status) if status.is_success() => None,
                Ok(status) if status == 401 => {
                    return Err(format!("the server responded with {status}"));
                }
                Ok(status) => Some(format!("the server responded with {status}")),
                Err(error) => Some(format!("the request failed: {}", error_message(error))),
            }
        }
    })
}
