//! Each task's recent peak memory, used to place attempts on workers.

use landfall_model::time::Moment;
use sqlx::AnyConnection;

use crate::statement::insert;
use crate::{Result, Store};

record! {
    pub struct MemoryPeak {
        pub workflow: String,
        pub task: String,
        pub bytes: u64,
        pub noted_at: Moment,
    }
}

impl Store {
    pub async fn memory_peaks(&self) -> Result<Vec<MemoryPeak>> {
        sql!("FROM peaks WHERE bytes > 0").selecting::<MemoryPeak>().all(&self.reader).await
    }
}

pub(crate) async fn put(connection: &mut AnyConnection, peak: &MemoryPeak) -> Result<u64> {
    let conflict = "ON CONFLICT (workflow, task)
                    DO UPDATE SET bytes = excluded.bytes, noted_at = excluded.noted_at";
    insert(connection, "peaks", std::slice::from_ref(peak), conflict).await
}
