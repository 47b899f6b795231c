//! Reads process information from /proc.

use std::fs;

use nix::unistd::Pid;

/// The variable that every descendant of a task inherits, whichever group it moves to.
pub const MARKER: &str = "LANDFALL_PROCESS_MARKER";

pub struct Process {
    pub pid: Pid,
    pub group: Pid,
    pub session: Pid,
    /// The start time in clock ticks since boot. Distinguishes processes that reuse a pid.
    pub started: u64,
    /// Whether the process has exited and only waits to be reaped.
    pub is_zombie: bool,
}

impl Process {
    pub fn find(pid: Pid) -> Option<Self> {
        let bytes = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        let fields: Vec<_> = text.rsplit_once(") ")?.1.split(' ').collect();
        let id = |index: usize| Some(Pid::from_raw(fields.get(index)?.parse().ok()?));
        Some(Self {
            pid,
            group: id(2)?,
            session: id(3)?,
            started: fields.get(19)?.parse().ok()?,
            is_zombie: matches!(fields[0], "Z" | "X") && matches!(*fields.get(17)?, "0" | "1"),
        })
    }
}

pub fn all() -> Vec<Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let ids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    ids.map(Pid::from_raw).collect()
}

/// Returns this process's children, including adopted ones. `None` if the kernel cannot list them.
pub fn children() -> Option<Vec<Pid>> {
    let text = fs::read_to_string(format!("/proc/self/task/{}/children", Pid::this())).ok()?;
    Some(text.split_whitespace().filter_map(|id| id.parse().ok()).map(Pid::from_raw).collect())
}

/// Whether the process carries a marker that starts with `prefix`.
pub fn is_marked(pid: Pid, prefix: &str) -> bool {
    let wanted = format!("{MARKER}={prefix}");
    let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
    environment.split(|&byte| byte == 0).any(|entry| entry.starts_with(wanted.as_bytes()))
}

/// Detects an exec or exit in progress, during which arguments and environment read as empty.
pub fn is_in_exec_or_exit(pid: Pid) -> bool {
    fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|arguments| arguments.is_empty())
}
