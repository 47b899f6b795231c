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
