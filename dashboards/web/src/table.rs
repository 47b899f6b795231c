//! Tables, tiles and grids.

use std::fmt::Display;

use askama::Template;

use crate::{Badge, Line, Link};

/// On a narrow screen each row becomes a card, with the headings beside its cells.
#[derive(Template)]
#[template(path = "table.html")]
pub struct Table {
    headings: Vec<&'static str>,
    rows: Vec<Vec<Line>>,
}

/// The result of a query.
#[derive(Template)]
#[template(path = "rows.html")]
pub struct Rows {
    pub columns: Vec<String>,
    pub rows: Vec<Vec<Option<String>>>,
}

/// Names with their values.
#[derive(Default, Template)]
#[template(
    ext = "html",
    source = r#"<dl class="facts">{% for (name, value) in self.0 -%}
        <div><dt>{{ name }}</dt><dd>{{ value }}</dd></div>{% endfor %}</dl>"#
)]
pub struct Facts(Vec<(String, Line)>);

/// A prominent figure.
#[derive(Template)]
#[template(
    ext = "html",
    source = r#"<div class="tile"><div>{{ name }}</div><b>{{ value }}</b><div>{{ detail }}</div></div>"#
)]
pub struct Tile {
    name: &'static str,
    value: Line,
    detail: Line,
}

/// A grid of states, with a column per run and a row per task.
#[derive(Template)]
#[template(path = "grid.html")]
pub struct Grid {
    pub runs: Vec<Link>,
    pub counts: Vec<GridCounts>,
    pub rows: Vec<GridRow>,
}

/// For each run, a link to its tasks in one state, whose text is their number.
pub struct GridCounts {
    pub state: Badge,
    pub cells: Vec<Option<Link>>,
}

pub struct GridRow {
    pub name: Line,
    /// For each run, the state and a link to its details.
    pub cells: Vec<Option<(Badge, String)>>,
}

#[derive(Template)]
#[template(
    ext = "html",
    source = r#"<nav class="pager" aria-label="{{ crate::t("More") }}"><span class="muted">{{ place }}</span>
        {%- for link in links %}<a class="button" href="{{ crate::address(link.href) }}">{{ link.text }}</a>{% endfor %}</nav>"#
)]
pub struct Pager {
    pub place: String,
    pub links: Vec<Link>,
}

markup!(Table, Rows, Facts, Tile, Grid, Pager);

impl Table {
    /// `None` with no rows. A column that is empty throughout is left out.
    pub(crate) fn new<const COLUMNS: usize>(
        headings: [&'static str; COLUMNS],
        rows: impl IntoIterator<Item = [Line; COLUMNS]>,
    ) -> Option<Self> {
        let rows: Vec<_> = rows.into_iter().collect();
        let is_used: [bool; COLUMNS] =
            std::array::from_fn(|column| rows.iter().any(|row| !row[column].is_empty()));
        fn used<T>(cells: impl IntoIterator<Item = T>, is_used: &[bool]) -> Vec<T> {
            cells.into_iter().zip(is_used).filter(|entry| *entry.1).map(|entry| entry.0).collect()
        }
        let rows: Vec<_> = rows.into_iter().map(|row| used(row, &is_used)).collect();
        (!rows.is_empty()).then(|| Self { headings: used(headings, &is_used), rows })
    }
}

impl Facts {
    /// An empty value is left out.
    pub fn with(mut self, name: impl Display, value: impl Into<Line>) -> Self {
        let value = value.into();
        self.0.extend((!value.is_empty()).then(|| (name.to_string(), value)));
        self
    }
}

impl Tile {
    pub fn new(name: &'static str, value: impl Into<Line>, detail: impl Into<Line>) -> Self {
        Self { name, value: value.into(), detail: detail.into() }
    }
}

impl Grid {
    /// Returns the legend: each distinct state in the grid.
    fn key(&self) -> Vec<&Badge> {
        let mut key = Vec::<&Badge>::new();
        for (badge, _) in self.rows.iter().flat_map(|row| &row.cells).flatten() {
            if key.iter().all(|known| known.text != badge.text) {
                key.push(badge);
            }
        }
        key
    }
}
