//! Forms. A script sends their fields as JSON, with the session's CSRF token.

use std::fmt::Display;

use askama::Template;

use crate::{Line, Rendered, Span};

#[derive(Clone, Template)]
#[template(path = "form.html")]
pub struct Form {
    method: &'static str,
    url: String,
    /// A JSON object, to which the fields are added.
    fixed: Option<String>,
    explanation: Line,
    fields: Vec<Field>,
    submit: String,
    is_dangerous: bool,
    /// The URL that returns a preview fragment for the same request.
    preview: Option<String>,
    then: Then,
    is_in_dialog: bool,
}

/// What happens after a successful request.
#[derive(Clone)]
pub enum Then {
    Refresh,
    /// Go to this URL. `{key}` and `{key.inner}` are replaced with values from the reply.
    Go(String),
    /// The reply is a fragment, and is shown below the form.
    Show,
    /// Show and keep refreshing the fragment at this URL, a template as in `Go`.
    Watch(String),
    /// Open the form's URL with the fields as its query, instead of posting them.
    Open,
    /// The reply's `secret` is shown.
    Reveal,
}

/// A button that opens a form.
#[derive(Clone, Template)]
#[template(
    ext = "html",
    source = r#"<button type="button" data-opens{% if is_primary %} class="primary"{% endif %}>{{ button }}</button>
        {#- #}<dialog aria-label="{{ title }}"><h2>{{ title }}</h2>{{ form }}</dialog>"#
)]
pub struct Action {
    button: &'static str,
    title: String,
    is_primary: bool,
    form: Form,
}

#[derive(Clone, Template)]
#[template(path = "field.html")]
pub struct Field {
    pub name: &'static str,
    label: &'static str,
    input: Input,
    value: String,
    hint: &'static str,
    is_required: bool,
}

/// A field's input type. Empty fields are not sent.
#[derive(Clone)]
pub enum Input {
    Text,
    /// Free text with suggestions. The field's name must be unique on the page.
    Suggested(Vec<String>),
    Number,
    Date,
    UserName,
    Password,
    NewPassword,
    /// Sent as true or false. It starts ticked if it has a value.
    Checkbox,
    /// Values with their labels.
    Choice(Vec<(String, String)>),
    /// Sent as a list of its lines.
    Lines,
    /// Lines of `name=value`, sent as an object.
    Pairs,
}

/// A form that filters the current page through its query string.
#[derive(Template)]
#[template(
    ext = "html",
    source = r#"<form class="filter" autocomplete="off">{% for field in self.0 %}{{ field }}{% endfor %}<button>{{ crate::t("Filter") }}</button></form>"#
)]
pub struct Filter(pub Vec<Field>);

markup!(Form, Action, Field, Filter);

impl Form {
    pub fn new(method: &'static str, url: impl Into<String>, submit: impl Display) -> Self {
        Self {
            method,
            url: url.into(),
            fixed: None,
            explanation: Line::default(),
            fields: Vec::new(),
            submit: submit.to_string(),
            is_dangerous: false,
            preview: None,
            then: Then::Refresh,
            is_in_dialog: false,
        }
    }

    pub fn post(url: impl Into<String>, submit: impl Display) -> Self {
        Self::new("POST", url, submit)
    }

    pub fn delete(url: impl Into<String>, submit: &'static str) -> Self {
        Self::new("DELETE", url, submit)
    }

    pub fn fixed(self, json: impl Display) -> Self {
        Self { fixed: Some(json.to_string()), ..self }
    }

    pub fn explain(self, explanation: impl Into<Line>) -> Self {
        Self { explanation: explanation.into(), ..self }
    }

    pub fn with(mut self, field: impl Into<Option<Field>>) -> Self {
        self.fields.extend(field.into());
        self
    }

    pub fn dangerous(self) -> Self {
        Self { is_dangerous: true, ..self }
    }

    pub fn with_preview(self, url: impl Into<String>) -> Self {
        Self { preview: Some(url.into()), ..self }
    }

    pub fn then(self, then: Then) -> Self {
        Self { then, ..self }
    }

    /// Puts the form in a dialog that a button opens.
    pub fn in_dialog(self, button: &'static str, title: impl Display) -> Action {
        let form = Self { is_in_dialog: true, ..self };
        Action { button, title: title.to_string(), is_primary: false, form }
    }
}

impl Action {
    pub fn primary(self) -> Self {
        Self { is_primary: true, ..self }
    }
}

impl From<Action> for Line {
    fn from(action: Action) -> Self {
        Span::Rendered(Rendered(action.to_string())).into()
    }
}

impl Field {
    pub fn new(name: &'static str, label: &'static str, input: Input) -> Self {
        Self { name, label, input, value: String::new(), hint: "", is_required: false }
    }

    pub fn text(name: &'static str, label: &'static str) -> Self {
        Self::new(name, label, Input::Text)
    }

    pub fn checkbox(name: &'static str, label: &'static str) -> Self {
        Self::new(name, label, Input::Checkbox)
    }

    pub fn choice<V: Display, L: Display>(
        name: &'static str,
        label: &'static str,
        options: impl IntoIterator<Item = (V, L)>,
    ) -> Self {
        let options =
            options.into_iter().map(|option| (option.0.to_string(), option.1.to_string()));
        Self::new(name, label, Input::Choice(options.collect()))
    }

    pub fn value(self, value: impl Display) -> Self {
        Self { value: value.to_string(), ..self }
    }

    pub fn hint(self, hint: &'static str) -> Self {
        Self { hint, ..self }
    }

    pub fn required(self) -> Self {
        Self { is_required: true, ..self }
    }

    /// Returns the input's `type` and `autocomplete` attributes.
    fn kind(&self) -> (&'static str, &'static str) {
        match self.input {
            Input::Number => ("number", "off"),
            Input::Date => ("date", "off"),
            Input::UserName => ("text", "username"),
            Input::Password => ("password", "current-password"),
            Input::NewPassword => ("password", "new-password"),
            _ => ("text", "off"),
        }
    }

    fn holds(&self, value: &str) -> bool {
        self.value == value
    }
}
