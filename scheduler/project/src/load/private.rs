//! The files that no release may hold: databases, and the secrets of connections and channels.

use std::collections::BTreeSet;
use std::path::Path;

use landfall_alerting::channels::Setting;
use landfall_connections::{Endpoint, SecretSource};

use super::files::SETTINGS;
use super::shared::Shared;
use crate::folder::Folder;
use crate::report::Report;

/// By their paths from the folder. It may miss some if `landfall.yaml` is invalid, but then
/// nothing is published.
pub(crate) fn private_paths(folder: &Folder, store: Option<&Path>) -> BTreeSet<String> {
    let settings = SETTINGS.into_iter().find(|path| folder.has(path)).unwrap_or(SETTINGS[0]);
    let Shared { connections, settings, .. } =
        Shared::read(folder, &Report::new(vec![settings.to_owned()]));
    let endpoints = connections.values().flat_map(|it| [it.endpoint(false), it.endpoint(true)]);
    let database = |path: &Path| {
        let endings = ["", "-wal", "-shm", "-journal", ".lock"];
        folder
            .inner_path(path)
            .into_iter()
            .flat_map(move |path| endings.map(|it| path.clone() + it))
    };
    let mut paths: BTreeSet<_> = store.into_iter().flat_map(database).collect();
    if let Some(Setting::Kept(SecretSource::File(path))) =
        settings.monitoring.heartbeat.map(|heartbeat| heartbeat.url)
    {
        paths.extend(folder.inner_path(&path));
    }
    for Endpoint { url, password } in endpoints.flatten() {
        if let Some(SecretSource::File(path)) = password {
            paths.extend(folder.inner_path(&path));
        }
        paths.extend(sqlite_file(&url).into_iter().flat_map(database));
    }
    let logins = settings.sources.values().filter_map(|it| it.airflow.as_ref()?.login.secret());
    for source in settings.alerting.secrets().chain(logins) {
        if let SecretSource::File(path) = source {
            paths.extend(folder.inner_path(path));
        }
    }
    paths
}

fn sqlite_file(url: &str) -> Option<&Path> {
    let path = url.strip_prefix("sqlite://").or(url.strip_prefix("sqlite:"))?;
    path.split('?').next().map(Path::new)
}
