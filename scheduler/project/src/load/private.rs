//! The files that no release may hold: databases, and secrets.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use landfall_alerting::channels::Setting;
use landfall_connections::{Endpoint, SecretSource, kubeconfig_path};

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
    paths.extend(
        secret_files(&shared, &named_secrets(&shared, &[]))
            .iter()
            .filter_map(|path| folder.inner_path(path)),
    );
    paths
}

/// Returns the distinct secrets that tasks, webhooks, channels, sources and the heartbeat name.
pub(super) fn named_secrets(shared: &SharedConfig, drafts: &[WorkflowDraft]) -> Vec<SecretSource> {
    let settings = &shared.settings;
    let heartbeat =
        settings.monitoring.heartbeat.iter().filter_map(|heartbeat| match &heartbeat.url {
            Setting::Kept(url) => Some(url),
            _ => None,
        });
    let logins =
        settings.sources.values().filter_map(|source| source.airflow.as_ref()?.login.secret());
    let logins = logins.chain(settings.openlineage.iter().flat_map(|backend| &backend.api_key));
    let tasks =
        drafts.iter().flat_map(|draft| &draft.tasks).filter_map(|task| task.details.as_ref());
    let of_tasks = tasks.flat_map(|details| &details.uses.secrets);
    let webhooks =
        drafts.iter().filter_map(|draft| draft.subscription.as_ref()?.webhook_secret.as_ref());
    let of_workflows = of_tasks.chain(webhooks);
    let mut secrets = Vec::new();
    for secret in settings.alerting.secrets().chain(heartbeat).chain(logins).chain(of_workflows) {
        if !secrets.contains(secret) {
            secrets.push(secret.clone());
        }
    }
    secrets
}

pub(super) fn secret_files(shared: &SharedConfig, named: &[SecretSource]) -> BTreeSet<PathBuf> {
    let secrets =
        endpoints(shared).filter_map(|endpoint| endpoint.password).chain(named.iter().cloned());
    let files = secrets.filter_map(|secret| match secret {
        SecretSource::File(path) => Some(path),
        SecretSource::Env(_) => None,
    });
    let logins = shared.connections.values().filter_map(|connection| connection.kerberos.as_ref());
    let kubeconfigs =
        endpoints(shared).filter_map(|endpoint| kubeconfig_path(&endpoint.url).map(Path::to_owned));
    files.chain(logins.map(|kerberos| kerberos.keytab.clone())).chain(kubeconfigs).collect()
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
