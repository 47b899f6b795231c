//! A run of text with its links, times, states and buttons.

use std::fmt::Display;

use askama::Template;

#[derive(Clone, Default, Template)]
#[template(path = "line.html")]
pub struct Line(pub Vec<Span>);

#[derive(Clone)]
pub enum Span {
    Text(String),
    Muted(String),
    Strong(String),
    Code(String),
    Link(Link),
    /// A link that looks like a button.
    Button(Link),
    Time(Time),
    Badge(Badge),
    /// A badge that leads to a path of this service.
    BadgeLink(Badge, String),
    /// Another component, such as a button with its dialog.
    Rendered(Rendered),
    /// Smaller text on its own line.
    Below(Line),
}

/// The output of a template. Only this crate can make one, so it holds no unescaped text.
#[derive(Clone, Template)]
#[template(ext = "html", source = "{{ self.0|safe }}")]
pub struct Rendered(pub(crate) String);

#[derive(Clone)]
pub struct Link {
    pub text: String,
    /// A path of this service.
    pub href: String,
}

#[derive(Clone, Template)]
#[template(
    ext = "html",
    source = r#"<time datetime="{{ exact }}" title="{{ exact }}">{{ text }} <small>{{ zone }}</small></time>"#
)]
pub struct Time {
    pub text: String,
    pub zone: String,
    /// In RFC 3339.
    pub exact: String,
}

/// A state: a colour, a shape and a word.
#[derive(Clone, Template)]
#[template(
    ext = "html",
    source = r#"<span class="badge {{ tone.word() }}">{{ tone }}{{ text }}</span>"#
)]
pub struct Badge {
    pub tone: Tone,
    pub text: String,
}

/// A status colour, rendered as its icon.
#[derive(Clone, Copy, PartialEq, Eq, Template)]
#[template(
    ext = "html",
    source = r##"<svg class="icon" aria-hidden="true"><use href="#{{ self.word() }}"/></svg>"##
)]
pub enum Tone {
    Good,
    Warning,
    Bad,
    Blocked,
    Busy,
    Idle,
    Off,
}

markup!(Line, Time, Badge, Tone, Rendered);

impl Tone {
    pub fn badge(self, text: impl Display) -> Badge {
        Badge { tone: self, text: text.to_string() }
    }

    pub(crate) fn word(&self) -> &'static str {
        match self {
            Self::Good => "good",
            Self::Warning => "warning",
            Self::Bad => "bad",
            Self::Blocked => "blocked",
            Self::Busy => "busy",
            Self::Idle => "idle",
            Self::Off => "off",
        }
    }
}

impl Link {
    pub fn new(text: impl Display, href: impl Into<String>) -> Self {
        Self { text: text.to_string(), href: href.into() }
    }
}

impl Line {
    pub fn and(mut self, more: impl Into<Self>) -> Self {
        self.0.extend(more.into().0);
        self
    }

    pub fn below(self, more: impl Into<Self>) -> Self {
        let more = more.into();
        if more.is_empty() { self } else { self.and(Span::Below(more)) }
    }

    /// Joins the non-empty parts with `separator`.
    pub fn joined<T: Into<Self>>(parts: impl IntoIterator<Item = T>, separator: &str) -> Self {
        let parts = parts.into_iter().map(Into::into).filter(|part: &Self| !part.is_empty());
        parts.reduce(|all, part| all.and(separator).and(part)).unwrap_or_default()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// A [`Line`] of anything that converts to one.
#[macro_export]
macro_rules! spans {
    ($($part:expr),* $(,)?) => { $crate::Line::default()$(.and($part))* };
}

impl From<Span> for Line {
    fn from(span: Span) -> Self {
        Self(vec![span])
    }
}

impl From<String> for Line {
    fn from(text: String) -> Self {
        if text.is_empty() { Self::default() } else { Span::Text(text).into() }
    }
}

impl From<&str> for Line {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl From<Link> for Line {
    fn from(link: Link) -> Self {
        Span::Link(link).into()
    }
}

impl From<Time> for Line {
    fn from(time: Time) -> Self {
        Span::Time(time).into()
    }
}

impl From<Badge> for Line {
    fn from(badge: Badge) -> Self {
        Span::Badge(badge).into()
    }
}

impl<T: Into<Self>> From<Option<T>> for Line {
    fn from(part: Option<T>) -> Self {
        part.map(Into::into).unwrap_or_default()
    }
}
