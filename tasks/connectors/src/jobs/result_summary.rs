//! The preview and the first row of a query's result.

use landfall_spec::{MAX_OUTPUT_BYTES, Outputs, Preview, PreviewColumn};

use crate::Cell;

const MAX_PREVIEW_BYTES: usize = 1 << 20;
const MAX_VALUE_BYTES: usize = 16 * 1024;

/// A bounded summary of a query result.
#[derive(Default)]
pub(crate) struct ResultSummary {
    pub preview: Preview,
    preview_bytes: usize,
    pub first: Vec<(String, Cell)>,
}

impl ResultSummary {
    pub fn set_columns(&mut self, names: &[String]) {
        let columns =
            names.iter().map(|name| PreviewColumn { name: name.clone(), is_numeric: true });
        self.preview.columns = columns.collect();
    }

    pub fn add(&mut self, names: &[String], cells: Vec<Cell>, max_rows: usize) {
        self.preview.total_rows += 1;
        if self.preview.total_rows == 1 {
            self.set_columns(names);
            self.first = names.iter().cloned().zip(cells.clone()).collect();
        }
        if self.preview.rows.len() == max_rows {
            return;
        }
        self.preview_bytes +=
            cells.iter().map(|cell| cell.size().min(MAX_VALUE_BYTES)).sum::<usize>();
        if self.preview_bytes > MAX_PREVIEW_BYTES {
            return;
        }
        for (column, cell) in self.preview.columns.iter_mut().zip(&cells) {
            column.is_numeric &= cell.is_number() || *cell == Cell::Null;
        }
        let shorten = |text: String| match text.len() > MAX_VALUE_BYTES {
            true => format!("{}…", &text[..text.floor_char_boundary(MAX_VALUE_BYTES)]),
            false => text,
        };
        let texts = cells.iter().map(|cell| Some(shorten(cell.text()?.replace('\0', "\u{fffd}"))));
        self.preview.rows.push(texts.collect());
    }
}

/// Converts a row's non-NULL values to outputs, unless they are too large.
pub(crate) fn as_outputs(row: Vec<(String, Cell)>) -> Outputs {
    let texts = row.into_iter().filter_map(|(name, cell)| Some((name, cell.text()?)));
    let texts: Outputs = texts.filter(|(_, text)| !text.contains('\0')).collect();
    if texts.iter().map(|(name, text)| name.len() + text.len()).sum::<usize>() > MAX_OUTPUT_BYTES {
        println!("the row is larger than 1 MiB, so it is not saved as outputs");
        return Outputs::new();
    }
    texts
}
