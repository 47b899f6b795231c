//! Hadoop's programs and logins, and the applications that they start on YARN.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use landfall_connections::{Connection, Target};
use regex::Regex;
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

use crate::Result;
use crate::progress::ProgressPrinter;
use crate::web::HttpClient;

const LIVE_STATES: &str = "NEW,NEW_SAVING,SUBMITTED,ACCEPTED,RUNNING";
/// A job's progress is asked for after a twentieth of the time that it has run, within these limits.
const MIN_PROGRESS_INTERVAL: Duration = Duration::from_secs(2);
const MAX_PROGRESS_INTERVAL: Duration = Duration::from_secs(30);
const TEZ_SESSION: &str = "with App id ";

/// Matches only a client's own submission messages, since a job may print other applications' ids.
static SUBMISSION_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
    let prefixes = format!(
        r"Submitted application |Application report for |{TEZ_SESSION}|Tracking URL = \S*/"
    );
    Regex::new(&format!(r"(?:{prefixes})(application_\d+_\d{{4,}})")).expect("the pattern is valid")
});

/// The applications that a job has started.
#[derive(Clone, Default)]
pub struct YarnApplications(Arc<Mutex<Vec<Application>>>);

struct Application {
    id: String,
    login: HadoopLogin,
    /// Whether this is a Tez session, which HiveServer2 may reuse for other clients. The server
    /// cancels our statement in it when beeline's session closes.
    is_shared: bool,
}

/// The credentials and cluster for a Hadoop client.
#[derive(Clone)]
pub struct HadoopLogin {
    /// The ResourceManager, if it is known.
    cluster: Option<Target>,
    /// A private folder that holds any Kerberos tickets.
    folder: Arc<TempDir>,
    has_tickets: bool,
    proxy_user: Option<String>,
}

impl HadoopLogin {
    /// Obtains private Kerberos tickets if the Hive or YARN connection has a keytab.
    pub async fn open(target: &Target) -> Result<Self> {
        let cluster = match target.scheme() {
            "hive2" => target.yarn.as_deref().cloned(),
            _ => Some(target.clone()).filter(|target| !target.url.is_empty()),
        };
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix("landfall-").permissions(private).tempdir();
        let folder = folder.map_err(|error| format!("cannot make a temporary folder: {error}"))?;
        let has_tickets = target.settings.kerberos.is_some();
        let proxy_user = target.settings.proxy_user.clone();
        let login = Self { cluster, folder: Arc::new(folder), has_tickets, proxy_user };
        if let Some(kerberos) = &target.settings.kerberos {
            let mut kinit = login.command("kinit", &[]);
            kinit
                .arg("-kt")
                .arg(target.base.join(&kerberos.keytab))
                .arg("--")
                .arg(&kerberos.principal);
            let refused = |cause| format!("cannot log in as {}: {cause}", kerberos.principal);
            run(kinit).await.map_err(refused)?;
        }
        Ok(login)
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Returns the ResourceManager, if its REST API can be used with this login.
    pub fn rest_api(&self) -> Option<&Target> {
        self.cluster.as_ref().filter(|_| !self.has_tickets)
    }

    /// Builds a command, searching `bin` under each variable in `homes` and then `PATH`.
    pub fn command(&self, program: &str, homes: &[&str]) -> Command {
        let homes = homes.iter().filter_map(std::env::var_os);
        let found = homes
            .map(|home| Path::new(&home).join("bin").join(program))
            .find(|path| path.is_file());
        let mut command = Command::new(found.unwrap_or(PathBuf::from(program)));
        if self.has_tickets {
            let mut cache = OsString::from("FILE:");
            cache.push(self.folder().join("tickets"));
            command.env("KRB5CCNAME", cache);
        } else if let Some(user) = self.cluster.as_ref().and_then(Target::user) {
            command.env("HADOOP_USER_NAME", user);
        }
        command.stdin(Stdio::null()).kill_on_drop(true);
        command
    }

    /// Kills applications that an earlier attempt left running under this tag. Fails if one may
    /// still run, since it would write the same output as this attempt.
    pub async fn kill_leftovers(&self, tag: &str, is_retry: bool) -> Result<()> {
        let found = match &self.cluster {
            Some(cluster) if !self.has_tickets => Self::find_via_rest(cluster, tag).await,
            // Starting Hadoop's client takes seconds.
            Some(_) if is_retry => self.find_via_cli(tag).await,
            _ => return Ok(()),
        };
        match found.map_err(|cause| format!("cannot look for earlier applications: {cause}")) {
            Err(message) if is_retry => return Err(message),
            Err(message) => println!("{message}"),
            Ok(ids) => {
                for id in ids {
                    self.kill(&id)
                        .await
                        .map_err(|cause| format!("an earlier attempt's {cause}"))?;
                }
            }
        }
        Ok(())
    }

    async fn find_via_rest(cluster: &Target, tag: &str) -> Result<Vec<String>> {
        let path = format!("/ws/v1/cluster/apps?applicationTags={tag}&states={LIVE_STATES}");
        let found =
            HttpClient::of(cluster)?.get_optional::<Value>(&path).await?.unwrap_or_default();
        // An old ResourceManager ignores the filter.
        let is_ours = |application: &&Value| {
            application["applicationTags"].as_str().is_some_and(|tags| tags.contains(tag))
        };
        let ours = found["apps"]["app"].as_array().into_iter().flatten().filter(is_ours);
        Ok(ours.filter_map(|application| Some(application["id"].as_str()?.to_owned())).collect())
    }

    async fn find_via_cli(&self, tag: &str) -> Result<Vec<String>> {
        let mut yarn = self.command("yarn", &["HADOOP_HOME"]);
        yarn.args(["application", "-list", "-appStates", LIVE_STATES, "-appTags", tag]);
        let listing = run(yarn).await?;
        let first_words = listing.lines().filter_map(|line| line.split_whitespace().next());
        Ok(first_words.filter(|word| word.starts_with("application_")).map(str::to_owned).collect())
    }

    /// YARN lets only an application's owner or an administrator kill it. The owner is the proxy
    /// user if there is one, unless HiveServer2 runs its jobs as itself.
    async fn kill(&self, id: &str) -> Result<()> {
        let mut killed = self.kill_as(self.proxy_user.as_deref(), id).await;
        if killed.is_err() && self.proxy_user.is_some() {
            killed = self.kill_as(None, id).await.or(killed);
        }
        killed.map_err(|cause| format!("{id} may still run: {cause}"))?;
        println!("{id} is no longer running");
        Ok(())
    }

    async fn kill_as(&self, proxy_user: Option<&str>, id: &str) -> Result<()> {
        let Some(cluster) = self.rest_api() else {
            // Hadoop's CLI supports Kerberos and can locate the ResourceManager.
            let mut yarn = self.command("yarn", &["HADOOP_HOME"]);
            yarn.args(["application", "-kill", id]);
            yarn.envs(proxy_user.map(|user| ("HADOOP_PROXY_USER", user)));
            return run(yarn).await.map(drop);
        };
        let web = HttpClient::of(cluster)?;
        let user = proxy_user.map(str::to_owned).or(cluster.user()).or(std::env::var("USER").ok());
        for _ in 0..40 {
            let request = web.request(Method::PUT, &format!("/ws/v1/cluster/apps/{id}/state"));
            let request = request.query(&[("user.name", &user)]).json(&json!({"state": "KILLED"}));
            if web.error_for_status(web.send(request).await?).await?.status()
                != StatusCode::ACCEPTED
            {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        Err("YARN has not finished killing it".to_owned())
    }
}

impl YarnApplications {
    /// Records the application that a line of client output announces, if any.
    pub fn record_from_log(&self, line: &str, login: &HadoopLogin) {
        if line.contains("application_")
            && let Some(found) = SUBMISSION_PATTERN.captures(line)
            && self.lock().iter().all(|known| known.id != found[1])
        {
            let is_shared = found[0].starts_with(TEZ_SESSION);
            self.lock().push(Application {
                id: found[1].to_owned(),
                login: login.clone(),
                is_shared,
            });
        }
    }

    pub fn ids(&self) -> BTreeSet<String> {
        self.lock().iter().map(|known| known.id.clone()).collect()
    }

    /// Keeps printing the progress that YARN gives for the latest application.
    pub async fn print_progress(&self) -> Infallible {
        let (began, progress) = (Instant::now(), ProgressPrinter::default());
        loop {
            let pause = (began.elapsed() / 20).clamp(MIN_PROGRESS_INTERVAL, MAX_PROGRESS_INTERVAL);
            tokio::time::sleep(pause).await;
            self.latest_progress().await.into_iter().for_each(|share| progress.report(share));
        }
    }

    /// `None` on any error, since a job does not depend on it.
    async fn latest_progress(&self) -> Option<f64> {
        let (id, login) =
            self.lock().last().map(|known| (known.id.clone(), known.login.clone()))?;
        let cluster = login.rest_api()?;
        let web = HttpClient::of(cluster).ok()?;
        let request = web.request(Method::GET, &format!("/ws/v1/cluster/apps/{id}"));
        let request =
            request.query(&[("user.name", cluster.user())]).timeout(MAX_PROGRESS_INTERVAL);
        let reply: Value = web.send_for_json(request).await.ok()?;
        // Spark tells YARN 10% from start to end.
        let is_known =
            reply["app"]["state"] == "RUNNING" && reply["app"]["applicationType"] != "SPARK";
        Some(reply["app"]["progress"].as_f64().filter(|_| is_known)? / 100.0)
    }

    /// Kills the applications, which would otherwise outlive their client.
    pub async fn kill(&self) {
        let known = std::mem::take(&mut *self.lock());
        // A script may start many, but only the last few can still be running.
        let own = known.iter().rev().filter(|known| !known.is_shared).take(4);
        let kills = futures_util::future::join_all(own.map(|known| known.login.kill(&known.id)));
        kills.await.into_iter().filter_map(Result::err).for_each(|cause| println!("{cause}"));
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Application>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// How busy a cluster is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ClusterLoad {
    /// The allocated share of memory or of cores, whichever is larger.
    pub utilization: f64,
    pub pending_applications: f64,
}

impl ClusterLoad {
    /// Relative paths are resolved against `base`.
    pub async fn of(name: &str, connection: &Connection, base: &Path) -> Result<Self> {
        let cluster = &Target::of(name, connection, false, base)?;
        let web = HttpClient::of(cluster)?;
        let request = web.request(Method::GET, "/ws/v1/cluster/metrics");
        let metrics: Value =
            web.send_for_json(request.query(&[("user.name", cluster.user())])).await?;
        let number = |name: &str| metrics["clusterMetrics"][name].as_f64();
        let share = |what: &str| {
            let total = number(&format!("total{what}")).filter(|&total| total > 0.0)?;
            Some(number(&format!("allocated{what}"))? / total)
        };
        let utilization = share("MB").into_iter().chain(share("VirtualCores")).reduce(f64::max);
        let utilization = utilization.ok_or(format!("`{}` reports no capacity", cluster.name))?;
        Ok(Self { utilization, pending_applications: number("appsPending").unwrap_or(0.0) })
    }
}

pub fn spawn_error(command: &Command, error: &std::io::Error) -> String {
    let program = command.as_std().get_program().display();
    match error.kind() {
        std::io::ErrorKind::NotFound => format!("`{program}` was not found on this worker"),
        _ => format!("cannot start `{program}`: {error}"),
    }
}

/// Runs a command and returns its standard output.
async fn run(mut command: Command) -> Result<String> {
    let output = command.output().await.map_err(|error| spawn_error(&command, &error))?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    match output.status.success() {
        true => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
        false => Err(stderr.trim().lines().last().map_or(output.status.to_string(), str::to_owned)),
    }
}
