//! Fills the templates with one message's values, and shortens the result until it fits.

use jiff::tz::TimeZone;
use landfall_model::time::Moment;
use minijinja::Value;
use minijinja::value::Serde;
use serde::Serialize;

use super::templates::{TemplateName, Templates, render};
use super::view::{ReaderContext, View, one_line, plain_lines, truncated};
use crate::{
    Addressee, Cell, Content, Language, Localize as _, Message, Notification, Report, ReportKind,
    Row, Section, Term, Tone, Undelivered, catalogue,
};

/// How many alerts, or rows of a report's section, a chat message lists at most.
const MAX_CHAT_ITEMS: usize = 12;
const MAX_TITLE_CHARS: usize = 250;

pub(crate) struct MessageRenderer<'a> {
    pub message: &'a Message,
    pub reader: ReaderContext<'a>,
    pub templates: &'a Templates,
    pub acknowledge_link: Option<String>,
}

/// A message as plain text, in the parts that channels mark up differently.
#[derive(Clone, Debug)]
pub(crate) struct PlainMessage {
    pub title: String,
    pub body: String,
    /// The count of omitted items. Never truncated.
    pub more: Option<String>,
    /// `(label, URL)` pairs.
    pub links: Vec<(String, String)>,
    pub tone: Tone,
}

#[derive(Serialize)]
struct Values<'a> {
    #[serde(flatten)]
    view: &'a View,
    language: Language,
    acknowledge_link: Option<&'a str>,
    words: Words,
}

#[derive(Serialize)]
struct Words {
    colon: String,
    open: String,
    acknowledge: String,
    more: String,
    zone: String,
}

impl MessageRenderer<'_> {
    /// The message with at most this many alerts, or rows in each section.
    pub fn text(&self, limit: usize) -> PlainMessage {
        let (view, values) = self.values(limit);
        let [title, text, _] = self.template_names();
        let language = self.reader.language;
        let links =
            [(catalogue::open(), &view.link), (catalogue::acknowledge(), &self.acknowledge_link)]
                .into_iter();
        let title = one_line(&self.templates.render(title, &values));
        PlainMessage {
            title: truncated(if title.is_empty() { &view.title } else { &title }, MAX_TITLE_CHARS),
            body: plain_lines(self.templates.render(text, &values).trim()),
            more: (view.omitted > 0).then(|| catalogue::more(&view.omitted).localize(language)),
            links: links
                .filter_map(|(label, url)| Some((label.localize(language), url.clone()?)))
                .collect(),
            tone: view.tone,
        }
    }

    pub fn html(&self, limit: usize) -> String {
        plain_lines(&self.templates.render(self.template_names()[2], &self.values(limit).1))
    }

    /// Returns `build` of the longest text that `fits`. Drops whole alerts first, then characters.
    pub fn fit<T>(&self, build: impl Fn(&PlainMessage) -> T, fits: impl Fn(&T) -> bool) -> T {
        let mut text = self.text(MAX_CHAT_ITEMS);
        for limit in [6, 3, 1] {
            if !fits(&build(&text)) {
                text = self.text(limit);
            }
        }
        let mut length = text.body.chars().count();
        loop {
            let built = build(&text);
            if fits(&built) || length == 0 {
                return built;
            }
            length = length * 9 / 10;
            text.body = truncated(&text.body, length);
            text.title = truncated(&text.title, length.max(40));
        }
    }

    fn values(&self, limit: usize) -> (View, Value) {
        let ReaderContext { language, zone, .. } = self.reader;
        let mut view = match &self.message.content {
            Content::Alerts(notification) => self.reader.notification(notification, limit),
            Content::Report(report) => self.reader.report(report, limit),
        };
        if let Some(Undelivered { to, channel, error }) = &self.message.undelivered {
            view.notes.insert(
                0,
                catalogue::note_undelivered(&to.name(), channel, error).localize(language),
            );
        }
        let words = Words {
            colon: catalogue::colon().localize(language),
            open: catalogue::open().localize(language),
            acknowledge: catalogue::acknowledge().localize(language),
            more: catalogue::more(&view.omitted).localize(language),
            zone: catalogue::times_are_in(&zone.iana_name().unwrap_or("UTC")).localize(language),
        };
        let acknowledge_link = self.acknowledge_link.as_deref();
        let values = Serde(Values { view: &view, language, acknowledge_link, words }).into();
        (view, values)
    }

    fn template_names(&self) -> [TemplateName; 3] {
        use TemplateName::*;
        match self.message.content {
            Content::Alerts(_) => [AlertTitle, AlertText, AlertHtml],
            Content::Report(_) => [ReportTitle, ReportText, ReportHtml],
        }
    }
}

impl PlainMessage {
    /// The body, and the count of what is left out.
    pub fn lines(&self) -> impl Iterator<Item = &str> {
        self.body.lines().chain(self.more.as_deref())
    }

    /// Returns the body and links, for a channel with no markup.
    pub fn plain(&self) -> String {
        let links = self.links.iter().map(|(label, url)| format!("\n{label}: {url}"));
        let lines = self.lines().collect::<Vec<_>>().join("\n");
        if self.links.is_empty() { lines } else { format!("{lines}\n{}", String::from_iter(links)) }
    }
}

impl Templates {
    /// Sets a template if it renders a sample message. The error says what is wrong with it.
    pub fn set(&mut self, name: TemplateName, source: String) -> Result<(), String> {
        let notification = Notification::test(Addressee::Owner("example".to_owned()), Moment(0));
        let content = if name < TemplateName::ReportTitle {
            Content::Alerts(notification)
        } else {
            let row = Row::new("example", Tone::Good).with(Term::Deadline, Cell::Time(Moment(0)));
            let (kind, sections) = (ReportKind::Digest, vec![Section::new(Term::Slas, vec![row])]);
            Content::Report(Report {
                kind,
                key: notification.key,
                to: notification.to,
                sections,
                link: None,
            })
        };
        for language in [Language::English, Language::Chinese] {
            let values = sample(&content.clone().into(), language, |renderer| renderer.values(1).1);
            render(&source, name.escape(), &values)?;
        }
        self.0.insert(name, source);
        Ok(())
    }
}

/// Renders a message with the built-in templates, as sample values for another template.
pub(crate) fn sample<T>(
    message: &Message,
    language: Language,
    take: impl FnOnce(&MessageRenderer<'_>) -> T,
) -> T {
    let reader = ReaderContext {
        language,
        zone: &TimeZone::UTC,
        now: Moment(0),
        url: Some("http://localhost"),
    };
    let (templates, acknowledge_link) = (&Templates::default(), reader.link(Some("/ack/sample")));
    take(&MessageRenderer { message, reader, templates, acknowledge_link })
}
