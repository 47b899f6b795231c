//! How much memory and disk this machine has left.

use std::fs::read_to_string;
use std::path::{Path, PathBuf};

use nix::sys::statvfs::statvfs;

/// Amounts are in bytes, and `None` where the system does not tell.
#[derive(Clone, Debug, Default)]
pub struct Host {
    pub name: String,
    pub free_memory: Option<u64>,
    pub free_disk: Option<u64>,
}

impl Host {
    /// The disk is the fullest of those that hold `paths`. It blocks.
    pub fn measure(paths: &[PathBuf]) -> Self {
        let name = read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        let disks = paths.iter().filter_map(|path| statvfs(path).ok());
        let machine = number_after("MemAvailable:", "/proc/meminfo").map(|kib| kib << 10);
        Self {
            name: name.trim().to_owned(),
            free_memory: machine.into_iter().chain(left_in_control_group()).min(),
            free_disk: disks.map(|it| it.blocks_available() * it.fragment_size()).min(),
        }
    }
}

/// Under the limit of a container or a systemd unit. Cached files give way, so they count as free.
fn left_in_control_group() -> Option<u64> {
    let groups = read_to_string("/proc/self/cgroup").ok()?;
    let own = groups.lines().find_map(|line| line.strip_prefix("0::/"))?;
    let folder = Path::new("/sys/fs/cgroup").join(own);
    let limit = number_after("", folder.join("memory.max"))?;
    let used = number_after("", folder.join("memory.current"))?;
    let cached = ["active_file ", "inactive_file "].into_iter();
    let cached: u64 = cached.filter_map(|key| number_after(key, folder.join("memory.stat"))).sum();
    Some(limit.saturating_sub(used.saturating_sub(cached)))
}

fn number_after(key: &str, file: impl AsRef<Path>) -> Option<u64> {
    let text = read_to_string(file).ok()?;
    text.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace().next()?.parse().ok()
}
