//! Returns freed memory to the system.

/// Does work that needs much memory for a moment. glibc would keep what that frees for the same
/// thread, so a service would hold the sum of all its threads' peaks.
#[cfg_attr(target_env = "gnu", expect(unsafe_code, reason = "nix has no wrapper for malloc_trim"))]
pub fn giving_back_memory<T>(work: impl FnOnce() -> T) -> T {
    let result = work();
    // SAFETY: it takes no pointer, and any thread may call it.
    #[cfg(target_env = "gnu")]
    unsafe {
        nix::libc::malloc_trim(0);
    }
    result
}

/// From now on, each large block goes back as soon as it is freed. glibc would raise its threshold to
/// the largest block so far, and then leave a forecast's tables as holes among lasting ones.
#[cfg_attr(target_env = "gnu", expect(unsafe_code, reason = "nix has no wrapper for mallopt"))]
pub fn give_back_large_blocks() {
    // SAFETY: it takes no pointer, and holds the allocator's lock.
    #[cfg(target_env = "gnu")]
    unsafe {
        nix::libc::mallopt(nix::libc::M_MMAP_THRESHOLD, 128 << 10);
    }
}
