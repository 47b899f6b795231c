//! Requests to one namespace of a cluster, which are repeated while its API server is unavailable.

use std::cell::Cell;
use std::error::Error as _;
use std::time::{Duration, Instant};

use futures_util::AsyncBufRead;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, GetParams, ListParams, LogParams, PostParams};
use kube::client::AuthError;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::core::Request;
use kube::{Client, Config, Error, Resource};
use landfall_connections::{Target, kubeconfig_path};
use serde_json::Value;

use crate::Result;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// A kind of object in a namespace. Objects are read as JSON, since few of their fields matter.
pub trait Kind: Resource<DynamicType = (), Scope = NamespaceResourceScope> {}

impl<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>> Kind for K {}

pub struct Cluster {
    /// The connection's name.
    name: String,
    client: Client,
    pub namespace: String,
    /// For how long a request is repeated.
    pub retry_for: Cell<Duration>,
}

impl Cluster {
    pub async fn connect(target: &Target, namespace: Option<&String>) -> Result<Self> {
        let unusable = |cause| format!("cannot connect to `{}`: {cause}", target.name);
        let config = configuration(target).await.map_err(unusable)?;
        let namespace = namespace.unwrap_or(&config.default_namespace).clone();
        let client = Client::try_from(config).map_err(|error| unusable(error_message(&error)))?;
        Ok(Self { name: target.name.clone(), client, namespace, retry_for: Cell::default() })
    }

    pub async fn get<K: Kind>(&self, name: &str) -> Result<Option<Value>> {
        let send = async || {
            let request = self.path::<K>().get(name, &GetParams::default());
            self.client.request(request.map_err(Error::BuildRequest)?).await
        };
        self.repeat(404, send).await
    }

    pub async fn list<K: Kind>(&self, selection: &ListParams) -> Result<Vec<Value>> {
        let send = async || {
            let request = self.path::<K>().list(selection);
            self.client.request(request.map_err(Error::BuildRequest)?).await
        };
        let mut list = self.repeat(0, send).await?.unwrap_or_default();
        Ok(list["items"].as_array_mut().map(std::mem::take).unwrap_or_default())
    }

    /// Returns the new object, or `None` if one of its name exists.
    pub async fn create<K: Kind>(&self, object: &Value) -> Result<Option<Value>> {
        let send = async || {
            let request =
                self.path::<K>().create(&PostParams::default(), object.to_string().into());
            let mut request = request.map_err(Error::BuildRequest)?;
            // By default the server drops a misspelled field.
            let strict = format!("{}&fieldValidation=Strict", request.uri());
            *request.uri_mut() = strict.parse().expect("a query can take another parameter");
            self.client.request(request).await
        };
        self.repeat(409, send).await
    }

    /// Asks to delete an object. It stays visible until what it owns is gone.
    pub async fn delete<K: Kind>(&self, name: &str) -> Result<()> {
        let send = async || {
            let request = self.path::<K>().delete(name, &DeleteParams::foreground());
            self.client.request(request.map_err(Error::BuildRequest)?).await
        };
        self.repeat(404, send).await.map(drop)
    }

    pub async fn open_log(
        &self,
        pod: &str,
        options: &LogParams,
    ) -> Result<impl AsyncBufRead + use<>> {
        let request = self.path::<Pod>().logs(pod, options).map_err(|error| error.to_string())?;
        self.client.request_stream(request).await.map_err(|error| error_message(&error))
    }

    fn path<K: Kind>(&self) -> Request {
        Request::new(K::url_path(&(), Some(&self.namespace)))
    }

    /// Sends a request until the server accepts or refuses it. The `expected` status gives `None`.
    async fn repeat(
        &self,
        expected: u16,
        send: impl AsyncFn() -> kube::Result<Value>,
    ) -> Result<Option<Value>> {
        let (began, mut is_logged) = (Instant::now(), false);
        loop {
            let cause = match tokio::time::timeout(REQUEST_TIMEOUT, send()).await {
                Ok(Ok(object)) => return Ok(Some(object)),
                // A conflict that is not about the name comes from a quota's concurrent update.
                Ok(Err(Error::Api(status)))
                    if status.is_conflict() && !status.is_already_exists() =>
                {
                    status.message
                }
                Ok(Err(Error::Api(status))) if status.code == expected => return Ok(None),
                Ok(Err(Error::Api(status))) if status.code < 500 && status.code != 429 => {
                    return Err(format!("on `{}`: {}", self.name, status.message));
                }
                Ok(Err(error)) => error_message(&error),
                Err(_) => "no answer in 30 seconds".to_owned(),
            };
            let failure = format!("cannot reach `{}`: {cause}", self.name);
            if began.elapsed() >= self.retry_for.get() {
                return Err(failure);
            }
            if !std::mem::replace(&mut is_logged, true) {
                println!("{failure}; trying again");
            }
            tokio::time::sleep(RETRY_DELAY).await;
        }
    }
}

/// Uses only what the connection names, and never the worker's own `~/.kube/config`.
async fn configuration(target: &Target) -> Result<Config> {
    let mut config = match kubeconfig_path(&target.url) {
        // Tasks do not inherit the variables with the server's address.
        None => Config::incluster_dns().map_err(|error| format!("not in a cluster: {error}"))?,
        Some(path) => {
            let message = |error| match error {
                // The parser's message quotes lines of the file, which may hold a token.
                KubeconfigError::Parse(_) => format!("{} is not a kubeconfig", path.display()),
                other => other.to_string(),
            };
            let file = Kubeconfig::read_from(target.base.join(path)).map_err(message)?;
            let options =
                KubeConfigOptions { context: target.option("context"), ..Default::default() };
            Config::from_custom_kubeconfig(file, &options).await.map_err(message)?
        }
    };
    config.default_retry = false;
    Ok(config)
}

fn error_message(error: &Error) -> String {
    let login = match error {
        Error::Api(status) => return status.message.clone(),
        Error::Auth(cause) => Some(cause),
        Error::Service(cause) => cause.downcast_ref::<AuthError>(),
        _ => None,
    };
    match login {
        // These two errors quote what the command printed, which may be a token.
        Some(AuthError::AuthExecRun { out, .. }) => {
            let complaint = String::from_utf8_lossy(&out.stderr);
            format!("the kubeconfig's login command failed: {}", complaint.trim())
        }
        Some(AuthError::AuthExecParse(_)) => {
            "the kubeconfig's login command printed no credential".to_owned()
        }
        _ => {
            let causes = std::iter::successors(error.source(), |&cause| cause.source());
            causes.last().map_or_else(|| error.to_string(), ToString::to_string)
        }
    }
}
