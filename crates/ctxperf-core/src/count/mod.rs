//! Running measurements: counters and kernel-side sums, read as cumulative snapshots.

pub mod contexts;
mod hotplug;
pub mod irq;
mod measurement;
mod metrics;
pub mod stack;
pub mod stat;
mod target;

pub use measurement::Measurement;
pub use metrics::{Amount, Metrics};
pub use target::{Cgroup, Cpus, Target, TargetError};
