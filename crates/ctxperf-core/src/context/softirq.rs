//! Softirqs: a row for each of the kernel's ten.

use ctxperf_kernel::bpf::Hook;

use super::hook;

/// Bracket each run.
pub const HOOKS: [Hook; 2] = [hook("softirq_entry"), hook("softirq_exit")];

/// Sees who asks for a run.
pub const RAISE_HOOK: Hook = hook("softirq_raise");

/// Sees `NET_RX` finish with one queue.
pub const POLL_HOOK: Hook = hook("napi_poll");

/// The names in `/proc/softirqs`, by number.
pub const NAMES: [&str; 10] =
    ["HI", "TIMER", "NET_TX", "NET_RX", "BLOCK", "IRQ_POLL", "TASKLET", "SCHED", "HRTIMER", "RCU"];

/// The number of the one whose runs can be split.
pub const NET_RX: u32 = 3;
