//! The embedded schema migrations. `sqlx::migrate!` would compile every database driver twice.

use include_dir::{Dir, File, include_dir};
use sqlx::SqlStr;
use sqlx::migrate::{Migration, MigrationType, Migrator};

pub static SQLITE: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../migrations/sqlite");
pub static POSTGRES: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../migrations/postgres");

pub fn migrator(folder: &'static Dir) -> Migrator {
    Migrator::with_migrations(folder.files().filter_map(migration).collect())
}

/// Reads a file named like `0001_scheduler.sql`.
fn migration(file: &'static File) -> Option<Migration> {
    let (version, name) = file.path().to_str()?.strip_suffix(".sql")?.split_once('_')?;
    let sql = SqlStr::from_static(file.contents_utf8()?);
    Some(Migration::new(version.parse().ok()?, name.into(), MigrationType::Simple, sql, false))
}
