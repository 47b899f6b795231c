//! The database as a whole: its schema's version, and SQLite's file.

use std::os::unix::fs::PermissionsExt as _;

use landfall_model::state::RunState;
use landfall_store::*;

use crate::fixture::{Fixture, execute};

on_both!(a_newer_schema_is_refused);

async fn a_newer_schema_is_refused(fixture: Fixture) {
    let url = match &fixture.location {
        Location::Postgres(url) => url.clone(),
        Location::Sqlite(path) => {
            let path = path.as_os_str().as_encoded_bytes();
            let path = percent_encoding::percent_encode(path, percent_encoding::NON_ALPHANUMERIC);
            format!("sqlite://{path}")
        }
    };
    let text =
        "INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time)
                SELECT 9999, description, success, checksum, 0 FROM _sqlx_migrations LIMIT 1";
    execute(&url, text).await;
    assert!(matches!(Store::open(&fixture.location).await, Err(StoreError::NewerSchema(9999))));
}

#[tokio::test]
async fn a_file_has_one_scheduler_by_whatever_name() {
    let fixture = Fixture::sqlite().await;
    let link = fixture.folder.path().join("link.db");
    std::os::unix::fs::symlink(fixture.folder.path().join(".landfall/landfall.db"), &link).unwrap();
    let (first, linked) = (fixture.location.lock_exclusively().unwrap(), Location::Sqlite(link));
    assert!(matches!(linked.lock_exclusively(), Err(StoreError::InUse(_))));
    drop(first);
    assert!(linked.lock_exclusively().unwrap().is_some());
}

#[tokio::test]
async fn a_backup_is_whole_and_as_private_as_the_state() {
    let fixture = Fixture::sqlite().await;
    fixture.finished_run(1).await;
    let state = Location::state_folder(fixture.folder.path());
    let copy = state.join("copy.db");
    fixture.store.back_up(&copy).await.unwrap();
    fixture.store.back_up(&copy).await.expect_err("a backup never replaces a file");
    let restored = Store::open(&Location::Sqlite(copy)).await.unwrap();
    assert_eq!(restored.run(RunKey(1)).await.unwrap().unwrap().state, RunState::Success);
    for path in state.read_dir().unwrap().map(|entry| entry.unwrap().path()).chain([state]) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }
}

#[tokio::test]
async fn a_file_that_is_no_database_is_named_and_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    let (path, text) = (folder.path().join("notes.db"), "some notes\n".repeat(100));
    std::fs::write(&path, &text).unwrap();
    let error = Store::open(&Location::Sqlite(path.clone())).await.err().unwrap().to_string();
    assert!(error.ends_with("notes.db: file is not a database"), "{error}");
    assert_eq!(std::fs::read_to_string(path).unwrap(), text);
}
