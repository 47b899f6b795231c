//! Bad files are refused with the line and the cause.

use std::io::{self, Read};

use landfall_predictor::history;

use crate::file::{berlin, error_of, expect_error, one_row};

const HEADER: &str = "workflow,task,scheduled_at";

#[test]
fn a_bad_cell_names_its_column_and_cause() {
    for (column, cell, cause) in [
        ("attempt", "0", "is not a whole number from 1"),
        ("attempt", "1.5", "is not a whole number from 1"),
        ("attempt", "first", "is not a whole number from 1"),
        ("duration_s", "-1", "is not a finite number of seconds from 0"),
        ("duration_s", "inf", "is not a finite number"),
        ("duration_s", "NaN", "is not a finite number"),
        ("duration_s", "00:05:00", "is not a finite number"),
        ("duration_s", "1,500", "is ambiguous, as the file's other numbers do not show"),
        ("feature.rows", "1,500", "is ambiguous, as the file's other numbers do not show"),
        ("started_at", "03/02/2026 01:05", "is ambiguous, as the order of day, month and year"),
        ("started_at", "26-03-02 01:05", "is ambiguous"),
        ("started_at", "46083.05", "is a number, not a time"),
        ("started_at", "1772413500", "is a number, not a time"),
        ("started_at", "2026-02-30 01:05", "is not a valid time"),
        ("started_at", "2026-03-02 01:05 CST", "is not a valid time"),
        ("started_at", "2026-03-02 01:05 +08 30", "is not a valid time"),
        ("started_at", "2026-03-02 01:05[Asia/Tokyo]", "is not a valid time"),
        ("deadline", "2026-03-02", "has no time of day"),
        ("started_at", "2026-03-29 02:30", "does not exist in Europe/Berlin"),
        (
            "started_at",
            "2026-10-25 02:30",
            "happens twice in Europe/Berlin; write 2026-10-25T02:30:00+02:00 or \
             2026-10-25T02:30:00+01:00",
        ),
    ] {
        let file = one_row(column, &format!("\"{cell}\""));
        expect_error(file, &format!("line 2, column `{column}`: `{cell}` {cause}"));
    }
}

#[test]
fn an_unknown_status_comes_with_the_nearest() {
    for (typed, meant) in [("sucess", "success"), ("FAILURE", "failed"), ("skip", "skipped")] {
        let message = error_of(one_row("status", typed));
        assert!(message.ends_with(&format!("did you mean `{meant}`?")), "{message}");
    }
    assert_eq!(
        error_of(one_row("status", "ok")),
        "line 2, column `status`: `ok` is not one of success, failed, cancelled, skipped, running"
    );
}

#[test]
fn cells_that_make_no_attempt_are_refused() {
    for (cells, expected) in [
        ("2026-03-02 02:10,2026-03-02 02:05,,", "`ended_at`: the attempt ends 5m before it starts"),
        ("2026-03-02 02:00,2026-03-02 02:05,,running", "`status`: it is `running`, but has"),
        (",2026-03-02 02:05,,", "`started_at`: it is empty, but there is an end"),
        (",,,success", "`status`: `success` needs `started_at` and `ended_at`, or `duration_s`"),
        (",,1e300,", "`duration_s`: the time is outside the years 1900 to 2999"),
        ("0001-01-01 00:00,,,", "`started_at`: the time is outside the years"),
    ] {
        let file = one_row("started_at,ended_at,duration_s,status", cells);
        expect_error(file, &format!("line 2, column {expected}"));
    }
    expect_error(format!("{HEADER}\nw,,2026-03-02"), "line 2, column `task`: a name is required");
    expect_error(format!("{HEADER}\n(3 rows)"), "line 2, column `scheduled_at`: a time is");
    expect_error(one_row("feature.x", "inf"), "line 2, column `feature.x`: inf is not a finite");
    expect_error(one_row("duration_s", "1,5"), "line 2: `5` is beyond the header's 4 columns");
}

#[test]
fn conflicting_rows_name_both_lines() {
    expect_error(
        one_row("duration_s", "5") + "\norders,load,2026-03-02T01:00:00Z,6\n",
        "line 4: attempt 1 of `orders/load` in this run is also on line 2, with different times",
    );
}

#[test]
fn a_bad_header_says_what_it_lacks() {
    expect_error(" \n", "the file is empty");
    expect_error("a,b\n1,2\n", "there is no header in the first 100 lines");
    expect_error(
        "Runs\nworkflow;task_id;status\n",
        "line 2: the header has no column `task` (is it `task_id`?) or `scheduled_at`",
    );
    expect_error(format!("{HEADER},Task\n"), "line 1: the header has `Task` twice");
    expect_error(format!("{HEADER},feature.\n"), "line 1: a column has no name after");
    expect_error(format!("w,a,2026-03-02\n{HEADER}\n"), "line 1: this row is above the header");
}

#[test]
fn a_stray_quote_never_swallows_rows() {
    let header = format!("{HEADER},comment\nw,z,2026-03-02,");
    for rows in [
        "w,a,2026-03-02,\"open",
        "w,a,2026-03-02,\"open\nw,b,2026-03-02,\n",
        "w,a,2026-03-02,\"open\nw,b,2026-03-02,\"closed\"\n",
        "w,a,2026-03-02,\"open\nw,b,2026-03-02,\"open too\nw,c,2026-03-02,\n",
        "w,\"a\"b,2026-03-02,\n",
    ] {
        expect_error(format!("{header}\n{rows}"), "line 3: a quote is not closed");
    }
    expect_error(format!("{header}\nw, \"a\",2026-03-02"), "line 3: there is a space before");
}

#[test]
fn other_encodings_are_refused() {
    let latin = [HEADER.as_bytes(), b"\nw,a,2026-03-02\nw,caf\xe9,2026-03-02\n"].concat();
    expect_error(latin, "line 3: this is not UTF-8 text");
    let utf16_without_bom: Vec<_> = HEADER.bytes().flat_map(|byte| [byte, 0]).collect();
    expect_error(utf16_without_bom, "line 1: this is not UTF-8 text");
}

#[test]
fn lines_are_those_that_an_editor_shows() {
    let file = format!("Title\n\n{HEADER}\n\n\nw,\"two\nlines\",2026-03-02\n\nw,a,never\n");
    for line_break in ["\n", "\r\n", "\r"] {
        expect_error(file.replace('\n', line_break), "line 9, column `scheduled_at`");
    }
    let rows: String = (0..20_000).map(|task| format!("w,{task},2026-03-02\r\n\r\n")).collect();
    expect_error(format!("{HEADER}\r\n{rows}w,a,never"), "line 40002,");
}

#[test]
fn errors_come_together_in_order_up_to_a_cap() {
    let file = format!("{HEADER},attempt,upstream\nw,a,2026-03-02,1,a\nw,b,never,0,\n");
    let message = error_of(file);
    let places: Vec<_> = message.lines().map(|line| line.split(':').next().unwrap()).collect();
    assert_eq!(
        places,
        ["line 2, column `upstream`", "line 3, column `scheduled_at`", "line 3, column `attempt`"]
    );

    let message = error_of(format!("{HEADER}\n{}", "w,a,never\n".repeat(500)));
    assert_eq!(message.lines().count(), 21);
    assert!(message.ends_with("there are more errors; only 20 are shown"));
}

#[test]
fn a_cell_is_shown_short_and_harmless() {
    let message = error_of(one_row("status", &format!("\u{1b}[2J{}", "x".repeat(5000))));
    assert!(message.len() < 250 && message.contains(r"`\u{1b}[2Jxx"), "{message}");
}

#[test]
fn input_past_a_limit_is_refused_without_reading_on() {
    let endless = |opening: &str, byte| {
        history::read(opening.as_bytes().chain(io::repeat(byte)), &berlin()).unwrap_err()
    };
    for (opening, byte, expected) in [
        (String::new(), b'x', "there is no header"),
        (format!("{HEADER}\n"), b'x', "line 2: the row is longer than the limit of 4 MiB"),
        (format!("{HEADER}\n\""), b'\n', "4 MiB; is a quote not closed?"),
        (format!("{HEADER}\n"), b',', "line 2: there are more than the limit of 16384 columns"),
    ] {
        let message = endless(&opening, byte).to_string();
        assert!(message.contains(expected), "{message}");
    }
    let message = error_of(one_row("pool", &"x".repeat(4097)));
    assert!(message.ends_with("is longer than the limit of 4096 bytes"), "{message}");
}

#[test]
fn a_read_that_fails_is_not_the_end_of_the_file() {
    struct Broken;
    impl Read for Broken {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::Error::other("the disk is gone"))
        }
    }
    let padded_row = format!("w,a,2026-03-02{}\n", " ".repeat(1 << 20));
    for rows in [0, 5] {
        let file = format!("{HEADER}\n{}", padded_row.repeat(rows));
        let error = history::read(file.as_bytes().chain(Broken), &berlin()).unwrap_err();
        assert_eq!(error.to_string(), "cannot read the file: the disk is gone");
    }
}
