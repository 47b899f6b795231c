//! Detects the header line and the delimiter, skipping any title lines.

use std::collections::HashSet;

use crate::records::is_line_break;
use crate::{Convention, DateOrder, DecimalMark, Interpretation, Records};

pub const DELIMITERS: [u8; 4] = *b",;\t|";
pub const MAX_LINES_SEARCHED: u32 = 100;
/// How many rows below a line are sampled to decide whether it is the header.
const SAMPLE_ROWS: usize = 20;

#[derive(Clone, Copy)]
pub struct Line<'a> {
    pub number: u32,
    pub offset: usize,
    pub text: &'a [u8],
}

/// Where a file's header begins.
pub struct HeaderPosition {
    pub offset: usize,
    pub line: u32,
    pub delimiter: u8,
}

/// Returns the lines that are searched for a header.
pub fn lines(prefix: &[u8]) -> impl Iterator<Item = Line<'_>> {
    let mut next = 0;
    (1..=MAX_LINES_SEARCHED).map_while(move |number| {
        let (offset, rest) = (next, prefix.get(next..).filter(|rest| !rest.is_empty())?);
        let text = rest.split(|&byte| is_line_break(byte)).next().unwrap_or_default();
        next += text.len() + if rest[text.len()..].starts_with(b"\r\n") { 2 } else { 1 };
        Some(Line { number, offset, text })
    })
}

/// Splits one line in isolation, so that a stray quote in a title cannot affect the header.
pub fn split_line(line: &[u8], delimiter: u8) -> Vec<String> {
    // The added quote closes a multi-line column name. Otherwise it is never read.
    first_rows(&[line, b"\n\""].concat(), delimiter).next().unwrap_or_default()
}

fn first_rows(text: &[u8], delimiter: u8) -> impl Iterator<Item = Vec<String>> {
    let mut records = Records::new(text, delimiter, 1, usize::MAX);
    std::iter::from_fn(move || {
        let record = records.next_record().ok()??;
        Some(
            record
                .unchecked_cells()
                .map(|cell| String::from_utf8_lossy(cell).into_owned())
                .collect(),
        )
    })
}

/// Whether all cells are blank or are rules such as `-----`.
pub fn is_separator_row<'a>(cells: impl IntoIterator<Item = &'a [u8]>) -> bool {
    cells.into_iter().map(<[u8]>::trim_ascii).all(|cell| {
        cell.is_empty() || cell.len() >= 3 && cell.iter().all(|byte| b"-=+".contains(byte))
    })
}

/// Finds the header of a file with unknown columns: the first non-empty line that is not clearly a
/// title. `expected` lists any names that the header must contain.
pub fn find_header(prefix: &[u8], delimiter: Option<u8>, expected: &[String]) -> HeaderPosition {
    let (mut delimiter, mut candidates) = (delimiter, Vec::<Candidate>::new());
    let mut follows_gap = false;
    for line in lines(prefix) {
        // Excel's `sep=` line sets the delimiter.
        if let [b's', b'e', b'p', b'=', named] = line.text {
            delimiter = delimiter.or(Some(*named));
            continue;
        }
        let candidate = Candidate::new(line, delimiter.unwrap_or(likeliest_delimiter(line.text)));
        if is_separator_row(candidate.cells.iter().map(String::as_bytes)) {
            follows_gap = !candidates.is_empty();
            continue;
        }
        let has_name =
            |name: &String| candidate.names().any(|cell| cell.eq_ignore_ascii_case(name));
        let is_header = match expected {
            [] => candidate.is_header_row(prefix, &candidates, follows_gap),
            _ => expected.iter().all(has_name),
        };
        if is_header {
            return candidate.start;
        }
        candidates.push(candidate);
        follows_gap = false;
    }
    let fallback = HeaderPosition { offset: 0, line: 1, delimiter: delimiter.unwrap_or(b',') };
    candidates.into_iter().next().map_or(fallback, |first| first.start)
}

fn likeliest_delimiter(line: &[u8]) -> u8 {
    let unquoted = line.split(|&byte| byte == b'"').step_by(2).flatten();
    let count = |delimiter: &u8| unquoted.clone().filter(|&byte| byte == delimiter).count();
    DELIMITERS.into_iter().rev().max_by_key(count).unwrap_or(b',')
}

/// A line that may be the header.
struct Candidate {
    start: HeaderPosition,
    cells: Vec<String>,
}

impl Candidate {
    fn new(line: Line<'_>, delimiter: u8) -> Self {
        let start = HeaderPosition { offset: line.offset, line: line.number, delimiter };
        Self { start, cells: split_line(line.text, delimiter) }
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(|cell| cell.trim()).filter(|cell| !cell.is_empty())
    }

    fn holds_only_names(&self) -> bool {
        let mut seen = HashSet::new();
        self.names().all(|name| !is_value(name) && !name.ends_with(':') && seen.insert(name))
    }

    /// Whether every delimiter is followed by a space, as in the title `Rates, March 2026`.
    fn is_spaced(&self) -> bool {
        self.cells.len() > 1 && self.cells[1..].iter().all(|cell| cell.starts_with(' '))
    }

    /// Whether this line is the header of the rows below, and the lines `above` are titles.
    fn is_header_row(&self, prefix: &[u8], above: &[Self], follows_gap: bool) -> bool {
        let width = self.names().count();
        if width < 2 || !self.holds_only_names() {
            return false;
        }
        let rows = first_rows(&prefix[self.start.offset..], self.start.delimiter).skip(1);
        let rows = rows.filter(|row| !is_separator_row(row.iter().map(String::as_bytes)));
        let rows: Vec<_> = rows.take(SAMPLE_ROWS).collect();
        let has_space = |row: &Vec<String>| row.iter().any(|cell| cell.starts_with(' '));
        let is_over_names =
            rows.first().is_some_and(|row| !row.iter().any(|cell| is_value(cell.trim())));
        if self.is_spaced() && is_over_names && !rows.iter().any(has_space) {
            return false;
        }
        let is_named =
            |index: usize| self.cells.get(index).is_some_and(|name| !name.trim().is_empty());
        let fits = |row: &&Vec<String>| {
            row.len() >= width
                && row
                    .iter()
                    .enumerate()
                    .all(|(index, cell)| is_named(index) || cell.trim().is_empty())
        };
        if rows.iter().filter(fits).count() * 2 < rows.len() {
            return false;
        }
        let is_title = |line: &Self| match line.names().count() {
            count if count * 2 <= width => true,
            _ if line.is_spaced() && !self.is_spaced() => true,
            count if follows_gap => count < width || !line.holds_only_names(),
            count => count == 2 && width > 2 && !line.holds_only_names(),
        };
        // Without one of these signs, the line may be a value in a single-column file.
        let is_set_apart = follows_gap
            || above.iter().all(|line| line.cells.len() > line.names().count())
            || rows.iter().flatten().any(|cell| is_value(cell.trim()));
        is_set_apart && above.iter().all(is_title)
    }
}

fn is_value(cell: &str) -> bool {
    DecimalMark::read(cell) != Interpretation::Invalid
        || DateOrder::read(cell) != Interpretation::Invalid
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_clear_title_lines_are_skipped() {
        for (file, line, delimiter) in [
            ("id,name\n1,a\n", 1, b','),
            ("Orders\nid;name\n1;a\n", 2, b';'),
            ("Orders, March\n\nid;name;city\n1;a;b\n", 3, b';'),
            ("\"Orders\nid,name,city\n1,b,c\n", 2, b','),
            ("Orders,,\nid,name,city\na,b,c\n", 2, b','),
            ("Exported:,2026-03-01\nBy:,Li\n,\nid,name\n1,a\n", 4, b','),
            ("Order,,Money,\nid,day,net,tax\n1,2,3,4\n", 2, b','),
            ("Rates, March 2026\nday,rate\n2026-03-01,1.5\n", 2, b','),
            ("name, city\nAl,Rome\nBo,Oslo\n", 1, b','),
            ("id, name\n1,a\n", 1, b','),
            ("sep=;\nid,name\n", 2, b';'),
            ("name\nSmith, John\nDoe, Jane\n", 1, b','),
            (",a,b\nx,y,z\nu,1,2\n", 1, b','),
            ("region,2025,2026\nnorth,low,high\nsouth,1,2\n", 1, b','),
            ("id,name\na,b,c\nd,e,1\n", 1, b','),
        ] {
            let start = find_header(file.as_bytes(), None, &[]);
            assert_eq!((start.line, start.delimiter), (line, delimiter), "{file}");
        }
        assert_eq!(find_header(b"Orders\nid\n1\n", None, &["ID".to_owned()]).line, 2);
    }
}
