//! Input that expands without bound is rejected, but large input is accepted.

use crate::{check, load, task_names};

/// Twelve levels of nine references each to the level below.
fn bomb(
    first: &str,
    level: impl Fn(usize, &str) -> String,
    refer: impl Fn(usize) -> String,
) -> String {
    let levels = (1..=12).map(|at| level(at, &vec![refer(at - 1); 9].join(", ")));
    format!("vars:\n  v0: {first}{}\n{}", "x".repeat(10_000), levels.collect::<String>())
}

#[test]
fn an_alias_bomb_is_refused() {
    let level = |at, items: &str| format!("  v{at}: &v{at} [{items}]\n");
    let text = bomb("&v0 ", level, |at| format!("*v{at}"));
    check("", &[("w", &text)], &["w:7:…with its aliases written out, the file is larger than"]);
}

#[test]
fn a_bomb_of_vars_is_refused() {
    let level = |at, items: &str| format!("  v{at}: [{items}]\n");
    let text = bomb("", level, |at| format!("'${{{{ vars.v{at} }}}}'"));
    let text = text + "tasks: {t: {shell: '${{ vars.v7 }}'}}";
    check("", &[("w", &text)], &["w:…the file is larger than 128 MiB"]);
}

#[test]
fn endless_nesting_is_refused() {
    check("", &[("w", &"- ".repeat(100_000))], &["w:1:…nested more than 40 deep"]);
    check("", &[("w", &"[".repeat(100_000))], &["w:1:"]);
    check("", &[("w", "tasks: &own {a: *own}")], &["w:1:17 this alias is inside its own anchor"]);
    let chain: String = (1..100).map(|at| format!("- &a{at} [*a{}]\n", at - 1)).collect();
    check("", &[("w", &format!("- &a0 x\n{chain}"))], &["w:41:…nested more than 40 deep"]);
}

#[test]
fn a_huge_file_and_too_many_tasks_are_refused() {
    check("", &[("w", &"#".repeat(17 << 20))], &["w:0:0 the file is larger than 16 MiB"]);
    let text =
        format!("tasks:\n  t:\n    shell: x\n    for_each:\n{}", "    - a\n".repeat(250_001));
    check("", &[("w", &text)], &["w:2:3 the project has more than 250,000 tasks"]);
}

#[test]
fn a_long_chain_and_a_long_cycle_do_not_overflow_the_stack() {
    let links: String =
        (1..10_000).map(|at| format!("  t{at}: {{shell: x, needs: t{}}}\n", at - 1)).collect();
    let last = "  last: {shell: x, needs: t9999, sla: {within: 1h}}";
    let chain = |first| format!("schedule: '@daily'\ntasks:\n  t0: {{{first}}}\n{links}{last}");
    assert_eq!(task_names(&load("", &[("w", &chain("shell: x"))]), "w").len(), 10_001);
    let expected = "w:3:25 dependency cycle: t0 -> last -> t9999 -> …(9981 more) -> t0";
    check("", &[("w", &chain("shell: x, needs: last"))], &[expected]);
}
