//! Accepts connections, within limits that keep the scheduler's own files and memory safe.

use std::net::SocketAddr;
use std::pin::pin;
use std::time::Duration;

use axum::Router;
use axum::extract::ConnectInfo;
use axum::http::HeaderMap;
use hyper::server::conn::http1;
use hyper::service::{Service as _, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use landfall_engine::now;
use landfall_model::time::Millis;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::Api;

const MAX_CONNECTIONS: usize = 512;
const MAX_HEADER_BYTES: usize = 64 << 10;

/// For a request's line and headers. It also closes a connection that lies idle.
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);

/// How long replies under way may take once `stop` has come.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);

/// Answers requests until `stop` completes. `routes` are the API's, and any around them.
pub async fn serve(
    api: Api,
    routes: Router,
    listener: TcpListener,
    stop: impl Future<Output = ()>,
) {
    let router = TowerToHyperService::new(routes);
    let (stopping, _) = watch::channel(());
    let (mut connections, mut stop) = (JoinSet::new(), pin!(stop));
    let retention = api.engine().clone().supervise("access_retention", move |_| prune(api.clone()));
    let retention = tokio::spawn(retention);
    loop {
        let accepted = tokio::select! {
            () = &mut stop => break,
            Some(_) = connections.join_next() => continue,
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => accepted,
        };
        let Ok((socket, peer)) = accepted else {
            // A transient error, such as too many open files.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let _ = socket.set_nodelay(true);
        let (router, mut stopping) = (router.clone(), stopping.subscribe());
        let service = service_fn(move |mut request: hyper::Request<_>| {
            let client = client_address(peer, request.headers());
            request.extensions_mut().insert(ConnectInfo(client));
            router.call(request)
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIMEOUT)
            .max_header_size(MAX_HEADER_BYTES)
            .serve_connection(TokioIo::new(socket), service);
        connections.spawn(async move {
            let mut connection = pin!(connection);
            tokio::select! {
                _ = &mut connection => return,
                _ = stopping.changed() => connection.as_mut().graceful_shutdown(),
            }
            let _ = connection.await;
        });
    }
    drop((listener, stopping));
    retention.abort();
    let _ = tokio::time::timeout(SHUTDOWN_GRACE, connections.join_all()).await;
}

/// Trusts a proxy on this machine, but only for the address that the proxy itself appended.
fn client_address(peer: SocketAddr, headers: &HeaderMap) -> SocketAddr {
    let forwarded = || {
        let list = headers.get_all("x-forwarded-for").iter().next_back()?.to_str().ok()?;
        Some(SocketAddr::new(list.rsplit(',').next()?.trim().parse().ok()?, 0))
    };
    forwarded().filter(|_| peer.ip().to_canonical().is_loopback()).unwrap_or(peer)
}

async fn prune(api: Api) {
    loop {
        tokio::time::sleep(Duration::from_mins(10)).await;
        api.refresh().await;
        let (history, scratch) = (now() - api.retention().history, now() - Millis::days(1));
        if let Err(error) = api.store().prune_access(history, scratch).await {
            api.warn(&format!("old audit entries and sessions were not removed: {error}"));
        }
    }
}
