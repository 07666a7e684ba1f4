//! Running measurements: counters and kernel-side sums, read as cumulative snapshots.

mod measurement;

pub use measurement::Measurement;
