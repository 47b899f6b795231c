//! Untidy YAML either loads like a clean file or gets a clear error.

use landfall_project::{Diagnostics, Project, SourceFile, Sources};
use landfall_spec::EnvValue;

use crate::{assert_matches, check, command, load, needs, task_names};

const CLEAN: &str = r#"name: orders
schedule: "0 1 * * *"
start: 2026-03-02
tasks:
  extract:
    shell: |
      echo one
      echo 订单
    retries: 2
  report:
    shell: "true"
    needs: [extract]
    retries: 2
    timeout: 48h
    sla: {by: "07:00"}
"#;

/// Returns everything declared by a project with these files and an empty `landfall.yaml`.
fn meaning(files: &[(&str, &[u8])]) -> Result<String, Diagnostics> {
    let files = files.iter().copied().chain([("landfall.yaml", &b""[..])]);
    let files = files.map(|(path, bytes)| (path.to_string(), SourceFile::plain(bytes)));
    let project = Project::from_sources(&Sources::from_files(files).unwrap())?;
    let tasks: Vec<_> = project.details.values().map(|details| &details.tasks).collect();
    Ok(format!("{:?} {tasks:?}", project.definitions))
}

fn of(bytes: impl AsRef<[u8]>) -> Result<String, Diagnostics> {
    meaning(&[("workflows/w.yaml", bytes.as_ref())])
}

fn edited(from: &str, to: &str) -> String {
    assert!(CLEAN.contains(from), "{from}");
    CLEAN.replace(from, to)
}

#[test]
fn these_mean_the_same_as_the_clean_file() {
    let clean = of(CLEAN).unwrap();
    for text in [
        format!("\u{feff}{CLEAN}"),
        format!("%YAML 1.2\n---\n{CLEAN}...\n"),
        format!("---\n# orders\n{CLEAN}\n\n---\n"),
        edited("\n", "\r\n"),
        edited("\n", "\r"),
        edited("retries: 2", "retries:\t2  \t# twice"),
        edited("retries: 2", "retries: '02'"),
        edited("\"", ""),
        edited("\"07:00\"", "7:00"),
        edited("2026-03-02", "2026/3/2"),
        edited("[extract]", "extract"),
        edited("[extract]", "\n    - extract"),
        edited("48h", "2d"),
        edited("tasks:", "vars: {usual: &usual {retries: 2, shell: lost}}\ntasks:")
            .replace("    retries: 2", "    <<: *usual"),
        edited("start:", "end:\nstart:"),
        CLEAN.trim_end().to_owned(),
    ] {
        assert_eq!(of(&text).as_ref(), Ok(&clean), "{text}");
    }
    let utf16 = format!("\u{feff}{CLEAN}");
    assert_eq!(of(utf16.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()), Ok(clean));
}

#[test]
fn these_get_their_line_and_cause() {
    for (from, to, expected) in [
        ("    needs", "\tneeds", "w:12:…indented with a tab | indent with spaces"),
        ("\"0 1 * * *\"", "*/5 * * * *", "w:2:11 …put the schedule in quotes"),
        ("\"0 1 * * *\"", "* * * * *", "w:2:11 …put the schedule in quotes"),
        ("\"0 1 * * *\"", "@daily", "w:2:11 …put the schedule in quotes"),
        ("48h", "90", "w:14:14 invalid `timeout`: `90` has no unit"),
        ("2026-03-02", "02/03/2026", "w:3:8 …is not a date"),
        ("2026-03-02", "2026-03-02 05:00", "w:3:8 …is not a date"),
        ("\"true\"", "echo note: done", "w:11:…single quotes"),
        ("\"true\"", "! grep -q x file", "w:11:…leading `!`"),
        ("\"true\"", "[ -f done ]", "w:11:12 …expected text, found a list | …in quotes"),
        ("\"true\"", "{{ ds }}", "w:11:…in quotes"),
        ("\"true\"", "\"grep \\d\"", "w:11:…double the backslash"),
        ("[extract]", "[${{ item }}]", "w:12:…holds `{{ }}` in quotes"),
        ("[extract]", "extract, report", "w:12:12 …as a list"),
        ("    needs: ", "    needs：", "w:12:…plain colon"),
        ("    needs: ", "    needs:", "w:12:…colon and a space"),
        ("    sla", "\u{a0}\u{a0}\u{a0}\u{a0}sla", "w:15:1 …no-break"),
        ("tasks:", "```yaml\ntasks:", "w:…Markdown code fence"),
        ("schedule: ", "schedule:\u{a0}", "w:…no-break"),
        ("    needs", "<<<<<<< HEAD\n    needs", "w:12:…conflict marker"),
        ("\"07:00\"}\n", "\"07:00\"}\n---\nname: other", "w:17:1 a second YAML document"),
    ] {
        assert_matches(&of(edited(from, to)).unwrap_err(), &[expected]);
    }
    let curly = of(edited("\"07:00\"", "“07:00”")).unwrap_err();
    assert_matches(&curly, &["w:15:15 invalid `by`", "w:15:15 curly quotes are not quotes"]);
    assert_matches(
        &of(b"name: a\ndescription: caf\xe9\n").unwrap_err(),
        &["w:2:17 this is not UTF-8"],
    );
}

#[test]
fn words_and_numbers_keep_their_spelling() {
    let workflow = "
name: 1.10
tasks:
  no: {shell: true}
  on: {shell: 010, env: {VERSION: 1.10, FLAG: no}}
  010: {shell: x}
  null: {shell: x}
  订单 汇总: {shell: x, needs: [no, 010, null, 1.10/on]}
";
    let project = load("", &[("w", workflow)]);
    assert_eq!(task_names(&project, "1.10"), ["no", "on", "010", "null", "订单 汇总"]);
    assert_eq!(needs(&project, "1.10", "订单 汇总"), ["no", "010", "null", "on"]);
    assert_eq!((command(&project, "1.10", "no"), command(&project, "1.10", "on")), ("true", "010"));
    let env: Vec<_> = project.task("1.10", "on").unwrap().env.values().cloned().collect();
    assert_eq!(env, ["no", "1.10"].map(|text| EnvValue::Text(text.to_owned())));
}

#[test]
fn editors_and_tools_files_are_not_workflows() {
    let mut files = vec![("workflows/orders.YML", CLEAN.as_bytes())];
    files.extend(
        [
            "workflows/orders.yaml~",
            "workflows/orders.yaml.bak",
            "workflows/#orders.yaml#",
            "workflows/.#orders.yaml",
            "workflows/._orders.yaml",
            "workflows/.history/orders.yaml",
            "workflows_old/orders.yaml",
        ]
        .map(|path| (path, &b"{"[..])),
    );
    assert_eq!(meaning(&files).unwrap(), of(CLEAN).unwrap());
}

#[test]
fn an_empty_settings_file_is_fine_and_an_empty_workflow_is_not() {
    for empty in ["", "\n", "---\n", "# later\n", "\u{feff}"] {
        check(empty, &[("w", empty)], &["w:0:0 the workflow file is empty"]);
    }
    check("", &[("w", "name: w\ntasks:\n")], &["w:2:1 the workflow has no tasks"]);
    check("", &[("w", "tasks:\n- shell: x\n")], &["w:2:3 invalid `tasks`: expected a map"]);
}
