//! How the built-in pages look: view models go in, and HTML comes out.
//!
//! A [`Page`] is a list of sections, and a section a list of [`Block`]s. Every string is escaped
//! by the template that shows it, and no template has an inline script or style, so the pages
//! work under [`POLICY`].

/// Lets a template's output be put inside another's. Nothing else is ever left unescaped.
macro_rules! markup {
    ($($name:ty),*) => {$(impl askama::filters::HtmlSafe for $name {})*};
}

mod assets;
mod catalogue;
mod chart;
mod editor;
mod form;
mod graph;
mod line;

mod page;
mod table;
mod track;
mod visit;

pub use assets::{Asset, asset};
pub use catalogue::{counted, fill, fill_line, localized, message, schedule, t, word};
pub use chart::{Axis, Chart, Layer, Point, Shape};
pub use editor::{Diff, Editor, EditorFile, Problem, Problems};
pub use form::{Action, Field, Filter, Form, Input, Then};
pub use graph::{Graph, Node};
pub use line::{Badge, Line, Link, Rendered, Span, Time, Tone};

pub use page::{Block, Fragment, Log, Notice, Page, Section, Tab, Visitor};
pub use table::{Facts, Grid, GridCounts, GridRow, Pager, Rows, Table, Tile};
pub use track::{Lane, Mark, Paint, SlaCard, Timeline, Track};
pub use visit::{Visit, address, language};

/// The `Content-Security-Policy` of every page.
pub const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
