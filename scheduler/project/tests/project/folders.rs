//! Which of a folder's files a load reads, and which a release takes.

use std::fs::{self, File};
use std::os::unix::fs::symlink;

use landfall_project::{Project, SourceError, SourceFile, Sources};
use tempfile::TempDir;

use crate::{assert_matches, example};

fn folder(files: &[(&str, &str)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let project = [("landfall.yaml", ""), ("workflows/w.yaml", "tasks: {t: {shell: x}}")];
    for (path, text) in project.iter().chain(files) {
        let path = folder.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    folder
}

fn paths(folder: &TempDir) -> Vec<String> {
    Sources::read(folder.path()).unwrap().files().map(|(path, _)| path.to_owned()).collect()
}

fn read_error(folder: &TempDir) -> String {
    Sources::read(folder.path()).unwrap_err().to_string()
}

fn sparse(folder: &TempDir, name: &str, size: u64) {
    File::create(folder.path().join(name)).unwrap().set_len(size).unwrap();
}

#[test]
fn a_release_loads_as_its_folder_does() {
    let sources = Sources::read(&example()).unwrap();
    assert!(sources.get("scripts/load_visits.sh").unwrap().executable);
    assert!(!sources.get("sql/daily_sales.sql").unwrap().executable);
    let stored = sources.files().map(|(path, file)| (path.to_owned(), file.clone()));
    let release = Project::from_sources(&Sources::from_files(stored).unwrap()).unwrap();
    assert_eq!(format!("{release:?}"), format!("{:?}", Project::load(&example()).unwrap()));
}

#[test]
fn a_release_excludes_state_temporary_and_ignored_files() {
    let folder = folder(&[
        (
            ".landfallignore",
            "\u{feff}data/\r\n*.csv\r\n!keep.csv\r\n!.landfall\r\nworkflows/draft*",
        ),
        (".landfall/token", ""),
        ("vendor/.git/config", ""),
        ("data/big", ""),
        ("history.csv", ""),
        ("keep.csv", ""),
        ("run.sh~", ""),
        (".run.sh.swp", ""),
        ("workflows/draft.yaml", "{"),
    ]);
    symlink("nobody@host.1", folder.path().join("workflows/.#w.yaml")).unwrap();
    assert_eq!(
        paths(&folder),
        [".landfallignore", "keep.csv", "landfall.yaml", "workflows/w.yaml"]
    );
    assert_eq!(Project::load(folder.path()).unwrap().definitions.workflows.len(), 1);
}

#[test]
fn large_data_stops_a_release_but_not_a_load() {
    let folder = folder(&[]);
    for part in 0..4 {
        sparse(&folder, &format!("part{part}"), Sources::MAX_FILE_BYTES);
    }
    assert!(read_error(&folder).contains("over 256 MiB"));
    sparse(&folder, "history.csv", 1 << 36);
    assert!(read_error(&folder).starts_with("`history.csv` is larger than 64 MiB"));
    Project::load(folder.path()).unwrap();
}

#[test]
fn links_are_followed_within_the_project_only() {
    let (folder, elsewhere) = (folder(&[("sql/a.sql", ""), (".landfall/token", "")]), folder(&[]));
    let link = folder.path().join("sql/link");
    for (target, expected) in [
        (elsewhere.path().to_str().unwrap(), "`sql/link` is a link to outside the project"),
        ("../.landfall/token", "`sql/link` is a link to outside the project"),
        ("..", "`sql/link` is a link to a folder that holds it"),
        ("link", "cannot read `sql/link`"),
        ("nothing", "cannot read `sql/link`"),
    ] {
        symlink(target, &link).unwrap();
        assert!(read_error(&folder).starts_with(expected), "{}", read_error(&folder));
        fs::remove_file(&link).unwrap();
    }
    symlink("a.sql", &link).unwrap();
    assert!(paths(&folder).contains(&"sql/link".to_owned()));
    symlink(".", folder.path().join("workflows/again")).unwrap();
    assert_matches(&Project::load(folder.path()).unwrap_err(), &["…a folder that holds it"]);
}

#[test]
fn a_task_cannot_name_a_file_that_a_release_would_lack() {
    let tasks = "tasks:
  a: {sql: {connection: c, file: ./here.sql}}
  b: {sql: {connection: c, file: gone.sql}}
  c: {sql: {connection: c, file: scratch/x.sql}}
";
    let folder = folder(&[
        ("landfall.yaml", "connections: {c: {url: 'sqlite:///c.db'}}"),
        (".landfallignore", "scratch/"),
        ("workflows/w.yaml", tasks),
        ("here.sql", "select 1"),
        ("scratch/x.sql", "select 1"),
    ]);
    let expected = ["w:3:34 …no file `gone.sql`", "w:4:34 ….landfallignore excludes it"];
    assert_matches(&Project::load(folder.path()).unwrap_err(), &expected);
}

#[test]
fn a_folder_needs_exactly_one_settings_file() {
    let folder = folder(&[("landfall.yml", "pools: {db: 1}")]);
    assert_matches(&Project::load(folder.path()).unwrap_err(), &["…there is also a landfall.yml"]);
    fs::remove_file(folder.path().join("landfall.yaml")).unwrap();
    assert_eq!(Project::load(folder.path()).unwrap().definitions.pools["db"], 1);
    let inner = folder.path().join("workflows");
    assert_matches(&Project::load(&inner).unwrap_err(), &["…has no landfall.yaml"]);
    assert_matches(&Project::load(&inner.join("none")).unwrap_err(), &["…there is no folder"]);
}

#[test]
fn stored_files_meet_the_same_rules() {
    let of = |paths: Vec<String>| {
        Sources::from_files(paths.into_iter().map(|path| (path, SourceFile::plain(""))))
    };
    for path in ["../x", "/x", "a//b", "a/./b", ""] {
        assert!(matches!(of(vec![path.to_owned()]), Err(SourceError::BadPath(_))), "{path}");
    }
    let many = (0..=Sources::MAX_FILES).map(|number| number.to_string()).collect();
    assert!(matches!(of(many), Err(SourceError::TooManyFiles)));
}
