//! Starts dbt with Landfall's plugin, so that it writes nothing into the project.

use std::fs::{self, DirBuilder, File};
use std::io::{self, BufRead as _, BufReader, Read as _};
use std::os::unix::fs::{DirBuilderExt as _, PermissionsExt as _};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use landfall_spec::SECRET_VARIABLES;
use landfall_spec::tasks::dbt::DbtCommand;
use tokio::net::unix::pipe::Receiver;
use tokio::process::Child;

use super::json_log::{JsonLog, one_line};
use crate::Result;

/// dbt imports every module on its path whose name starts with `dbt_`.
const PLUGIN: (&str, &str) = ("dbt_landfall.py", include_str!("dbt_landfall.py"));
/// The plugin replaces this selector. A dbt that ignores the plugin stops at it, and builds nothing.
const MISSING_SELECTOR: &str = "landfall_plugin_not_loaded";
const PARSE_STATE: &str = "partial_parse.msgpack";
const OPTIONS: [&str; 9] = [
    "--log-format=json",
    "--log-level=info",
    "--log-level-file=none",
    "--no-quiet",
    "--no-use-colors",
    "--no-fail-fast",
    "--write-json",
    "--no-send-anonymous-usage-stats",
    "--selector",
];

pub struct Dbt {
    pub child: Child,
    pub log: JsonLog,
}

#[derive(Clone, Copy)]
pub enum Purpose<'a> {
    /// Write the project's graph to this file, and exit.
    Describe(&'a Path),
    Build,
}

impl Dbt {
    /// `scratch` is a new folder for the plugin and dbt's `target`.
    pub async fn start(command: &DbtCommand, scratch: &Path, purpose: Purpose<'_>) -> Result<Self> {
        let (own, folder) = (command.clone(), scratch.to_owned());
        let installing = tokio::task::spawn_blocking(move || install_packages(&own, &folder));
        let started = match installing.await.map_err(io::Error::other).flatten() {
            Ok(Some(failure)) => return Err(failure),
            installed => installed.and_then(|_| Self::spawn(command, scratch, purpose)),
        };
        started.map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => format!(
                "`{}` was not found; install dbt-core with an adapter, or set `program`",
                command.program
            ),
            _ => format!("cannot start `{}`: {error}", command.program),
        })
    }

    fn spawn(command: &DbtCommand, scratch: &Path, purpose: Purpose<'_>) -> io::Result<Self> {
        let (plugins, target) = (scratch.join("plugin"), scratch.join("target"));
        [&plugins, &target].into_iter().try_for_each(fs::create_dir_all)?;
        fs::write(plugins.join(PLUGIN.0), PLUGIN.1)?;
        if let Some(kept) = parse_state(command) {
            let _ = fs::copy(kept, target.join(PARSE_STATE));
        }
        let inherited = std::env::var_os("PYTHONPATH");
        let paths = [plugins].into_iter().chain(inherited.iter().flat_map(std::env::split_paths));
        let (mut dbt, (reader, writer)) = (program(command, scratch)?, io::pipe()?);
        dbt.arg("build").args(OPTIONS).arg(MISSING_SELECTOR).args(&command.arguments);
        dbt.env("PYTHONPATH", std::env::join_paths(paths).map_err(io::Error::other)?);
        dbt.envs(command.selector.iter().map(|name| ("LANDFALL_DBT_SELECTOR", name)));
        match (purpose, &command.graph) {
            (Purpose::Describe(file), _) => dbt.env("LANDFALL_DBT_DESCRIBE", file),
            (Purpose::Build, Some(graph)) => {
                dbt.env("LANDFALL_DBT_GRAPH", std::path::absolute(graph)?)
            }
            (Purpose::Build, None) => &mut dbt,
        };
        dbt.stdin(Stdio::piped()).stdout(writer.try_clone()?).stderr(writer);
        let child = tokio::process::Command::from(dbt).kill_on_drop(true).spawn()?;
        Ok(Self { child, log: JsonLog::new(Receiver::from_owned_fd(reader.into())?) })
    }

    /// Waits for dbt to exit, and describes that as a failure.
    pub async fn failure(&mut self) -> String {
        let status = self.child.wait().await;
        match self.log.reason() {
            Some(reason) if reason.contains(MISSING_SELECTOR) => {
                "this dbt does not load plugins; use dbt-core 1.8 or later".to_owned()
            }
            Some(reason) => format!("dbt: {reason}"),
            None => format!(
                "dbt ended early ({})",
                status.map_or_else(|error| error.to_string(), |status| status.to_string())
            ),
        }
    }
}

/// Makes a private folder where the runner removes it.
pub fn scratch_folder() -> io::Result<PathBuf> {
    let path = PathBuf::from(std::env::var_os("LANDFALL_OUTPUT").ok_or(io::ErrorKind::NotFound)?);
    DirBuilder::new().mode(0o700).create(&path).map(|()| path)
}

/// Saves what dbt parsed, which shortens its next start in this release. A task that runs as
/// another user cannot, and dbt then parses the whole project each time.
pub fn keep_parse_state(command: &DbtCommand, scratch: &Path) {
    let state = scratch.join("target").join(PARSE_STATE);
    if let Some(kept) = parse_state(command)
        && fs::read(&state).is_ok_and(|bytes| !holds_secret(&bytes))
    {
        let _ = fs::set_permissions(&state, fs::Permissions::from_mode(0o600));
        let _ = fs::rename(state, kept);
    }
}

/// dbt records the value of each variable that a model reads.
fn holds_secret(bytes: &[u8]) -> bool {
    let names = std::env::var(SECRET_VARIABLES).unwrap_or_default();
    let mut secrets = names.split(',').filter_map(|name| std::env::var(name).ok());
    secrets.any(|secret| memchr::memmem::find(bytes, secret.as_bytes()).is_some())
}

fn parse_state(command: &DbtCommand) -> Option<PathBuf> {
    command.graph.as_ref().map(|graph| Path::new(graph).with_extension("msgpack"))
}

fn program(command: &DbtCommand, scratch: &Path) -> io::Result<Command> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let found = match command.program.contains('/') {
        true => Some(std::path::absolute(&command.program)?),
        false => std::env::split_paths(&path)
            .map(|folder| folder.join(&command.program))
            .find(|file| file.is_file()),
    };
    let (found, mut first_line) = (found.ok_or(io::ErrorKind::NotFound)?, String::new());
    let _ = BufReader::new(File::open(&found)?.take(1000)).read_line(&mut first_line);
    // pipx starts its scripts with `python -E`, which ignores the plugin's `PYTHONPATH`.
    let python = first_line.trim_end().strip_prefix("#!").and_then(|line| line.strip_suffix(" -E"));
    let mut dbt = Command::new(python.map_or(&*found, Path::new));
    dbt.args(python.map(|_| &found)).current_dir(Path::new(".").join(&command.project));
    dbt.env("DBT_TARGET_PATH", scratch.join("target")).env("DBT_LOG_PATH", scratch.join("logs"));
    dbt.env("DO_NOT_TRACK", "1");
    Ok(dbt)
}

/// Runs `dbt deps` if the project names packages and the release lacks them, as one from git does.
/// Returns the reason if that fails.
fn install_packages(command: &DbtCommand, scratch: &Path) -> io::Result<Option<String>> {
    let project = Path::new(&command.project);
    let mentions = |file: &str, key: &str| {
        fs::read_to_string(project.join(file))
            .is_ok_and(|text| text.lines().any(|line| line.starts_with(key)))
    };
    let has_packages =
        mentions("packages.yml", "packages") || mentions("dependencies.yml", "packages");
    if !has_packages || mentions("dbt_project.yml", "packages-install-path") {
        return Ok(None);
    }
    // Another run may be installing into the same release.
    let (lock, installed) =
        (File::open(project.join("dbt_project.yml"))?, project.join("dbt_packages"));
    lock.lock()?;
    if installed.exists() {
        return Ok(None);
    }
    let output =
        program(command, scratch)?.args(["deps", "--quiet", "--no-use-colors"]).output()?;
    if output.status.success() {
        return Ok(None);
    }
    let _ = fs::remove_dir_all(installed);
    let printed = [output.stdout, output.stderr].concat();
    Ok(Some(format!("dbt deps: {}", one_line(&String::from_utf8_lossy(&printed)))))
}
