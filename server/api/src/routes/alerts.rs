//! Routes for alerts, incidents, silences, deliveries and the links in messages.

use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse};
use landfall_app::use_cases::alert_links::{self, LinkReply};
use landfall_app::use_cases::alerts::{self, Acknowledge, Alert, AlertQuery};
use landfall_app::use_cases::deliveries::{self, Delivery, DeliveryQuery};
use landfall_app::use_cases::incidents::{self, Incident, IncidentDetail, IncidentQuery};
use landfall_app::use_cases::silences::{self, NewSilence, Silence, SilenceQuery};
use landfall_app::{Page, Paging};

use crate::incoming::Incoming;
use crate::route::routes;

const LINK_POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'";

routes! {
    tag "alerts" {
        /// Show the page for an acknowledgement link
        ///
        /// It changes nothing, since mail scanners follow links.
        get "/ack/{token}" => alert_links::open_alert_link, path("token" = String), reply(link_page)
            -> OK "A page with a button" as "text/html"
            | NOT_FOUND "A page that says the link is invalid" as "text/html";

        /// Acknowledge a message's alerts
        ///
        /// The link's `token` is in a form, and not in the path, which the audit log keeps.
        post "/ack" => alert_links::acknowledge_by_link, read(form_token),
            raw_body(content = String, content_type = "application/x-www-form-urlencoded"),
            limit(1024), reply(link_page) -> OK "A page that confirms it" as "text/html"
            | NOT_FOUND "A page that says the link is invalid" as "text/html";

        /// List alerts
        get "/api/v1/alerts" => alerts::list_alerts, query(AlertQuery), page(Paging)
            -> OK "Newest first": Page<Alert>;

        /// Get an alert
        get "/api/v1/alerts/{id}" => alerts::get_alert, path("id" = String)
            -> OK "The alert": Alert;

        /// Acknowledge an alert
        ///
        /// This stops its reminders and escalation. A later acknowledgement adds only its comment.
        post "/api/v1/alerts/{id}/acknowledge" => alerts::acknowledge_alert, path("id" = String),
            body(Acknowledge) -> OK "The alert": Alert;

        /// List incidents
        get "/api/v1/incidents" => incidents::list_incidents, query(IncidentQuery), page(Paging)
            -> OK "Newest first": Page<Incident>;

        /// Get an incident, with all that it held up and a text for a post-mortem
        get "/api/v1/incidents/{id}" => incidents::get_incident, path("id" = i64)
            -> OK "The incident": IncidentDetail;

        /// List messages that were sent, are waiting, or have failed
        get "/api/v1/deliveries" => deliveries::list_deliveries, query(DeliveryQuery), page(Paging)
            -> OK "Newest first": Page<Delivery>;

        /// List silences
        get "/api/v1/silences" => silences::list_silences, query(SilenceQuery), page(Paging)
            -> OK "Newest first": Page<Silence>;

        /// Silence alerts
        ///
        /// An operator for one owner must include the matcher `owner=NAME`.
        post "/api/v1/silences" => silences::create_silence, body(NewSilence)
            -> CREATED "The silence": Silence;

        /// End a silence now
        delete "/api/v1/silences/{id}" => silences::end_silence, path("id" = i64)
            -> OK "The silence": Silence;
    }
}

fn link_page(LinkReply { html, is_gone }: LinkReply, _: &Incoming) -> impl IntoResponse {
    let status = if is_gone { StatusCode::NOT_FOUND } else { StatusCode::OK };
    let headers =
        [(header::CONTENT_SECURITY_POLICY, LINK_POLICY), (header::REFERRER_POLICY, "no-referrer")];
    (status, headers, Html(html))
}
