//! Keeps the spawner's resident memory small. A new process shares that memory until it runs its
//! program, so Linux reports the spawner's peak as the least peak of every task.

use std::ops::Range;
use std::{fs, io};

use nix::libc;

/// Unmaps the pages of the program that starting it has read, and forgets the peak so far. How many
/// those are depends on the kernel and the file system.
#[expect(unsafe_code, reason = "madvise has no safe wrapper")]
pub fn shrink() -> io::Result<()> {
    for range in unchanged_file_mappings(&String::from_utf8_lossy(&fs::read("/proc/self/smaps")?)) {
        // SAFETY: the pages are read-only and equal to their file's, from which they are read again.
        unsafe { libc::madvise(range.start as *mut _, range.len(), libc::MADV_DONTNEED) };
    }
    // See proc_pid_clear_refs(5).
    fs::write("/proc/self/clear_refs", "5")
}

/// A read-only mapping has anonymous pages if the loader wrote addresses into it first.
fn unchanged_file_mappings(smaps: &str) -> Vec<Range<usize>> {
    let (mut unchanged, mut current) = (Vec::new(), None);
    for line in smaps.lines() {
        match Vec::from_iter(line.split_whitespace())[..] {
            [addresses, "r--p" | "r-xp", _, _, _, path, ..] if path.starts_with('/') => {
                current = parse_range(addresses);
            }
            ["Anonymous:", size, _] => unchanged.extend(current.take().filter(|_| size == "0")),
            _ => {}
        }
    }
    unchanged
}

fn parse_range(addresses: &str) -> Option<Range<usize>> {
    let (start, end) = addresses.split_once('-')?;
    Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_pages_that_can_be_read_again_are_unmapped() {
        let mapping = |header: &str, anonymous: u32| {
            format!("{header}\nRss: 8 kB\nAnonymous: {anonymous} kB\nVmFlags: rd mr mw me sd\n")
        };
        let smaps = [
            mapping("1000-2000 r--p 00000000 fe:00 7 /opt/my tools/landfall", 0),
            mapping("2000-4000 r-xp 00001000 fe:00 7 /opt/landfall (deleted)", 0),
            mapping("4000-5000 r--p 00003000 fe:00 7 /opt/landfall", 4),
            mapping("5000-6000 rw-p 00004000 fe:00 7 /opt/landfall", 0),
            mapping("6000-7000 r--p 00000000 00:00 0", 0),
            mapping("7000-8000 r-xp 00000000 00:00 0 [vdso]", 0),
        ];
        assert_eq!(unchanged_file_mappings(&smaps.concat()), [0x1000..0x2000, 0x2000..0x4000]);
    }
}
