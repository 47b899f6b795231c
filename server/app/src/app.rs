//! The state shared by all use cases.

use std::ops::Deref;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use jiff::tz::TimeZone;
use landfall_connections::{Masker, Secret};
use landfall_engine::{Engine, EngineError, SecretFiles, now};
use landfall_live::{Monitor, Reviewer};
use landfall_model::time::Millis;
use landfall_project::Project;
use landfall_project::releases::PushHook;
use landfall_store::{Store, digest};
use tokio::sync::watch;

use crate::access::{Passwords, Roles, SingleSignOn, start_checks, unknown_owners};
use crate::audit_limiter::AuditLimiter;
use crate::forecast_cache::ForecastCache;
use crate::public_url::PublicUrl;
use crate::sla_status_cache::SlaStatusCache;

/// What the use cases depend on.
pub struct Settings {
    pub engine: Engine,
    pub monitor: Monitor,
    /// Admin tokens that are not stored, each with the name that it acts under.
    pub admin_tokens: Vec<(&'static str, Secret)>,
    pub public_url: Option<PublicUrl>,
    pub sso: SingleSignOn,
    pub source: Source,
    /// The git webhook. If `None`, webhook calls are rejected.
    pub push_hook: Option<PushHook>,
    /// Why the project's current files could not be published.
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

/// Cheap to clone. Other crates can read nothing from it except through a use case.
#[derive(Clone)]
pub struct App(Arc<Shared>);

pub struct Shared {
    pub(crate) settings: Settings,
    pub(crate) passwords: Passwords,
    pub(crate) audit_limiter: AuditLimiter,
    pub(crate) forecast_cache: ForecastCache,
    pub(crate) reviewer: Reviewer,
    pub(crate) sla_statuses: Arc<SlaStatusCache>,
    /// Held while a draft is applied to the current release and published.
    pub(crate) publishing: tokio::sync::Mutex<()>,
    /// Cached, so that time zones and masking need no query and work during a store outage.
    project: Mutex<Option<Arc<Project>>>,
}

impl Deref for App {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl App {
    /// Also starts the background loops that cache SLA statuses, check providers' users and remove
    /// old access records.
    pub fn start(settings: Settings) -> Self {
        start_checks(&settings.sso, &settings.engine, settings.log);
        let (passwords, audit_limiter, forecast_cache, publishing, project) = Default::default();
        let app = Self(Arc::new(Shared {
            reviewer: Reviewer::new(settings.engine.store().clone()),
            sla_statuses: SlaStatusCache::start(&settings.engine, &settings.monitor),
            settings,
            passwords,
            audit_limiter,
            forecast_cache,
            publishing,
            project,
        }));
        let pruner = app.clone();
        tokio::spawn(app.engine().supervise("access_retention", move |_| pruner.clone().prune()));
        app
    }

    /// The prefix of every path that a browser or a client uses: empty, or like `/landfall`.
    /// Routes see paths without it.
    pub fn base_path(&self) -> &str {
        self.settings.public_url.as_ref().map_or("", PublicUrl::base_path)
    }

    /// The name of the OpenID Connect provider that the login page offers.
    pub fn oidc_label(&self) -> Option<&str> {
        self.settings.sso.oidc.as_ref().map(|oidc| oidc.label.as_str())
    }

    /// Whether the login page also takes the passwords of an LDAP directory.
    pub fn has_directory(&self) -> bool {
        self.settings.sso.ldap.is_some()
    }

    async fn prune(self) {
        loop {
            tokio::time::sleep(Duration::from_mins(10)).await;
            self.refresh().await;
            let retention = self.project().map(|project| project.settings.retention);
            let history = now() - retention.unwrap_or_default().history;
            if let Err(error) = self.store().prune_access(history, now() - Millis::days(1)).await {
                let line = format!("old audit entries and sessions were not removed: {error}");
                self.log(&self.read_secrets(self.project().as_deref()).mask(&line));
            }
        }
    }

    pub(crate) fn store(&self) -> &Store {
        self.engine().store()
    }

    pub(crate) fn engine(&self) -> &Engine {
        &self.settings.engine
    }

    pub(crate) fn log(&self, masked_line: &str) {
        (self.settings.log)(&masked_line.escape_debug().to_string());
    }

    /// Looks up an admin token by digest, so that timing reveals nothing about the token.
    pub(crate) fn admin_with(&self, token_digest: &str) -> Option<&'static str> {
        let mut tokens = self.settings.admin_tokens.iter();
        tokens
            .find(|(_, token)| digest(token.expose().as_bytes()) == token_digest)
            .map(|entry| entry.0)
    }

    /// Fails with the cause of a database outage, unless the outage ends within two seconds.
    pub(crate) async fn require_database(&self) -> crate::Result<()> {
        let deadline = Instant::now() + Duration::from_secs(2);
        while let Some(cause) = self.engine().database_error() {
            if Instant::now() > deadline {
                return Err(crate::AppError::unavailable(format!("dispatch is paused: {cause}")));
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    }

    /// Looks for a newer release. Called for each authenticated request.
    pub(crate) async fn refresh(&self) {
        if self.engine().database_error().is_none()
            && let Ok(Some(current)) = self.engine().current_release().await
        {
            let mut project = self.project.lock().unwrap_or_else(PoisonError::into_inner);
            *project = Some(Arc::clone(&current.project));
        }
    }

    /// Returns the current release's project, as of the latest request.
    pub(crate) fn project(&self) -> Option<Arc<Project>> {
        self.project.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Returns the owners that these roles name and the current release lacks.
    pub(crate) fn unknown_owners(&self, roles: &[String]) -> Vec<String> {
        let unknown = |project: Arc<Project>| unknown_owners(&project, &Roles::stored(roles).0);
        self.project().map(unknown).unwrap_or_default()
    }

    /// The zone in which replies give times.
    pub(crate) fn zone(&self) -> TimeZone {
        self.project().map_or(TimeZone::UTC, |project| project.definitions.timezone.clone())
    }

    /// Returns a masker for this node's and the project's secrets. It
    /// reads their files, so a request calls it once.
    pub(crate) fn read_secrets(&self, project: Option<&Project>) -> Masker {
        let settings = self.engine().settings();
        let mut masker = settings.masker.clone();
        self.settings.admin_tokens.iter().for_each(|(_, token)| masker.add(token));
        if let Some(project) = project {
            project.mask_secrets(&mut masker, &settings.project_folder);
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
}
