//! Reads one table's changes from a stretch of the binary log.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::time::Duration;

use futures_util::TryStreamExt;
use mysql_async::binlog::events::{Event, EventData, RowsEventData};
use mysql_async::binlog::row::BinlogRow;
use mysql_async::prelude::Queryable;
use mysql_async::{BinlogStream, BinlogStreamRequest, Conn, DriverError, OptsBuilder, SslOpts};
use sqlx::mysql::{MySqlConnectOptions, MySqlSslMode};

use super::origin::{Checkpoint, Origin};
use super::statements;
use super::values::{Labels, is_current_version};
use crate::context::random;
use crate::row::pick;
use crate::{Result, Row, Target};

/// A server that says nothing for so long has gone.
const PATIENCE: Duration = Duration::from_secs(600);
/// MariaDB's events under `log_bin_compress`, which the driver would pass over.
const COMPRESSED: std::ops::RangeInclusive<u8> = 165..=171;
/// The events that start a transaction, and have the time of its commit: MySQL's three, and MariaDB's.
const GTID: [u8; 4] = [33, 34, 42, 162];

pub enum Change {
    /// An update that changes the key is two of these, of which one `counts`.
    Row { row: Row, is_gone: bool, counts: bool },
    /// A transaction has ended.
    Commit(Checkpoint),
    /// This statement has changed the table in a way that the log does not spell out.
    Statement(String),
    /// The table's first change at or after the time to cut at begins here. Only a skim goes on.
    Cut(Checkpoint),
}

/// What a reading is for, with the places of the columns that are wanted.
pub enum Pass {
    Apply(Vec<usize>),
    /// Gives each change's opposite, in the log's own order.
    Undo(Vec<usize>),
    /// Gives no rows.
    Skim,
}

pub struct Changes<'a> {
    origin: &'a Origin<'a>,
    /// `None` if there is nothing more to read.
    stream: Option<BinlogStream>,
    pass: Pass,
    /// In seconds since 1970, like the other times.
    cut_at: Option<u32>,
    is_cut_short: bool,
    /// Where the current transaction began.
    boundary: Checkpoint,
    transaction_time: u32,
    earliest_time: u32,
    place: Checkpoint,
    end: Checkpoint,
    ready: VecDeque<Change>,
    /// Until the log's format is known, the name of a file may come with a checksum on it.
    knows_format: bool,
    /// A compressed transaction has the place of its end before its events are read.
    is_unpacking: bool,
    has_touched_table: bool,
}

impl<'a> Changes<'a> {
    pub async fn open(
        origin: &'a Origin<'a>,
        start: &Checkpoint,
        end: &Checkpoint,
        pass: Pass,
        cut_at: Option<u32>,
    ) -> Result<Self> {
        let stream = async {
            let mut connection = connect(origin.target).await?;
            connection
                .query_drop("SET @mariadb_slave_capability = 4, net_write_timeout = 3600")
                .await?;
            // A server drops a replica when another comes with the same id.
            let request = BinlogStreamRequest::new(random() | 1 << 31).with_non_blocking();
            let request = request.with_filename(start.file.as_bytes()).with_pos(start.offset);
            connection.get_binlog_stream(request).await
        };
        let stream = match start.is_before(end) {
            true => Some(patiently(origin.target, stream).await?),
            false => None,
        };
        let (ready, knows_format, is_unpacking, has_touched_table) = Default::default();
        let (place, end) = (start.clone(), end.clone());
        Ok(Self {
            origin,
            stream,
            pass,
            cut_at,
            is_cut_short: false,
            boundary: start.clone(),
            transaction_time: 0,
            earliest_time: u32::MAX,
            place,
            end,
            ready,
            knows_format,
            is_unpacking,
            has_touched_table,
        })
    }

    /// When the file that begins at `start` was made.
    pub async fn file_time(
        origin: &'a Origin<'a>,
        start: &Checkpoint,
        end: &Checkpoint,
    ) -> Result<u32> {
        let mut changes = Self::open(origin, start, end, Pass::Skim, None).await?;
        while !changes.knows_format && changes.stream.is_some() {
            changes.read_event().await?;
        }
        if let Some(stream) = changes.stream.take() {
            let _ = stream.close().await;
        }
        Ok(changes.earliest_time)
    }

    /// Of the files and transactions that were read.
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
        let event = patiently(self.origin.target, stream.try_next()).await?;
        let event =
            event.ok_or_else(|| format!("the log ended at {}, before {}", self.place, self.end))?;
        self.hear(&event).map_err(|cause| format!("in the log at {}: {cause}", self.place))?;
        let is_done = self.is_cut_short || !self.is_unpacking && !self.place.is_before(&self.end);
        if let Some(stream) = self.stream.take_if(|_| is_done) {
            let _ = stream.close().await;
        }
        Ok(())
    }

    fn hear(&mut self, event: &Event) -> Result<()> {
        let (kind, time) = (event.header().event_type_raw(), event.header().timestamp());
        if COMPRESSED.contains(&kind) {
            let cause = "it was written with log_bin_compress=ON, and cannot be read";
            if !matches!(self.pass, Pass::Skim) {
                return Err(cause.to_owned());
            }
            self.touch(time);
            self.ready.push_back(Change::Statement("compressed events".to_owned()));
        }
        if GTID.contains(&kind) {
            (self.boundary, self.transaction_time) = (self.place.clone(), time);
            (self.earliest_time, self.has_touched_table) = (self.earliest_time.min(time), false);
        }
        if !self.is_unpacking {
            self.place.offset = self.place.offset.max(event.header().log_pos().into());
        }
        match event.read_data().map_err(|error| error.to_string())? {
            Some(EventData::FormatDescriptionEvent(_)) => {
                if !self.knows_format && time > self.place.seen_at {
                    self.ready.push_back(Change::Statement("the log was reset".to_owned()));
                }
                self.earliest_time = self.earliest_time.min(time);
                (self.knows_format, self.place.seen_at) = (true, self.end.seen_at);
            }
            Some(EventData::RotateEvent(next)) if self.knows_format => {
                (self.place.file, self.place.offset) = (next.name().into_owned(), next.position());
            }
            Some(EventData::TransactionPayloadEvent(_)) => self.is_unpacking = true,
            Some(EventData::XidEvent(_)) => self.commit(),
            Some(EventData::XaPrepareLogEvent(_)) => self.is_unpacking = false,
            Some(EventData::QueryEvent(query)) => {
                self.statement(&query.schema(), &query.query(), time)
            }
            Some(EventData::ExecuteLoadQueryEvent(query)) => {
                self.statement(&query.schema(), &query.query(), time)
            }
            Some(EventData::IncidentEvent(_)) => {
                self.ready
                    .push_back(Change::Statement("the server says that it lost events".to_owned()));
            }
            Some(EventData::RowsEvent(rows)) => self.rows(&rows, time)?,
            _ => {}
        }
        Ok(())
    }

    fn commit(&mut self) {
        (self.is_unpacking, self.has_touched_table) = (false, false);
        self.boundary = self.place.clone();
        self.ready.push_back(Change::Commit(self.place.clone()));
    }

    /// Notes that the transaction changes the table, and returns whether the reading goes on.
    fn touch(&mut self, event_time: u32) -> bool {
        let is_first = !std::mem::replace(&mut self.has_touched_table, true);
        let time = self.transaction_time.max(event_time);
        if is_first && self.cut_at.take_if(|cut_at| time >= *cut_at).is_some() {
            self.ready.push_back(Change::Cut(self.boundary.clone()));
            self.is_cut_short = !matches!(self.pass, Pass::Skim);
        }
        !self.is_cut_short
    }

    fn statement(&mut self, database: &str, text: &str, time: u32) {
        if text == "COMMIT" {
            return self.commit();
        }
        if let Some(start) =
            statements::unlogged_change(self.origin, database, text, self.has_touched_table)
            && self.touch(time)
        {
            self.ready.push_back(Change::Statement(start));
        }
    }

    fn rows(&mut self, event: &RowsEventData<'_>, time: u32) -> Result<()> {
        let Origin { database, table, columns, decoders, folds_case, row_end, .. } = self.origin;
        let map = self.stream.as_ref().and_then(|stream| stream.get_tme(event.table_id()));
        let Some(map) = map else { return Ok(()) };
        let is_same =
            |one: &str, other: &str| one == other || *folds_case && one.eq_ignore_ascii_case(other);
        if !is_same(&map.database_name(), database) || !is_same(&map.table_name(), table) {
            return Ok(());
        }
        if !self.touch(time) {
            return Ok(());
        }
        let (Pass::Apply(copied) | Pass::Undo(copied)) = &self.pass else { return Ok(()) };
        let map = self.stream.as_ref().and_then(|stream| stream.get_tme(event.table_id()));
        let Some(map) = map else { return Ok(()) };
        // Hidden columns follow the others, for long unique keys and indexes on expressions.
        if (map.columns_count() as usize) < columns.len() {
            self.ready.push_back(Change::Statement("the table's columns changed".to_owned()));
            return Ok(());
        }
        let labels = Labels::of(map, columns);
        let decode = |image: Option<BinlogRow>| -> Result<Option<Row>> {
            let Some(image) = image else { return Ok(None) };
            if image.len() != map.columns_count() as usize {
                return Err(
                    "a session wrote it without binlog_row_image=FULL, so it lacks columns"
                        .to_owned(),
                );
            }
            // A system-versioned table keeps the past versions of its rows among the present ones.
            if let Some(place) = *row_end {
                let is_current = image.as_ref(place).and_then(is_current_version);
                if !is_current.ok_or("the end of a row's version cannot be read")? {
                    return Ok(None);
                }
            }
            let cells = copied.iter().map(|&place| {
                let decoder = decoders[place].as_ref().map_err(Clone::clone)?;
                let cell =
                    image.as_ref(place).and_then(|value| decoder.cell(value, labels.at(place)));
                cell.ok_or_else(|| {
                    format!("a value of column `{}` cannot be read", columns[place].name)
                })
            });
            cells.collect::<Result<_>>().map(Some)
        };
        let key: Vec<_> = (0..copied.len()).filter(|&at| columns[copied[at]].is_key).collect();
        for images in event.rows(map) {
            let (before, after) = images.map_err(|error| error.to_string())?;
            let (before, after) = match self.pass {
                Pass::Undo(_) => (decode(after)?, decode(before)?),
                _ => (decode(before)?, decode(after)?),
            };
            let before = before
                .filter(|old| after.as_ref().is_none_or(|new| pick(old, &key) != pick(new, &key)));
            let counts = after.is_none();
            self.ready.extend(before.map(|row| Change::Row { row, is_gone: true, counts }));
            self.ready.extend(after.map(|row| Change::Row { row, is_gone: false, counts: true }));
        }
        Ok(())
    }
}

async fn patiently<T>(
    target: &Target,
    work: impl Future<Output = mysql_async::Result<T>>,
) -> Result<T> {
    let cause = match tokio::time::timeout(PATIENCE, work).await {
        Ok(Ok(done)) => return Ok(done),
        Ok(Err(mysql_async::Error::Server(error))) => error.message,
        Ok(Err(error)) => error.to_string(),
        Err(_) => "no answer in 10 minutes".to_owned(),
    };
    Err(format!("cannot read the binary log of `{}`: {cause}", target.name))
}

/// Only this driver speaks the protocol of replicas. The URL means to it what it means to the other.
async fn connect(target: &Target) -> mysql_async::Result<Conn> {
    let given: MySqlConnectOptions =
        target.url.parse().map_err(|it| mysql_async::Error::Other(Box::new(it)))?;
    let options = OptsBuilder::default()
        .ip_or_hostname(given.get_host())
        .tcp_port(given.get_port())
        .socket(given.get_socket().map(|path| path.to_string_lossy()))
        .prefer_socket(false)
        .max_allowed_packet(Some(1 << 30))
        .user(Some(given.get_username()))
        .pass(target.password.as_ref().map(|password| password.expose()));
    let mode = given.get_ssl_mode();
    if matches!(mode, MySqlSslMode::Disabled) || given.get_socket().is_some() {
        return Conn::new(options).await;
    }
    let file =
        |names: [&str; 2]| names.iter().find_map(|name| target.option(name)).map(PathBuf::from);
    let identity = file(["ssl-cert", "sslcert"]).zip(file(["ssl-key", "sslkey"]));
    let tls = SslOpts::default()
        .with_root_certs(Vec::from_iter(file(["ssl-ca", "sslca"]).map(Into::into)))
        .with_client_identity(
            identity.map(|(it, key)| mysql_async::ClientIdentity::new(it.into(), key.into())),
        )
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
