//! A request of the user's own design: for a voice or SMS gateway, Teams, PagerDuty and the like.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use landfall_connections::SecretSource;
use landfall_scheduler::time::Moment;
use minijinja::Value;
use minijinja::value::Serde;
use reqwest::Method;
use reqwest::header::CONTENT_TYPE;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::web::{exchange, header_fault};
use super::webhook::{common, status};
use super::{Audience, Failure, Fault, Limit, Post, Sender, Setting};
use crate::wording::{Escape, Text, Wording, render, sample};
use crate::{Addressee, Config, Content, Labels, Language, Message, Notice, Severity};

/// An HTTP request made from templates.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Http {
    /// An `http://` or `https://` address. It is not a template.
    url: Setting,
    /// `POST` by default.
    method: Option<Verb>,
    /// Further headers, such as `Authorization`.
    #[serde(default)]
    #[schemars(skip_serializing)]
    headers: BTreeMap<String, Setting>,
    /// Parameters to add to the address. Each value is a template.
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
    /// Text that the reply must hold, for a service that reports errors with status 200.
    expect: Option<String>,
    /// Make one request for each alert, and none for reports.
    #[serde(default)]
    per_alert: bool,
    /// The most requests a minute: 60 by default.
    per_minute: Option<NonZeroU32>,
    /// The most bytes of `text`: 4,000 by default.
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
struct Filled {
    query: Labels,
    /// With its content type.
    body: Option<(&'static str, String)>,
}

impl Sender for Http {
    fn audience(&self) -> Audience {
        if self.per_alert { Audience::EachAlert } else { Audience::People }
    }

    fn destination(&self, _: &Config) -> String {
        self.url.identity()
    }

    fn limits(&self, _: &Config) -> Vec<Limit> {
        vec![Limit::per_minute(self.per_minute.map_or(60, NonZeroU32::get))]
    }

    fn faults(&self) -> Vec<Fault> {
        let notice = Notice::test(Addressee::Owner("example".to_owned()), Moment(0));
        let secrets = self.secrets.keys().map(|name| (name.clone(), "secret".to_owned())).collect();
        let message = Content::Alerts(notice).into();
        let values = sample(&message, Language::English, |it| self.values(it, "key", secrets));
        let both = (self.json.is_some() && !self.form.is_empty())
            .then(|| Fault::new("form", "a request has one body", "keep `json` or `form`"));
        let faults =
            [self.url.url_fault(), header_fault(&self.headers), both, self.fill(&values).err()];
        faults.into_iter().flatten().collect()
    }

    fn secrets(&self) -> Vec<&SecretSource> {
        let settings = self.headers.values().chain([&self.url]);
        settings.filter_map(Setting::source).chain(self.secrets.values()).collect()
    }

    async fn send(&self, post: &Post<'_>) -> Result<(), Failure> {
        let secrets = self.secrets.iter().map(|(name, it)| Ok((name.clone(), post.secret(it)?)));
        let secrets = secrets.collect::<Result<_, Failure>>()?;
        let filled = self.fill(&self.values(&post.wording, &post.delivery.key, secrets));
        let Filled { query, body } = filled.map_err(|fault| Failure::Refused(fault.message))?;
        let method = match self.method.unwrap_or(Verb::Post) {
            Verb::Get => Method::GET,
            Verb::Post => Method::POST,
            Verb::Put => Method::PUT,
        };
        let mut request = post.client()?.request(method, post.url(&self.url)?).query(&query);
        if let Some((content_type, body)) = body {
            request = request.header(CONTENT_TYPE, content_type).body(body);
        }
        let reply = exchange(request.headers(post.headers(&self.headers)?)).await?;
        reply.succeeded()?;
        match &self.expect {
            Some(expected) if !reply.body.contains(expected) => {
                Err(Failure::Refused(format!("the reply lacks `{expected}`: {}", reply.body)))
            }
            _ => Ok(()),
        }
    }
}

impl Http {
    fn values(&self, wording: &Wording<'_>, key: &str, secrets: Labels) -> Value {
        let most = self.max_text.map_or(4000, NonZeroU32::get) as usize;
        let with_lines = |text: &Text| (text.clone(), text.lines().collect::<Vec<_>>().join("\n"));
        let (text, lines) = wording.fit(with_lines, |(_, lines)| lines.len() <= most);
        let message @ Message { content, .. } = wording.message;
        let (group_key, labels) = match content {
            Content::Alerts(notice) => (notice.group_key(), common(notice, |alert| &alert.labels)),
            Content::Report(report) => (report.key.clone(), Labels::new()),
        };
        let severity = message.alerts().iter().map(|entry| entry.alert.severity()).max();
        let acknowledge_link = wording.acknowledge_link.as_ref();
        let link = text.links.iter().map(|it| &it.1).find(|it| Some(*it) != acknowledge_link);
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

    fn fill(&self, values: &Value) -> Result<Filled, Fault> {
        let text = |key, source: &str, escape| {
            let fault = |error| Fault::new(key, format!("the template fails: {error}"), "");
            render(source, escape, values).map_err(fault)
        };
        let fields = |key, sources: &Labels| -> Result<Labels, Fault> {
            let filled =
                sources.iter().map(|it| Ok((it.0.clone(), text(key, it.1, Escape::None)?)));
            filled.collect()
        };
        let body = match &self.json {
            Some(source) => {
                let body = text("json", source, Escape::Json)?;
                serde_json::from_str::<serde::de::IgnoredAny>(&body).map_err(|error| {
                    let hint = "write `{{ title }}` with no quotes around it, and join with `~`";
                    Fault::new("json", format!("the template does not give JSON: {error}"), hint)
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
        Ok(Filled { query: fields("query", &self.query)?, body })
    }
}
