//! Keeping tests out of each other's measurements.

use std::fs::File;

/// Waits until no other test on this machine measures, and holds them off until dropped.
///
/// The lock is on a file, because a test runner may give each test a process of its own.
#[must_use = "the lock is released when this is dropped"]
pub fn measure_alone() -> File {
    let path = std::env::temp_dir().join("ctxperf-tests.lock");
    // Another user may own the file; reading is enough to lock it.
    let file = File::create_new(&path).or_else(|_| File::open(&path));
    let file = file.unwrap_or_else(|error| panic!("cannot open {}: {error}", path.display()));
    file.lock().expect("the file can be locked");
    file
}
