//! Returns freed memory to the system.

/// Runs `work`, then returns freed memory to the OS. glibc would keep it in the thread's arena, so
/// the service would hold the sum of all its threads' peaks.
#[cfg_attr(target_env = "gnu", expect(unsafe_code, reason = "nix has no wrapper for malloc_trim"))]
pub fn with_heap_trim<T>(work: impl FnOnce() -> T) -> T {
    let result = work();
    // SAFETY: it takes no pointer, and any thread may call it.
    #[cfg(target_env = "gnu")]
    unsafe {
        nix::libc::malloc_trim(0);
    }
    result
}

/// Makes large blocks return to the OS when freed. glibc would otherwise raise its mmap threshold
/// to the largest block so far, and forecast tables would fragment the heap.
#[cfg_attr(target_env = "gnu", expect(unsafe_code, reason = "nix has no wrapper for mallopt"))]
pub fn pin_mmap_threshold() {
    // SAFETY: it takes no pointer, and holds the allocator's lock.
    #[cfg(target_env = "gnu")]
    unsafe {
        nix::libc::mallopt(nix::libc::M_MMAP_THRESHOLD, 128 << 10);
    }
}
