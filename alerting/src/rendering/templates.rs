//! The built-in templates, and a project's overrides.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use minijinja::syntax::SyntaxConfig;
use minijinja::{AutoEscape, Environment, ErrorKind, UndefinedBehavior, Value};
use schemars::JsonSchema;
use serde::Deserialize;

const MAX_SOURCE_BYTES: usize = 256 << 10;
const MAX_OUTPUT_BYTES: usize = 2 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TemplateName {
    AlertTitle,
    AlertText,
    AlertHtml,
    ReportTitle,
    ReportText,
    ReportHtml,
}

/// A project's own templates.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Templates(pub(super) BTreeMap<TemplateName, String>);

/// How a value is written into a template's output.
#[derive(Clone, Copy)]
pub(crate) enum Escape {
    None,
    Html,
    Json,
}

static ENGINES: LazyLock<[Environment<'static>; 3]> = LazyLock::new(|| {
    let [plain, mut html, mut json] = [(); 3].map(|()| {
        let mut engine = Environment::new();
        let syntax = SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build();
        engine.set_syntax(syntax.expect("the delimiters are Jinja's own"));
        engine.set_undefined_behavior(UndefinedBehavior::SemiStrict);
        engine.set_auto_escape_callback(|_| AutoEscape::None);
        engine.set_debug(true);
        engine.set_fuel(Some(2_000_000));
        engine
    });
    html.set_auto_escape_callback(|_| AutoEscape::Html);
    json.set_formatter(|output, _, value| {
        let json = serde_json::to_string(value).map_err(|_| ErrorKind::BadSerialization)?;
        Ok(output.write_str(&json)?)
    });
    [plain, html, json]
});

impl Templates {
    /// Renders a template. If the project's fails, uses the built-in one, so no message is lost.
    pub(super) fn render(&self, name: TemplateName, values: &Value) -> String {
        let own = self.0.get(&name).and_then(|source| {
            let warn = |error: &String| tracing::warn!("a template for {name:?} failed: {error}");
            render(source, name.escape(), values).inspect_err(warn).ok()
        });
        own.unwrap_or_else(|| {
            render(name.built_in(), name.escape(), values).unwrap_or_else(|error| error)
        })
    }
}

pub(crate) fn render(source: &str, escape: Escape, values: &Value) -> Result<String, String> {
    if source.len() > MAX_SOURCE_BYTES {
        return Err("the template is larger than 256 KiB".to_owned());
    }
    match ENGINES[escape as usize].render_str(source, values.clone()) {
        Ok(text) if text.len() > MAX_OUTPUT_BYTES => {
            Err("the output is larger than 2 MiB".to_owned())
        }
        Ok(text) => Ok(text),
        Err(error) => {
            let detail = error.detail().map(|detail| format!(": {detail}")).unwrap_or_default();
            Err(format!("{}{detail}, on line {}", error.kind(), error.line().unwrap_or(1)))
        }
    }
}

impl TemplateName {
    pub(super) fn escape(self) -> Escape {
        match self {
            Self::AlertHtml | Self::ReportHtml => Escape::Html,
            _ => Escape::None,
        }
    }

    fn built_in(self) -> &'static str {
        match self {
            Self::AlertTitle | Self::ReportTitle => "{{ title }}",
            Self::AlertText => include_str!("../../templates/alert.txt"),
            Self::ReportText => include_str!("../../templates/report.txt"),
            Self::AlertHtml | Self::ReportHtml => include_str!("../../templates/email.html"),
        }
    }
}
