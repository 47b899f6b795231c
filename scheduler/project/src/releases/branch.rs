//! Reads a project from the head of a git branch, with the `git` program.
//!
//! Each commit gets a fresh shallow clone, so a crash or a force push leaves nothing to repair.

use std::ffi::OsStr;
use std::io;
use std::path::{Component, Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::process::Command;

use super::Remote;
use crate::{SourceError, Sources};

const GIT_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Clone, Debug)]
pub struct Branch {
    pub remote: Remote,
    /// `None` means the repository's default branch.
    pub name: Option<String>,
    /// The project's folder within the repository.
    pub folder: PathBuf,
}

#[derive(Debug)]
pub struct Commit {
    pub id: String,
    pub author: String,
    pub subject: String,
    /// An error here is in the commit itself, so retrying would not help.
    pub sources: Result<Sources, SourceError>,
}

/// The messages contain no credentials.
#[derive(Debug, thiserror::Error)]
pub enum GitError {
    #[error("cannot run `git`: {0}")]
    Program(io::Error),
    #[error("cannot make a folder to clone into: {0}")]
    Scratch(io::Error),
    #[error("git failed: {0}")]
    Failed(String),
    #[error("git did not finish within 5 minutes")]
    TimedOut,
    #[error("the repository has no branch `{0}`")]
    NoBranch(String),
}

impl Branch {
    /// Returns the id of the branch's newest commit, without fetching files.
    pub async fn head(&self) -> Result<String, GitError> {
        let wanted = self.name.as_ref().map_or("HEAD".into(), |name| format!("refs/heads/{name}"));
        let listed = self.git(["ls-remote", "--", &self.remote.to_string(), &wanted]).await?;
        let found =
            listed.lines().filter_map(|line| line.split_once('\t')).find(|entry| entry.1 == wanted);
        let missing = || GitError::NoBranch(self.name.clone().unwrap_or(wanted.clone()));
        found.map(|(id, _)| id.to_owned()).ok_or_else(missing)
    }

    pub async fn fetch(&self) -> Result<Commit, GitError> {
        let scratch = tempfile::Builder::new().prefix("landfall-git-").tempdir();
        let scratch = scratch.map_err(GitError::Scratch)?;
        let clone = scratch.path().join("clone");
        let (destination, address) = (clone.to_string_lossy(), self.remote.to_string());
        let branch = self.name.iter().flat_map(|name| ["--branch", name]);
        let options = ["clone", "--quiet", "--depth=1", "--no-tags", "--no-local"];
        self.git(options.into_iter().chain(branch).chain(["--", &address, &destination])).await?;
        let format = "--format=%H%n%an%n%s";
        let fields =
            self.git(["-C", &destination, "log", "-1", "--no-show-signature", format]).await?;
        let mut fields = fields.lines().map(|line| line.chars().take(200).collect::<String>());
        let mut next_field = || fields.next().unwrap_or_default().replace(char::is_control, " ");
        let folder = self.folder.clone();
        let reading = tokio::task::spawn_blocking(move || {
            let sources = read(&clone, &folder);
            drop(scratch);
            sources
        });
        let sources = reading.await.map_err(|error| GitError::Scratch(error.into()))?;
        Ok(Commit { id: next_field(), author: next_field(), subject: next_field(), sources })
    }

    async fn git(
        &self,
        arguments: impl IntoIterator<Item: AsRef<OsStr>>,
    ) -> Result<String, GitError> {
        let mut git = Command::new("git");
        self.remote.log_in(&mut git);
        // These are set when the service is started from a hook of another repository.
        git.env_remove("GIT_DIR").env_remove("GIT_WORK_TREE").env_remove("GIT_INDEX_FILE");
        // Disable prompts for passwords and host keys.
        git.env("GIT_TERMINAL_PROMPT", "0");
        git.env("SSH_ASKPASS", "false").env("SSH_ASKPASS_REQUIRE", "force");
        git.args(arguments).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let child = git.process_group(0).spawn().map_err(GitError::Program)?;
        let mut group = ProcessGroupGuard(child.id().map(|id| Pid::from_raw(id.cast_signed())));
        let output = tokio::time::timeout(GIT_TIMEOUT, child.wait_with_output()).await;
        let output = output.map_err(|_| GitError::TimedOut)?.map_err(GitError::Program)?;
        group.0 = None;
        if !output.status.success() {
            let stderr = self.remote.masker().mask(&String::from_utf8_lossy(&output.stderr));
            let words: Vec<_> = stderr.split_whitespace().take(100).collect();
            return Err(GitError::Failed(words.join(" ").replace(char::is_control, "")));
        }
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

fn read(clone: &Path, folder: &Path) -> Result<Sources, SourceError> {
    if !folder
        .components()
        .all(|component| matches!(component, Component::Normal(_) | Component::CurDir))
    {
        return Err(SourceError::BadPath(folder.display().to_string()));
    }
    let missing = || SourceError::NoFolder(folder.to_owned());
    let real = clone.join(folder).canonicalize().map_err(|_| missing())?;
    if !clone.canonicalize().is_ok_and(|clone| real.starts_with(clone)) {
        return Err(SourceError::LinkOutsideProject(folder.display().to_string()));
    }
    if real.is_dir() { Sources::read(&real) } else { Err(missing()) }
}

/// Kills git and its helpers if the wait for them is cancelled.
struct ProcessGroupGuard(Option<Pid>);

impl Drop for ProcessGroupGuard {
    fn drop(&mut self) {
        if let Some(leader) = self.0 {
            let _ = killpg(leader, Signal::SIGKILL);
        }
    }
}
