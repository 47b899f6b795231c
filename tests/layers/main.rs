//! Checks that imports run one way: between folders, between crates, and between a crate's files.

mod imports;

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

/// Each crate may import only those before it.
const ORDER: &[&str] = &[
    "base/model",
    "base/csv",
    "base/connections",
    "base/store",
    "tasks/spec",
    "tasks/runner",
    "tasks/connectors",
    "alerting",
    "alerting/notifier",
    "scheduler/core",
    "scheduler/project",
    "scheduler/engine",
    "scheduler/sources",
    "predictor/core",
    "predictor/live",
    "predictor/preflight",
    "server/rules",
    "server/app",
    "server/api",
    "dashboards/web",
    "dashboards/pages",
    "",
    "tests/support",
];

const DRIVERS: &[&str] = &["tasks/connectors", "mysql_async", "opendal", "parquet"];
const IO: &[&str] = &["base/store", "tokio", "reqwest", "sqlx", "nix"];

/// What a crate must not import although the order allows it: folders, crates and libraries.
const FORBIDDEN: &[(&str, &[&str])] = &[
    ("base/model", IO),
    ("tasks/spec", DRIVERS),
    ("tasks/spec", &["base/store", "sqlx"]),
    ("tasks/runner", DRIVERS),
    ("tasks/runner", &["base/store", "sqlx"]),
    ("tasks/connectors", &["base/store"]),
    ("alerting", &["tasks", "base/store"]),
    ("alerting/notifier", &["tasks"]),
    ("scheduler/core", IO),
    ("scheduler/core", &["tasks", "alerting"]),
    ("scheduler/project", DRIVERS),
    ("scheduler/project", &["base/store"]),
    ("scheduler/engine", DRIVERS),
    ("scheduler/sources", DRIVERS),
    ("predictor/core", IO),
    ("predictor/live", DRIVERS),
    ("predictor/live", &["alerting"]),
    ("predictor/preflight", &["alerting"]),
    ("server/rules", DRIVERS),
    ("server/rules", &["alerting/notifier"]),
    ("server/app", DRIVERS),
    ("server/app", &["axum", "hyper"]),
    ("server/api", DRIVERS),
    ("server/api", &["base/store", "scheduler/engine"]),
    ("dashboards/web", &["scheduler", "predictor", "server"]),
    ("dashboards/pages", DRIVERS),
    ("dashboards/pages", &["base/store", "server/api"]),
];

struct Crate {
    /// Relative to the workspace.
    folder: String,
    root_file: PathBuf,
    /// The folders of workspace crates, and the names of other libraries.
    dependencies: Vec<String>,
}

#[test]
fn a_crate_imports_only_lower_layers() {
    let mut problems = Vec::new();
    for Crate { folder, dependencies, .. } in crates() {
        let rank = |folder: &str| ORDER.iter().position(|listed| *listed == folder);
        let own_rank = rank(&folder).unwrap_or_else(|| panic!("add `{folder}` to ORDER"));
        let rules = FORBIDDEN.iter().filter(|(importer, _)| *importer == folder);
        let forbidden: Vec<_> = rules.flat_map(|(_, forbidden)| forbidden.iter()).collect();
        for dependency in dependencies {
            let is_forbidden =
                forbidden.iter().any(|name| Path::new(&dependency).starts_with(name));
            if is_forbidden || rank(&dependency).is_some_and(|rank| rank > own_rank) {
                problems.push(format!("{folder} imports {dependency}"));
            }
        }
    }
    assert!(problems.is_empty(), "{}", problems.join("\n"));
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let circles: Vec<_> =
        crates().iter().flat_map(|krate| imports::circles(&krate.root_file)).collect();
    assert!(circles.is_empty(), "\n{}", circles.join("\n"));
}

#[test]
fn a_circle_through_a_re_export_is_found() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name, text| std::fs::write(folder.path().join(name), text).unwrap();
    write("lib.rs", "mod a; mod b; pub use a::A; pub struct Shared;");
    write("a.rs", "use crate::Shared; pub struct A(crate::b::B);");
    write("b.rs", "use crate::Shared; pub struct B;");
    assert_eq!(imports::circles(&folder.path().join("lib.rs")), Vec::<String>::new());
    write("b.rs", "use crate::A; pub struct B;");
    assert_eq!(imports::circles(&folder.path().join("lib.rs")).len(), 1);
}

fn crates() -> Vec<Crate> {
    let arguments = ["metadata", "--no-deps", "--offline", "--format-version=1"];
    let output = Command::new(env!("CARGO")).args(arguments).output().unwrap();
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let workspace = text(&metadata["workspace_root"]);
    let relative = |path: &Path| path.strip_prefix(&workspace).unwrap().display().to_string();
    let read = |package: &Value| {
        let dependencies = package["dependencies"].as_array().unwrap().iter();
        let dependencies = dependencies.filter(|dependency| dependency["kind"].is_null());
        let dependencies = dependencies.map(|dependency| match dependency["path"].as_str() {
            Some(path) => relative(Path::new(path)),
            None => text(&dependency["name"]),
        });
        Crate {
            folder: relative(Path::new(&text(&package["manifest_path"])).parent().unwrap()),
            root_file: text(&package["targets"][0]["src_path"]).into(),
            dependencies: dependencies.collect(),
        }
    };
    metadata["packages"].as_array().unwrap().iter().map(read).collect()
}
