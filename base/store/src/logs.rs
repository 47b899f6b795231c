//! Attempts' logs, as chunks of bytes that can be read from any offset.

use futures_util::{Stream, TryStreamExt as _};
use landfall_model::time::Moment;
use sqlx::AnyConnection;

use crate::statement::insert;
use crate::{AttemptKey, Result, Store};

record! {
    pub struct LogChunk {
        pub attempt: AttemptKey,
        /// The chunk's byte offset in the log.
        pub start: u64,
        pub written_at: Moment,
        pub bytes: Vec<u8>,
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogPart {
    pub bytes: Vec<u8>,
    /// The offset for the next read.
    pub next: u64,
}

impl Store {
    /// Appends a worker's chunks. Idempotent, and needs no leader lease.
    pub async fn append_logs(&self, chunks: &[LogChunk]) -> Result<()> {
        append(&mut *self.writer.acquire().await?, chunks).await.map(drop)
    }

    /// Reads up to `limit` bytes from `offset`, skipping any that retention has deleted.
    pub async fn log(&self, attempt: AttemptKey, offset: u64, limit: usize) -> Result<LogPart> {
        let text = "SELECT start, bytes FROM logs
                    WHERE attempt = $1 AND start >= (
                        SELECT coalesce(max(start), 0) FROM logs WHERE attempt = $1 AND start <= $2)
                    ORDER BY start";
        let mut chunks = sql!(text, attempt, offset).rows::<(u64, Vec<u8>)>(&self.reader);
        let mut part = LogPart { bytes: Vec::new(), next: offset };
        while part.bytes.len() < limit
            && let Some((start, bytes)) = chunks.try_next().await?
        {
            let unread = bytes.get(part.next.saturating_sub(start) as usize..).unwrap_or_default();
            let taken = &unread[..unread.len().min(limit - part.bytes.len())];
            part.bytes.extend(taken);
            part.next = part.next.max(start) + taken.len() as u64;
        }
        Ok(part)
    }

    /// Streams, in order, the chunks that start at `offset` or later and contain `text`. The
    /// database searches, so a log without it is not transferred.
    pub fn log_chunks_with(
        &self,
        attempt: AttemptKey,
        offset: u64,
        text: &str,
    ) -> impl Stream<Item = Result<LogChunk>> {
        let position = if self.embedded { "instr(bytes, $3)" } else { "position($3 IN bytes)" };
        let query = format!(
            "FROM logs WHERE attempt = $1 AND start >= $2 AND {position} > 0 ORDER BY start"
        );
        let query = sql!(query, attempt, offset, text.as_bytes().to_vec());
        query.selecting::<LogChunk>().rows(&self.reader)
    }

    /// Returns a log's end offset.
    pub async fn log_size(&self, attempt: AttemptKey) -> Result<u64> {
        let text = "SELECT start + length(bytes) FROM logs WHERE attempt = $1
                    ORDER BY start DESC LIMIT 1";
        Ok(sql!(text, attempt).first(&self.reader).await?.map_or(0, |(size,)| size))
    }
}

pub(crate) async fn append(connection: &mut AnyConnection, chunks: &[LogChunk]) -> Result<u64> {
    insert(connection, "logs", chunks, "ON CONFLICT DO NOTHING").await
}
