//! `--source dbt`, on synthetic artifacts in the shapes that dbt writes.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::api::node::{assert_fails, column};
use crate::sandbox::Sandbox;

const AT: &str = "2026-03-20T01:00:00Z";
const STAGE: &str = "model.shop.stage";
const MART: &str = "model.shop.mart";
const OTHER: &str = "model.shop.other";
const UNIQUE: &str = "test.shop.unique_stage_id.1a2b";

/// A result: the node, its status, and its start and length in minutes after the night's tick.
type NodeResult<'a> = (&'a str, &'a str, i64, i64);

/// `mart` reads `stage` through an ephemeral model and a disabled one.
fn manifest(version: u32) -> Value {
    let node =
        |kind, parents: &[&str]| json!({"resource_type": kind, "depends_on": {"nodes": parents}});
    let mut manifest = json!({
        "metadata": {"dbt_schema_version": format!("https://schemas.getdbt.com/dbt/manifest/v{version}.json")},
        "nodes": {
            STAGE: node("model", &["source.shop.raw.orders"]),
            "model.shop.cte": node("model", &["model.shop.off"]),
            MART: node("model", &["model.shop.cte"]),
            OTHER: node("model", &[]),
            UNIQUE: node("test", &[STAGE]),
            "operation.shop.hook": node("operation", &[]),
        },
        "disabled": {"model.shop.off": [node("model", &[STAGE])]},
    });
    manifest["nodes"]["model.shop.cte"]["config"] = json!({"materialized": "ephemeral"});
    let meta = json!({"owner": "finance", "sla": "gold", "landfall": {"sla": {"by": "07:00", "importance": 4}}});
    manifest["nodes"][MART]["config"] = json!({"meta": meta});
    manifest
}

fn results(day: i64, arguments: Value, results: &[NodeResult]) -> Value {
    let tick = "2026-03-01T01:00:00Z".parse::<Timestamp>().unwrap();
    let time = |minutes| tick + SignedDuration::from_mins((day - 1) * 1440 + minutes);
    let listed = results.iter().map(|&(id, status, start, length)| {
        let timing = json!({"name": "execute", "started_at": time(start), "completed_at": time(start + length)});
        let timing = if matches!(status, "skipped" | "error") { json!([]) } else { json!([timing]) };
        json!({"unique_id": id, "status": status, "timing": timing, "execution_time": length * 60, "thread_id": "Thread-1"})
    });
    let metadata = json!({
        "dbt_schema_version": format!("https://schemas.getdbt.com/dbt/run-results/v{}.json", 4 + day % 3),
        "generated_at": time(results.iter().map(|result| result.2 + result.3).max().unwrap()),
        "invocation_id": format!("{day}-{}", results[0].2),
    });
    json!({"metadata": metadata, "results": Vec::from_iter(listed), "args": arguments})
}

/// One manifest, and twelve nights of `dbt build` in folders of their own.
fn nightly_builds(threads: u32) -> Sandbox {
    let sandbox = Sandbox::with(&[("dbt/manifest.json", &format!("\u{feff}{}", manifest(4)))]);
    for day in 8..20 {
        let nodes = [
            (STAGE, "success", 0, 10),
            (UNIQUE, "warn", 10, 5),
            (MART, "success", 15, 20),
            (OTHER, "success", 0, 30),
        ];
        let night = results(day, json!({"which": "build", "threads": threads}), &nodes);
        sandbox.write(&format!("dbt/{day}/run_results.json"), night.to_string());
    }
    sandbox
}

fn arguments(command: &str) -> Vec<&str> {
    command.split(' ').chain(["--history", "dbt", "--source", "dbt"]).collect()
}

fn forecast(sandbox: &Sandbox) -> Value {
    serde_json::from_str(&sandbox.output(&arguments(&format!("forecast --at {AT} --format json"))))
        .unwrap()
}

fn row<'a>(rows: &'a Value, task: &str) -> &'a Value {
    rows.as_array().unwrap().iter().find(|row| row["task"] == task).unwrap()
}

fn minutes(row: &Value, key: &str) -> f64 {
    let time: Timestamp = row[key].as_str().unwrap().parse().unwrap();
    time.duration_since(AT.parse().unwrap()).as_secs_f64() / 60.0
}

#[test]
fn a_manifest_alone_gives_the_graph_and_marks_every_time_as_a_guess() {
    let sandbox = Sandbox::with(&[("dbt/manifest.json", &manifest(12).to_string())]);
    let rows = forecast(&sandbox);
    assert_eq!(column(&rows, "task"), [MART, OTHER, STAGE, UNIQUE, ""]);
    assert_eq!(
        (column(&rows, "guess"), column(&rows, "workflow")),
        (vec!["true".into(); 5], vec!["shop".into(); 5])
    );
    assert_eq!(row(&rows, MART)["start_p50"], row(&rows, UNIQUE)["end_p50"]);
    let csv = sandbox.output(&arguments("forecast --format csv"));
    assert!(csv.lines().skip(1).all(|line| line.ends_with(",true")), "{csv}");
    let table = sandbox.output(&arguments("forecast"));
    assert!(
        table.lines().filter(|line| line.contains(".shop.")).all(|line| line.contains("(guess)"))
    );
    assert!(table.contains("finance"), "{table}");
}

#[test]
fn the_forecast_follows_tests_threads_and_slas_and_ignores_what_built_nothing() {
    let sandbox = nightly_builds(4);
    let compiled = results(
        19,
        json!({"which": "generate"}),
        &[(STAGE, "success", 600, 0), (MART, "success", 600, 0)],
    );
    sandbox.write("dbt/docs/run_results.json", compiled.to_string());
    let by_hand =
        results(19, json!({"which": "run", "select": ["other"]}), &[(OTHER, "success", 700, 30)]);
    sandbox.write("dbt/by hand/run_results.json", by_hand.to_string());
    let rows = forecast(&sandbox);
    let mart = row(&rows, MART);
    assert_eq!((&mart["duration_p50"], &mart["guess"]), (&json!(1200.0), &json!(false)));
    assert!((34.0..37.0).contains(&minutes(mart, "end_p50")), "{mart}");
    assert_eq!(minutes(mart, "deadline"), 360.0);
    let one_thread = forecast(&nightly_builds(1));
    assert!((64.0..68.0).contains(&minutes(row(&one_thread, ""), "end_p50")), "{one_thread}");

    let mut newer = manifest(12);
    newer["nodes"]["model.shop.new"] = newer["nodes"][OTHER].take();
    newer["nodes"].as_object_mut().unwrap().remove(OTHER);
    newer["metadata"]["generated_at"] = "2026-03-19T20:00:00.123456".into();
    sandbox.write("dbt/new/manifest.json", newer.to_string());
    let rows = forecast(&sandbox);
    assert_eq!(column(&rows, "task"), [MART, "model.shop.new", STAGE, UNIQUE, ""]);
    assert_eq!(column(&rows, "guess"), ["false", "true", "false", "false", "true"]);

    let scores =
        sandbox.output(&arguments("backtest --from 2026-03-15 --format json --out rows.csv"));
    let scores: Value = serde_json::from_str(&scores).unwrap();
    assert!(scores["duration"]["landfall"]["mean_error"].as_f64().unwrap() < 5.0, "{scores}");
    assert!(
        sandbox
            .output(&arguments("explain --at 2026-03-20 --task shop/model.shop.mart"))
            .contains(STAGE)
    );
}

#[test]
fn the_runs_of_one_target_are_learned_whether_or_not_it_is_named() {
    let sandbox = Sandbox::with(&[("dbt/manifest.json", &manifest(12).to_string())]);
    let build = |days: std::ops::Range<i64>, target: Option<&str>, schema: &str, minutes: i64| {
        for day in days {
            let keys = json!({"which": "build", "target": target});
            let mut built = results(day, keys, &[(OTHER, "success", 60 * minutes, minutes)]);
            built["results"][0]["relation_name"] = format!("{schema}.other").into();
            sandbox.write(&format!("dbt/{schema}{day}/run_results.json"), built.to_string());
        }
    };
    let duration = |options: &str| {
        let line = format!("forecast --at {AT} --format json{options}");
        let rows: Value = serde_json::from_str(&sandbox.output(&arguments(&line))).unwrap();
        row(&rows, OTHER)["duration_p50"].as_f64().unwrap().round()
    };
    build(8..16, None, "analytics", 10);
    build(13..19, None, "dbt_ann", 1);
    build(2..19, Some("dev"), "dbt_bo", 2);
    assert_eq!(duration(""), 600.0);
    assert_eq!([" --dbt-target dev", " --dbt-target default-2"].map(duration), [120.0, 60.0]);
    build(16..17, Some("prod"), "analytics", 10);
    let ran = sandbox.run(&arguments("forecast"));
    assert!(ran.stderr.contains("the target `prod` and left out `dev`, `default`"), "{ran:?}");
    assert_fails(sandbox.run(&arguments("forecast --dbt-target prd")), 2, "there are `default`");
}

#[test]
fn a_run_its_retry_and_its_tests_are_imported_once_as_one_run() {
    let sandbox =
        Sandbox::with(&[("landfall.yaml", "{}"), ("dbt/manifest.json", &manifest(7).to_string())]);
    let failed = [(OTHER, "success", 0, 5), (STAGE, "error", 0, 2), (MART, "skipped", 0, 0)];
    for (folder, command, nodes) in [
        ("run", "run", &failed[..]),
        ("copy", "run", &failed),
        ("retry", "run", &[(STAGE, "success", 60, 10), (MART, "success", 70, 20)]),
        ("test", "test", &[(UNIQUE, "fail", 91, 1)]),
    ] {
        let invocation = results(1, json!({"which": command}), nodes);
        sandbox.write(&format!("dbt/{folder}/run_results.json"), invocation.to_string());
    }
    assert!(sandbox.run(&arguments("import")).stderr.contains("Added 6 rows of 6"));
    assert!(sandbox.run(&arguments("import")).stderr.contains("Added 0 rows of 6"));
    let exported = sandbox.output(&["export"]);
    let mut reader = csv::Reader::from_reader(exported.as_bytes());
    let lines =
        reader.deserialize().map(|row: Result<std::collections::HashMap<String, String>, _>| {
            let row = row.unwrap();
            assert_eq!((&*row["workflow"], &*row["run"]), ("shop", "1-0"));
            let [task, number, status, upstream] = ["task", "attempt", "status", "upstream"]
                .map(|key| row[key].replace("model.shop.", ""));
            format!("{task} {number} {status} {} after {upstream}", &row["ended_at"][11..16])
        });
    assert_eq!(
        Vec::from_iter(lines),
        [
            "mart 1 cancelled 01:02 after stage",
            "mart 2 success 02:30 after stage",
            "other 1 success 01:05 after ",
            "stage 1 failed 01:02 after ",
            "stage 2 success 02:10 after ",
            "test.shop.unique_stage_id.1a2b 1 failed 02:32 after mart;other;stage",
        ]
    );
}

#[test]
fn a_broken_or_oversized_artifact_is_refused_by_file_and_field() {
    let sandbox = Sandbox::with(&[("dbt/notes.txt", "")]);
    let refused = |text: &str| assert_fails(sandbox.run(&arguments("forecast")), 2, text);
    refused("no manifest.json or run_results.json");
    for (pointer, value, text) in [
        ("/nodes", json!([]), "manifest.json: `nodes`: invalid type"),
        (
            "/nodes/model.shop.mart/depends_on/nodes",
            json!(7),
            "`nodes.model.shop.mart.depends_on.nodes`",
        ),
        (
            "/nodes/model.shop.stage/depends_on/nodes",
            json!([MART]),
            "depends_on`: the nodes form a cycle",
        ),
        (
            "/nodes/model.shop.mart/config/meta/landfall/sla/by",
            json!("25:00"),
            "meta.landfall.sla`: invalid `by`",
        ),
        ("/metadata", json!({}), "missing field `dbt_schema_version`"),
        ("/metadata", manifest(3)["metadata"].take(), "is from before dbt 1.0"),
    ] {
        let mut broken = manifest(12);
        *broken.pointer_mut(pointer).unwrap() = value;
        sandbox.write("dbt/manifest.json", broken.to_string());
        refused(text);
    }
    sandbox.write("dbt/manifest.json", manifest(12).to_string());
    sandbox
        .write("dbt/run_results.json", results(1, json!({}), &[(STAGE, "fine", 0, 1)]).to_string());
    refused("run_results.json: `results[0].status`: unknown variant `fine`");
    std::fs::File::create(sandbox.path("dbt/manifest.json")).unwrap().set_len(201 << 20).unwrap();
    refused("larger than the limit of 200 MB");
}
