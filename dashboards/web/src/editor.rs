//! The editor, and what it shows of a draft: its problems and its diff.

use askama::Template;

use crate::{Line, Tone};

#[derive(Template)]
#[template(path = "editor.html")]
pub struct Editor {
    /// The release that the files are from.
    pub base: i64,
    pub files: Vec<EditorFile>,
    /// The workflow to draw and test until an edit affects one.
    pub workflow: String,
}

pub struct EditorFile {
    pub path: String,
    pub text: String,
    pub is_new: bool,
}

#[derive(Template)]
#[template(path = "problems.html")]
pub struct Problems {
    pub verdict: Line,
    pub all: Vec<Problem>,
    pub needs_merge: bool,
    /// Whether the verdict may change by itself, so that the editor should ask again.
    pub may_pass: bool,
}

pub struct Problem {
    pub is_error: bool,
    pub file: String,
    pub line: Option<u32>,
    pub column: Option<u32>,
    pub message: String,
    pub hint: Option<String>,
}

/// A unified diff.
#[derive(Template)]
#[template(
    ext = "html",
    source = r#"<pre class="diff" tabindex="0">{% for (kind, line) in self.lines() -%}
        <span class="{{ kind }}">{{ line }}</span>{% endfor %}</pre>"#
)]
pub struct Diff(pub String);

markup!(Editor, Problems, Diff);

impl Problem {
    fn tone(&self) -> Tone {
        if self.is_error { Tone::Bad } else { Tone::Warning }
    }
}

impl Diff {
    fn lines(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let lines = self.0.split_inclusive('\n').skip_while(|line| !line.starts_with("@@"));
        lines.map(|line| match line.as_bytes()[0] {
            b'+' => ("added", line),
            b'-' => ("removed", line),
            b'@' => ("place", line),
            _ => ("same", line),
        })
    }
}
