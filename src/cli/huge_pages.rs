//! The allocator asks for huge pages, which makes one large statement quicker and costs memory.

/// Under a limit below this, what huge pages round up is too large a part of it.
const ROOMY_LIMIT: u64 = 1 << 30;

pub(super) fn fit_to(memory_limit: Option<u64>) {
    if memory_limit.is_some_and(|limit| limit < ROOMY_LIMIT) {
        disable();
    }
}

#[cfg(target_os = "linux")]
pub(super) fn disable() {
    let (on, unused): (libc::c_ulong, libc::c_ulong) = (1, 0);
    // SAFETY: this sets a flag of the process, and takes no pointer.
    unsafe { libc::prctl(libc::PR_SET_THP_DISABLE, on, unused, unused, unused) };
}

#[cfg(not(target_os = "linux"))]
pub(super) fn disable() {}
