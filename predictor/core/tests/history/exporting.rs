//! Rows as values: building a history from them, and writing them as a file.

use std::io::ErrorKind;

use jiff::tz::TimeZone;
use landfall_predictor::history::{self, FeatureValue, PastAttempt, Row, WriteError};

use crate::file::{at, berlin, build, load, written};
use crate::saved_files::CLEAN;

fn row(task: &str) -> Row {
    let scheduled_at = at("2026-03-02T00:00:00Z");
    Row { workflow: "w".into(), task: task.into(), scheduled_at, ..Row::default() }
}

#[test]
fn a_file_has_the_documented_columns_and_the_zones_offset() {
    let file = written(&load(CLEAN).history.rows().collect::<Vec<_>>());
    assert_eq!(
        file.lines().take(2).collect::<Vec<_>>(),
        [
            "workflow,run,scheduled_at,task,attempt,started_at,ended_at,duration_s,status,\
             upstream,pool,deadline,feature.load",
            "orders,,2026-03-02T01:00:00+01:00,extract,1,2026-03-02T01:05:00+01:00,\
             2026-03-02T01:09:00+01:00,,failed,,,,0.5",
        ]
    );
}

#[test]
fn no_text_reaches_a_spreadsheet_as_a_formula() {
    for text in ["=1+1", "+1", "-x", "@SUM(A1)", "\t=1", "\r=1", " =1"] {
        let rows = [
            Row { workflow: text.into(), run: text.into(), pool: Some(text.into()), ..row(text) },
            Row {
                workflow: text.into(),
                run: text.into(),
                upstream: vec![text.into()],
                features: vec![("kind".into(), FeatureValue::Category(text.into()))],
                ..row("z")
            },
        ];
        let file = written(&rows);
        let records: Vec<_> = csv::Reader::from_reader(file.as_bytes()).into_records().collect();
        let cells = records.iter().flatten().flatten().filter(|cell| cell.ends_with(text));
        assert_eq!(cells.collect::<Vec<_>>(), [format!("'{text}").as_str(); 8]);
        assert_eq!(load(file).history, build(rows).unwrap());
    }
}

#[test]
fn an_offset_with_seconds_loses_nothing() {
    let rows = [Row { scheduled_at: at("1970-01-01T00:00:00Z"), ..row("a") }];
    let mut file = Vec::new();
    history::write(&mut file, &rows, &TimeZone::get("Africa/Monrovia").unwrap()).unwrap();
    assert_eq!(load(file).history, build(rows).unwrap());
}

#[test]
fn bad_rows_are_neither_built_nor_written() {
    let started_at = at("2026-03-02T00:01:00Z");
    let feature = ("x".to_owned(), FeatureValue::Number(1.0));
    let rows = [
        row("fine"),
        Row {
            attempt: Some(PastAttempt { number: 0, started_at, end: None, timed: false }),
            ..row("a")
        },
        Row { upstream: vec![String::new()], features: vec![feature; 2], ..row("b") },
    ];
    let expected = "row 2, column `attempt`: attempts are numbered from 1\n\
                    row 2, column `started_at`: an untimed attempt starts at `scheduled_at`\n\
                    row 3, column `upstream`: a name is required\n\
                    row 3, column `feature.x`: it is given twice";
    let mut file = Vec::new();
    assert_eq!(history::write(&mut file, &rows, &berlin()).unwrap_err().to_string(), expected);
    assert!(file.is_empty());
    assert_eq!(build(rows).unwrap_err().to_string(), expected);
}

#[test]
fn a_row_too_long_to_read_back_is_not_written() {
    let rows = [Row { upstream: vec!["x".repeat(4096); 1024], ..row("a") }];
    let error = history::write(Vec::new(), &rows, &berlin()).unwrap_err();
    assert_eq!(error.to_string(), "row 1: the row is longer than the limit of 4 MiB");
}

#[test]
fn a_failed_write_keeps_its_kind() {
    for count in [1, 1000] {
        let error = history::write(&mut [0; 10][..], &vec![row("a"); count], &berlin());
        assert!(
            matches!(error, Err(WriteError::Io(cause)) if cause.kind() == ErrorKind::WriteZero)
        );
    }
}
