//! The `http` task: one request.

use std::collections::BTreeMap;

use landfall_connections::{System, Target, encode_path_segment};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::preparation::Preparation;
use crate::task_type::TaskType;
use crate::template::{Piece, json_text};
use crate::validation::Validator;
use crate::{Env, EnvValue, ProcessSpec, is_identifier};

const CONTENT_TYPE: &str = "content-type";

/// An HTTP request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HttpTask {
    /// The name of an `http:` or `https:` connection, which gives the base URL and the login.
    connection: Option<String>,
    /// A full URL or, with a connection, a path. Template values are percent-encoded.
    url: String,
    /// By default GET, or POST if there is a body.
    method: Option<String>,
    /// Request headers. Each value is a template or a secret.
    #[serde(default)]
    headers: Env,
    /// A JSON body, written as text. Template values are JSON-encoded.
    json: Option<String>,
    /// Any other body. Template values are not escaped.
    body: Option<String>,
    /// The statuses that mean success: by default 200 to 299.
    #[serde(default)]
    expect: Vec<u16>,
    /// Outputs to take from a JSON response, each by a pointer such as `/data/id`.
    #[serde(default)]
    outputs: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize)]
pub struct HttpJob {
    pub target: Target,
    pub url: String,
    pub method: String,
    pub headers: Vec<(String, String)>,
    pub has_secrets: bool,
    pub body: Option<String>,
    pub expect: Vec<u16>,
    pub outputs: BTreeMap<String, String>,
}

impl HttpTask {
    fn method(&self) -> String {
        let default = if self.json.is_some() || self.body.is_some() { "POST" } else { "GET" };
        self.method.as_deref().unwrap_or(default).trim().to_uppercase()
    }
}

impl TaskType for HttpTask {
    fn validate(&self, validator: &mut Validator<'_>) {
        validate_address(self.connection.as_deref(), &self.url, validator);
        if !["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"].contains(&&*self.method())
        {
            validator.report(&["method"], "give GET, HEAD, POST, PUT, PATCH, DELETE or OPTIONS");
        }
        for (name, value) in &self.headers {
            validator.value(&["headers", name], value);
            if !is_header_name(name) {
                validator.report(&["headers", name], format!("`{name}` cannot name a header"));
            }
        }
        if let Some(json) = &self.json {
            validator.forbid(&[], "`json`", &[("body", self.body.is_some())]);
            if let Some(Err(message)) =
                validator.template(&["json"], json).map(|pieces| json_body(&pieces))
            {
                validator.report(&["json"], message);
            }
        }
        self.body.iter().for_each(|body| drop(validator.template(&["body"], body)));
        if self.expect.iter().any(|status| !(100..600).contains(status)) {
            validator.report(&["expect"], "a status is from 100 to 599");
        }
        for (name, pointer) in &self.outputs {
            if !is_identifier(name) || !pointer.starts_with('/') {
                validator.report(
                    &["outputs", name],
                    "write a plain name and a pointer, like `id: /data/id`",
                );
            }
        }
    }

    fn prepare(&self, preparation: &mut Preparation<'_>) -> Result<ProcessSpec, String> {
        let (target, url) = prepare_address(self.connection.as_deref(), &self.url, preparation)?;
        let mut headers = Vec::new();
        for (name, value) in &self.headers {
            headers.push((name.clone(), preparation.value(&format!("header {name}"), value)?));
        }
        let is_typed = headers.iter().any(|(name, _)| name.eq_ignore_ascii_case(CONTENT_TYPE));
        if self.json.is_some() && !is_typed {
            headers.push((CONTENT_TYPE.to_owned(), "application/json".to_owned()));
        }
        let json = self.json.as_ref().map(|json| json_body(&preparation.render("`json`", json)?));
        let body = json.or(self.body.as_ref().map(|body| preparation.text("the body", body)));
        let job = HttpJob {
            target,
            url,
            method: self.method(),
            headers,
            has_secrets: self.headers.values().any(|value| matches!(value, EnvValue::Secret(_))),
            body: body.transpose()?,
            expect: self.expect.clone(),
            outputs: self.outputs.clone(),
        };
        ProcessSpec::built_in("Http", &job)
    }

    fn connections(&self) -> Vec<&str> {
        Vec::from_iter(self.connection.as_deref())
    }

    fn hides_tables(&self) -> bool {
        true
    }
}

pub(super) fn validate_address(connection: Option<&str>, url: &str, validator: &mut Validator<'_>) {
    let (url, is_known) = (url.trim(), validator.template(&["url"], url).is_some());
    let login = url.split('/').nth(2).and_then(|host| host.rsplit_once('@'));
    let problem = match connection {
        Some(name) => {
            validator.system(&["connection"], name, &[System::Http]);
            (!url.starts_with('/'))
                .then_some("with a connection, `url` is a path that starts with `/`")
        }
        None if login.is_some_and(|(login, _)| login.contains(':')) => Some(
            "the URL holds a password, which would be stored and shown in every release: use a connection",
        ),
        None if url.starts_with("http://") || url.starts_with("https://") => None,
        None => Some("the URL must start with http:// or https://"),
    };
    problem
        .filter(|_| is_known)
        .into_iter()
        .for_each(|message| validator.report(&["url"], message));
}

/// Renders the URL. Without a connection, the target has no base URL and the result is absolute.
pub(super) fn prepare_address(
    connection: Option<&str>,
    url: &str,
    preparation: &mut Preparation<'_>,
) -> Result<(Target, String), String> {
    let target = connection.map(|name| preparation.target(name, &[System::Http])).transpose()?;
    let pieces = preparation.render("the URL", url.trim())?.into_iter().map(|piece| match piece {
        Piece::Code(code) => Ok(code),
        // These are path segments even when percent-encoded.
        value if matches!(&*value.to_string(), "." | "..") => {
            Err("a value in the URL is `.` or `..`")
        }
        value => Ok(encode_path_segment(value.to_string())),
    });
    Ok((target.unwrap_or_default(), pieces.collect::<Result<_, _>>()?))
}

fn json_body(pieces: &[Piece]) -> Result<String, String> {
    let text = json_text(pieces);
    let read = serde_json::from_str::<serde::de::IgnoredAny>(&text);
    read.map(|_| text).map_err(|error| format!("the body is not JSON: {error}"))
}

fn is_header_name(name: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
    !name.is_empty() && name.bytes().all(is_allowed)
}
