//! Time spent at the end of a known chain of calls.

use std::hint::black_box;
use std::time::{Duration, Instant};

#[inline(never)]
pub fn outermost(duration: Duration) {
    let start = Instant::now();
    while start.elapsed() < duration {
        black_box(middle());
    }
}

#[inline(never)]
fn middle() -> u64 {
    black_box(innermost()) + 1
}

/// Calls nothing, even in a build without optimisation.
#[inline(never)]
fn innermost() -> u64 {
    let mut state = 1u64;
    let mut turns = 0;
    while turns < 100_000 {
        state ^= state << 13;
        state ^= state >> 7;
        turns += 1;
    }
    state
}
