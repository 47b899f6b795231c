//! Files as people and their tools save them give the same history as a clean one.

use std::io::{self, Read};

use landfall_predictor::history;

use crate::file::{at, berlin, error_of, load, notes, one_row};

pub const CLEAN: &str = "\
workflow,task,scheduled_at,attempt,started_at,ended_at,status,upstream,feature.load
orders,extract,2026-03-02T01:00:00+01:00,1,2026-03-02T01:05:00+01:00,2026-03-02T01:09:00+01:00,failed,,0.5
orders,extract,2026-03-02T01:00:00+01:00,2,2026-03-02T01:10:00+01:00,2026-03-02T01:20:00+01:00,success,,0.5
orders,订单,2026-03-02T01:00:00+01:00,1,2026-03-02T01:20:00+01:00,,,extract,
";

fn each_line(change: impl Fn(&str) -> String) -> String {
    CLEAN.lines().map(|line| change(line) + "\n").collect()
}

fn each_cell(change: impl Fn(&str) -> String) -> String {
    each_line(|line| line.split(',').map(&change).collect::<Vec<_>>().join(","))
}

fn with_header(change: impl Fn(&str) -> String) -> String {
    let (header, rows) = CLEAN.split_once('\n').unwrap();
    format!("{}\n{rows}", change(header))
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect()
}

#[track_caller]
fn expect_clean(what: &str, file: impl AsRef<[u8]>) {
    assert_eq!(load(file), load(CLEAN), "{what}");
}

#[test]
fn encodings_and_line_ends() {
    expect_clean("BOM", format!("\u{feff}{CLEAN}"));
    expect_clean("UTF-16LE", utf16(&CLEAN.replace(',', "\t"), u16::to_le_bytes));
    expect_clean("UTF-16BE", utf16(CLEAN, u16::to_be_bytes));
    expect_clean("CRLF", CLEAN.replace('\n', "\r\n"));
    expect_clean("CR", CLEAN.replace('\n', "\r"));
    expect_clean("no final line break", CLEAN.trim_end());
}

#[test]
fn delimiters_and_quotes() {
    for delimiter in [";", "\t", "|"] {
        let file = CLEAN.replace(',', delimiter);
        expect_clean(delimiter, &file);
        expect_clean("decimal commas", file.replace("0.5", "0,5"));
        expect_clean("sep=", format!("sep={delimiter}\r\n{file}"));
    }
    expect_clean("all quoted", each_cell(|cell| format!("\"{cell}\"")));
    expect_clean("space after a quote", each_cell(|cell| format!("\"{cell}\" ")));
    expect_clean("padded", each_cell(|cell| format!(" {cell}\u{a0} ")));
}

#[test]
fn headers() {
    expect_clean("capitals", with_header(str::to_uppercase));
    expect_clean("spaces", with_header(|header| header.replace("_at", " At ")));
    expect_clean("camel case", with_header(|header| header.replace("_at", "At")));
    expect_clean("commented", with_header(|header| format!("# {header}")));
    let reversed = each_line(|line| line.rsplit(',').collect::<Vec<_>>().join(","));
    expect_clean("another order", reversed);
    let indexed = each_line(|line| format!("0,{line}"));
    expect_clean("an index without a name", &indexed[1..]);
}

#[test]
fn blanks_and_ragged_rows() {
    expect_clean("blank rows", each_line(|line| format!("\n  \n{line}\n,,,,\n\"\",")));
    expect_clean("rules", each_line(|line| format!("{line}\n-----,---\n=======")));
    expect_clean("trailing delimiters", each_line(|line| format!("{line},,")));
    expect_clean("on rows alone", CLEAN.replace("0.5", "0.5,"));
    expect_clean("short rows", each_line(|line| line.trim_end_matches(',').into()));
    for null in ["NULL", "null", r"\N"] {
        expect_clean(null, each_cell(|cell| if cell.is_empty() { null } else { cell }.into()));
    }
}

#[test]
fn values() {
    expect_clean("status", CLEAN.replace("failed", "FAILED").replace("success", "Success"));
    expect_clean("attempt", CLEAN.replace(",1,", ",1.0,").replace(",2,", ",02,"));
    expect_clean("local times", CLEAN.replace("+01:00", "").replace('T', " "));
}

#[test]
fn spellings_of_a_time() {
    let start = |cell: &str| {
        let history = load(one_row("started_at", &format!("\"{cell}\""))).history;
        history.instances[0].attempts[0].started_at
    };
    for cell in [
        "2026-03-02 13:05:00",
        "2026-03-02 13:05",
        "2026-03-02t12:05:00z",
        "2026-03-02 12:05:00.000000+00:00",
        "2026-03-02T20:05:00+0800",
        "2026-03-02 20:05:00+08",
        "2026-03-02 20:05:00 +0800",
        "2026-03-02 20:05:00 +0800 CST",
        "2026-03-02 07:05:00 -05:00",
        "2026-03-02 12:05:00 UTC",
        "2026-03-02T20:05:00+08:00[Asia/Shanghai]",
        "20260302T120500Z",
        "2026/3/2 13:05",
        "2026-03-02 1:05:00 PM",
        "2026-03-02 12:05 pm GMT",
    ] {
        assert_eq!(start(cell), at("2026-03-02T12:05:00Z"), "{cell}");
    }
    assert_eq!(start("2026-03-02 12:05 AM"), at("2026-03-01T23:05:00Z"));
    for cell in ["2026-03-02 13:05:00.25", "2026-03-02 13:05:00,250", "2026/3/2 13:05:00.2500001"] {
        assert_eq!(start(cell), at("2026-03-02T12:05:00.25Z"), "{cell}");
    }
}

#[test]
fn a_title_is_skipped_with_a_note() {
    let file = format!("\"Nightly runs; by task,,,\n\nExported,2026-03-03\n{CLEAN}");
    assert_eq!(load(&file).history, load(CLEAN).history);
    assert_eq!(
        notes(&file),
        [
            "line 1: skipped `Nightly runs; by task`, above the header",
            "line 3: skipped `Exported,2026-03-03`, above the header",
        ]
    );
}

#[test]
fn other_values_show_how_an_ambiguous_one_is_meant() {
    let file = |delimiter: &str, rows: [(&str, &str); 2]| {
        let rows = rows.map(|(tick, seconds)| format!("w#t#\"{tick} 01:00\"#\"{seconds}\"\n"));
        format!("workflow#task#scheduled_at#duration_s\n{}", rows.concat()).replace('#', delimiter)
    };
    let clean = load(file(",", [("2026-03-01", "1500"), ("2026-12-31", "12.5")]));
    for (delimiter, rows) in [
        (";", [("01.03.2026", "1.500"), ("31.12.2026", "12,5")]),
        ("\t", [("3/1/2026", "1.500"), ("12/31/2026", "12,5")]),
        (",", [("1 Mar 2026", "1,500"), ("Dec 31, 2026", "12.5")]),
        (",", [("2026/3/1", "1 500"), ("31/12/2026", "12,5")]),
    ] {
        assert_eq!(load(file(delimiter, rows)), clean, "{rows:?}");
    }
    for (delimiter, rows) in [
        (",", [("01/03/2026", "1"), ("02/03/2026", "2")]),
        (";", [("2026-03-01", "1.500"), ("2026-03-02", "2")]),
        ("\t", [("2026-03-01", "1,500"), ("2026-03-02", "2")]),
        (",", [("2026-03-01", "1.500"), ("2026-03-02", "2,5")]),
    ] {
        let message = error_of(file(delimiter, rows));
        assert!(message.starts_with("line 2") && message.contains("is ambiguous"), "{message}");
    }
    let mixed = "workflow,task,scheduled_at\nw,t,31/12/2026\nw,t,1/2/2026\nw,t,12/30/2026\n";
    assert!(error_of(mixed).starts_with("line 3: `1/2/2026` is ambiguous, as the file has both"));
}

#[test]
fn a_row_run_into_the_header_is_noted() {
    assert_eq!(
        notes(CLEAN.replacen('\n', "", 1)),
        ["line 1: the header holds a time; is a line break missing after it?"]
    );
}

#[test]
fn joined_files_may_each_bring_a_header() {
    let lines: Vec<_> = CLEAN.lines().collect();
    let reversed = |line: &str| line.rsplit(',').collect::<Vec<_>>().join(",");
    let [header, first, second, third] = lines[..] else { panic!("CLEAN has three rows") };
    let (other_header, third) = (reversed(header), reversed(third));
    let file = format!("{header}\n{first}\n\u{feff}{header}\n{second}\n{other_header}\n{third}\n");
    assert_eq!(load(&file).history, load(CLEAN).history);
    assert_eq!(notes(&file).len(), 2);
}

#[test]
fn names_from_elsewhere_keep_their_apostrophes() {
    let history = load("workflow,task,scheduled_at\nNULL,'twas 5\" long,2026-03-02\n").history;
    assert_eq!((&*history.workflows[0], &*history.tasks[0].name), ("NULL", "'twas 5\" long"));
}

#[test]
fn a_header_alone_is_an_empty_history() {
    assert_eq!(load("workflow,task,scheduled_at").history, history::History::default());
}

#[test]
fn a_pipe_may_deliver_a_byte_at_a_time() {
    struct Trickle<'a>(&'a [u8]);
    impl Read for Trickle<'_> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            self.0.by_ref().take(1).read(buffer)
        }
    }
    let file = utf16(&CLEAN.replace('\n', "\r\n"), u16::to_le_bytes);
    assert_eq!(history::read(Trickle(&file), &berlin()).unwrap(), load(CLEAN));
}
