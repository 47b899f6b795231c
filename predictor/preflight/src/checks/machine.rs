//! Checks programs, files and secrets, for tasks that can run only on this machine.

use std::collections::HashMap;
use std::os::unix::fs::PermissionsExt as _;
use std::path::Path;

use landfall_connections::{SecretError, SecretSource};
use landfall_predictor::risk::Cause;
use landfall_project::Project;
use landfall_spec::Program;

use super::findings::{Findings, UpcomingTask};

const MISSING: (Cause, f64) = (Cause::Missing, 0.95);
/// The file may still arrive.
const NOT_THERE_YET: (Cause, f64) = (Cause::Missing, 0.7);

pub(super) fn check(
    upcoming_tasks: &[UpcomingTask<'_>],
    project: &Project,
    base: &Path,
    found: &mut Findings,
) {
    let mut programs = HashMap::new();
    for task in upcoming_tasks {
        // An upstream task may create the files.
        let is_first = !task.has_upstream;
        for script in task.uses.absent_scripts.iter().filter(|_| is_first) {
            let evidence = format!("the release has no file `{script}`");
            found.add(task, (&format!("file:{script}"), "release"), MISSING, evidence);
        }
        if !task.is_local {
            continue;
        }
        for program in &task.uses.programs {
            if !*programs.entry(program).or_insert_with(|| is_installed(program)) {
                let program = &program.name;
                let evidence =
                    format!("the program `{program}` is not installed, or not on the PATH");
                found.add(task, (&format!("program:{program}"), ""), MISSING, evidence);
            }
        }
        let is_absent = |file: &&String| base.join(file).try_exists().is_ok_and(|exists| !exists);
        for file in task.uses.files.iter().filter(|_| is_first).filter(is_absent) {
            found.add(
                task,
                (&format!("file:{file}"), ""),
                NOT_THERE_YET,
                format!("there is no file `{file}`"),
            );
        }
        let connections =
            task.uses.connections.iter().filter_map(|used| project.connections.get(&used.name));
        for source in task
            .uses
            .secrets
            .iter()
            .chain(connections.filter_map(|connection| connection.password.as_ref()))
        {
            if let Some(error) = unreadable(source, base) {
                let name = match source {
                    SecretSource::Env(name) => name.clone(),
                    SecretSource::File(path) => path.display().to_string(),
                };
                found.add(task, (&format!("secret:{name}"), ""), MISSING, error.to_string());
            }
        }
    }
}

/// Returns a secret's read error. Ignores permission errors: a task may run as another user.
fn unreadable(source: &SecretSource, base: &Path) -> Option<SecretError> {
    source.read(base).err().filter(|error| {
        !matches!(error, SecretError::Unreadable { cause, .. } if cause.kind() == std::io::ErrorKind::PermissionDenied)
    })
}

/// Searches the service's `PATH`, which tasks inherit. Returns true if `PATH` is unset.
fn is_installed(Program { name: program, homes }: &Program) -> bool {
    let runs = |path: &Path| {
        path.metadata()
            .is_ok_and(|metadata| metadata.is_file() && metadata.permissions().mode() & 0o111 != 0)
    };
    let mut homes = homes.iter().filter_map(std::env::var_os);
    match std::env::var_os("PATH") {
        // DataX's script is given to Python, and need not be executable.
        _ if homes.any(|home| Path::new(&home).join("bin").join(program).is_file()) => true,
        _ if program.starts_with('/') => runs(Path::new(program)),
        Some(paths) => std::env::split_paths(&paths)
            .any(|folder| folder.is_relative() || runs(&folder.join(program))),
        None => true,
    }
}
