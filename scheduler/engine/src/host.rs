//! Measures this machine's CPU, memory and disk usage.

use std::fs::read_to_string;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use landfall_store::{HostUsage, Location};
use nix::sys::statvfs::statvfs;
use sysinfo::{MemoryRefreshKind, System};

use crate::Settings;

/// How long a measurement is cached.
const CACHE_TTL: Duration = Duration::from_millis(500);

pub(crate) struct HostMonitor {
    /// Disk usage is that of the fullest disk holding one of these paths.
    paths: Vec<PathBuf>,
    last: Mutex<(System, Option<(Instant, HostUsage)>)>,
}

pub fn host_name() -> String {
    System::host_name().unwrap_or_else(|_| "localhost".to_owned())
}

impl HostMonitor {
    pub fn new(settings: &Settings) -> Self {
        let mut paths = vec![Location::state_folder(&settings.project_folder)];
        if let Location::Sqlite(file) = &settings.location {
            paths.push(file.clone());
        }
        Self { paths, last: Mutex::new((System::new().expect("Linux is supported"), None)) }
    }

    /// Returns the usage. CPU usage is averaged since the previous measurement.
    pub fn read(&self) -> HostUsage {
        let (system, last) = &mut *self.last.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, usage)) = last.filter(|(at, _)| at.elapsed() < CACHE_TTL) {
            return usage;
        }
        system.refresh_cpu_usage();
        system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
        let (limit, left) = cgroup_memory().unwrap_or((u64::MAX, u64::MAX));
        let disks = self.paths.iter().filter_map(|path| statvfs(path).ok());
        let disks = disks
            .map(|disk| [disk.blocks_available(), disk.blocks()].map(|n| n * disk.fragment_size()));
        let [disk_free, disk_total] = disks.min().unwrap_or_default();
        let usage = HostUsage {
            cpu: (system.global_cpu_usage() / 100.0).clamp(0.0, 1.0),
            memory_total: system.total_memory().min(limit),
            memory_free: system.available_memory().min(left),
            disk_total,
            disk_free,
        };
        last.insert((Instant::now(), usage)).1
    }
}

/// Returns the cgroup's memory limit and free memory. Unlike sysinfo, it counts the reclaimable
/// page cache as free.
fn cgroup_memory() -> Option<(u64, u64)> {
    let groups = read_to_string("/proc/self/cgroup").ok()?;
    let own = groups.lines().find_map(|line| line.strip_prefix("0::/"))?;
    let folder = Path::new("/sys/fs/cgroup").join(own);
    let limit = number_after("", folder.join("memory.max"))?;
    let used = number_after("", folder.join("memory.current"))?;
    let cached = ["active_file ", "inactive_file "].into_iter();
    let cached: u64 = cached.filter_map(|key| number_after(key, folder.join("memory.stat"))).sum();
    Some((limit, limit.saturating_sub(used.saturating_sub(cached))))
}

fn number_after(key: &str, file: impl AsRef<Path>) -> Option<u64> {
    let text = read_to_string(file).ok()?;
    text.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace().next()?.parse().ok()
}
