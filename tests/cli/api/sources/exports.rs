//! `import --source airflow`.

use crate::api::node::assert_fails;
use crate::sandbox::Sandbox;

const IMPORT: [&str; 5] = ["import", "--history", "export.csv", "--source", "airflow"];

const EXPORT: &str = "\
dag_id,task_id,run_id,map_index,try_number,state,operator,pool,start_date,end_date,duration,logical_date,run_after,dag_id
o,flaky,r,-1,1,failed,BashOperator,db,2026-03-01 18:00:04.91912+00,2026-03-01 18:01:00+00,55.1,,2026-03-01 18:00:00+00,o
o,flaky,r,-1,2,success,BashOperator,db,2026-03-01 18:02:00,2026-03-01 18:03:00,60,,2026-03-01 18:00:00+00,o
o,load,r,1,1,deferred,BashOperator,,2026-03-01 18:04:00+00,2026-03-01 18:04:01+00,1,,2026-03-01 18:00:00+00,o
o,wait,r,-1,1,success,ExternalTaskSensor,,2026-03-01 18:00:00+00,2026-03-01 19:00:00+00,3600,,2026-03-01 18:00:00+00,o
o,report,r,-1,0,upstream_failed,BashOperator,,2026-03-01 19:00:00+00,2026-03-01 19:00:00+00,0,,2026-03-01 18:00:00+00,o
o,marked,r,-1,0,success,BashOperator,,\\N,2026-03-01 19:00:00+00,\\N,,2026-03-01 18:00:00+00,o
";

fn project(export: &str) -> Sandbox {
    let settings = "timezone: Asia/Shanghai\nsources: {airflow: {}}";
    Sandbox::with(&[("landfall.yaml", settings), ("export.csv", export)])
}

#[test]
fn an_export_becomes_attempts_once() {
    let sandbox = project(EXPORT);
    assert_eq!(sandbox.run(&IMPORT).stderr, "Added 6 rows of 6; 0 were there already.\n");
    assert!(sandbox.run(&IMPORT).stderr.contains("Added 0 rows"));
    let history = sandbox.output(&["export"]).replace("2026-03-02T", "").replace("+08:00", "");
    for row in [
        "o,r,02:00:00,flaky,1,02:00:04.919,02:01:00,,failed,,db",
        "o,r,02:00:00,flaky,2,02:02:00,02:03:00,,success,,db",
        "o,r,02:00:00,load[1],1,02:04:00,,,running",
        "o,r,02:00:00,wait,1,03:00:00,03:00:00,,success",
        "o,r,02:00:00,report,1,03:00:00,03:00:00,,cancelled",
    ] {
        assert!(history.contains(row), "{row} is not in\n{history}");
    }
    assert!(history.lines().any(|line| line.contains("marked") && line.contains("skipped")));
}

#[test]
fn a_run_that_was_repaired_or_cleared_has_each_try_once() {
    let row = |task, number, state, minute| {
        format!(
            "o,{task},r,{number},{state},2026-03-01 18:{minute}:00,2026-03-01 18:{minute}:00,2026-03-01\n"
        )
    };
    let sandbox = project(
        &("dag_id,task_id,run_id,try_number,state,start_date,end_date,run_after\n".to_owned()
            + &row("mended", 0, "upstream_failed", 10)
            + &row("mended", 1, "success", 20)
            + &row("branch", 0, "skipped", 10)
            + &row("branch", 0, "skipped", 20)),
    );
    assert!(sandbox.run(&IMPORT).stderr.contains("Added 2 rows"));
    let history = sandbox.output(&["export"]);
    assert!(history.contains("success") && !history.contains("cancelled"), "{history}");
}

#[test]
fn airflow_2_ticks_at_the_end_of_its_interval() {
    let sandbox = project(
        "\u{feff}dag_id;task_id;execution_date;data_interval_end;start_date;end_date;state\r\n\
         o;a;2026-02-28 18:00;2026-03-01 18:00;2026-03-01 18:01;2026-03-01 18:02;success\r\n",
    );
    sandbox.output(&IMPORT);
    assert!(sandbox.output(&["export"]).contains("2026-03-02T02:00:00+08:00,a,1"));
}

#[test]
fn errors_in_an_export_use_airflows_column_names() {
    for (from, to, text) in [
        ("task_id,run_id", "task,run_id", "no column `task_id`"),
        ("duration", "state", "`state` twice"),
        ("deferred", "sleepy", "line 4, column `state`"),
        ("2026-03-01 18:02:00", "noon", "line 3, column `start_date`"),
    ] {
        assert_fails(project(&EXPORT.replace(from, to)).run(&IMPORT), 2, text);
    }
    assert_fails(project(EXPORT).run(&IMPORT[..3]), 2, "use `import --source airflow`");
}
