//! Starts one process, and reaps processes that have exited.

use std::fs::File;
use std::io::{self, PipeReader, Seek, Write};
use std::os::fd::AsFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use landfall_spec::Usage;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::libc;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::unistd::{Gid, Pid, Uid, setgid, setgroups, setuid};

use super::processes::MARKER;
use crate::account::Account;
use crate::protocol::Launch;

/// Starts the process as the leader of a new group. Returns it, and the pipe that it writes to.
pub fn start(launch: &Launch, marker: &str) -> io::Result<(Pid, PipeReader)> {
    let (reader, writer) = io::pipe()?;
    set_nonblocking(&reader)?;
    let mut command = Command::new(&launch.program);
    if let Some(account) = &launch.account {
        // Otherwise the task could not open /dev/stdout or /dev/stderr.
        std::os::unix::fs::fchown(&writer, Some(account.uid), None)?;
        switch_to(account, &mut command);
    }
    let child = command
        .args(&launch.arguments)
        .env_clear()
        .envs(launch.env.iter().map(|(name, value)| (name, value)))
        .env(MARKER, marker)
        .current_dir(&launch.folder)
        .process_group(0)
        .stdin(input(&launch.input)?)
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .spawn()?;
    Ok((Pid::from_raw(child.id() as i32), reader))
}

pub fn set_nonblocking(pipe: impl AsFd) -> io::Result<()> {
    fcntl(pipe, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    Ok(())
}

/// Returns stdin as a memfd, which cannot fill up like a pipe and keeps secrets off the disk.
fn input(bytes: &[u8]) -> io::Result<Stdio> {
    if bytes.is_empty() {
        return Ok(Stdio::null());
    }
    let mut file = File::from(memfd_create(c"input", MFdFlags::MFD_CLOEXEC)?);
    file.write_all(bytes)?;
    file.rewind()?;
    Ok(file.into())
}

#[expect(unsafe_code, reason = "the standard library cannot set supplementary groups")]
fn switch_to(account: &Account, command: &mut Command) {
    let groups: Vec<_> = account.groups.iter().copied().map(Gid::from_raw).collect();
    let (uid, gid) = (Uid::from_raw(account.uid), Gid::from_raw(account.gid));
    let switch = move || {
        setgroups(&groups)?;
        setgid(gid)?;
        Ok(setuid(uid)?)
    };
    // SAFETY: the spawner has one thread, and the closure only makes system calls.
    unsafe { command.pre_exec(switch) };
}

/// Reaps one exited child, if there is one.
#[expect(unsafe_code, reason = "only wait4 gives one child's usage, and it has no safe wrapper")]
pub fn reap() -> Option<(Pid, ExitStatus, Usage)> {
    let mut status = 0;
    // SAFETY: `rusage` is plain integers, and both pointers are to live local values.
    let (pid, rusage) = unsafe {
        let mut rusage: libc::rusage = std::mem::zeroed();
        (libc::wait4(-1, &mut status, libc::WNOHANG, &mut rusage), rusage)
    };
    let to_duration = |time: libc::timeval| {
        Duration::from_secs(time.tv_sec as u64) + Duration::from_micros(time.tv_usec as u64)
    };
    let usage = Usage {
        peak_memory: rusage.ru_maxrss as u64 * 1024,
        cpu_time: to_duration(rusage.ru_utime) + to_duration(rusage.ru_stime),
    };
    (pid > 0).then(|| (Pid::from_raw(pid), ExitStatus::from_raw(status), usage))
}
