//! Reads CSV as people save it: its records, the lines above its header, and the local spellings
//! of dates and numbers. Copies and history files share it. It opens no file itself.

mod convention;
mod dates;
mod header;
mod numbers;
mod records;

pub use convention::{Convention, ConventionEvidence, Interpretation};
pub use dates::{DateOrder, standard_time};
pub use header::{
    DELIMITERS, HeaderPosition, Line, MAX_LINES_SEARCHED, find_header, is_separator_row, lines,
    split_line,
};
pub use numbers::DecimalMark;
pub use records::{CsvError, Field, MAX_COLUMNS, Record, Records};
