//! How clients reach this node: under which path prefix, and whether over HTTPS.

use std::sync::Arc;

use axum::http::{HeaderMap, Uri};
use landfall_app::PublicUrl;

/// An extension of every request.
#[derive(Clone, Default)]
pub(crate) struct Site {
    /// Empty, or like `/landfall`.
    pub base_path: Arc<str>,
    pub is_https: bool,
}

impl Site {
    pub fn new(public_url: Option<&PublicUrl>, has_tls: bool) -> Self {
        Self {
            base_path: public_url.map_or("", PublicUrl::base_path).into(),
            is_https: has_tls || public_url.is_some_and(PublicUrl::is_https),
        }
    }

    /// The proxy's header is trusted, since it only makes cookies stricter.
    pub fn of_request(&self, headers: &HeaderMap) -> Self {
        let scheme = headers.get("x-forwarded-proto");
        let is_forwarded = scheme.is_some_and(|scheme| scheme.as_bytes().starts_with(b"https"));
        Self { is_https: self.is_https || is_forwarded, ..self.clone() }
    }

    /// Returns `uri` without the prefix, or `None` if a proxy has already removed it.
    pub fn without_prefix(&self, uri: &Uri) -> Option<Uri> {
        let whole = uri.path_and_query().filter(|_| !self.base_path.is_empty())?;
        let rest = whole.as_str().strip_prefix(&*self.base_path)?;
        match rest.bytes().next() {
            Some(b'/') => rest.parse().ok(),
            None | Some(b'?') => format!("/{rest}").parse().ok(),
            Some(_) => None,
        }
    }
}
