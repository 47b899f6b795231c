//! A broken workflow file does not stop the other workflows from loading.

use landfall_project::Project;

use crate::{assert_matches, needs, sources};

const REPORT: (&str, &str) = ("report", "tasks: {t: {shell: x, needs: orders/extract}}");

fn outcome(settings: &str, workflows: &[(&str, &str)]) -> (Project, String) {
    let project = Project::from_sources_leniently(&sources(settings, workflows)).unwrap();
    let valid: Vec<_> = project.definitions.workflows.keys().cloned().collect();
    let broken: Vec<_> = project.broken.iter().map(|file| file.workflow.clone()).collect();
    (project, format!("valid: {}; broken: {}", valid.join(" "), broken.join(" ")))
}

#[test]
fn a_broken_workflow_does_not_hold_up_one_that_needs_it() {
    for (text, name) in [
        ("name: orders\nschedule: 0 0 30 2 *\ntasks: {extract: {shell: x}}", "orders"),
        ("name: orders\ntasks: {extract: {shell: x", "orders"),
        ("name: orders\ntasks: {renamed: {shell: x}, b: {shell: x, needs: extract}}", "orders"),
        ("", "file"),
    ] {
        let (project, summary) = outcome("", &[("file", text), REPORT]);
        assert_eq!(summary, format!("valid: report; broken: {name}"));
        assert_eq!(needs(&project, "report", "t"), ["orders/extract"]);
        assert_eq!(project.broken[0].file, "workflows/file.yaml");
        assert_matches(&project.broken[0].errors, &["file:"]);
    }
}

#[test]
fn a_missing_upstream_breaks_only_the_dependent_workflow() {
    let (_, summary) = outcome("", &[("orders", "tasks: {other: {shell: x}}"), REPORT]);
    assert_eq!(summary, "valid: orders; broken: report");
    assert_eq!(outcome("", &[REPORT]).1, "valid: ; broken: report");
}

#[test]
fn a_cycle_breaks_only_the_workflows_on_it() {
    let orders = ("orders", "tasks: {extract: {shell: x, needs: report/t}}");
    let after = ("after", "tasks: {t: {shell: x, needs: report/t}}");
    assert_eq!(outcome("", &[orders, REPORT, after]).1, "valid: after; broken: orders report");
}

#[test]
fn a_bad_item_in_the_projects_vars_breaks_only_the_workflow_that_uses_it() {
    let user = ("user", "tasks: {t: {shell: x, for_each: '${{ vars.tables }}'}}");
    let (project, summary) =
        outcome("vars: {tables: [a, a]}", &[user, ("w", "tasks: {t: {shell: x}}")]);
    assert_eq!(summary, "valid: w; broken: user");
    assert_matches(&project.broken[0].errors, &["landfall:1:20 more than one task"]);
}

#[test]
fn nothing_loads_with_broken_settings() {
    let sources = sources("pools: {db: 0}", &[("w", "tasks: {t: {shell: x}}")]);
    assert_matches(&Project::from_sources_leniently(&sources).unwrap_err(), &["landfall:1:13"]);
}
