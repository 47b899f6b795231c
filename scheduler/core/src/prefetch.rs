//! Asks the processor to load memory ahead of its use. A large plan does not fit the cache, and a
//! simulation visits its instances in no order.

/// Does nothing on a processor without such an instruction. `index` may be out of range.
#[inline]
#[cfg_attr(target_arch = "x86_64", expect(unsafe_code, reason = "std has no safe prefetch"))]
pub fn prefetch<T>(items: &[T], index: usize) {
    let address = items.as_ptr().wrapping_add(index).cast::<i8>();
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, whatever the address, and every x86-64 processor has it.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address);
    }
    let _ = address;
}
