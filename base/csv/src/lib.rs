//! CSV parsing for copy tasks and history files: records, header detection, and regional date and
//! number formats. Does no file I/O.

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
