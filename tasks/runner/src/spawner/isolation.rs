//! Hides the service's own files from tasks, in a mount namespace that the spawner enters once.
//!
//! A task must not undo the mounts or bypass them through `/proc/PID/root`, `environ` or `mem`.
//! Under root, tasks lose the capabilities for that. Other users get a user namespace, from which
//! no outside process can be inspected.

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
const DROPPED_CAPABILITIES: [libc::c_ulong; 7] = [2, 16, 17, 19, 21, 38, 39];
const NONE: Option<&str> = None;

/// Makes the `hidden` files and folders look empty, except for `visible`, which may be inside one.
/// The process must be single-threaded.
pub fn hide(hidden: &[PathBuf], visible: &Path) -> io::Result<()> {
    let (user, group) = (Uid::effective(), Gid::effective());
    if user.is_root() {
        unshare(CloneFlags::CLONE_NEWNS)?;
    } else {
        unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS)?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
        fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
    }
    // Later host mounts propagate into the namespace, but not the other way.
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_SLAVE, NONE)?;
    let (visible, handle) = (visible.canonicalize()?, File::open(visible)?);
    hide_files(hidden)?;
    for path in
        hidden.iter().filter_map(|path| path.canonicalize().ok()).filter(|path| path.is_dir())
    {
        mount(Some("tmpfs"), &path, Some("tmpfs"), MsFlags::empty(), Some("mode=711,size=64k"))?;
        if visible.starts_with(&path) {
            fs::create_dir_all(&visible)?;
            fs::set_permissions(&visible, fs::Permissions::from_mode(0o711))?;
            let source = format!("/proc/self/fd/{}", handle.as_raw_fd());
            mount(Some(&*source), &visible, NONE, MsFlags::MS_BIND | MsFlags::MS_REC, NONE)?;
        }
        let read_only = MsFlags::MS_REMOUNT | MsFlags::MS_BIND | MsFlags::MS_RDONLY;
        mount(NONE, &path, NONE, read_only, NONE)?;
    }
    DROPPED_CAPABILITIES.into_iter().try_for_each(drop_capability)
}

/// Hides those of the files that can be seen. A file that is replaced, as a key is by its renewal,
/// loses the mount that hid it.
pub fn hide_files(hidden: &[PathBuf]) -> io::Result<()> {
    // A hidden file is a device, and so is not mounted over twice.
    for path in hidden.iter().filter(|path| path.is_file()) {
        match mount(Some("/dev/null"), path, NONE, MsFlags::MS_BIND, NONE) {
            Ok(()) | Err(nix::Error::ENOENT) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

/// Drops a capability from the bounding set, so that no child process can have it.
#[expect(unsafe_code, reason = "nix has no wrapper for the bounding set")]
fn drop_capability(capability: libc::c_ulong) -> io::Result<()> {
    // SAFETY: the call takes only integers.
    match nix::Error::result(unsafe { libc::prctl(libc::PR_CAPBSET_DROP, capability, 0, 0, 0) }) {
        // Older kernels lack some capabilities.
        Ok(_) | Err(nix::Error::EINVAL) => Ok(()),
        Err(error) => Err(error.into()),
    }
}
