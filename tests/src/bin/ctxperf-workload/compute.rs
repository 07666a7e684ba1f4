//! Time spent in one known function.

use std::hint::black_box;
use std::time::{Duration, Instant};

pub fn run(duration: Duration) {
    let start = Instant::now();
    while start.elapsed() < duration {
        black_box(shuffle(black_box(1)));
    }
}

/// Calls nothing, even in a build without optimisation.
#[inline(never)]
fn shuffle(mut state: u64) -> u64 {
    let mut turns = 0;
    while turns < 100_000 {
        state ^= state << 13;
        state ^= state >> 7;
        turns += 1;
    }
    state
}
