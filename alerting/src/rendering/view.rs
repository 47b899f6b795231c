//! The template context of a message, and value formatting for one reader.

use jiff::tz::TimeZone;
use landfall_model::time::Moment;
use reqwest::Url;
use serde::Serialize;

use crate::{
    Cell, Labels, Language, Localize as _, Report, ReportKind, Term, Text, Tone, catalogue,
};

#[derive(Debug, Serialize)]
pub(crate) struct View {
    /// `alerts`, `digest` or `weekly`.
    pub kind: &'static str,
    pub title: String,
    pub tone: Tone,
    /// Notes on why the reader receives the message.
    pub notes: Vec<String>,
    pub sections: Vec<Part>,
    /// How many alerts or rows are left out.
    pub omitted: usize,
    pub link: Option<String>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Part {
    pub heading: Option<String>,
    pub items: Vec<Item>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Item {
    pub title: String,
    pub tone: Tone,
    /// Whether only the title is shown.
    pub brief: bool,
    pub summary: Option<String>,
    pub facts: Vec<Fact>,
    pub log: Option<String>,
    pub link: Option<String>,
    pub labels: Labels,
    pub annotations: Labels,
}

#[derive(Debug, Serialize)]
pub(crate) struct Fact {
    pub name: String,
    pub label: String,
    pub value: String,
}

/// The reader for whom a message is rendered, and the time.
#[derive(Clone, Copy)]
pub(crate) struct ReaderContext<'a> {
    pub language: Language,
    pub zone: &'a TimeZone,
    pub now: Moment,
    /// This service's address.
    pub url: Option<&'a str>,
}

impl ReaderContext<'_> {
    pub fn report(&self, report: &Report, max_rows: usize) -> View {
        let (kind, heading) = match report.kind {
            ReportKind::Digest => ("digest", catalogue::digest_title(&report.to.name())),
            ReportKind::Weekly => ("weekly", catalogue::weekly_title(&report.to.name())),
        };
        let sections = report.sections.iter().filter(|section| !section.rows.is_empty());
        let parts = sections.clone().map(|section| {
            let items = section.rows.iter().take(max_rows).map(|row| Item {
                title: one_line(&row.title),
                tone: row.tone,
                brief: false,
                summary: None,
                facts: row
                    .cells
                    .iter()
                    .map(|(name, cell)| self.fact(name, self.cell(cell)))
                    .collect(),
                log: None,
                link: self.link(row.link.as_deref()),
                labels: Labels::new(),
                annotations: Labels::new(),
            });
            Part {
                heading: Some(self.localize(Term::text_of(&section.name))),
                items: items.collect(),
            }
        });
        let tones = sections.clone().flat_map(|section| &section.rows).map(|row| row.tone);
        View {
            kind,
            title: self.localize(catalogue::aside(&heading, &self.date(self.now))),
            tone: tones.max().unwrap_or(Tone::Neutral),
            notes: Vec::new(),
            sections: parts.collect(),
            omitted: sections.map(|section| section.rows.len().saturating_sub(max_rows)).sum(),
            link: self.link(report.link.as_deref().or(Some("/"))),
        }
    }

    pub fn localize(&self, text: Text) -> String {
        text.localize(self.language)
    }

    pub fn fact(&self, name: &str, value: String) -> Fact {
        Fact {
            name: name.to_owned(),
            label: self.localize(Term::text_of(name)),
            value: one_line(&value),
        }
    }

    pub fn cell(&self, cell: &Cell) -> String {
        match *cell {
            Cell::Text(ref text) => text.clone(),
            Cell::Word(ref word) => self.localize(Term::text_of(word)),
            Cell::Time(time) => self.time(time),
            Cell::Range(from, to) if from.date(self.zone) == to.date(self.zone) => {
                self.localize(catalogue::between(&self.time(from), &self.clock(to)))
            }
            Cell::Range(from, to) => {
                self.localize(catalogue::between(&self.time(from), &self.time(to)))
            }
            Cell::Length(length) => self.localize(catalogue::length(length)),
            Cell::Share(share) if !share.is_finite() => "–".to_owned(),
            // Never round to 0% or 100%.
            Cell::Share(share) if share > 0.99 && share < 1.0 => ">99%".to_owned(),
            Cell::Share(share) if share > 0.0 && share < 0.01 => "<1%".to_owned(),
            Cell::Share(share) => format!("{:.0}%", share * 100.0),
            Cell::Count(count) => count.to_string(),
        }
    }

    /// Formats a time, with the date unless it is today for the reader.
    pub fn time(&self, time: Moment) -> String {
        match time.date(self.zone) == self.now.date(self.zone) {
            true => self.clock(time),
            false => format!("{} {}", self.date(time), self.clock(time)),
        }
    }

    fn clock(&self, time: Moment) -> String {
        self.zone.to_datetime(time.timestamp()).strftime("%H:%M").to_string()
    }

    fn date(&self, time: Moment) -> String {
        time.date(self.zone).strftime(&self.localize(catalogue::date_format())).to_string()
    }

    /// Returns an absolute URL, escaping characters that would end a link in a channel's markup.
    pub fn link(&self, link: Option<&str>) -> Option<String> {
        let url = match link? {
            path if path.starts_with('/') => Url::parse(&format!("{}{path}", self.url?)),
            address => Url::parse(address),
        };
        let url = url.ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
        let link = url.as_str().replace('(', "%28").replace(')', "%29").replace('|', "%7C");
        (link.len() <= 600).then_some(link)
    }
}

/// Collapses text to one line with no control characters.
pub(crate) fn one_line(text: &str) -> String {
    let words = text.split(|character: char| character.is_control() || character == ' ');
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}

/// Replaces all control characters except line feeds.
pub(crate) fn plain_lines(text: &str) -> String {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    text.replace(|character: char| character.is_control() && character != '\n', " ")
}

/// Truncates to `limit` characters, ending with an ellipsis if shortened.
pub(crate) fn truncated(text: &str, limit: usize) -> String {
    match text.chars().nth(limit) {
        Some(_) => text.chars().take(limit.saturating_sub(1)).chain(['…']).collect(),
        None => text.to_owned(),
    }
}
