//! The service's HTTP listener: its address, its certificate, its own tokens, and its start and stop.

use std::env::{self, VarError};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, anyhow};
use clap::Args;
use landfall_api::{Certificate, CertificateFiles};
use landfall_app::access::{SingleSignOn, new_secret};
use landfall_app::{App, PublicUrl, Settings};
use landfall_connections::{Secret, SecretSource};
use landfall_engine::Engine;
use landfall_store::digest;
use tokio::net::TcpListener;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;

use crate::failure::{BadInput as _, Failure};
use crate::node_file::{Announcement, NodeFile};
use crate::service_log::log_line;

const ADMIN_TOKEN: &str = "LANDFALL_ADMIN_TOKEN";
const CERTIFICATE_POLL_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Args)]
#[command(next_help_heading = "HTTP")]
pub struct HttpOptions {
    /// Where to serve the API and the pages; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8470")]
    listen: SocketAddr,
    /// Serve HTTPS with this PEM certificate chain. It is reloaded when it changes
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's PEM key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Serve plain HTTP on an address other than loopback, as behind a TLS proxy
    #[arg(long, conflicts_with = "tls_cert")]
    allow_http: bool,
    /// The address that people use, with any path prefix, such as https://example.com/landfall
    #[arg(long, value_name = "URL")]
    pub public_url: Option<PublicUrl>,
    /// Let people log in through the OpenID Connect provider or LDAP directory in this YAML file
    #[arg(long, value_name = "FILE")]
    sso: Option<PathBuf>,
}

/// Bound before the scheduler starts, so that an address in use fails before any task runs.
pub struct Listener {
    socket: TcpListener,
    tls: Option<(CertificateFiles, Certificate)>,
    local_token: Secret,
    admin_token: Option<Secret>,
}

pub struct Serving {
    /// Owns the node file, which is removed when the task ends.
    announcer: JoinHandle<()>,
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl HttpOptions {
    /// Refuses to let passwords and tokens cross a network in the clear, unless that is asked for.
    pub fn check(&self) -> Result<(), Failure> {
        let is_loopback = self.listen.ip().to_canonical().is_loopback();
        if is_loopback || self.tls_cert.is_some() || self.allow_http {
            return Ok(());
        }
        Err(Failure::Input(anyhow!(
            "{} is not a loopback address, so passwords and tokens would cross the network \
             unencrypted; give --tls-cert and --tls-key, or --allow-http behind a TLS proxy",
            self.listen
        )))
    }

    /// Reads the file of `--sso`, and keeps it and its secrets from the project and its tasks.
    pub fn single_sign_on(
        &self,
        settings: &mut landfall_engine::Settings,
    ) -> Result<SingleSignOn, Failure> {
        let Some(file) = &self.sso else { return Ok(SingleSignOn::default()) };
        let sso = SingleSignOn::load(file, &settings.project_folder, self.public_url.as_ref());
        let sso =
            sso.map_err(|cause| anyhow!("cannot use {}: {cause}", file.display())).bad_input()?;
        settings.private_files.push(file.clone());
        for (source, secret) in &sso.secrets {
            settings.masker.add(secret);
            if let SecretSource::File(path) = source {
                settings.private_files.push(path.clone());
            }
            source.clone().reserve();
        }
        Ok(sso)
    }

    /// Binds the address, and adds the listener's secrets to `settings`.
    pub async fn bind(
        &self,
        settings: &mut landfall_engine::Settings,
    ) -> Result<Listener, Failure> {
        self.check()?;
        let admin_token = match env::var(ADMIN_TOKEN) {
            Ok(text) if !text.trim().is_empty() => Some(Secret::new(text.trim())),
            Ok(_) | Err(VarError::NotPresent) => None,
            Err(_) => return Err(anyhow!("{ADMIN_TOKEN} is not text")).bad_input(),
        };
        let mut tls = None;
        if let Some((chain, key)) = self.tls_cert.clone().zip(self.tls_key.clone()) {
            let files = CertificateFiles { chain, key: key.clone() };
            let certificate = files.load().map_err(anyhow::Error::msg).bad_input()?;
            settings.private_files.push(key.clone());
            SecretSource::File(key).reserve();
            tls = Some((files, certificate));
        }
        let socket = TcpListener::bind(self.listen).await;
        let socket =
            socket.with_context(|| format!("cannot listen on {} (see --listen)", self.listen))?;
        let local_token = new_secret();
        admin_token.iter().chain([&local_token]).for_each(|token| settings.masker.add(token));
        Ok(Listener { socket, tls, local_token, admin_token })
    }
}

impl Listener {
    /// Serves requests, and writes the node file for the local command line.
    pub fn serve(self, mut settings: Settings) -> Result<Serving, Failure> {
        let mut address = self.socket.local_addr()?;
        if address.ip().is_unspecified() {
            let loopback = (Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into());
            address.set_ip(if address.is_ipv4() { loopback.0 } else { loopback.1 });
        }
        let url = format!("{}://{address}", if self.tls.is_some() { "https" } else { "http" });
        settings.admin_tokens.push(("local", self.local_token.clone()));
        settings.admin_tokens.extend(self.admin_token.map(|token| ("admin", token)));
        let file = NodeFile {
            url: url.clone(),
            token: self.local_token,
            pid: std::process::id(),
            certificates: self.tls.iter().map(|(_, first)| digest(first.leaf())).collect(),
        };
        let announcement = file.announce(&settings.engine.settings().project_folder)?;
        let tls = self.tls.map(|(files, first)| (files, watch::Sender::new(first)));
        let certificate = tls.as_ref().map(|(_, current)| current.subscribe());

        let (stop, stopped) = oneshot::channel();
        let stopped = async { stopped.await.unwrap_or_default() };
        let (engine, public_url) = (settings.engine.clone(), settings.public_url.clone());
        let app = App::start(settings);
        let routes = landfall_pages::router(&app, landfall_api::router(&app)?);
        let serving = landfall_api::serve(routes, self.socket, certificate, public_url, stopped);
        let task = tokio::spawn(serving);
        log_line(format_args!("listening on {url}"));
        tokio::spawn(log_login_hint(engine, app.oidc_label().is_some() || app.has_directory()));
        Ok(Serving { announcer: tokio::spawn(follow_renewals(tls, announcement)), stop, task })
    }
}

impl Serving {
    /// Stops after in-flight replies have finished.
    pub async fn stop(self) {
        self.announcer.abort();
        let _ = self.announcer.await;
        drop(self.stop);
        let _ = self.task.await;
    }
}

/// Serves each new certificate once it is whole and matches its key. Never returns.
async fn follow_renewals(
    tls: Option<(CertificateFiles, watch::Sender<Certificate>)>,
    mut announcement: Announcement,
) {
    let Some((files, current)) = tls else { return std::future::pending().await };
    let mut logged = None;
    loop {
        tokio::time::sleep(CERTIFICATE_POLL_INTERVAL).await;
        let loaded = tokio::task::block_in_place(|| files.load());
        match &loaded {
            Ok(renewed) if *renewed != *current.borrow() => {
                // The node file comes first, so that the command line never meets an unknown one.
                let both = vec![digest(current.borrow().leaf()), digest(renewed.leaf())];
                if let Err(error) = announcement.set_certificates(both) {
                    log_line(format_args!(
                        "local commands will not trust the new certificate: {error:#}"
                    ));
                }
                current.send_replace(renewed.clone());
                log_line(format_args!("serving the new certificate in {}", files.chain.display()));
            }
            Err(cause) if logged.as_ref() != Some(cause) => {
                log_line(format_args!("still serving the old certificate: {cause}"));
            }
            _ => {}
        }
        logged = loaded.err();
    }
}

async fn log_login_hint(engine: Engine, has_provider: bool) {
    if engine.store().users(None, 1).await.is_ok_and(|users| users.is_empty()) {
        let when = if has_provider { "while the identity provider is down" } else { "yet" };
        log_line(format_args!(
            "nobody can log in to the pages {when}; run: landfall users add NAME --role admin --dir {}",
            engine.settings().project_folder.display()
        ));
    }
}
