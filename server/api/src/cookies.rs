//! Reads and sets the session cookie.

use std::time::Duration;

use axum::http::HeaderMap;
use axum::http::header::COOKIE;
use axum_extra::extract::cookie::{Cookie, CookieJar, SameSite};
use landfall_app::access::SESSION_COOKIE;

/// `CookieJar` would skip the whole header if another program's cookie in it were not ASCII.
pub(crate) fn session(request: &HeaderMap) -> Option<String> {
    let lines = request.get_all(COOKIE).iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
    let mut cookies = lines.flat_map(Cookie::split_parse).flatten();
    Some(cookies.find(|cookie| cookie.name() == SESSION_COOKIE)?.value().to_owned())
}

/// The proxy's header is trusted, since it only makes the cookie stricter.
pub(crate) fn set_session(secret: &str, lifetime: Duration, request: &HeaderMap) -> CookieJar {
    let scheme = request.get("x-forwarded-proto");
    let cookie = Cookie::build((SESSION_COOKIE, secret.to_owned()))
        .path("/")
        .max_age(lifetime.try_into().unwrap_or_default())
        .http_only(true)
        .same_site(SameSite::Lax)
        .secure(scheme.is_some_and(|scheme| scheme.as_bytes().starts_with(b"https")));
    CookieJar::new().add(cookie)
}
