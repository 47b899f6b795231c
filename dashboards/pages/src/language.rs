//! Chooses each request's language, and translates the API's refusals of the pages' forms.

use axum::body::to_bytes;
use axum::extract::{Request, State};
use axum::http::header::{ACCEPT_LANGUAGE, CONTENT_LENGTH, CONTENT_TYPE, COOKIE};
use axum::http::{HeaderMap, HeaderName};
use axum::middleware::Next;
use axum::response::Response;
use axum_extra::extract::cookie::Cookie;
use landfall_alerting::Language;
use landfall_app::App;

use landfall_web::{Visit, message};
use serde_json::Value;

/// The page's switch sets it.
const LANGUAGE_COOKIE: &str = "landfall_language";
/// The language of the page whose script makes a request.
const LANGUAGE_HEADER: HeaderName = HeaderName::from_static("x-landfall-language");

pub async fn in_visitors_language(
    State(app): State<App>,
    request: Request,
    next: Next,
) -> Response {
    let language = chosen(request.headers());
    // Only the pages' scripts send this header, so other clients always read English.
    let is_from_page = request.headers().contains_key(LANGUAGE_HEADER);
    let respond = async {
        let response = next.run(request).await;
        let is_json =
            response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind == "application/json");
        let is_refusal = is_json && response.status().as_u16() >= 400;
        if is_from_page && is_refusal && language != Language::English {
            return translate_refusal(response).await;
        }
        response
    };
    Visit { language, base_path: app.base_path().to_owned() }.scope(respond).await
}

fn chosen(headers: &HeaderMap) -> Language {
    let lines =
        |name| headers.get_all(name).iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
    let cookies = lines(COOKIE).flat_map(Cookie::split_parse).flatten();
    let switched = cookies.filter(|cookie| cookie.name() == LANGUAGE_COOKIE);
    let switched = switched.map(|cookie| cookie.value().to_owned());
    let accepted = lines(ACCEPT_LANGUAGE).flat_map(|line| accept_language::parse(&line));
    let shown = lines(LANGUAGE_HEADER).map(String::from);
    let mut known = shown.chain(switched).chain(accepted).filter_map(|tag| {
        match tag.to_ascii_lowercase().split('-').next()? {
            "en" => Some(Language::English),
            "zh" => Some(Language::Chinese),
            _ => None,
        }
    });
    known.next().unwrap_or_default()
}

async fn translate_refusal(response: Response) -> Response {
    let (mut parts, body) = response.into_parts();
    let bytes = to_bytes(body, usize::MAX).await.unwrap_or_default();
    let mut reply: Value = serde_json::from_slice(&bytes).unwrap_or_default();
    if let Some(Value::String(text)) = reply.pointer_mut("/error/message") {
        *text = message(text);
    }
    parts.headers.remove(CONTENT_LENGTH);
    Response::from_parts(parts, reply.to_string().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_switch_comes_before_the_browsers_best_known_language() {
        let choose = |accepted: &str, cookies: &str| {
            let headers = [(ACCEPT_LANGUAGE, accepted), (COOKIE, cookies)];
            let headers = headers.map(|(name, text)| (name, text.as_bytes().try_into().unwrap()));
            chosen(&headers.into_iter().collect())
        };
        assert_eq!(choose("zh-CN,zh;q=0.9,en;q=0.8", ""), Language::Chinese);
        assert_eq!(choose("de, en;q=0.5, ZH-Hans;q=0.7", ""), Language::Chinese);
        assert_eq!(choose("en-US,zh;q=0.9", "landfall_language=xx"), Language::English);
        assert_eq!(choose("fr", ""), Language::English);
        assert_eq!(choose("en", "other=é; landfall_language=zh"), Language::Chinese);
        assert_eq!(choose("zh", "landfall_language=en"), Language::English);
    }
}
