//! The memory that each task has lately needed, by which attempts are placed.

use landfall_scheduler::time::Moment;
use sqlx::AnyConnection;

use crate::statement::insert;
use crate::{Result, Store};

record! {
    pub struct Peak {
        pub workflow: String,
        pub task: String,
        pub bytes: u64,
        pub noted_at: Moment,
    }
}

impl Store {
    pub async fn peaks(&self) -> Result<Vec<Peak>> {
        sql!("FROM peaks WHERE bytes > 0").selecting::<Peak>().all(&self.reader).await
    }
}

pub(crate) async fn put(connection: &mut AnyConnection, peak: &Peak) -> Result<u64> {
    let conflict = "ON CONFLICT (workflow, task)
                    DO UPDATE SET bytes = excluded.bytes, noted_at = excluded.noted_at";
    insert(connection, "peaks", std::slice::from_ref(peak), conflict).await
}
