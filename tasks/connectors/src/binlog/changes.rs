//! Reads one table's changes from a range of the binary log.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::time::Duration;

use futures_util::TryStreamExt;
use landfall_connections::Target;
use mysql_async::binlog::events::{Event, EventData, RowsEventData};
use mysql_async::binlog::row::BinlogRow;
use mysql_async::prelude::Queryable;
use mysql_async::{BinlogStream, BinlogStreamRequest, Conn, DriverError, OptsBuilder, SslOpts};
use sqlx::mysql::{MySqlConnectOptions, MySqlSslMode};

use super::source_db::{Checkpoint, SourceDatabase};
use super::statements;
use super::values::{EnumLabels, is_current_version};
use crate::context::random;
use crate::row::pick;
use crate::{Result, Row};

const READ_TIMEOUT: Duration = Duration::from_secs(600);
/// MariaDB's events under `log_bin_compress`, which the driver would silently skip.
const COMPRESSED_EVENT_TYPES: std::ops::RangeInclusive<u8> = 165..=171;
/// The events that start a transaction and carry its commit time: three in MySQL, one in MariaDB.
const GTID_EVENT_TYPES: [u8; 4] = [33, 34, 42, 162];

pub enum Change {
    /// An update that changes the key is a delete and an insert, of which only one is counted.
    Row { row: Row, is_deleted: bool, is_counted: bool },
    /// A transaction has ended.
    Commit(Checkpoint),
    /// A statement changed the table without logging row events.
    Statement(String),
    /// The position of the table's first change at or after `cut_at`. Only `ScanOnly` reads on.
    Cut(Checkpoint),
}

/// How the log is read, with the indexes of the columns to decode.
pub enum ReadMode {
    Apply(Vec<usize>),
    /// Yields the inverse of each change, in log order.
    Undo(Vec<usize>),
    /// Yields no rows.
    ScanOnly,
}

pub struct ChangeReader<'a> {
    source_db: &'a SourceDatabase<'a>,
    /// `None` if there is nothing more to read.
    stream: Option<BinlogStream>,
    mode: ReadMode,
    /// In Unix seconds, like the other times.
    cut_at: Option<u32>,
    is_cut_short: bool,
    /// Where the current transaction began.
    boundary: Checkpoint,
    transaction_time: u32,
    earliest_time: u32,
    position: Checkpoint,
    end: Checkpoint,
    ready: VecDeque<Change>,
    /// Before the format description event, a file name may have a checksum appended.
    has_format_description: bool,
    /// A compressed transaction reports its end position before its events are read.
    in_compressed_transaction: bool,
    has_touched_table: bool,
}

impl<'a> ChangeReader<'a> {
    pub async fn open(
        source_db: &'a SourceDatabase<'a>,
        start: &Checkpoint,
        end: &Checkpoint,
        mode: ReadMode,
        cut_at: Option<u32>,
    ) -> Result<Self> {
        let stream = async {
            let mut connection = connect(source_db.target).await?;
            connection
                .query_drop("SET @mariadb_slave_capability = 4, net_write_timeout = 3600")
                .await?;
            // Use a random id: the server disconnects any other replica with the same one.
            let request = BinlogStreamRequest::new(random() | 1 << 31).with_non_blocking();
            let request = request.with_filename(start.file.as_bytes()).with_pos(start.offset);
            connection.get_binlog_stream(request).await
        };
        let stream = match start.is_before(end) {
            true => Some(with_timeout(source_db.target, stream).await?),
            false => None,
        };
        let (ready, has_format_description, in_compressed_transaction, has_touched_table) =
            Default::default();
        let (position, end) = (start.clone(), end.clone());
        Ok(Self {
            source_db,
            stream,
            mode,
            cut_at,
            is_cut_short: false,
            boundary: start.clone(),
            transaction_time: 0,
            earliest_time: u32::MAX,
            position,
            end,
            ready,
            has_format_description,
            in_compressed_transaction,
            has_touched_table,
        })
    }

    /// Returns the creation time of the log file that begins at `start`.
    pub async fn file_time(
        source_db: &'a SourceDatabase<'a>,
        start: &Checkpoint,
        end: &Checkpoint,
    ) -> Result<u32> {
        let mut changes = Self::open(source_db, start, end, ReadMode::ScanOnly, None).await?;
        while !changes.has_format_description && changes.stream.is_some() {
            changes.read_event().await?;
        }
        if let Some(stream) = changes.stream.take() {
            let _ = stream.close().await;
        }
        Ok(changes.earliest_time)
    }

    /// Returns the earliest time of the files and transactions read so far.
    pub fn earliest_time(&self) -> u32 {
        self.earliest_time
    }

    pub async fn next(&mut self) -> Result<Option<Change>> {
        while self.ready.is_empty() && self.stream.is_some() {
            self.read_event().await?;
        }
        Ok(self.ready.pop_front())
    }

    async fn read_event(&mut self) -> Result<()> {
        let Some(stream) = &mut self.stream else { return Ok(()) };
        let event = with_timeout(self.source_db.target, stream.try_next()).await?;
        let event = event
            .ok_or_else(|| format!("the log ended at {}, before {}", self.position, self.end))?;
        self.handle_event(&event)
            .map_err(|cause| format!("in the log at {}: {cause}", self.position))?;
        let is_done = self.is_cut_short
            || !self.in_compressed_transaction && !self.position.is_before(&self.end);
        if let Some(stream) = self.stream.take_if(|_| is_done) {
            let _ = stream.close().await;
        }
        Ok(())
    }

    fn handle_event(&mut self, event: &Event) -> Result<()> {
        let (kind, time) = (event.header().event_type_raw(), event.header().timestamp());
        if COMPRESSED_EVENT_TYPES.contains(&kind) {
            let cause = "it was written with log_bin_compress=ON, and cannot be read";
            if !matches!(self.mode, ReadMode::ScanOnly) {
                return Err(cause.to_owned());
            }
            self.record_table_change(time);
            self.ready.push_back(Change::Statement("compressed events".to_owned()));
        }
        if GTID_EVENT_TYPES.contains(&kind) {
            (self.boundary, self.transaction_time) = (self.position.clone(), time);
            (self.earliest_time, self.has_touched_table) = (self.earliest_time.min(time), false);
        }
        if !self.in_compressed_transaction {
            self.position.offset = self.position.offset.max(event.header().log_pos().into());
        }
        match event.read_data().map_err(|error| error.to_string())? {
            Some(EventData::FormatDescriptionEvent(_)) => {
                if !self.has_format_description && time > self.position.seen_at {
                    self.ready.push_back(Change::Statement("the log was reset".to_owned()));
                }
                self.earliest_time = self.earliest_time.min(time);
                (self.has_format_description, self.position.seen_at) = (true, self.end.seen_at);
            }
            Some(EventData::RotateEvent(next)) if self.has_format_description => {
                (self.position.file, self.position.offset) =
                    (next.name().into_owned(), next.position());
            }
            Some(EventData::TransactionPayloadEvent(_)) => self.in_compressed_transaction = true,
            Some(EventData::XidEvent(_)) => self.commit(),
            Some(EventData::XaPrepareLogEvent(_)) => self.in_compressed_transaction = false,
            Some(EventData::QueryEvent(query)) => {
                self.statement(&query.schema(), &query.query(), time)
            }
            Some(EventData::ExecuteLoadQueryEvent(query)) => {
                self.statement(&query.schema(), &query.query(), time)
            }
            Some(EventData::IncidentEvent(_)) => {
                self.ready
                    .push_back(Change::Statement("the server reported lost events".to_owned()));
            }
            Some(EventData::RowsEvent(rows)) => self.rows(&rows, time)?,
            _ => {}
        }
        Ok(())
    }

    fn commit(&mut self) {
        (self.in_compressed_transaction, self.has_touched_table) = (false, false);
        self.boundary = self.position.clone();
        self.ready.push_back(Change::Commit(self.position.clone()));
    }

    /// Records that the transaction changes the table. Returns whether to keep reading.
    fn record_table_change(&mut self, event_time: u32) -> bool {
        let is_first = !std::mem::replace(&mut self.has_touched_table, true);
        let time = self.transaction_time.max(event_time);
        if is_first && self.cut_at.take_if(|cut_at| time >= *cut_at).is_some() {
            self.ready.push_back(Change::Cut(self.boundary.clone()));
            self.is_cut_short = !matches!(self.mode, ReadMode::ScanOnly);
        }
        !self.is_cut_short
    }

    fn statement(&mut self, database: &str, text: &str, time: u32) {
        if text == "COMMIT" {
            return self.commit();
        }
        if let Some(start) =
            statements::unlogged_change(self.source_db, database, text, self.has_touched_table)
            && self.record_table_change(time)
        {
            self.ready.push_back(Change::Statement(start));
        }
    }

    fn rows(&mut self, event: &RowsEventData<'_>, time: u32) -> Result<()> {
        let SourceDatabase { database, table, columns, decoders, row_end, .. } = self.source_db;
        let folds_case = self.source_db.ignores_table_case;
        let map = self.stream.as_ref().and_then(|stream| stream.get_tme(event.table_id()));
        let Some(map) = map else { return Ok(()) };
        let is_same =
            |one: &str, other: &str| one == other || folds_case && one.eq_ignore_ascii_case(other);
        if !is_same(&map.database_name(), database) || !is_same(&map.table_name(), table) {
            return Ok(());
        }
        if !self.record_table_change(time) {
            return Ok(());
        }
        let (ReadMode::Apply(copied) | ReadMode::Undo(copied)) = &self.mode else { return Ok(()) };
        let map = self.stream.as_ref().and_then(|stream| stream.get_tme(event.table_id()));
        let Some(map) = map else { return Ok(()) };
        // Hidden columns follow the others, for long unique keys and indexes on expressions.
        if (map.columns_count() as usize) < columns.len() {
            self.ready.push_back(Change::Statement("the table's columns changed".to_owned()));
            return Ok(());
        }
        let labels = EnumLabels::of(map, columns);
        let decode = |image: Option<BinlogRow>| -> Result<Option<Row>> {
            let Some(image) = image else { return Ok(None) };
            if image.len() != map.columns_count() as usize {
                return Err(
                    "a session wrote it without binlog_row_image=FULL, so it lacks columns"
                        .to_owned(),
                );
            }
            // A system-versioned table keeps the past versions of its rows among the present ones.
            if let Some(position) = *row_end {
                let is_current = image.as_ref(position).and_then(is_current_version);
                if !is_current.ok_or("the end of a row's version cannot be read")? {
                    return Ok(None);
                }
            }
            let cells = copied.iter().map(|&position| {
                let decoder = decoders[position].as_ref().map_err(Clone::clone)?;
                let cell = image
                    .as_ref(position)
                    .and_then(|value| decoder.cell(value, labels.at(position)));
                cell.ok_or_else(|| {
                    format!("a value of column `{}` cannot be read", columns[position].name)
                })
            });
            cells.collect::<Result<_>>().map(Some)
        };
        let key: Vec<_> = (0..copied.len()).filter(|&at| columns[copied[at]].is_key).collect();
        for images in event.rows(map) {
            let (before, after) = images.map_err(|error| error.to_string())?;
            let (before, after) = match self.mode {
                ReadMode::Undo(_) => (decode(after)?, decode(before)?),
                _ => (decode(before)?, decode(after)?),
            };
            let before = before
                .filter(|old| after.as_ref().is_none_or(|new| pick(old, &key) != pick(new, &key)));
            let is_counted = after.is_none();
            self.ready.extend(before.map(|row| Change::Row { row, is_deleted: true, is_counted }));
            self.ready.extend(after.map(|row| Change::Row {
                row,
                is_deleted: false,
                is_counted: true,
            }));
        }
        Ok(())
    }
}

async fn with_timeout<T>(
    target: &Target,
    work: impl Future<Output = mysql_async::Result<T>>,
) -> Result<T> {
    let cause = match tokio::time::timeout(READ_TIMEOUT, work).await {
        Ok(Ok(done)) => return Ok(done),
        Ok(Err(mysql_async::Error::Server(error))) => error.message,
        Ok(Err(error)) => error.to_string(),
        Err(_) => "no answer in 10 minutes".to_owned(),
    };
    Err(format!("cannot read the binary log of `{}`: {cause}", target.name))
}

/// Connects with `mysql_async`, because sqlx lacks replication. Parses the URL as sqlx does.
async fn connect(target: &Target) -> mysql_async::Result<Conn> {
    let parsed: MySqlConnectOptions =
        target.url.parse().map_err(|error| mysql_async::Error::Other(Box::new(error)))?;
    let options = OptsBuilder::default()
        .ip_or_hostname(parsed.get_host())
        .tcp_port(parsed.get_port())
        .socket(parsed.get_socket().map(|path| path.to_string_lossy()))
        .prefer_socket(false)
        .max_allowed_packet(Some(1 << 30))
        .user(Some(parsed.get_username()))
        .pass(target.password.as_ref().map(|password| password.expose()));
    let mode = parsed.get_ssl_mode();
    if matches!(mode, MySqlSslMode::Disabled) || parsed.get_socket().is_some() {
        return Conn::new(options).await;
    }
    let file =
        |names: [&str; 2]| names.iter().find_map(|name| target.option(name)).map(PathBuf::from);
    let identity = file(["ssl-cert", "sslcert"]).zip(file(["ssl-key", "sslkey"]));
    let tls = SslOpts::default()
        .with_root_certs(Vec::from_iter(file(["ssl-ca", "sslca"]).map(Into::into)))
        .with_client_identity(identity.map(|(certificate, key)| {
            mysql_async::ClientIdentity::new(certificate.into(), key.into())
        }))
        .with_danger_accept_invalid_certs(matches!(
            mode,
            MySqlSslMode::Preferred | MySqlSslMode::Required
        ))
        .with_danger_skip_domain_validation(!matches!(mode, MySqlSslMode::VerifyIdentity));
    match Conn::new(options.clone().ssl_opts(tls)).await {
        Err(mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer))
            if matches!(mode, MySqlSslMode::Preferred) =>
        {
            Conn::new(options).await
        }
        connected => connected,
    }
}
