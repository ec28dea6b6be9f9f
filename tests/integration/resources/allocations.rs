//! Counts the allocations of a test, which then runs in a process of its own.

use std::alloc::{GlobalAlloc, Layout, System};
use std::process::Command;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicUsize};

const ALONE: &str = "UPFUSE_TEST_ALONE";

static IS_ON: AtomicBool = AtomicBool::new(false);
static CALLS: AtomicUsize = AtomicUsize::new(0);
static HELD: AtomicIsize = AtomicIsize::new(0);
static PEAK: AtomicIsize = AtomicIsize::new(0);

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn count(calls: usize, bytes: isize) {
    if IS_ON.load(Relaxed) {
        CALLS.fetch_add(calls, Relaxed);
        PEAK.fetch_max(HELD.fetch_add(bytes, Relaxed) + bytes, Relaxed);
    }
}

// SAFETY: each call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(1, layout.size() as isize);
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count(1, layout.size() as isize);
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, old: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(1, size as isize - layout.size() as isize);
        unsafe { System.realloc(old, layout, size) }
    }

    unsafe fn dealloc(&self, old: *mut u8, layout: Layout) {
        count(0, -(layout.size() as isize));
        unsafe { System.dealloc(old, layout) }
    }
}

/// Runs the body of the calling test where no other test allocates.
pub fn alone(body: impl FnOnce()) {
    if std::env::var_os(ALONE).is_some() {
        IS_ON.store(true, Relaxed);
        return body();
    }
    let thread = std::thread::current();
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", "--nocapture", thread.name().unwrap()]);
    let child = command.env(ALONE, "1").output().unwrap();
    let [output, errors] = [&child.stdout, &child.stderr].map(|text| String::from_utf8_lossy(text));
    println!("{output}{errors}");
    assert!(child.status.success() && output.contains("1 passed"));
}

pub fn calls() -> usize {
    CALLS.load(Relaxed)
}

/// Waits until no thread allocates any more, or the calls reach `most`. Returns the calls.
pub fn await_rest(most: usize) -> usize {
    let mut seen = 0;
    while std::mem::replace(&mut seen, calls()) != seen && seen < most {
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
    seen
}

/// The most bytes that were held during `work`, beyond those held before it.
pub fn peak_of<T>(work: impl FnOnce() -> T) -> (T, usize) {
    let before = HELD.load(Relaxed);
    PEAK.store(before, Relaxed);
    (work(), (PEAK.load(Relaxed) - before) as usize)
}
