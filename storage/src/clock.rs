//! The time, which tests replace.

use std::time::Duration;

/// The source of time.
pub trait Clock: Send + Sync {
    /// Microseconds since 1970.
    fn now_us(&self) -> i64;
    /// Waits between attempts.
    fn sleep(&self, duration: Duration);
}

pub(crate) struct SystemClock;

impl Clock for SystemClock {
    fn now_us(&self) -> i64 {
        crate::util::now_us()
    }

    fn sleep(&self, duration: Duration) {
        std::thread::sleep(duration);
    }
}
