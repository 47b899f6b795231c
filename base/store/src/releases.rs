//! Releases and their files. File contents are stored once, keyed by digest.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use landfall_model::time::Moment;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};
use sqlx::AnyConnection;

use crate::field::Bind as _;
use crate::statement::{insert, insert_with};
use crate::{ReleaseKey, Result, Store};

record! {
    pub struct Release {
        pub id: ReleaseKey,
        /// Whether the release is for a test run. A draft is never the current release.
        pub draft: bool,
        /// The digest of the files last submitted for publication. A rollback does not change it.
        pub digest: String,
        pub created_at: Moment,
        pub created_by: String,
        pub note: String,
        /// The release that this one rolls back to.
        pub restores: Option<ReleaseKey>,
        /// Workflows that are invalid here, each with the release of its last good version.
        pub kept: BTreeMap<String, ReleaseKey>,
        pub problems: Vec<ReleaseProblem>,
    }
}

/// An error or warning in a release's files.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReleaseProblem {
    pub file: String,
    pub workflow: Option<String>,
    /// The whole diagnostic, as the command line shows it.
    pub message: String,
}

stored_as_json!(BTreeMap<String, ReleaseKey>);
stored_as_json!(Vec<ReleaseProblem>);

record! {
    pub struct ReleaseFile {
        /// Relative to the project's folder, separated by `/`.
        pub path: String,
        pub digest: String,
        pub size: u64,
        pub executable: bool,
    }
}

/// SHA-256, in hexadecimal.
pub fn digest(contents: &[u8]) -> String {
    hex::encode(Sha256::digest(contents))
}

const FILES_PER_QUERY: usize = 100;

impl Store {
    /// Stores file contents before their release exists, and returns their digests. Retention
    /// deletes contents that no release references.
    pub async fn stage(&self, contents: &[&[u8]], now: Moment) -> Result<Vec<String>> {
        let digests: Vec<String> = contents.iter().map(|bytes| digest(bytes)).collect();
        // Insert in sorted order, so that two publishers cannot deadlock.
        let ordered: BTreeMap<&String, &[u8]> = digests.iter().zip(contents.to_vec()).collect();
        let mut transaction = self.begin().await?;
        for (digest, bytes) in ordered {
            let touch = sql!("UPDATE blobs SET staged_at = $2 WHERE digest = $1", digest, now);
            if touch.run(&mut *transaction).await? == 0 {
                let text = "INSERT INTO blobs (digest, staged_at, contents) VALUES ($1, $2, $3)
                            ON CONFLICT DO NOTHING";
                sql!(text, digest, now, bytes.to_vec()).run(&mut *transaction).await?;
            }
        }
        transaction.commit().await?;
        Ok(digests)
    }

    pub async fn contents(&self, digest: &str) -> Result<Option<Vec<u8>>> {
        let found =
            sql!("SELECT contents FROM blobs WHERE digest = $1", digest).first(&self.reader);
        Ok(found.await?.map(|(contents,)| contents))
    }

    /// Returns the stored contents of these files, by digest.
    pub async fn contents_of(&self, files: &[ReleaseFile]) -> Result<HashMap<String, Arc<[u8]>>> {
        let mut found = HashMap::new();
        for group in files.chunks(FILES_PER_QUERY) {
            let text = "SELECT digest, contents FROM blobs WHERE digest IN (NULL";
            let query =
                group.iter().fold(sql!(text), |query, file| query.then(", ?", &file.digest));
            let rows: Vec<(String, Vec<u8>)> = query.followed_by(")").all(&self.reader).await?;
            found.extend(rows.into_iter().map(|(digest, bytes)| (digest, bytes.into())));
        }
        Ok(found)
    }

    /// Whether a stored release has these contents at this path.
    pub async fn is_published(&self, path: &str, digest: &str) -> Result<bool> {
        let text = "SELECT release FROM release_files JOIN releases ON id = release
                    WHERE release_files.digest = $1 AND path = $2 AND draft = 0 LIMIT 1";
        Ok(sql!(text, digest, path).first::<(ReleaseKey,)>(&self.reader).await?.is_some())
    }

    /// Whether a stored, published release has this source digest.
    pub async fn has_release_with_digest(&self, digest: &str) -> Result<bool> {
        let query = sql!("SELECT id FROM releases WHERE digest = $1 AND draft = 0 LIMIT 1", digest);
        Ok(query.first::<(ReleaseKey,)>(&self.reader).await?.is_some())
    }

    pub async fn secret_files(&self) -> Result<Vec<String>> {
        let paths: Vec<(String,)> = sql!("SELECT path FROM secret_files").all(&self.reader).await?;
        Ok(paths.into_iter().map(|(path,)| path).collect())
    }

    pub async fn add_secret_file(&self, path: &str) -> Result<()> {
        let text = "INSERT INTO secret_files (path) VALUES ($1) ON CONFLICT DO NOTHING";
        sql!(text, path).run(&self.writer).await.map(drop)
    }

    pub async fn release(&self, id: ReleaseKey) -> Result<Option<Release>> {
        sql!("FROM releases WHERE id = $1", id).selecting::<Release>().first(&self.reader).await
    }

    /// Lists published releases, newest first. The newest is the current release.
    pub async fn releases(&self, before: Option<ReleaseKey>, limit: u32) -> Result<Vec<Release>> {
        let query = sql!("FROM releases WHERE draft = 0").and("id < ?", before);
        query.then("ORDER BY id DESC LIMIT ?", limit).selecting::<Release>().all(&self.reader).await
    }

    /// Returns the releases whose files a task is using or is likely to use.
    pub async fn releases_in_use(&self) -> Result<HashSet<ReleaseKey>> {
        let text = "FROM releases WHERE id IN (
                        SELECT max(id) FROM releases WHERE draft = 0
                        UNION SELECT release FROM runs WHERE ended_at IS NULL
                        UNION SELECT release FROM attempts WHERE ended_at IS NULL)";
        let used: Vec<Release> = sql!(text).selecting::<Release>().all(&self.reader).await?;
        Ok(used
            .into_iter()
            .flat_map(|release| release.kept.into_values().chain([release.id]))
            .collect())
    }

    pub async fn release_file(&self, id: ReleaseKey, path: &str) -> Result<Option<ReleaseFile>> {
        let query = sql!("FROM release_files WHERE release = $1 AND path = $2", id, path);
        query.selecting::<ReleaseFile>().first(&self.reader).await
    }

    /// Returns a file's digest in each published release after `after`, oldest first. The digest is
    /// empty where the file does not exist.
    pub async fn file_history(
        &self,
        path: &str,
        after: ReleaseKey,
    ) -> Result<Vec<(ReleaseKey, String)>> {
        let text = "SELECT id, coalesce(release_files.digest, '')
                    FROM releases LEFT JOIN release_files ON release = id AND path = $1
                    WHERE id > $2 AND draft = 0 ORDER BY id";
        sql!(text, path, after).all(&self.reader).await
    }

    /// Sorted by path.
    pub async fn release_files(&self, id: ReleaseKey) -> Result<Vec<ReleaseFile>> {
        let query = sql!("FROM release_files WHERE release = $1", id).selecting::<ReleaseFile>();
        let mut files: Vec<ReleaseFile> = query.all(&self.reader).await?;
        // Sort here: in SQL the order would depend on the server's locale.
        files.sort_by(|one, other| one.path.cmp(&other.path));
        Ok(files)
    }
}

pub(crate) async fn add(
    connection: &mut AnyConnection,
    release: &Release,
    files: &[ReleaseFile],
) -> Result<u64> {
    let shared = [("release", release.id.value())];
    insert_with::<ReleaseFile>(connection, "release_files", files, &shared, "").await?;
    insert(connection, "releases", std::slice::from_ref(release), "").await
}
