//! The state shared by all handlers.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use jiff::tz::TimeZone;
use landfall_connections::{Masker, Secret};
use landfall_engine::{Engine, EngineError, SecretFiles};
use landfall_live::Monitor;
use landfall_model::time::Moment;
use landfall_project::releases::PushHook;
use landfall_project::{Project, Retention};
use landfall_store::{Store, digest};
use prometheus::Registry;
use tokio::sync::watch;

use crate::access::Passwords;
use crate::audit::AuditLimiter;
use crate::metrics::Metrics;
use crate::routes::forecast::ForecastCache;

/// The API's dependencies. A group of routes that needs its own handle adds it here.
pub struct Settings {
    pub engine: Engine,
    pub monitor: Monitor,
    /// Whatever is registered in it is served at `/metrics`.
    pub registry: Registry,
    /// Admin tokens that are not stored, each with the name that it acts under.
    pub admin_tokens: Vec<(&'static str, Secret)>,
    pub source: Source,
    /// Without it, a git server's calls are refused.
    pub push_hook: Option<PushHook>,
    /// Why the project's files, as they are now, could not be published.
    pub rejection: watch::Receiver<Option<String>>,
    /// Writes a line of the service's log.
    pub log: fn(&str),
}

/// Where the service's releases come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Folder,
    Git,
    /// Only through the API.
    Uploads,
}

/// The state of the router. Cheap to clone.
#[derive(Clone)]
pub struct Api(Arc<Shared>);

struct Shared {
    settings: Settings,
    metrics: Metrics,
    passwords: Passwords,
    audit_limiter: AuditLimiter,
    forecast_cache: ForecastCache,
    /// Held while a draft is laid over the current release and published.
    publishing: tokio::sync::Mutex<()>,
    /// Cached, so that time zones and masking need no query and work during a store outage.
    project: Mutex<Option<Arc<Project>>>,
}

impl Api {
    /// Fails if the registry already has the API's metrics.
    pub fn new(settings: Settings) -> Result<Self, prometheus::Error> {
        let metrics = Metrics::register(&settings.registry, &settings.engine)?;
        let (passwords, audit_limiter, forecast_cache, project) = Default::default();
        Ok(Self(Arc::new(Shared {
            settings,
            metrics,
            passwords,
            audit_limiter,
            forecast_cache,
            publishing: tokio::sync::Mutex::default(),
            project,
        })))
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.0.settings
    }

    pub(crate) fn store(&self) -> &Store {
        self.engine().store()
    }

    pub fn source(&self) -> Source {
        self.0.settings.source
    }

    pub fn monitor(&self) -> &Monitor {
        &self.0.settings.monitor
    }

    pub(crate) fn publishing(&self) -> &tokio::sync::Mutex<()> {
        &self.0.publishing
    }

    pub fn engine(&self) -> &Engine {
        &self.0.settings.engine
    }

    pub(crate) fn metrics(&self) -> &Metrics {
        &self.0.metrics
    }

    pub(crate) fn passwords(&self) -> &Passwords {
        &self.0.passwords
    }

    pub(crate) fn forecast_cache(&self) -> &ForecastCache {
        &self.0.forecast_cache
    }

    pub(crate) fn audit_limiter(&self) -> &AuditLimiter {
        &self.0.audit_limiter
    }

    pub(crate) fn warn(&self, line: &str) {
        (self.settings().log)(&self.masker().mask(line).escape_debug().to_string());
    }

    /// Looks up an admin token by digest, so that timing reveals nothing about the token.
    pub(crate) fn admin_with(&self, token_digest: &str) -> Option<&'static str> {
        let mut tokens = self.settings().admin_tokens.iter();
        tokens
            .find(|(_, token)| digest(token.expose().as_bytes()) == token_digest)
            .map(|entry| entry.0)
    }

    /// Looks for a newer release. The guard does so for each request.
    pub(crate) async fn refresh(&self) {
        if let Ok(Some(current)) = self.engine().current_release().await {
            let mut project = self.0.project.lock().unwrap_or_else(PoisonError::into_inner);
            *project = Some(Arc::clone(&current.project));
        }
    }

    /// Returns the current release's project, as of the latest request.
    pub fn project(&self) -> Option<Arc<Project>> {
        self.0.project.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(crate) fn alerting(&self) -> Arc<landfall_alerting::Config> {
        self.project().map(|project| Arc::clone(&project.settings.alerting)).unwrap_or_default()
    }

    pub(crate) fn retention(&self) -> Retention {
        self.project().map(|project| project.settings.retention).unwrap_or_default()
    }

    /// The zone in which replies give times.
    pub fn zone(&self) -> TimeZone {
        self.project().map_or(TimeZone::UTC, |project| project.definitions.timezone.clone())
    }

    /// Knows this node's own secrets, the connections' passwords and the secrets of tasks.
    pub fn masker(&self) -> Masker {
        let (settings, project) = (self.engine().settings(), self.project());
        let mut masker = settings.masker.clone();
        self.settings().admin_tokens.iter().for_each(|(_, token)| masker.add(token));
        for connection in project.iter().flat_map(|project| project.connections.values()) {
            masker.add_connection(connection, &settings.project_folder);
        }
        if let Some(project) = &project {
            project.mask_task_secrets(&mut masker, &settings.project_folder);
        }
        masker
    }

    /// Returns the secret files, including those of the current release and the given projects.
    pub(crate) async fn secret_files(
        &self,
        projects: &[&Project],
    ) -> Result<SecretFiles, EngineError> {
        let current = self.project();
        self.engine().secret_files(&[projects, current.as_deref().as_slice()].concat()).await
    }

    pub(crate) fn view(&self) -> ReplyFormatter {
        ReplyFormatter { zone: self.zone(), masker: self.masker() }
    }
}

/// How records appear in replies.
pub(crate) struct ReplyFormatter {
    zone: TimeZone,
    masker: Masker,
}

impl ReplyFormatter {
    pub fn time(&self, moment: Moment) -> String {
        moment.rfc3339(&self.zone)
    }

    /// For free text. Names and states are not masked, since a password such as `postgres` would
    /// leave them unusable.
    pub fn text(&self, text: &str) -> String {
        self.masker.mask(text)
    }

    pub fn values(&self, values: BTreeMap<String, String>) -> BTreeMap<String, String> {
        values.into_iter().map(|(key, value)| (key, self.text(&value))).collect()
    }
}
