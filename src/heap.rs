//! Has the C library give freed memory back to the system.

/// Once it has freed a large buffer, glibc takes later ones from each thread's own heap, which then keeps
/// that size for good. A coordinator's backups, answers and folds of its log run on changing threads.
#[cfg(target_env = "gnu")]
#[allow(unsafe_code)]
pub fn keep_small() {
    use nix::libc::{M_MMAP_THRESHOLD, M_TRIM_THRESHOLD, mallopt};

    for (parameter, bytes) in [(M_MMAP_THRESHOLD, 256 << 10), (M_TRIM_THRESHOLD, 1 << 20)] {
        // SAFETY: it takes no pointer, and no other thread has been started.
        unsafe { mallopt(parameter, bytes) };
    }
}

#[cfg(not(target_env = "gnu"))]
pub fn keep_small() {}
