//! `init`.

use crate::sandbox::Sandbox;

#[test]
fn a_new_project_is_valid_and_its_tasks_work() {
    let sandbox = Sandbox::with(&[]);
    assert!(sandbox.output(&["init", "new/shop"]).contains("new/shop/landfall.yaml\n"));
    let ran = sandbox.run(&["validate", "new/shop"]);
    assert_eq!((&*ran.stdout, &*ran.stderr), ("Valid: 1 workflow, 3 tasks.\n", ""));
    sandbox.output(&["test", "new/shop", "orders/load"]);
    assert_eq!(
        sandbox.output(&["test", "new/shop", "orders/check"]),
        "orders  revenue\n2       42\n"
    );
    let outputs = ["--output", "check.orders=2", "--output", "check.revenue=42"];
    let ran = sandbox.run(&[&["test", "new/shop", "orders/report"][..], &outputs].concat());
    assert!(ran.status == 0 && ran.stderr.contains("2 orders brought in 42"), "{ran:?}");

    let read = |path: &str| std::fs::read_to_string(sandbox.path("new/shop").join(path)).unwrap();
    assert!(read(".gitignore").contains(".landfall/\n"));
    for (folder, file, kind) in
        [("", "landfall.yaml", "project"), ("workflows/", "orders.yaml", "workflow")]
    {
        let text = read(&format!("{folder}{file}"));
        let (_, schema) = text.lines().next().unwrap().split_once("$schema=").unwrap();
        assert_eq!(read(&format!("{folder}{schema}")), sandbox.output(&["schema", kind]));
    }
}

#[test]
fn nothing_is_written_if_a_file_is_in_the_way() {
    for path in ["landfall.yaml", "landfall.yml", "sql/load_orders.sql", "scripts"] {
        let sandbox = Sandbox::with(&[(path, "mine")]);
        let ran = sandbox.run(&["init"]);
        assert!(ran.status == 2 && ran.stderr.contains(path), "{ran:?}");
        assert_eq!(std::fs::read_dir(sandbox.path("")).unwrap().count(), 1);
        assert_eq!(std::fs::read(sandbox.path(path)).unwrap(), b"mine");
    }
}

#[test]
fn a_repository_keeps_its_own_gitignore() {
    let sandbox = Sandbox::with(&[(".gitignore", "mine")]);
    let ran = sandbox.run(&["init"]);
    assert!(ran.status == 0 && ran.stderr.contains("should list: .landfall/"), "{ran:?}");
    assert_eq!(std::fs::read(sandbox.path(".gitignore")).unwrap(), b"mine");
}
