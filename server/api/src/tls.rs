//! The service's certificate and key, and the TLS handshake.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use landfall_connections::read_pem;
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject as _;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{Error, ServerConfig};
use tokio_rustls::server::TlsStream;

const PLAIN_HTTP_REPLY: &str = "HTTP/1.1 400 Bad Request\r\nConnection: close\r\n\
    Content-Type: application/json\r\n\r\n\
    {\"error\":{\"code\":\"invalid\",\"message\":\"this port serves HTTPS; use https://\"}}";

/// Where the certificate chain and its key are, both in PEM form.
#[derive(Clone)]
pub struct CertificateFiles {
    pub chain: PathBuf,
    pub key: PathBuf,
}

/// A certificate chain with its matching key.
#[derive(Clone)]
pub struct Certificate {
    chain: Vec<CertificateDer<'static>>,
    acceptor: TlsAcceptor,
}

impl CertificateFiles {
    pub fn load(&self) -> Result<Certificate, String> {
        let (chain_name, key_name) = (self.chain.display(), self.key.display());
        let read = |path: &PathBuf| {
            read_pem(path).map_err(|error| format!("cannot read {}: {error}", path.display()))
        };
        // The parser's own errors may quote a line of the key.
        let chain: Result<Vec<_>, _> =
            CertificateDer::pem_slice_iter(&read(&self.chain)?).collect();
        let chain = chain.ok().filter(|chain| !chain.is_empty());
        let chain = chain.ok_or(format!("{chain_name} holds no whole certificate in PEM form"))?;
        let key = PrivateKeyDer::from_pem_slice(&read(&self.key)?)
            .map_err(|_| format!("{key_name} holds no whole, unencrypted key in PEM form"))?;
        let config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .and_then(|config| config.with_no_client_auth().with_single_cert(chain.clone(), key))
            .map_err(|error| match error {
                Error::InconsistentKeys(_) => {
                    format!("the key in {key_name} is not that of the certificate in {chain_name}")
                }
                error => format!("cannot use {chain_name} with {key_name}: {error}"),
            })?;
        Ok(Certificate { chain, acceptor: Arc::new(config).into() })
    }
}

impl Certificate {
    /// The service's own certificate, in DER form.
    pub fn leaf(&self) -> &[u8] {
        &self.chain[0]
    }

    /// Makes the handshake. A client that speaks plain HTTP is told to use HTTPS.
    pub(crate) async fn accept(&self, mut socket: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        let mut first = [0];
        socket.peek(&mut first).await?;
        if !first[0].is_ascii_uppercase() {
            return self.acceptor.accept(socket).await;
        }
        socket.write_all(PLAIN_HTTP_REPLY.as_bytes()).await?;
        socket.shutdown().await?;
        // Closing with unread data would reset the connection, and could lose the reply.
        tokio::io::copy(&mut socket.take(1 << 20), &mut tokio::io::sink()).await?;
        Err(io::ErrorKind::InvalidData.into())
    }
}

impl PartialEq for Certificate {
    fn eq(&self, other: &Self) -> bool {
        self.chain == other.chain
    }
}
