//! Plain descriptions of copies, which the connectors carry out.

mod job;
mod layout;
mod shards;

pub use self::job::{
    IncrementalSettings, JobIdentity, Mode, Replication, Sink, Source, Transfer, TransferLimits,
};
pub use self::layout::{FileDateOrder, FileDecimalMark, FileLayout, Format};
pub use self::shards::shard_names;
