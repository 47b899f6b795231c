//! Damaged files are refused or forecast, and never bring a panic.
//!
//! Each case splices an example with pieces of itself and with awkward words. For a longer hunt:
//!
//!     PROPTEST_CASES=20000 LANDFALL_TEST_SEED=2 cargo test --workspace --test fuzz

use std::cell::Cell;
use std::fmt::Debug;
use std::path::Path;
use std::sync::LazyLock;

use jiff::tz::TimeZone;
use landfall_model::time::{Millis, Moment};
use landfall_predictor::forecast::Sampling;
use landfall_predictor::history::{self, History};
use landfall_predictor::replay::HistoryReplay;
use landfall_project::{Project, SourceFile, Sources};
use landfall_scheduler::workflow::Definitions;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{RngSeed, TestRunner};

const HISTORY: &str = "\
workflow,task,scheduled_at,run,attempt,started_at,ended_at,duration_s,status,upstream,pool,deadline,feature.rows
ingest,copy_orders,2026-03-18 00:30,a,1,2026-03-18 00:30,2026-03-18 00:40,,failed,,db,,100
ingest,copy_orders,2026-03-18 00:30,a,2,2026-03-18T00:45:00+08:00,2026-03-18 01:04:57.5,,success,,db,,100
sales,daily,2026-03-18 01:00,,,,,62.5,,ingest/copy_orders,,2026-03-18 07:00,big
sales,report,2026-03-18 01:00,,,,,3,skipped,daily;ingest/copy_orders,,,
ingest,copy_orders,2026-03-19 00:30,b,1,2026-03-19 00:30,2026-03-19 00:50,,success,,db,,2e3
ingest,copy_orders,2026-03-20 00:30,c,1,2026-03-20 00:30,,,running,,db,,5000
sales,daily,2026-03-20 01:00,,,,,70,,ingest/copy_orders,,2026-03-20 07:00,small
";

/// Separated by `|`.
const WORDS: &str = "|0|-1|1|65536|2147483647|-2147483648|18446744073709551616|1e308|1e-320|NaN|inf|\
    0s|1ms|100y|0000-01-01|1900-01-01|2999-12-31|9999-12-31|02-30|24:00|+23:59|Z|é|数|🦀|\u{feff}|\0|\r|\n|\
    \t| |\"|'|,|;|/|:|-|*|?|#|L|W|[|]|{|}|[]|{}|~|&a |*a|<<: |!!binary |---|{{|}}|{% |${{ item }}|\
    for_each: [1, 2]|period: month|offset: -1000|day: 400|within: 100y|retries: 1000|Pacific/Apia";

#[derive(Clone, Debug)]
enum Edit {
    /// A word, or else one byte, gives way to another.
    Replace(Index, &'static str),
    Insert(Index, &'static str),
    Byte(Index, u8),
    CopyWord(Index, Index),
    CopyLine(Index, Index),
    DropLine(Index),
}

fn edits() -> impl Strategy<Value = Vec<Edit>> {
    let (at, word) = (any::<Index>, || select(WORDS.split('|').collect::<Vec<_>>()));
    let edit = prop_oneof![
        4 => (at(), word()).prop_map(|(at, word)| Edit::Replace(at, word)),
        2 => (at(), word()).prop_map(|(at, word)| Edit::Insert(at, word)),
        1 => (at(), any::<u8>()).prop_map(|(at, byte)| Edit::Byte(at, byte)),
        3 => (at(), at()).prop_map(|(from, to)| Edit::CopyWord(from, to)),
        2 => (at(), at()).prop_map(|(from, to)| Edit::CopyLine(from, to)),
        1 => at().prop_map(Edit::DropLine),
    ];
    prop::collection::vec(edit, 1..4)
}

fn damaged(mut bytes: Vec<u8>, edits: &[Edit]) -> Vec<u8> {
    for edit in edits {
        bytes.push(b'\n');
        let around = |at: &Index, is_inside: fn(&u8) -> bool| {
            let (before, after) = bytes.split_at(at.index(bytes.len()));
            let start =
                before.len() - before.iter().rev().take_while(|byte| is_inside(byte)).count();
            start..before.len() + after.iter().take_while(|byte| is_inside(byte)).count()
        };
        let word = |at| around(at, |byte| byte.is_ascii_alphanumeric() || *byte == b'_');
        let line = |at| around(at, |byte| *byte != b'\n');
        let (old, new) = match edit {
            Edit::Replace(at, new) => (word(at), new.as_bytes().to_vec()),
            Edit::Insert(at, new) => (around(at, |_| false), new.as_bytes().to_vec()),
            Edit::Byte(at, byte) => (around(at, |_| false), vec![*byte]),
            Edit::CopyWord(from, to) => (word(to), bytes[word(from)].to_vec()),
            Edit::CopyLine(from, to) => {
                (line(to).end..line(to).end, [b"\n", &bytes[line(from)]].concat())
            }
            Edit::DropLine(at) => (line(at), Vec::new()),
        };
        bytes.splice(old, new);
    }
    bytes
}

/// Checks the rows of a forecast, and returns whether there are any.
fn forecast(history: &History, definitions: Option<&Definitions>) -> bool {
    let at = Moment::from("2026-03-20T00:40:00Z".parse::<jiff::Timestamp>().unwrap());
    let sampling = Sampling { samples: Some(8), seed: 0 };
    let forecast =
        HistoryReplay::new(history, definitions).forecast(at, Millis::hours(24), sampling);
    let rows = forecast.map(|forecast| forecast.rows).unwrap_or_default();
    for row in &rows {
        assert!(row.end.is_none_or(|ends| ends.is_sorted() && ends[0] >= at), "{row:?}");
        assert!(
            row.duration.is_none_or(|entry| entry.is_sorted() && entry[2].is_finite()),
            "{row:?}"
        );
        let mut chances = row.failure_probability.iter().chain(&row.on_time_probability);
        assert!(chances.all(|chance| (0.0..=1.0).contains(chance)), "{row:?}");
    }
    !rows.is_empty()
}

static EXAMPLES: LazyLock<Vec<Sources>> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples");
    let mut paths: Vec<_> =
        folder.read_dir().unwrap().map(|result| result.unwrap().path()).collect();
    paths.sort();
    paths.iter().map(|path| Sources::read(path).unwrap()).collect()
});

/// Runs `case` on generated inputs, and fails unless one in twenty of them reaches a forecast.
fn check<Input: Debug>(inputs: impl Strategy<Value = Input>, case: impl Fn(Input) -> bool) {
    let seed = std::env::var("LANDFALL_TEST_SEED").map_or(1, |text| text.parse().unwrap());
    let config = ProptestConfig {
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    let (cases, forecasts) = (config.cases, Cell::new(0));
    let result = TestRunner::new(config).run(&inputs, |input| {
        forecasts.update(|count| count + u32::from(case(input)));
        Ok(())
    });
    result.unwrap();
    assert!(forecasts.get() * 20 >= cases, "only {} of {cases} were forecast", forecasts.get());
}

#[test]
fn a_damaged_history() {
    check(edits(), |edits| {
        history::read(&damaged(HISTORY.into(), &edits)[..], &TimeZone::UTC)
            .inspect_err(|error| assert!(!error.to_string().is_empty()))
            .is_ok_and(|loaded| forecast(&loaded.history, None))
    });
}

#[test]
fn a_damaged_project() {
    let history = history::read(HISTORY.as_bytes(), &TimeZone::UTC).unwrap().history;
    check((any::<Index>(), any::<Index>(), edits()), |(example, file, edits)| {
        let example = example.get(&EXAMPLES);
        let files = example.files().map(|(path, file)| (path.to_owned(), file.clone()));
        let mut files: Vec<_> = files.filter(|(path, _)| !path.ends_with(".csv")).collect();
        let (_, file) = file.get_mut(&mut files);
        *file = SourceFile::plain(damaged(file.bytes.to_vec(), &edits));
        // A project loads without its broken workflows, and only counts if it has none.
        Project::from_sources_leniently(&Sources::from_files(files).unwrap())
            .inspect_err(|errors| assert!(!errors.to_string().is_empty()))
            .is_ok_and(|project| {
                forecast(&history, Some(&project.definitions)) && project.broken.is_empty()
            })
    });
}
