//! Which instance an upstream name means.

use std::fmt::Write;

use crate::file::{berlin, error_of, load, notes};

const HEADER: &str = "workflow,run,scheduled_at,task,upstream\n";

/// Each edge as `child <- parent`, with an instance as `workflow:task@` its day and run.
fn edges(rows: &str) -> Vec<String> {
    let history = load(format!("{HEADER}{rows}")).history;
    let name = |position: u32| {
        let instance = &history.instances[position as usize];
        let run = &history.runs[instance.run as usize];
        let workflow = &history.workflows[run.workflow as usize];
        let task = &history.tasks[instance.task as usize].name;
        format!("{workflow}:{task}@{}{}", run.scheduled_at.date(&berlin()).day(), run.label)
    };
    let pairs = (0..)
        .zip(&history.instances)
        .flat_map(|(child, instance)| instance.upstream.iter().map(move |&parent| (child, parent)));
    pairs.map(|(child, parent)| format!("{} <- {}", name(child), name(parent))).collect()
}

#[test]
fn the_same_run_comes_first() {
    let rows = "w,,2026-03-02,report, users/copy ; a;a;\n\
                w,,2026-03-02,users/copy,\n\
                w,,2026-03-02,a,\n\
                users,,2026-03-02,copy,\n";
    assert_eq!(edges(rows), ["w:report@2 <- w:a@2", "w:report@2 <- w:users/copy@2"]);
}

#[test]
fn another_workflow_means_its_latest_run_so_far_that_has_the_task() {
    let rows = "users,,2026-03-01,copy,\n\
                users,,2026-03-02,copy,\n\
                users,,2026-03-03,other,\n\
                users,,2026-03-05,copy,\n\
                w,,2026-03-04,report,users/copy\n\
                w,,2026-03-05,report,users/copy\n";
    assert_eq!(edges(rows), ["w:report@4 <- users:copy@2", "w:report@5 <- users:copy@5"]);
}

#[test]
fn an_upstream_that_ticks_later_the_same_night_is_waited_for() {
    let rows = "users,,2026-03-01 02:00,copy,\n\
                users,,2026-03-02 02:00,copy,\n\
                w,,2026-03-02 01:00,report,users/copy\n";
    assert_eq!(edges(rows), ["w:report@2 <- users:copy@2"]);
}

#[test]
fn two_workflows_that_need_each_other_mean_each_others_past() {
    let night = |day| format!("u,,2026-03-0{day} 02:00,a,w/b\nw,,2026-03-0{day} 01:00,b,u/a\n");
    assert_eq!(
        edges(&(night(1) + &night(2))),
        ["u:a@1 <- w:b@1", "w:b@2 <- u:a@1", "u:a@2 <- w:b@2"]
    );
}

#[test]
fn among_runs_of_one_tick_the_same_label_wins_and_then_the_last() {
    let rows = "users,a,2026-03-02,copy,\n\
                users,b,2026-03-02,copy,\n\
                w,a,2026-03-02,report,users/copy\n\
                w,z,2026-03-02,report,users/copy\n";
    assert_eq!(edges(rows), ["w:report@2a <- users:copy@2a", "w:report@2z <- users:copy@2b"]);
}

#[test]
fn a_task_that_names_itself_in_full_waits_for_its_own_past() {
    let rows = "w,,2026-03-01,a,w/a\nw,,2026-03-02,a,w/a\n";
    assert_eq!(edges(rows), ["w:a@2 <- w:a@1"]);
}

#[test]
fn slashes_semicolons_and_backslashes_can_be_in_names() {
    let rows = "team/users,,2026-03-01,copy/eu,\n\
                team,,2026-03-09,users/copy/eu,\n\
                w,,2026-03-02,a;b,\n\
                w,,2026-03-02,dbo\\c,\n\
                w,,2026-03-02,z,a\\;b;dbo\\c;team/users/copy/eu\n";
    assert_eq!(
        edges(rows),
        ["w:z@2 <- team/users:copy/eu@1", "w:z@2 <- w:a;b@2", "w:z@2 <- w:dbo\\c@2"]
    );
}

#[test]
fn an_unknown_or_much_later_upstream_is_noted_once_and_not_waited_for() {
    let rows = "w,,2026-03-01,a,users/copy\nw,,2026-03-02,a,users/copy\nusers,,2026-03-03,copy,\n";
    assert!(edges(rows).is_empty());
    let notes = notes(format!("{HEADER}{rows}"));
    assert_eq!(notes.len(), 1);
    assert!(notes[0].starts_with("line 2: upstream `users/copy` is not in"), "{notes:?}");
    assert!(notes[0].ends_with("(on 2 rows)"), "{notes:?}");
}

#[test]
fn a_cycle_is_shown_once_as_a_path() {
    let night = |day| format!("u,,{day},a,b\nu,,{day},b,w/c\nw,,{day},c,u/a\n");
    assert_eq!(
        error_of(format!("{HEADER}{}{}", night("2026-03-01"), night("2026-03-02"))),
        "line 2, column `upstream`: a cycle, in which each task waits for the next: \
         `u/a` -> `u/b` -> `w/c` -> `u/a`"
    );
    assert!(error_of(format!("{HEADER}w,,2026-03-01,a,a\n")).ends_with("`w/a` -> `w/a`"));
}

#[test]
fn a_very_long_cycle_is_shortened() {
    let mut file = HEADER.to_owned();
    for task in 0..50_000 {
        writeln!(file, "w,,2026-03-01,{task},{}", (task + 1) % 50_000).unwrap();
    }
    assert!(error_of(file).ends_with("`w/11` -> (49988 more) -> `w/0`"));
}
