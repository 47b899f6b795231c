//! The signed links in messages, by which their readers acknowledge alerts with no login.

use axum::Extension;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse as _, Response};
use landfall_alerting::{Delivery, LinkKey, LinkPage};
use landfall_engine::now;
use landfall_store::DeliveryFilter;
use utoipa_axum::routes;

use crate::Api;
use crate::access::RequiredRole;
use crate::audit::{Actor, Detail};
use crate::error::Result;
use crate::extract::Path;
use crate::route::Route;

const POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'";

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::new(RequiredRole::Nothing, routes!(open_alert_link)),
        Route::new(RequiredRole::Nothing, routes!(acknowledge_by_link))
            .max_body_bytes(1024)
            .confidential(),
    ]
}

/// Show the page of a message's link
///
/// It changes nothing, since mail scanners follow links.
#[utoipa::path(get, path = "/ack/{token}", tag = "alerts", params(("token" = String, Path)),
    responses((status = OK, description = "A page with a button", content_type = "text/html"),
        (status = NOT_FOUND, description = "A page that says the link is gone", content_type = "text/html")))]
async fn open_alert_link(State(api): State<Api>, Path(token): Path<String>) -> Result<Response> {
    let Some(delivery) = signed(&api, &token).await? else { return Ok(page(&api, LinkPage::Gone)) };
    let (firing, mut is_acknowledged) = (still_firing(&api, &delivery).await?, true);
    for id in &firing {
        is_acknowledged = is_acknowledged && api.store().acknowledgement(id).await?.is_some();
    }
    let shown = match (firing.is_empty(), is_acknowledged) {
        (true, _) => LinkPage::Resolved(&delivery),
        (false, true) => LinkPage::Acknowledged(&delivery),
        (false, false) => LinkPage::Ask(&delivery, &token),
    };
    Ok(page(&api, shown))
}

/// Acknowledge a message's alerts
///
/// The link's `token` is in a form, and not in the path, which the audit log keeps.
#[utoipa::path(post, path = "/ack", tag = "alerts",
    request_body(content = String, content_type = "application/x-www-form-urlencoded"),
    responses((status = OK, description = "A page that confirms it", content_type = "text/html"),
        (status = NOT_FOUND, description = "A page that says the link is gone", content_type = "text/html")))]
async fn acknowledge_by_link(State(api): State<Api>, form: Bytes) -> Result<Response> {
    let token = form_urlencoded::parse(&form).find(|(name, _)| name == "token");
    let Some(delivery) = signed(&api, &token.unwrap_or_default().1).await? else {
        return Ok(page(&api, LinkPage::Gone));
    };
    let (firing, by) =
        (still_firing(&api, &delivery).await?, format!("link:{}", delivery.to.name()));
    api.store().acknowledge(&firing, &by, "", now()).await?;
    let detail = Detail(format!("{} alerts of delivery {}", firing.len(), delivery.number));
    let shown = match firing.is_empty() {
        true => LinkPage::Resolved(&delivery),
        false => LinkPage::Acknowledged(&delivery),
    };
    Ok((Extension(Actor(by)), Extension(detail), page(&api, shown)).into_response())
}

/// The delivery that a valid token was made for.
async fn signed(api: &Api, token: &str) -> Result<Option<Delivery>> {
    let key = api.store().link_key().await?.map(LinkKey::new);
    let Some(Ok(dedup_key)) = key.map(|key| key.verify(token, now())) else { return Ok(None) };
    api.refresh().await;
    let filter = DeliveryFilter { dedup_key: Some(dedup_key.to_owned()), ..Default::default() };
    let record = api.store().deliveries(&filter, 1).await?.pop();
    Ok(record.map(landfall_notifier::delivery).transpose()?)
}

async fn still_firing(api: &Api, delivery: &Delivery) -> Result<Vec<String>> {
    let mut firing = Vec::new();
    for entry in delivery.message.alerts().iter().filter(|entry| entry.ended_at.is_none()) {
        let alert = api.store().alert(&entry.id).await?;
        firing.extend(alert.filter(|alert| alert.ended_at.is_none()).map(|alert| alert.id));
    }
    Ok(firing)
}

fn page(api: &Api, shown: LinkPage<'_>) -> Response {
    let status = if let LinkPage::Gone = shown { StatusCode::NOT_FOUND } else { StatusCode::OK };
    let headers =
        [(header::CONTENT_SECURITY_POLICY, POLICY), (header::REFERRER_POLICY, "no-referrer")];
    (status, headers, Html(shown.html(&api.alerting()))).into_response()
}
