//! Hides the service's own files from tasks, in a mount namespace that the spawner enters once.
//!
//! A task must not be able to undo the mounts, or to reach round them through `/proc/PID/root`,
//! `environ` or `mem`. Under root, tasks lose the capabilities that allow those. Under any other
//! user the mounts need a user namespace, out of which no process can be inspected.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd as _;
use std::os::unix::fs::PermissionsExt as _;
use std::path::{Path, PathBuf};

use nix::libc;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::unistd::{Gid, Uid};

/// DAC_READ_SEARCH (opens a file by its handle), SYS_MODULE, SYS_RAWIO, SYS_PTRACE, SYS_ADMIN,
/// PERFMON and BPF.
const REVEALING_CAPABILITIES: [libc::c_ulong; 7] = [2, 16, 17, 19, 21, 38, 39];
const NONE: Option<&str> = None;

/// Makes each of the `hidden` files and folders look empty, except for `kept`, which may lie within
/// one. The process must have one thread.
pub fn hide(hidden: &[PathBuf], kept: &Path) -> io::Result<()> {
    let (user, group) = (Uid::effective(), Gid::effective());
    if user.is_root() {
        unshare(CloneFlags::CLONE_NEWNS)?;
    } else {
        unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS)?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
        fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
    }
    // What the machine mounts later still appears here, and nothing goes the other way.
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_SLAVE, NONE)?;
    let (kept, handle) = (kept.canonicalize()?, File::open(kept)?);
    for path in hidden.iter().filter_map(|path| path.canonicalize().ok()) {
        if !path.is_dir() {
            mount(Some("/dev/null"), &path, NONE, MsFlags::MS_BIND, NONE)?;
            continue;
        }
        mount(Some("tmpfs"), &path, Some("tmpfs"), MsFlags::empty(), Some("mode=711,size=64k"))?;
        if kept.starts_with(&path) {
            fs::create_dir_all(&kept)?;
            fs::set_permissions(&kept, fs::Permissions::from_mode(0o711))?;
            let source = format!("/proc/self/fd/{}", handle.as_raw_fd());
            mount(Some(&*source), &kept, NONE, MsFlags::MS_BIND | MsFlags::MS_REC, NONE)?;
        }
        let read_only = MsFlags::MS_REMOUNT | MsFlags::MS_BIND | MsFlags::MS_RDONLY;
        mount(NONE, &path, NONE, read_only, NONE)?;
    }
    REVEALING_CAPABILITIES.into_iter().try_for_each(withhold)
}

/// Keeps a capability from every program that this process starts.
#[expect(unsafe_code, reason = "nix has no wrapper for the bounding set")]
fn withhold(capability: libc::c_ulong) -> io::Result<()> {
    // SAFETY: the call takes only integers.
    match nix::Error::result(unsafe { libc::prctl(libc::PR_CAPBSET_DROP, capability, 0, 0, 0) }) {
        // An older kernel does not have it.
        Ok(_) | Err(nix::Error::EINVAL) => Ok(()),
        Err(error) => Err(error.into()),
    }
}
