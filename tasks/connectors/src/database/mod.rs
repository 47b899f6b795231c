//! Reads and writes the tables of any [`Database`]. What differs between databases is in `systems`.

mod catalogue;
mod conditions;
mod connector;
mod driver;
mod error;
mod http;
mod literals;
mod new_tables;
mod profile;
mod reader;
mod receipts;
mod session;
mod sessions;
mod shard;
mod snapshot;
mod staged_table;
mod transactions;
mod writer;
mod zone;

pub(crate) use self::conditions::{Conditions, column_list};
pub(crate) use self::driver::{bind, describe, query_events};
pub use self::error::error_message;
pub(crate) use self::error::{OnTarget, bad_value, is_data_error};
pub(crate) use self::http::{ServerError, path_parts, refusal, transport_error};
pub(crate) use self::literals::with_literals;
pub(crate) use self::new_tables::{
    MAX_POSTGRES_NAME_BYTES, NewColumn, NewTable, TABLE_COMMENT, TableRules, upserts_by_key,
};
pub(crate) use self::profile::Profile;
pub(crate) use self::receipts::Receipt;
pub use self::session::{BoxedSession, Database, Session, SessionPurpose};
pub(crate) use self::session::{
    CancelHandle, CancelRequest, Insertion, PREPARED, QueryEvent, QueryEvents, ShareSnapshot,
    SqlFuture, Transaction,
};
pub(crate) use self::sessions::Sessions;
pub(crate) use self::staged_table::{AppendCheck, Stage, StagedTable, beside};
pub(crate) use self::transactions::POLL_INTERVAL;
pub(crate) use self::writer::TableWriter;
pub(crate) use self::zone::{
    NamedZoneSetting, SessionZone, Utc, ZoneRules, is_always_utc, local_to_utc, shift,
};
