//! The cost of one operation, for benchmarks on machines whose speed drifts.
//!
//! Each operation is followed by a yardstick: like system calls that raise no softirq and switch
//! no task. No tool under test slows those, but drift slows both alike.

use std::time::Instant;

#[derive(Debug)]
pub struct Stopwatch {
    lap_start: Instant,
    /// Nanoseconds, of operations and yardsticks by turns.
    laps: Vec<f32>,
}

impl Stopwatch {
    pub fn start() -> Self {
        Self { lap_start: Instant::now(), laps: Vec::new() }
    }

    /// Ends an operation, or the yardstick after it.
    pub fn lap(&mut self) {
        let now = Instant::now();
        self.laps.push((now - std::mem::replace(&mut self.lap_start, now)).as_nanos() as f32);
    }

    /// Prints the medians that benchmarks read. Each operation holds `each` of `what`.
    pub fn print(&self, each: u8, what: &str) {
        let median = |of: fn(&[f32; 2]) -> f32| {
            let mut values: Vec<f32> = self.laps.as_chunks().0.iter().map(of).collect();
            values.sort_by(f32::total_cmp);
            values.get(values.len() / 2).copied().unwrap_or(f32::NAN)
        };
        let yardsticks = median(|[operation, yardstick]| operation / yardstick) / f32::from(each);
        println!("{yardsticks:.4} x {} ns per {what}", median(|&[_, yardstick]| yardstick));
    }
}
