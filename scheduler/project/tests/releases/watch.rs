//! A real folder, watched on a virtual clock.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use landfall_project::releases::FolderWatcher;

struct Fixture {
    folder: tempfile::TempDir,
    watch: FolderWatcher,
    now: Instant,
}

impl Fixture {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let settings = "connections: {mart: {url: 'sqlite:mart.db', password: {file: ./key}}}";
        fs::write(folder.path().join("landfall.yaml"), settings).unwrap();
        fs::write(folder.path().join("a.sql"), "old").unwrap();
        let store = Some(folder.path().join("state.db"));
        let watch = FolderWatcher::open(folder.path().into(), store).unwrap();
        Self { folder, watch, now: Instant::now() }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    /// Polls once a second and returns the files of each snapshot, except the settings.
    fn wait(&mut self, seconds: u32) -> Vec<String> {
        let snapshots = (0..seconds).filter_map(|_| {
            self.now += Duration::from_secs(1);
            let sources = self.watch.poll(self.now).unwrap()?;
            let files = sources.files().filter(|(path, _)| *path != "landfall.yaml");
            let files = files.map(|(path, file)| format!("{path}={}", file.bytes.escape_ascii()));
            Some(files.collect::<Vec<_>>().join(" "))
        });
        snapshots.collect()
    }
}

#[test]
fn edits_that_follow_each_other_are_taken_together() {
    let mut fixture = Fixture::new();
    fixture.write("b.sql", "new");
    assert_eq!(fixture.wait(1), [""; 0]);
    fs::remove_file(fixture.path("a.sql")).unwrap();
    assert_eq!(fixture.wait(30), ["b.sql=new"]);
}

#[test]
fn a_file_is_not_taken_while_its_writer_stalls() {
    let mut fixture = Fixture::new();
    let mut file = File::create(fixture.path("a.sql")).unwrap();
    file.write_all(b"ha").unwrap();
    fixture.write("b.sql", "new");
    assert_eq!(fixture.wait(8), [""; 0]);
    assert_eq!(fixture.wait(30), ["a.sql=old b.sql=new"]);
    file.write_all(b"lves").unwrap();
    drop(file);
    assert_eq!(fixture.wait(3), ["a.sql=halves b.sql=new"]);
}

#[test]
fn a_file_that_keeps_changing_makes_no_release_and_delays_none() {
    let mut fixture = Fixture::new();
    let mut snapshots = Vec::new();
    for second in 1..30 {
        fixture.write("progress.txt", &".".repeat(second));
        if second == 27 {
            fixture.write("a.sql", "fixed");
        }
        snapshots.extend(fixture.wait(1));
    }
    assert_eq!(snapshots, ["a.sql=fixed"]);
}

#[test]
fn databases_secrets_logs_and_saves_without_a_change_make_no_release() {
    let mut fixture = Fixture::new();
    for name in ["mart.db", "mart.db-wal", "state.db", "key", "serve.log", ".a.sql.swp", "a.sql"] {
        fixture.write(name, "old");
    }
    assert_eq!(fixture.wait(30), [""; 0]);
}

#[test]
fn a_replacement_of_the_same_size_and_date_is_noticed() {
    let mut fixture = Fixture::new();
    let date = fs::metadata(fixture.path("a.sql")).unwrap().modified().unwrap();
    fixture.write("copy", "new");
    File::open(fixture.path("copy")).unwrap().set_modified(date).unwrap();
    fs::rename(fixture.path("copy"), fixture.path("a.sql")).unwrap();
    assert_eq!(fixture.wait(3), ["a.sql=new"]);
}

#[test]
fn an_edit_made_while_the_folder_cannot_be_listed_is_not_lost() {
    let mut fixture = Fixture::new();
    std::os::unix::fs::symlink("nowhere", fixture.path("link")).unwrap();
    fixture.write("a.sql", "fixed");
    assert!(fixture.watch.poll(fixture.now).unwrap_err().to_string().contains("`link`"));
    fs::remove_file(fixture.path("link")).unwrap();
    assert_eq!(fixture.wait(3), ["a.sql=fixed"]);
}
