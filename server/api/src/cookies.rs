//! Reads and sets cookies.

use std::time::Duration;

use axum::http::HeaderMap;
use axum::http::header::COOKIE;
use axum_extra::extract::cookie::{Cookie, SameSite};

use crate::site::Site;

/// `CookieJar` would skip the whole header if another program's cookie in it were not ASCII.
pub(crate) fn read(request: &HeaderMap, name: &str) -> Option<String> {
    let lines = request.get_all(COOKIE).iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
    let mut cookies = lines.flat_map(Cookie::split_parse).flatten();
    Some(cookies.find(|cookie| cookie.name() == name)?.value().to_owned())
}

/// Builds a cookie that no script, other site or other path of the host gets.
pub(crate) fn private(
    name: &'static str,
    secret: &str,
    lifetime: Duration,
    site: &Site,
) -> Cookie<'static> {
    Cookie::build((name, secret.to_owned()))
        .path(if site.base_path.is_empty() { "/" } else { &*site.base_path }.to_owned())
        .max_age(lifetime.try_into().unwrap_or_default())
        .http_only(true)
        .same_site(SameSite::Lax)
        .secure(site.is_https)
        .build()
}
