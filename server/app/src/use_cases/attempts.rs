//! Attempts, their logs, query results and artifacts.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::stream::BoxStream;
use landfall_engine::EngineError;
use landfall_model::time::Millis;
use landfall_rules::logs::ReadableLog;
use landfall_spec::Preview;
use landfall_store::{self as store, AttemptKey};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::runs;
use crate::access::policy::Viewer;
use crate::context::ReplyFormatter;
use crate::{AppError, Call, Context, Page, Paging, Result};

const LOG_CHUNK_BYTES: usize = 256 << 10;
const LOG_TAIL_BYTES: u64 = 128 << 10;

pub type LogStream = BoxStream<'static, Result<Vec<u8>, EngineError>>;

type Diagnoses = BTreeMap<AttemptKey, store::Diagnosis>;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Attempt {
    pub id: i64,
    pub run: i64,
    pub task: String,
    /// The attempt's number within its instance, starting at 1.
    pub number: u32,
    /// `running`, `success`, `failed`, `timed_out`, `cancelled`, `lost` or `deferred`.
    pub status: String,
    /// Negative in a test run, whose files are not published.
    pub release: i64,
    pub worker: String,
    #[schema(format = DateTime)]
    pub ready_at: String,
    #[schema(format = DateTime)]
    pub started_at: String,
    #[schema(format = DateTime)]
    pub ended_at: Option<String>,
    pub duration_s: Option<f64>,
    pub exit_code: Option<i32>,
    /// Why the attempt did not succeed, or that its number of rows was unusual.
    pub message: Option<String>,
    /// The cause of the failure, according to a log rule. Set shortly after the failure.
    pub diagnosis: Option<Diagnosis>,
    pub peak_memory_bytes: Option<u64>,
    pub cpu_time_s: Option<f64>,
    /// Rows changed, copied or returned, where the task's type counts them.
    pub row_count: Option<u64>,
    pub outputs: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = AttemptDiagnosis)]
pub struct Diagnosis {
    /// The name of the rule that matched.
    pub rule: String,
    pub summary: String,
    pub remedy: Option<String>,
    /// The log lines up to and including the match.
    pub excerpt: String,
}

#[derive(Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct AttemptQuery {
    pub task: Option<String>,
}

#[derive(Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct LogQuery {
    /// The byte offset to start from.
    pub offset: Option<u64>,
    /// Stream new output until the attempt ends.
    pub follow: Option<bool>,
}

#[derive(Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct LogTextQuery {
    /// The `next` of the last reply. By default, the text starts within the log's last 128 KiB.
    pub offset: Option<u64>,
}

/// A part of a log as text to read: without colours, and with a line break for each `\r`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct LogText {
    /// The offset in the log at which the text starts.
    pub offset: u64,
    /// The text that later output cannot change.
    pub text: String,
    /// The line that is still being written. The next reply has it again.
    pub unfinished: String,
    /// The `offset` to ask for next. Null once the attempt has ended and all of its log is read.
    pub next: Option<u64>,
}

/// The first rows of a query's result.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct QueryResult {
    pub columns: Vec<String>,
    /// Each value is text, as the database would print it, or null.
    pub rows: Vec<Vec<Option<String>>>,
    /// How many rows the whole result had.
    pub total_rows: u64,
}

/// A file that an attempt left, such as dbt's `run_results.json`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Artifact {
    pub name: String,
    pub size: u64,
}

pub struct CsvFile {
    pub name: String,
    pub text: String,
}

impl Attempt {
    fn of(attempt: store::Attempt, diagnoses: &mut Diagnoses, view: &ReplyFormatter) -> Self {
        let diagnosis = diagnoses.remove(&attempt.id).and_then(|record| {
            let (rule, summary, excerpt) =
                (record.rule?, record.summary?, view.text(&record.excerpt));
            Some(Diagnosis { rule, summary, remedy: record.remedy, excerpt })
        });
        Self {
            diagnosis,
            id: attempt.id.0,
            run: attempt.run.0,
            task: attempt.task,
            number: attempt.number,
            status: attempt.status.to_string(),
            release: attempt.release.0,
            worker: attempt.worker,
            ready_at: view.time(attempt.ready_at),
            started_at: view.time(attempt.started_at),
            ended_at: attempt.ended_at.map(|at| view.time(at)),
            duration_s: attempt.ended_at.map(|at| (at - attempt.started_at).as_seconds()),
            exit_code: attempt.exit_code,
            message: attempt.message.map(|message| view.text(&message)),
            peak_memory_bytes: attempt.peak_memory,
            cpu_time_s: attempt.cpu_time.map(Millis::as_seconds),
            row_count: attempt.row_count,
            outputs: view.values(attempt.outputs),
        }
    }
}

pub async fn list_attempts(
    call: &Call<Viewer>,
    id: i64,
    AttemptQuery { task }: AttemptQuery,
    paging: Paging,
) -> Result<Page<Attempt>> {
    let (run, after) = (runs::stored(call, id).await?, paging.after()?.map(AttemptKey));
    let attempts =
        call.store().attempts(run.id, task.as_deref(), after, paging.fetch_limit()).await?;
    let (mut diagnoses, view) = (diagnoses(call, run.id).await?, call.view());
    let page = paging.page(attempts, |attempt| attempt.id);
    Ok(page.map(|attempt| Attempt::of(attempt, &mut diagnoses, &view)))
}

pub async fn get_attempt(call: &Call<Viewer>, id: i64) -> Result<Attempt> {
    let attempt = stored(call, id).await?;
    let mut diagnoses = diagnoses(call, attempt.run).await?;
    Ok(Attempt::of(attempt, &mut diagnoses, &call.view()))
}

pub async fn get_log(
    call: &Call<Viewer>,
    id: i64,
    LogQuery { offset, follow }: LogQuery,
) -> Result<LogStream> {
    let (attempt, follow) = (stored(call, id).await?.id, follow.unwrap_or(false));
    let max_wait = if follow { Duration::from_mins(1) } else { Duration::ZERO };
    let engine = call.engine().clone();
    let chunks = futures_util::stream::try_unfold(Some(offset.unwrap_or(0)), move |offset| {
        let engine = engine.clone();
        async move {
            let Some(offset) = offset else { return Ok::<_, EngineError>(None) };
            let page = engine.log(attempt, offset, LOG_CHUNK_BYTES, max_wait).await?;
            let has_more = !page.is_last && (follow || page.bytes.len() == LOG_CHUNK_BYTES);
            Ok(Some((page.bytes, has_more.then_some(page.next))))
        }
    });
    Ok(Box::pin(chunks))
}

pub async fn get_log_text(
    call: &Call<Viewer>,
    id: i64,
    LogTextQuery { offset }: LogTextQuery,
) -> Result<LogText> {
    let attempt = AttemptKey(id);
    let from = match offset {
        Some(offset) => offset,
        None => call.store().log_size(attempt).await?.saturating_sub(LOG_TAIL_BYTES),
    };
    let page = call.engine().log(attempt, from, LOG_CHUNK_BYTES, Duration::ZERO).await?;
    // Retention may have removed the start of a log.
    let start = page.next - page.bytes.len() as u64;
    let is_cut = start > 0 && offset != Some(start);
    let skipped = if is_cut { ReadableLog::first_boundary(&page.bytes) } else { 0 };
    let (log, view) = (ReadableLog::of(&page.bytes[skipped..], page.is_last), call.view());
    let offset = start + skipped as u64;
    // Without its colours, a text may spell a secret that the worker did not see.
    let [text, unfinished] = [&log.settled, &log.unfinished].map(|text| view.text(text));
    Ok(LogText {
        offset,
        text,
        unfinished,
        next: (!page.is_last).then(|| offset + log.length as u64),
    })
}

pub async fn get_result(call: &Call<Viewer>, id: i64) -> Result<QueryResult> {
    let Preview { columns, rows, total_rows } = preview(call, id).await?;
    let columns = columns.into_iter().map(|column| column.name).collect();
    Ok(QueryResult { columns, rows, total_rows })
}

pub async fn download_result(call: &Call<Viewer>, id: i64) -> Result<CsvFile> {
    Ok(CsvFile { name: format!("attempt-{id}.csv"), text: preview(call, id).await?.to_csv() })
}

pub async fn list_artifacts(
    call: &Call<Viewer>,
    id: i64,
    paging: Paging,
) -> Result<Page<Artifact>> {
    let artifacts = call.store().artifacts(stored(call, id).await?.id).await?;
    Ok(paging.slice(artifacts)?.map(|(name, size)| Artifact { name, size }))
}

pub async fn get_artifact(call: &Call<Viewer>, (id, name): (i64, String)) -> Result<Vec<u8>> {
    call.store().artifact(stored(call, id).await?.id, &name).await?.ok_or_else(|| {
        AppError::not_found(format!(
            "attempt {id} has no artifact `{name}`, or it is past retention"
        ))
    })
}

async fn stored(call: &Context, id: i64) -> Result<store::Attempt> {
    let attempt = call.store().attempt(AttemptKey(id)).await?;
    attempt.ok_or_else(|| AppError::not_found(format!("there is no attempt {id}")))
}

async fn diagnoses(call: &Context, run: store::RunKey) -> Result<Diagnoses> {
    let all = call.store().diagnoses(run).await?;
    Ok(all.into_iter().map(|diagnosis| (diagnosis.attempt, diagnosis)).collect())
}

async fn preview(call: &Context, id: i64) -> Result<Preview> {
    call.engine().preview(stored(call, id).await?.id).await?.ok_or_else(|| {
        AppError::not_found(format!(
            "attempt {id} has no result: it ran no query, has not ended, or is past retention"
        ))
    })
}
