//! Running measurements: counters and kernel-side sums, read as cumulative snapshots.

mod hotplug;
mod measurement;
mod metrics;
pub mod stat;
mod target;
pub mod contexts;
pub mod irq;
mod measurement;
pub mod stack;

pub use measurement::Measurement;
pub use metrics::{Amount, Metrics};
pub use target::{Cgroup, Cpus, Target, TargetError};
