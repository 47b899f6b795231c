//! The service's HTTP listener: its address, its own tokens, and its start and stop.

use std::env::{self, VarError};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use anyhow::{Context as _, anyhow};
use landfall_app::access::new_secret;
use landfall_app::{App, Settings};
use landfall_connections::{Masker, Secret};
use landfall_engine::Engine;
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::failure::{BadInput as _, Failure};
use crate::node_file::{Announcement, NodeFile};
use crate::service_log::log_line;

const ADMIN_TOKEN: &str = "LANDFALL_ADMIN_TOKEN";

/// Bound before the scheduler starts, so that an address in use fails before any task runs.
pub struct Listener {
    socket: TcpListener,
    local_token: Secret,
    admin_token: Option<Secret>,
}

pub struct Serving {
    announcement: Announcement,
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Listener {
    /// Binds the address, and adds the admin tokens to `masker`.
    pub async fn bind(address: SocketAddr, masker: &mut Masker) -> Result<Self, Failure> {
        let admin_token = match env::var(ADMIN_TOKEN) {
            Ok(text) if !text.trim().is_empty() => Some(Secret::new(text.trim())),
            Ok(_) | Err(VarError::NotPresent) => None,
            Err(_) => return Err(anyhow!("{ADMIN_TOKEN} is not text")).bad_input(),
        };
        let socket = TcpListener::bind(address).await;
        let socket =
            socket.with_context(|| format!("cannot listen on {address} (see --listen)"))?;
        let local_token = new_secret();
        admin_token.iter().chain([&local_token]).for_each(|token| masker.add(token));
        Ok(Self { socket, local_token, admin_token })
    }

    /// Serves requests, and writes the node file for the local command line.
    pub fn serve(self, mut settings: Settings) -> Result<Serving, Failure> {
        let mut address = self.socket.local_addr()?;
        if address.ip().is_unspecified() {
            let loopback = (Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into());
            address.set_ip(if address.is_ipv4() { loopback.0 } else { loopback.1 });
        }
        let url = format!("http://{address}");
        settings.admin_tokens.push(("local", self.local_token.clone()));
        settings.admin_tokens.extend(self.admin_token.map(|token| ("admin", token)));
        let file = NodeFile { url: url.clone(), token: self.local_token, pid: std::process::id() };
        let announcement = file.announce(&settings.engine.settings().project_folder)?;
        let (stop, stopped) = oneshot::channel();
        let stopped = async { stopped.await.unwrap_or_default() };
        let engine = settings.engine.clone();
        let app = App::start(settings);
        let routes = landfall_pages::router(&app, landfall_api::router(&app)?);
        let task = tokio::spawn(landfall_api::serve(routes, self.socket, stopped));
        log_line(format_args!("listening on {url}"));
        tokio::spawn(log_login_hint(engine));
        Ok(Serving { announcement, stop, task })
    }
}

impl Serving {
    /// Stops after in-flight replies have finished.
    pub async fn stop(self) {
        drop((self.announcement, self.stop));
        let _ = self.task.await;
    }
}

async fn log_login_hint(engine: Engine) {
    if engine.store().users(None, 1).await.is_ok_and(|users| users.is_empty()) {
        log_line(format_args!(
            "nobody can log in to the pages yet; run: landfall users add NAME --role admin --dir {}",
            engine.settings().project_folder.display()
        ));
    }
}
