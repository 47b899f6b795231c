//! The memory allocator.

use mimalloc::MiMalloc;

/// Imports, copies and reading a project make many small allocations, on which the system's
/// allocator spends up to half of their time.
#[global_allocator]
static ALLOCATOR: MiMalloc = MiMalloc;

/// For a process that runs for long. By default, freed memory goes back to the system only at a
/// later allocation, so an idle process would keep its peak.
pub fn return_freed_memory_at_once() {
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 0);
}

/// For a process that starts users' programs. The allocator turns transparent huge pages off for
/// its process, and every child would inherit that.
pub fn allow_huge_pages() {
    // A kernel that refuses this has not turned them off either.
    let _ = nix::sys::prctl::set_thp_disable(false);
}
