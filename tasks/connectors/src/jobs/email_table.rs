//! Renders a query result as an email table and attachment, escaping markup and formulas.

use landfall_spec::escape_formula;
use landfall_spec::tasks::email::is_workbook;
use rust_xlsxwriter::{Format, Workbook, XlsxError};

use crate::systems::write_csv_record;
use crate::{Cell, Column, Result, Row};

/// After base64 encoding, this is the 25 MB that most servers accept.
const MAX_ATTACHMENT_BYTES: usize = 18 << 20;
/// A workbook is compressed, so it can hold this many times as much.
const XLSX_COMPRESSION_RATIO: usize = 10;
const MAX_SHOWN_VALUE_BYTES: usize = 1000;
const MAX_SHOWN_BYTES: usize = 1 << 20;
const TOO_LARGE: &str =
    "the attachment would be larger than 18 MiB: send fewer rows, or `sync` them to a file";

pub struct Table {
    pub count: u64,
    names: Vec<String>,
    /// Each value, and whether it is a number.
    shown: Vec<Vec<(String, bool)>>,
    max_shown_rows: usize,
    size: usize,
    attachment: Option<File>,
}

enum File {
    Csv(Vec<u8>),
    Workbook(Box<Workbook>),
}

impl Table {
    pub fn new(max_shown_rows: usize, attachment: Option<&str>) -> Result<Self> {
        let attachment = match attachment.map(is_workbook) {
            None => None,
            Some(Some(true)) => {
                let mut workbook = Box::new(Workbook::new());
                workbook.add_worksheet_with_constant_memory().map_err(|error| error.to_string())?;
                Some(File::Workbook(workbook))
            }
            // Without a BOM, Excel assumes the system's encoding.
            Some(_) => Some(File::Csv("\u{feff}".into())),
        };
        Ok(Self {
            count: 0,
            names: Vec::new(),
            shown: Vec::new(),
            max_shown_rows,
            size: 0,
            attachment,
        })
    }

    /// Sets the header. Later calls do nothing.
    pub fn set_columns(&mut self, columns: &[Column]) -> Result<()> {
        if !self.names.is_empty() {
            return Ok(());
        }
        self.names = columns.iter().map(|column| column.name.clone()).collect();
        self.attach(&self.names.iter().map(|name| Cell::from(&**name)).collect())
    }

    pub fn add(&mut self, columns: &[Column], row: Row) -> Result<()> {
        self.set_columns(columns)?;
        self.count += 1;
        if self.shown.len() < self.max_shown_rows && self.size < MAX_SHOWN_BYTES {
            let shown = row.iter().map(|cell| {
                let text = cell.text().unwrap_or_default();
                let more = if text.len() > MAX_SHOWN_VALUE_BYTES { "…" } else { "" };
                (
                    text[..text.floor_char_boundary(MAX_SHOWN_VALUE_BYTES)].to_owned() + more,
                    cell.is_number(),
                )
            });
            self.shown.push(shown.collect());
        }
        self.size += row.iter().map(Cell::size).sum::<usize>();
        self.attach(&row)
    }

    fn attach(&mut self, row: &Row) -> Result<()> {
        match &mut self.attachment {
            None => {}
            Some(File::Csv(bytes)) if bytes.len() > MAX_ATTACHMENT_BYTES => {
                return Err(TOO_LARGE.to_owned());
            }
            Some(File::Csv(bytes)) => {
                let field = |cell: &Cell| {
                    cell.text()
                        .map(|text| if cell.is_number() { text } else { escape_formula(&text) })
                };
                write_csv_record(bytes, row.iter().map(field), b',', "");
            }
            Some(File::Workbook(_))
                if self.size > XLSX_COMPRESSION_RATIO * MAX_ATTACHMENT_BYTES =>
            {
                return Err(TOO_LARGE.to_owned());
            }
            Some(File::Workbook(workbook)) => {
                for (index, cell) in row.iter().enumerate() {
                    write_cell(workbook, self.count as u32, index as u16, cell).map_err(
                        |error| match error {
                            XlsxError::RowColumnLimitError => {
                                "a sheet has at most 1,048,575 rows".to_owned()
                            }
                            error => format!(
                                "a sheet cannot hold column `{}` of row {}: {error}",
                                self.names[index], self.count
                            ),
                        },
                    )?;
                }
            }
        }
        Ok(())
    }

    /// Returns the attachment's media type and bytes.
    pub fn into_attachment(self) -> Result<(&'static str, Vec<u8>)> {
        let (kind, bytes) = match self.attachment {
            Some(File::Workbook(mut workbook)) => (
                "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
                workbook.save_to_buffer().map_err(|error| error.to_string())?,
            ),
            Some(File::Csv(bytes)) => ("text/csv; charset=utf-8", bytes),
            None => ("text/csv", Vec::new()),
        };
        if bytes.len() > MAX_ATTACHMENT_BYTES {
            Err(TOO_LARGE.to_owned())
        } else {
            Ok((kind, bytes))
        }
    }

    fn footnote(&self) -> String {
        let rest = if self.attachment.is_some() { " All are attached." } else { "" };
        match (self.shown.len(), self.count) {
            (_, 0) => "The query gave no row.".to_owned(),
            (shown, count) if shown as u64 == count => String::new(),
            (shown, count) => format!("{shown} of {count} rows are shown.{rest}"),
        }
    }

    pub fn plain(&self) -> String {
        let line = |texts: Vec<&str>| texts.join(" | ").replace(char::is_control, " ") + "\n";
        let rows = self.shown.iter().map(|row| line(row.iter().map(|(text, _)| &**text).collect()));
        line(self.names.iter().map(|name| &**name).collect())
            + &rows.collect::<String>()
            + &self.footnote()
    }

    pub fn html(&self) -> String {
        let head: String =
            self.names.iter().map(|name| format!("<th>{}</th>", escape(name))).collect();
        let cell = |(text, is_number): &(String, bool)| {
            format!("<td{}>{}</td>", if *is_number { " align=\"right\"" } else { "" }, escape(text))
        };
        let rows = self
            .shown
            .iter()
            .map(|row| format!("<tr>{}</tr>\n", row.iter().map(cell).collect::<String>()));
        format!(
            "<table border=\"1\" cellpadding=\"5\" style=\"border-collapse: collapse; border-color: #ccc\">\n\
             <tr style=\"background: #f2f2f2\">{head}</tr>\n{}</table><p>{}</p>",
            rows.collect::<String>(),
            self.footnote()
        )
    }
}

/// Text is written as a string, which a spreadsheet never evaluates.
fn write_cell(
    workbook: &mut Workbook,
    row: u32,
    column: u16,
    cell: &Cell,
) -> Result<(), XlsxError> {
    let (sheet, text) = (workbook.worksheet_from_index(0)?, cell.text().unwrap_or_default());
    // A spreadsheet keeps 15 digits, so a longer number, such as an id, stays text.
    let digits = text.trim_matches(['-', '0', '.']).bytes().filter(u8::is_ascii_digit).count();
    let number = text
        .parse::<f64>()
        .ok()
        .filter(|number| cell.is_number() && number.abs() < 1e15 && digits <= 15);
    match (cell, number) {
        (Cell::Null, _) => Ok(sheet),
        _ if row == 0 => {
            sheet
                .set_freeze_panes(1, 0)?
                .set_column_width(column, text.len().clamp(14, 40) as f64)?;
            sheet.write_string_with_format(row, column, text, &Format::new().set_bold())
        }
        (Cell::Flag(flag), _) => sheet.write_boolean(row, column, *flag),
        (&Cell::Real(number), _) | (_, Some(number)) => sheet.write_number(row, column, number),
        _ => sheet.write_string(row, column, text),
    }
    .map(drop)
}

pub fn escape(text: &str) -> String {
    let escaped = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    escaped.replace('"', "&quot;").replace('\n', "<br>").replace(char::is_control, " ")
}
