//! The files that no release may hold: databases, and secrets.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use landfall_alerting::channels::Setting;
use landfall_connections::{Endpoint, SecretSource};

use super::files::SETTINGS;
use super::shared::SharedConfig;
use super::workflow::WorkflowDraft;
use crate::folder::ProjectFolder;
use crate::report::Reporter;

/// Returns the paths to exclude from releases. Incomplete only if `landfall.yaml` is invalid.
pub(crate) fn private_paths(folder: &ProjectFolder, store: Option<&Path>) -> BTreeSet<String> {
    let settings = SETTINGS.into_iter().find(|path| folder.has(path)).unwrap_or(SETTINGS[0]);
    let shared = SharedConfig::read(folder, &Reporter::new(vec![settings.to_owned()]));
    let database = |path: &Path| {
        let endings = ["", "-wal", "-shm", "-journal", ".lock"];
        let inner = folder.inner_path(path).into_iter();
        inner.flat_map(move |path| endings.map(|ending| path.clone() + ending))
    };
    let mut paths: BTreeSet<_> = store.into_iter().flat_map(database).collect();
    for Endpoint { url, .. } in endpoints(&shared) {
        paths.extend(sqlite_file(&url).into_iter().flat_map(database));
    }
    paths.extend(secret_files(&shared, &[]).iter().filter_map(|path| folder.inner_path(path)));
    paths
}

/// Returns the distinct secrets that tasks use.
pub(super) fn task_secrets(drafts: &[WorkflowDraft]) -> Vec<SecretSource> {
    let mut secrets = Vec::new();
    for details in
        drafts.iter().flat_map(|draft| &draft.tasks).filter_map(|task| task.details.as_ref())
    {
        for secret in &details.uses.secrets {
            if !secrets.contains(secret) {
                secrets.push(secret.clone());
            }
        }
    }
    secrets
}

pub(super) fn secret_files(
    shared: &SharedConfig,
    task_secrets: &[SecretSource],
) -> BTreeSet<PathBuf> {
    let SharedConfig { connections, settings, .. } = shared;
    let mut secrets: Vec<_> = endpoints(shared).filter_map(|endpoint| endpoint.password).collect();
    if let Some(Setting::Kept(url)) =
        settings.monitoring.heartbeat.as_ref().map(|heartbeat| &heartbeat.url)
    {
        secrets.push(url.clone());
    }
    let logins =
        settings.sources.values().filter_map(|source| source.airflow.as_ref()?.login.secret());
    secrets.extend(settings.alerting.secrets().chain(logins).chain(task_secrets).cloned());
    let files = secrets.into_iter().filter_map(|secret| match secret {
        SecretSource::File(path) => Some(path),
        SecretSource::Env(_) => None,
    });
    let logins = connections.values().filter_map(|connection| connection.kerberos.as_ref());
    files.chain(logins.map(|kerberos| kerberos.keytab.clone())).collect()
}

fn endpoints(shared: &SharedConfig) -> impl Iterator<Item = Endpoint> {
    let connections = shared.connections.values();
    connections
        .flat_map(|connection| [connection.endpoint(false), connection.endpoint(true)])
        .flatten()
}

fn sqlite_file(url: &str) -> Option<&Path> {
    let path = url.strip_prefix("sqlite://").or(url.strip_prefix("sqlite:"))?;
    path.split('?').next().map(Path::new)
}
