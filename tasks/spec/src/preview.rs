//! The first rows of a query's result.

use landfall_connections::Masker;
use serde::{Deserialize, Serialize};

/// Every value is text, as the database would print it, or `None` for NULL.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Preview {
    pub columns: Vec<PreviewColumn>,
    pub rows: Vec<Vec<Option<String>>>,
    /// How many rows the whole result had.
    pub total_rows: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PreviewColumn {
    pub name: String,
    /// Whether all of the column's values are numbers.
    pub is_numeric: bool,
}

impl Preview {
    pub(crate) fn mask(&mut self, masker: &Masker) {
        let names = self.columns.iter_mut().map(|column| &mut column.name);
        for text in names.chain(self.rows.iter_mut().flatten().flatten()) {
            *text = masker.mask(text);
        }
    }

    /// Formats as CSV. Text that a spreadsheet would treat as a formula gets a leading `'`.
    pub fn to_csv(&self) -> String {
        let mut writer = csv::WriterBuilder::new().flexible(true).from_writer(Vec::new());
        let header = self.columns.iter().map(|column| escape_formula(&column.name)).collect();
        let rows = self.rows.iter().map(|row| {
            let cells = row.iter().zip(&self.columns).map(|(cell, column)| match cell {
                Some(number) if column.is_numeric && number.parse::<f64>().is_ok() => {
                    number.clone()
                }
                Some(text) => escape_formula(text),
                None => String::new(),
            });
            cells.collect::<Vec<_>>()
        });
        for record in [header].into_iter().chain(rows) {
            writer.write_record(record).expect("memory can be written to");
        }
        let bytes = writer.into_inner().expect("memory can be written to");
        String::from_utf8(bytes).expect("only text was written")
    }
}

/// Escapes text that a spreadsheet would evaluate as a formula.
pub fn escape_formula(text: &str) -> String {
    // In some locales, spreadsheets split lines at semicolons, even within quotes.
    let parts = text.split_inclusive(';').flat_map(|part| {
        let is_formula =
            part.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
        [if is_formula || part.starts_with(['\t', '\r']) { "'" } else { "" }, part]
    });
    parts.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text_in_a_spreadsheet_and_numbers_stay_numbers() {
        let column = |name: &str, is_numeric| PreviewColumn { name: name.to_owned(), is_numeric };
        let row = |cells: [Option<&str>; 2]| cells.map(|cell| cell.map(str::to_owned)).to_vec();
        let preview = Preview {
            columns: vec![column("=note", false), column("change", true)],
            rows: vec![
                row([Some("=1+1"), Some("-5.10")]),
                row([Some("-5;=1"), None]),
                row([Some("a,\"b\"\n"), Some("1")]),
            ],
            total_rows: 3,
        };
        assert_eq!(preview.to_csv(), "'=note,change\n'=1+1,-5.10\n'-5;'=1,\n\"a,\"\"b\"\"\n\",1\n");
    }
}
