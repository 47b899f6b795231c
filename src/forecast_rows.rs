//! Writes forecast rows as CSV or JSON.

use std::io::{self, Write};

use jiff::tz::TimeZone;
use landfall_predictor::history::escape_name;
use landfall_predictor::row::{Record, Row};

pub struct CsvRows<W: Write> {
    output: W,
    zone: TimeZone,
}

impl<W: Write> CsvRows<W> {
    pub fn begin(mut output: W, zone: &TimeZone) -> io::Result<Self> {
        writeln!(output, "{}", Record::COLUMNS.join(","))?;
        Ok(Self { output, zone: zone.clone() })
    }

    pub fn write(&mut self, rows: &[Row]) -> io::Result<()> {
        // Buffer first, because the CSV writer hides the I/O error kind, such as a broken pipe.
        let mut csv = csv::WriterBuilder::new().has_headers(false).from_writer(Vec::new());
        for row in rows {
            let mut record = row.record(&self.zone);
            for name in [&mut record.workflow, &mut record.run, &mut record.task] {
                *name = escape_name(name).into_owned();
            }
            csv.serialize(record)?;
        }
        self.output.write_all(&csv.into_inner().map_err(|error| error.into_error())?)?;
        self.output.flush()
    }
}

/// Writes a JSON array with one row per line.
pub fn write_json(output: impl Write, rows: &[Row], zone: &TimeZone) -> io::Result<()> {
    let mut output = io::BufWriter::new(output);
    write!(output, "[")?;
    for (index, row) in rows.iter().enumerate() {
        writeln!(output, "{}", if index == 0 { "" } else { "," })?;
        serde_json::to_writer(&mut output, &row.record(zone))?;
    }
    writeln!(output, "\n]")?;
    output.flush()
}
