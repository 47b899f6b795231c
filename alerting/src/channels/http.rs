//! A custom HTTP request, for a voice or SMS gateway, Teams, PagerDuty and similar services.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use landfall_connections::SecretSource;
use landfall_model::time::Moment;
use minijinja::Value;
use minijinja::value::Serde;
use reqwest::Method;
use reqwest::header::CONTENT_TYPE;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::web::{exchange, header_error};
use super::webhook::{common, status};
use super::{
    Audience, ChannelBackend, Failure, RateLimit, SendContext, Setting, SettingError, Smtp,
};
use crate::rendering::{Escape, MessageRenderer, PlainMessage, render, sample};
use crate::{Addressee, Content, Labels, Language, Message, Notification, Severity};

/// An HTTP request made from templates.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Http {
    /// An `http://` or `https://` address. It is not a template.
    url: Setting,
    /// `POST` by default.
    method: Option<Verb>,
    /// Extra HTTP headers, such as `Authorization`.
    #[serde(default)]
    #[schemars(skip_serializing)]
    headers: BTreeMap<String, Setting>,
    /// Query parameters to add to the URL. Each value is a template.
    #[serde(default)]
    query: Labels,
    /// A template of a JSON body. Each `{{ }}` gives a whole JSON value, with its quotes.
    json: Option<String>,
    /// The fields of a form to post. Each value is a template.
    #[serde(default)]
    form: Labels,
    /// Secrets that the templates can use as `secrets.NAME`.
    #[serde(default)]
    secrets: BTreeMap<String, SecretSource>,
    /// Text that the response must contain, for a service that reports errors with status 200.
    expect: Option<String>,
    /// Make one request for each alert, and none for reports.
    #[serde(default)]
    per_alert: bool,
    /// The maximum number of requests per minute. Defaults to 60.
    per_minute: Option<NonZeroU32>,
    /// The maximum size of `text` in bytes. Defaults to 4,000.
    max_text: Option<NonZeroU32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
enum Verb {
    #[serde(alias = "get")]
    Get,
    #[serde(alias = "post")]
    Post,
    #[serde(alias = "put")]
    Put,
}

/// A request with its templates filled in.
struct RenderedRequest {
    query: Labels,
    /// The content type and the body.
    body: Option<(&'static str, String)>,
}

impl ChannelBackend for Http {
    fn audience(&self) -> Audience {
        if self.per_alert { Audience::EachAlert } else { Audience::People }
    }

    fn destination(&self, _: Option<&Smtp>) -> String {
        self.url.identity()
    }

    fn limits(&self, _: Option<&Smtp>) -> Vec<RateLimit> {
        vec![RateLimit::per_minute(self.per_minute.map_or(60, NonZeroU32::get))]
    }

    fn validate(&self) -> Vec<SettingError> {
        let notification = Notification::test(Addressee::Owner("example".to_owned()), Moment(0));
        let secrets = self.secrets.keys().map(|name| (name.clone(), "secret".to_owned())).collect();
        let message = Content::Alerts(notification).into();
        let values =
            sample(&message, Language::English, |renderer| self.values(renderer, "key", secrets));
        let both = (self.json.is_some() && !self.form.is_empty())
            .then(|| SettingError::new("form", "a request has one body", "keep `json` or `form`"));
        let errors =
            [self.url.url_error(), header_error(&self.headers), both, self.fill(&values).err()];
        errors.into_iter().flatten().collect()
    }

    fn secrets(&self) -> Vec<&SecretSource> {
        let settings = self.headers.values().chain([&self.url]);
        settings.filter_map(Setting::source).chain(self.secrets.values()).collect()
    }

    async fn send(&self, context: &SendContext<'_>) -> Result<(), Failure> {
        let secrets =
            self.secrets.iter().map(|(name, source)| Ok((name.clone(), context.secret(source)?)));
        let secrets = secrets.collect::<Result<_, Failure>>()?;
        let filled = self.fill(&self.values(&context.renderer, &context.delivery.key, secrets));
        let RenderedRequest { query, body } =
            filled.map_err(|error| Failure::Refused(error.message))?;
        let method = match self.method.unwrap_or(Verb::Post) {
            Verb::Get => Method::GET,
            Verb::Post => Method::POST,
            Verb::Put => Method::PUT,
        };
        let mut request = context.client()?.request(method, context.url(&self.url)?).query(&query);
        if let Some((content_type, body)) = body {
            request = request.header(CONTENT_TYPE, content_type).body(body);
        }
        let reply = exchange(request.headers(context.headers(&self.headers)?)).await?;
        reply.check_status()?;
        match &self.expect {
            Some(expected) if !reply.body.contains(expected) => {
                Err(Failure::Refused(format!("the reply lacks `{expected}`: {}", reply.body)))
            }
            _ => Ok(()),
        }
    }
}

impl Http {
    fn values(&self, renderer: &MessageRenderer<'_>, key: &str, secrets: Labels) -> Value {
        let limit = self.max_text.map_or(4000, NonZeroU32::get) as usize;
        let with_lines =
            |text: &PlainMessage| (text.clone(), text.lines().collect::<Vec<_>>().join("\n"));
        let (text, lines) = renderer.fit(with_lines, |(_, lines)| lines.len() <= limit);
        let message @ Message { content, .. } = renderer.message;
        let (group_key, labels) = match content {
            Content::Alerts(notification) => {
                (notification.group_key(), common(notification, |alert| &alert.labels))
            }
            Content::Report(report) => (report.key.clone(), Labels::new()),
        };
        let severity = message.alerts().iter().map(|entry| entry.alert.severity()).max();
        let acknowledge_link = renderer.acknowledge_link.as_ref();
        let link = text.links.iter().map(|link| &link.1).find(|url| Some(*url) != acknowledge_link);
        let values = json!({
            "title": text.title,
            "text": lines,
            "status": match content {
                Content::Alerts(_) => status(message.firing().next().is_some()),
                Content::Report(_) => "report",
            },
            "severity": severity.unwrap_or(Severity::Info),
            "labels": labels,
            "count": message.alerts().len(),
            "link": link,
            "acknowledge_link": acknowledge_link,
            "alert_id": message.alerts().first().map(|entry| &entry.id),
            "group_key": group_key,
            "dedup_key": key,
            "secrets": secrets,
        });
        Serde(values).into()
    }

    fn fill(&self, values: &Value) -> Result<RenderedRequest, SettingError> {
        let text = |key, source: &str, escape| {
            let to_error =
                |error| SettingError::new(key, format!("the template fails: {error}"), "");
            render(source, escape, values).map_err(to_error)
        };
        let fields = |key, sources: &Labels| -> Result<Labels, SettingError> {
            let filled = sources
                .iter()
                .map(|field| Ok((field.0.clone(), text(key, field.1, Escape::None)?)));
            filled.collect()
        };
        let body = match &self.json {
            Some(source) => {
                let body = text("json", source, Escape::Json)?;
                serde_json::from_str::<serde::de::IgnoredAny>(&body).map_err(|error| {
                    let hint = "write `{{ title }}` with no quotes around it, and join with `~`";
                    SettingError::new(
                        "json",
                        format!("the template does not give JSON: {error}"),
                        hint,
                    )
                })?;
                Some(("application/json", body))
            }
            None if self.form.is_empty() => None,
            None => {
                let mut form = form_urlencoded::Serializer::new(String::new());
                form.extend_pairs(fields("form", &self.form)?);
                Some(("application/x-www-form-urlencoded", form.finish()))
            }
        };
        Ok(RenderedRequest { query: fields("query", &self.query)?, body })
    }
}
