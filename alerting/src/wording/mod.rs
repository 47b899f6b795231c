//! Puts a message into words for one reader, at a size that a channel takes.
//!
//! Text templates give plain text. Each channel escapes all of it and adds its own markup, so
//! neither a log line nor a template can mention anyone or break a message.

mod notice;
mod page;
mod templates;
mod view;
mod words;

use minijinja::Value;
use minijinja::value::Serde;
use serde::Serialize;

pub use self::page::LinkPage;
pub(crate) use self::templates::{Escape, render, sample};
pub use self::templates::{TemplateName, Templates};
pub(crate) use self::view::{Reader, one_line, shortened};
use self::view::{View, plain_lines};
pub use self::words::Language;
use crate::{Content, Message, Tone, Undelivered};

/// How many alerts, or rows of a report's section, a chat message lists at most.
const MOST_IN_CHAT: usize = 12;
const LONGEST_TITLE: usize = 250;

pub(crate) struct Wording<'a> {
    pub message: &'a Message,
    pub reader: Reader<'a>,
    pub templates: &'a Templates,
    pub acknowledge_link: Option<String>,
}

/// A message as plain text, in the parts that channels mark up differently.
#[derive(Clone, Debug)]
pub(crate) struct Text {
    pub title: String,
    pub body: String,
    /// Says how much was left out. It survives any cut.
    pub more: Option<String>,
    /// Each label, with its address.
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

impl Wording<'_> {
    /// The message with at most this many alerts, or rows in each section.
    pub fn text(&self, most: usize) -> Text {
        let (view, values) = self.values(most);
        let [title, text, _] = self.template_names();
        let language = self.reader.language;
        let links = [("open", &view.link), ("acknowledge", &self.acknowledge_link)].into_iter();
        let title = one_line(&self.templates.render(title, &values));
        Text {
            title: shortened(if title.is_empty() { &view.title } else { &title }, LONGEST_TITLE),
            body: plain_lines(self.templates.render(text, &values).trim()),
            more: (view.omitted > 0).then(|| language.phrase("more", &[&view.omitted.to_string()])),
            links: links.filter_map(|(it, url)| Some((language.word(it), url.clone()?))).collect(),
            tone: view.tone,
        }
    }

    pub fn html(&self, most: usize) -> String {
        plain_lines(&self.templates.render(self.template_names()[2], &self.values(most).1))
    }

    /// What `build` makes of the longest text that `fits`. Whole alerts go first, then characters.
    pub fn fit<T>(&self, build: impl Fn(&Text) -> T, fits: impl Fn(&T) -> bool) -> T {
        let mut text = self.text(MOST_IN_CHAT);
        for most in [6, 3, 1] {
            if !fits(&build(&text)) {
                text = self.text(most);
            }
        }
        let mut length = text.body.chars().count();
        loop {
            let built = build(&text);
            if fits(&built) || length == 0 {
                return built;
            }
            length = length * 9 / 10;
            text.body = shortened(&text.body, length);
            text.title = shortened(&text.title, length.max(40));
        }
    }

    fn values(&self, most: usize) -> (View, Value) {
        let Reader { language, zone, .. } = self.reader;
        let mut view = match &self.message.content {
            Content::Alerts(notice) => self.reader.notice(notice, most),
            Content::Report(report) => self.reader.report(report, most),
        };
        if let Some(Undelivered { to, channel, error }) = &self.message.undelivered {
            view.notes.insert(0, language.phrase("note_undelivered", &[to.name(), channel, error]));
        }
        let words = Words {
            colon: language.word("colon"),
            open: language.word("open"),
            acknowledge: language.word("acknowledge"),
            more: language.phrase("more", &[&view.omitted.to_string()]),
            zone: language.phrase("zone", &[zone.iana_name().unwrap_or("UTC")]),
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

impl Text {
    /// The body, and the count of what is left out.
    pub fn lines(&self) -> impl Iterator<Item = &str> {
        self.body.lines().chain(self.more.as_deref())
    }

    /// All but the title, for a channel with no markup.
    pub fn plain(&self) -> String {
        let links = self.links.iter().map(|(label, url)| format!("\n{label}: {url}"));
        let lines = self.lines().collect::<Vec<_>>().join("\n");
        if self.links.is_empty() { lines } else { format!("{lines}\n{}", String::from_iter(links)) }
    }
}
