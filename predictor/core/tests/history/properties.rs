//! Property tests over arbitrary rows and bytes.

use std::collections::BTreeMap;

use landfall_model::state::AttemptStatus;
use landfall_model::time::{Millis, Moment};
use landfall_predictor::history::{self, AttemptEnd, FeatureValue, PastAttempt, Row};
use proptest::collection::{btree_map, vec};
use proptest::option;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};

use crate::file::{at, berlin, build, load, written};
use crate::saved_files::CLEAN;

const AWKWARD: &[&str] = &[
    "a", "b", "N", "1", "000", "NULL", "nan", "task", "订", ";", "/", "\\", "\"", "'", ",", ".",
    "|", "=", "-", "@", "#", " ", "\t", "\n", "\r", "\0", "\u{a0}", "\u{feff}",
];

fn config(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Config::default() }
}

fn name() -> impl Strategy<Value = String> {
    vec(select(AWKWARD), 1..4).prop_map(|parts| parts.concat())
}

fn feature() -> impl Strategy<Value = FeatureValue> {
    prop_oneof![
        any::<f64>().prop_map(FeatureValue::Number),
        name().prop_map(|name| FeatureValue::Category(name.into())),
    ]
}

prop_compose! {
    /// A row of one of a few runs around a clock change, whose task and upstream are yet to name.
    fn unnamed_row()(
        hour in 0..3_i64,
        run in option::weighted(0.2, name()),
        attempt in option::weighted(0.8, (1..4_u32, option::of(0..9_000_000_i64))),
        end in option::of((
            0..9_000_000_i64,
            select(&[AttemptStatus::Success, AttemptStatus::Failed, AttemptStatus::Cancelled, AttemptStatus::Skipped][..]),
        )),
        pool in option::of(name()),
        deadline in option::of(0..4_000_000_000_000_i64),
        features in btree_map(name(), feature(), 0..3),
    ) -> Row {
        let scheduled_at = at("2026-10-25T00:00:00Z") + Millis::hours(hour);
        let attempt = attempt.map(|(number, delay)| {
            let started_at = scheduled_at + Millis(delay.unwrap_or(0));
            let end = end.map(|(took, status)| AttemptEnd { at: started_at + Millis(took), status });
            PastAttempt { number, started_at, end, timed: delay.is_some() }
        });
        Row {
            row_count: attempt.map(|attempt| attempt.number.into()),
            run: run.unwrap_or_default(),
            scheduled_at,
            attempt,
            pool,
            deadline: deadline.map(Moment),
            features: features.into_iter().collect(),
            ..Row::default()
        }
    }
}

prop_compose! {
    /// Rows without conflicts. Tasks wait only for tasks that sort before them, so none cycle.
    fn rows()(
        workflows in vec(name(), 2),
        tasks in vec(name(), 4),
        drafts in vec((unnamed_row(), 0..2_usize, 0..4_usize, vec((0..3_usize, 0..4_usize), 0..4)), 0..30),
    ) -> Vec<Row> {
        let mut rows = BTreeMap::new();
        for (mut row, workflow, task, parents) in drafts {
            (row.workflow, row.task) = (workflows[workflow].clone(), tasks[task].clone());
            for (workflow, parent) in parents.into_iter().filter(|edge| tasks[edge.1] < tasks[task]) {
                let prefix = workflows.get(workflow).map(|name| format!("{name}/"));
                row.upstream.push(prefix.unwrap_or_default() + &tasks[parent]);
            }
            let number = row.attempt.map_or(1, |attempt| attempt.number);
            let Row { workflow, run, scheduled_at, task, .. } = row.clone();
            rows.insert((workflow, run, scheduled_at, task, number), row);
        }
        rows.into_values().collect()
    }
}

proptest! {
    #![proptest_config(config(300))]

    #[test]
    fn rows_read_back_as_they_were_written(rows in rows()) {
        prop_assert_eq!(load(written(&rows)).history, build(rows).unwrap());
    }

    #[test]
    fn a_historys_rows_make_it_again(rows in rows()) {
        let history = build(rows).unwrap();
        prop_assert_eq!(build(history.rows()).unwrap(), history);
    }

    #[test]
    fn the_order_of_rows_changes_nothing(
        (rows, shuffled) in rows().prop_flat_map(|rows| (Just(rows.clone()), Just(rows).prop_shuffle())),
    ) {
        prop_assert_eq!(load(written(&shuffled)).history, load(written(&rows)).history);
    }

    #[test]
    fn later_runs_take_no_edge_away(rows in rows()) {
        let is_early = |row: &Row| row.scheduled_at <= at("2026-10-25T01:00:00Z");
        let early = build(rows.iter().filter(|row| is_early(row)).cloned()).unwrap();
        let all = build(rows).unwrap();
        for (alone, among_all) in early.instances.iter().zip(&all.instances) {
            prop_assert!(among_all.upstream.starts_with(&alone.upstream));
        }
    }
}

proptest! {
    #![proptest_config(config(3000))]

    #[test]
    fn mangled_bytes_give_a_sound_history_or_an_error(
        edits in vec(
            (any::<Index>(), 0..3_usize, prop_oneof![vec(any::<u8>(), 0..3), name().prop_map(Vec::from)]),
            1..5,
        ),
    ) {
        let mut file = Vec::from(CLEAN);
        for (position, removed, inserted) in edits {
            let start = position.index(file.len());
            file.splice(start..file.len().min(start + removed), inserted);
        }
        match history::read(&file[..], &berlin()) {
            Ok(loaded) => {
                let rows: Vec<_> = loaded.history.rows().collect();
                prop_assert!(rows.len() >= 3 || !loaded.notes.is_empty(), "a row was lost");
                prop_assert_eq!(load(written(&rows)).history, loaded.history);
            }
            Err(error) => prop_assert!(!error.problems.is_empty()),
        }
    }
}
