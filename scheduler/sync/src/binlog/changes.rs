//! Reads one table's changes from a stretch of the binary log.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use futures_util::TryStreamExt;
use mysql_async::binlog::events::{Event, EventData, RowsEventData};
use mysql_async::binlog::row::BinlogRow;
use mysql_async::prelude::Queryable;
use mysql_async::{BinlogStream, BinlogStreamRequest, Conn, DriverError, OptsBuilder, SslOpts};
use regex::Regex;
use sqlx::mysql::{MySqlConnectOptions, MySqlSslMode};

use super::origin::{Checkpoint, Origin};
use super::values::Labels;
use crate::context::random;
use crate::row::pick;
use crate::{Result, Row, Target};

/// A server that says nothing for so long has gone.
const PATIENCE: Duration = Duration::from_secs(600);
/// MariaDB's events under `log_bin_compress`, which the driver would pass over.
const COMPRESSED: std::ops::RangeInclusive<u8> = 165..=171;

static COMMENT: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?s)/\*[^!].*?\*/|(?m)^\s*(--|#).*?$"));
/// Statements that can change a table's rows or columns, and say nothing of the rows.
static RESHAPING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?i)^((ALTER|DROP|RENAME|CREATE)( \w+){0,3} TABLES?|TRUNCATE|SET STATEMENT)\b")
});
static WRITING: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)^(INSERT|UPDATE|DELETE|REPLACE|LOAD|WITH|SELECT)\b"));
static ONLY_INDEX: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i)^ALTER TABLE \S+ (ADD (UNIQUE )?(INDEX|KEY) ?[^ (]* ?\([^()]*\)|DROP (INDEX|KEY) [^ ,]+)$",
    )
});

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("it is well formed")
}

pub enum Change {
    /// An update that changes the key is two of these, of which one `counts`.
    Row { row: Row, is_gone: bool, counts: bool },
    /// A transaction has ended.
    Commit(Checkpoint),
    /// This statement has changed the table in a way that the log does not spell out.
    Statement(String),
}

pub struct Changes<'a> {
    origin: &'a Origin<'a>,
    /// `None` if there is nothing more to read.
    stream: Option<BinlogStream>,
    /// The places of the columns that are wanted.
    copied: Vec<usize>,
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
        copied: Vec<usize>,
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
            copied,
            place,
            end,
            ready,
            knows_format,
            is_unpacking,
            has_touched_table,
        })
    }

    pub async fn next(&mut self) -> Result<Option<Change>> {
        while self.ready.is_empty()
            && let Some(stream) = &mut self.stream
        {
            let event = patiently(self.origin.target, stream.try_next()).await?;
            let event = event
                .ok_or_else(|| format!("the log ended at {}, before {}", self.place, self.end))?;
            self.hear(&event).map_err(|cause| format!("in the log at {}: {cause}", self.place))?;
            if !self.is_unpacking
                && !self.place.is_before(&self.end)
                && let Some(stream) = self.stream.take()
            {
                let _ = stream.close().await;
            }
        }
        Ok(self.ready.pop_front())
    }

    fn hear(&mut self, event: &Event) -> Result<()> {
        if COMPRESSED.contains(&event.header().event_type_raw()) {
            return Err("it was written with log_bin_compress=ON, and cannot be read".to_owned());
        }
        if !self.is_unpacking {
            self.place.offset = self.place.offset.max(event.header().log_pos().into());
        }
        match event.read_data().map_err(|error| error.to_string())? {
            Some(EventData::FormatDescriptionEvent(_)) => {
                if !self.knows_format && event.header().timestamp() > self.place.seen_at {
                    self.ready.push_back(Change::Statement("the log was reset".to_owned()));
                }
                (self.knows_format, self.place.seen_at) = (true, self.end.seen_at);
            }
            Some(EventData::RotateEvent(next)) if self.knows_format => {
                (self.place.file, self.place.offset) = (next.name().into_owned(), next.position());
            }
            Some(EventData::TransactionPayloadEvent(_)) => self.is_unpacking = true,
            Some(EventData::XidEvent(_)) => self.commit(),
            Some(EventData::XaPrepareLogEvent(_)) => self.is_unpacking = false,
            Some(EventData::QueryEvent(query)) => self.statement(&query.schema(), &query.query()),
            Some(EventData::ExecuteLoadQueryEvent(query)) => {
                self.statement(&query.schema(), &query.query())
            }
            Some(EventData::IncidentEvent(_)) => {
                self.ready
                    .push_back(Change::Statement("the server says that it lost events".to_owned()));
            }
            Some(EventData::RowsEvent(rows)) => self.rows(&rows)?,
            _ => {}
        }
        Ok(())
    }

    fn commit(&mut self) {
        (self.is_unpacking, self.has_touched_table) = (false, false);
        self.ready.push_back(Change::Commit(self.place.clone()));
    }

    fn statement(&mut self, database: &str, text: &str) {
        if text == "COMMIT" {
            return self.commit();
        }
        if text == "BEGIN" {
            return;
        }
        let text = COMMENT.replace_all(text, " ").split_whitespace().collect::<Vec<_>>().join(" ");
        let starts =
            |words: &str| text.get(..words.len()).is_some_and(|it| it.eq_ignore_ascii_case(words));
        // Rows that were logged have been taken back.
        let is_undone = starts("XA ROLLBACK") || starts("ROLLBACK") && self.has_touched_table;
        let is_reshaped = RESHAPING.is_match(&text)
            && !ONLY_INDEX.is_match(&text)
            && self.is_named(database, &text);
        // It may have reached the table through a view, a trigger or a function.
        let is_write_nearby = WRITING.is_match(&text) && {
            let ours = self.origin.database.to_lowercase();
            database.to_lowercase() == ours
                || text.replace('`', "").to_lowercase().contains(&(ours + "."))
        };
        if is_undone || is_reshaped || is_write_nearby {
            // The start is enough to find it by, and the rest may hold someone's data.
            let start: Vec<_> = text.split(' ').take(4).collect();
            self.ready.push_back(Change::Statement(start.join(" ")));
        }
    }

    /// In doubt it says yes, which costs no more than a snapshot.
    fn is_named(&self, database: &str, text: &str) -> bool {
        let Origin { database: ours, table, .. } = self.origin;
        let text =
            text.replace(['`', '"'], "").replace(" .", ".").replace(". ", ".").to_lowercase();
        let is_in_name = |letter: char| letter.is_alphanumeric() || "_$".contains(letter);
        let table = table.to_lowercase();
        text.match_indices(&table).any(|(at, _)| {
            let (before, after) = (&text[..at], &text[at + table.len()..]);
            let is_ours = match before.strip_suffix('.') {
                Some(before) => before.ends_with(&ours.to_lowercase()),
                None => database.eq_ignore_ascii_case(ours),
            };
            is_ours && !before.ends_with(is_in_name) && !after.starts_with(is_in_name)
        })
    }

    fn rows(&mut self, event: &RowsEventData<'_>) -> Result<()> {
        let Origin { database, table, columns, decoders, folds_case, .. } = self.origin;
        let map = self.stream.as_ref().and_then(|stream| stream.get_tme(event.table_id()));
        let Some(map) = map else { return Ok(()) };
        let is_same =
            |one: &str, other: &str| one == other || *folds_case && one.eq_ignore_ascii_case(other);
        if !is_same(&map.database_name(), database) || !is_same(&map.table_name(), table) {
            return Ok(());
        }
        self.has_touched_table = true;
        // MariaDB adds hidden columns at the end, for long unique keys.
        if (map.columns_count() as usize) < columns.len() {
            self.ready.push_back(Change::Statement("the table's columns changed".to_owned()));
            return Ok(());
        }
        let labels = Labels::of(map, columns);
        let decode = |image: BinlogRow| -> Result<Row> {
            if image.len() != map.columns_count() as usize {
                return Err(
                    "a session wrote it without binlog_row_image=FULL, so it lacks columns"
                        .to_owned(),
                );
            }
            let cells = self.copied.iter().map(|&place| {
                let decoder = decoders[place].as_ref().map_err(Clone::clone)?;
                let cell =
                    image.as_ref(place).and_then(|value| decoder.cell(value, labels.at(place)));
                cell.ok_or_else(|| {
                    format!("a value of column `{}` cannot be read", columns[place].name)
                })
            });
            cells.collect()
        };
        let key: Vec<_> =
            (0..self.copied.len()).filter(|&at| columns[self.copied[at]].is_key).collect();
        for images in event.rows(map) {
            let (before, after) = images.map_err(|error| error.to_string())?;
            let (before, after) = (before.map(decode).transpose()?, after.map(decode).transpose()?);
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
