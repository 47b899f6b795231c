//! Each user's latest preview of a clear or a backfill.

use landfall_model::time::Moment;
use sqlx::AnyConnection;

use crate::statement::insert;
use crate::{Result, Store};

record! {
    pub struct DryRun {
        /// A digest of the user's name and request.
        pub request: String,
        pub preview: String,
        pub written_at: Moment,
    }
}

impl Store {
    pub async fn dry_run(&self, request: &str) -> Result<Option<DryRun>> {
        let query = sql!("FROM dry_runs WHERE request = $1", request);
        query.selecting::<DryRun>().first(&self.reader).await
    }
}

pub(crate) async fn put(connection: &mut AnyConnection, dry_run: &DryRun) -> Result<u64> {
    let conflict = "ON CONFLICT (request) DO UPDATE
                    SET preview = excluded.preview, written_at = excluded.written_at";
    insert(connection, "dry_runs", std::slice::from_ref(dry_run), conflict).await
}
