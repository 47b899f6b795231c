//! A page, its sections, and the blocks that fill them.

use std::fmt::Display;

use askama::Template;
use landfall_alerting::Language;

use crate::assets::VERSION;
use crate::catalogue::SCRIPT_TEXTS;
use crate::{
    Badge, Chart, Diff, Editor, Facts, Field, Filter, Form, Graph, Grid, Line, Link, Pager,
    Problems, Rows, SlaCard, Span, Table, Tile, Timeline, Tone, address, language, t,
};

#[derive(Default, Template)]
#[template(path = "page.html")]
pub struct Page {
    /// `None` on the login page.
    pub visitor: Option<Visitor>,
    pub tab: Option<Tab>,
    pub title: String,
    /// The breadcrumbs.
    pub trail: Vec<Link>,
    pub state: Option<Badge>,
    pub subtitle: Line,
    pub actions: Line,
    /// Links to sibling pages, each with whether it is the current page.
    pub siblings: Vec<(Link, bool)>,
    pub sections: Vec<Section>,
}

pub struct Visitor {
    pub name: String,
    pub csrf_token: String,
    /// The project's time zone, used for all times.
    pub zone: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tab {
    Tonight,
    Tables,
    Workflows,
    Releases,
    Alerts,
    Capacity,
    Review,
    Accuracy,
    Access,
}

/// Sections without a page around them, for a script to put into one.
#[derive(Template)]
#[template(ext = "html", source = "{% for section in self.0 %}{{ section }}{% endfor %}")]
pub struct Fragment(pub Vec<Section>);

/// The unit that a page replaces when it refreshes.
#[derive(Default, Template)]
#[template(path = "section.html")]
pub struct Section {
    id: String,
    title: String,
    note: Line,
    is_half: bool,
    is_settled: bool,
    bars_submit: bool,
    /// If set, the section is replaced only when this changes, so a script may add to it.
    version: Option<String>,
    blocks: Vec<Block>,
}

pub enum Block {
    Text(Line),
    Heading(String),
    /// Advice shown when there is no content.
    Empty(Line),
    Notice(Notice),
    Tiles(Vec<Tile>),
    Facts(Facts),
    Table(Table),
    Rows(Rows),
    Grid(Grid),
    Pager(Pager),
    Slas(Vec<SlaCard>),
    Timeline(Timeline),
    Chart(Chart),
    Graph(Graph),
    Log(Log),
    Diff(Diff),
    Problems(Problems),
    Filter(Filter),
    Form(Box<Form>),
    Editor(Box<Editor>),
    /// The URL of a slow [`Fragment`], and the text to show while it loads.
    Later(Link),
}

pub struct Notice {
    pub tone: Tone,
    pub headline: String,
    pub detail: Line,
}

/// Preformatted program output.
#[derive(Default)]
pub struct Log {
    pub text: String,
    /// A last line that later output replaces.
    pub unfinished: String,
    /// The URL and offset from which to read more output.
    pub follow: Option<(String, u64)>,
}

markup!(Section);

impl Page {
    pub fn new(tab: Tab, title: impl Display) -> Self {
        Self { tab: Some(tab), title: title.to_string(), ..Self::default() }
    }

    pub fn with(mut self, section: impl Into<Option<Section>>) -> Self {
        self.sections.extend(section.into());
        self
    }

    fn assets(&self) -> String {
        address(&format!("/assets/{}", *VERSION))
    }

    fn is_chinese(&self) -> bool {
        language() == Language::Chinese
    }

    fn footer(&self, zone: &str) -> String {
        t!("Times are in {zone}. This page updates by itself.", zone)
    }

    fn tabs(&self) -> impl Iterator<Item = (&'static str, &'static str, bool)> {
        let tabs = [
            (Tab::Tonight, t("Tonight"), "/"),
            (Tab::Tables, t("Tables"), "/tables"),
            (Tab::Workflows, t("Workflows"), "/workflows"),
            (Tab::Alerts, t("Alerts"), "/alerts"),
            (Tab::Capacity, t("Capacity"), "/capacity"),
            (Tab::Review, t("Review"), "/review"),
            (Tab::Accuracy, t("Accuracy"), "/accuracy"),
            (Tab::Releases, t("Releases"), "/releases"),
            (Tab::Access, t("Access"), "/access/tokens"),
        ];
        tabs.into_iter().map(|(tab, name, href)| (name, href, self.tab == Some(tab)))
    }
}

impl Section {
    /// The fields that narrow a page's list. `None` if there are none.
    pub fn filter(fields: impl IntoIterator<Item = Field>) -> Option<Self> {
        let fields = Vec::from_iter(fields);
        (!fields.is_empty()).then(|| Self::new("filter", "").with(Block::Filter(Filter(fields))))
    }

    /// `id` is unique in its page. A section with a title is drawn as a card.
    pub fn new(id: impl Into<String>, title: impl Display) -> Self {
        Self { id: id.into(), title: title.to_string(), ..Self::default() }
    }

    pub fn with(mut self, block: impl Into<Option<Block>>) -> Self {
        self.blocks.extend(block.into());
        self
    }

    pub fn with_all(mut self, blocks: impl IntoIterator<Item = Block>) -> Self {
        self.blocks.extend(blocks);
        self
    }

    /// Sets a note beside the title.
    pub fn note(self, note: impl Into<Line>) -> Self {
        Self { note: note.into(), ..self }
    }

    /// Makes the section half width, if there is room.
    pub fn half(self) -> Self {
        Self { is_half: true, ..self }
    }

    /// Marks the section as final, so that its fragment is not fetched again.
    pub fn settled(self) -> Self {
        Self { is_settled: true, ..self }
    }

    /// In a form's preview: the form cannot be sent, since it would do nothing or be refused.
    pub fn barring_submit_if(self, bars_submit: bool) -> Self {
        Self { bars_submit, ..self }
    }

    pub fn version(self, version: impl Display) -> Self {
        Self { version: Some(version.to_string()), ..self }
    }

    /// `None` if it has no blocks.
    pub fn non_empty(self) -> Option<Self> {
        (!self.blocks.is_empty()).then_some(self)
    }
}

impl Form {
    pub fn block(self) -> Block {
        Block::Form(Box::new(self))
    }
}

impl Block {
    /// `None` with no rows.
    pub fn table<const COLUMNS: usize>(
        headings: [&'static str; COLUMNS],
        rows: impl IntoIterator<Item = [Line; COLUMNS]>,
    ) -> Option<Self> {
        Table::new(headings, rows).map(Self::Table)
    }

    /// A table or, with no rows, the advice in `otherwise`.
    pub fn table_or<const COLUMNS: usize>(
        headings: [&'static str; COLUMNS],
        rows: impl IntoIterator<Item = [Line; COLUMNS]>,
        otherwise: impl Into<Line>,
    ) -> Self {
        Self::table(headings, rows).unwrap_or_else(|| Self::empty(otherwise))
    }

    /// `None` if there is no other page to link to.
    pub fn pager(place: impl Display, links: [Option<Link>; 2]) -> Option<Self> {
        let links: Vec<_> = links.into_iter().flatten().collect();
        (!links.is_empty()).then(|| Self::Pager(Pager { place: place.to_string(), links }))
    }

    pub fn empty(advice: impl Into<Line>) -> Self {
        Self::Empty(advice.into())
    }

    pub fn notice(tone: Tone, headline: impl Display, detail: impl Into<Line>) -> Self {
        Self::Notice(Notice { tone, headline: headline.to_string(), detail: detail.into() })
    }

    pub fn aside(text: impl Display) -> Self {
        Self::Text(Span::Muted(text.to_string()).into())
    }

    pub fn preformatted(text: String) -> Self {
        Self::Log(Log { text, ..Log::default() })
    }
}
