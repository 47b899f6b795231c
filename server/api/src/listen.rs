//! Accepts connections, with limits that protect the scheduler's file descriptors and memory.

use std::net::SocketAddr;
use std::pin::pin;
use std::time::Duration;

use axum::Router;
use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use hyper::server::conn::http1;
use hyper::service::{Service as _, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use landfall_app::PublicUrl;
use landfall_app::access::{CSRF_HEADER, Client, SESSION_COOKIE};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::cookies;
use crate::site::Site;
use crate::tls::Certificate;

const MAX_CONNECTIONS: usize = 512;
const MAX_HEADER_BYTES: usize = 64 << 10;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// The timeout for a request's line and headers. It also closes idle connections.
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);

/// How long in-flight replies may take after `stop`.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);

/// Answers requests until `stop` completes, over TLS if there is a `certificate`. Each request
/// reaches `routes` with a [`Client`] extension, and without the path prefix of `public_url`.
pub async fn serve(
    routes: Router,
    listener: TcpListener,
    certificate: Option<watch::Receiver<Certificate>>,
    public_url: Option<PublicUrl>,
    stop: impl Future<Output = ()>,
) {
    let site = Site::new(public_url.as_ref(), certificate.is_some());
    let (stopping, _) = watch::channel(());
    let (mut connections, mut stop) = (JoinSet::new(), pin!(stop));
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
        let (routes, site, stopping) = (routes.clone(), site.clone(), stopping.subscribe());
        let certificate = certificate.as_ref().map(|current| current.borrow().clone());
        connections.spawn(async move {
            let Some(certificate) = certificate else {
                return answer(socket, peer, routes, site, stopping).await;
            };
            let handshake = tokio::time::timeout(HANDSHAKE_TIMEOUT, certificate.accept(socket));
            if let Ok(Ok(stream)) = handshake.await {
                answer(stream, peer, routes, site, stopping).await;
            }
        });
    }
    drop((listener, stopping));
    let _ = tokio::time::timeout(SHUTDOWN_GRACE, connections.join_all()).await;
}

/// Answers the requests of one connection.
async fn answer(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    peer: SocketAddr,
    routes: Router,
    site: Site,
    mut stopping: watch::Receiver<()>,
) {
    let router = TowerToHyperService::new(routes);
    let service = service_fn(move |mut request: hyper::Request<_>| {
        if let Some(uri) = site.without_prefix(request.uri()) {
            *request.uri_mut() = uri;
        }
        let (client, site) = (client(peer, request.headers()), site.of_request(request.headers()));
        request.extensions_mut().insert(client);
        request.extensions_mut().insert(site);
        router.call(request)
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_header_size(MAX_HEADER_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    let mut connection = pin!(connection);
    tokio::select! {
        _ = &mut connection => return,
        _ = stopping.changed() => connection.as_mut().graceful_shutdown(),
    }
    let _ = connection.await;
}

/// Trusts a proxy on this machine, but only for the address that the proxy itself appended.
fn client(peer: SocketAddr, headers: &HeaderMap) -> Client {
    let forwarded = || {
        let list = headers.get_all("x-forwarded-for").iter().next_back()?.to_str().ok()?;
        list.rsplit(',').next()?.trim().parse().ok()
    };
    Client {
        address: forwarded()
            .filter(|_| peer.ip().to_canonical().is_loopback())
            .unwrap_or(peer.ip()),
        authorization: headers.get(AUTHORIZATION).map(|value| value.as_bytes().to_vec()),
        session: cookies::read(headers, SESSION_COOKIE),
        csrf_token: headers.get(CSRF_HEADER).map(|value| value.as_bytes().to_vec()),
    }
}
