//! Getting the calling thread onto a CPU sooner.

use std::time::Duration;

/// The first version of the kernel's `struct sched_attr`.
#[derive(Debug, Default)]
#[repr(C)]
struct SchedAttr {
    size: u32,
    policy: u32,
    flags: u64,
    nice: i32,
    priority: u32,
    runtime_ns: u64,
    deadline_ns: u64,
    period_ns: u64,
}

/// The shortest time slice that the kernel grants.
const SHORT_SLICE: Duration = Duration::from_micros(100);

/// Whether the thread goes before all ordinary tasks already.
pub fn is_real_time() -> bool {
    [libc::SCHED_FIFO, libc::SCHED_RR].contains(&policy())
}

/// Puts the thread before all ordinary tasks, and behind all other real-time ones.
/// Returns whether that was allowed.
pub fn become_real_time() -> bool {
    set(SchedAttr { policy: libc::SCHED_FIFO as u32, priority: 1, ..SchedAttr::default() })
}

/// Gives the thread the largest share of a CPU that an ordinary task can have.
/// Returns whether that was allowed.
pub fn become_least_nice() -> bool {
    set(SchedAttr { nice: -20, ..SchedAttr::default() })
}

/// Has the thread run sooner after waking, and get no more CPU time for it. Anyone may ask for
/// that, and Linux heeds it from 6.12 on.
pub fn ask_for_short_slices() {
    let nice = rustix::process::getpriority_process(None).unwrap_or_default();
    if policy() == libc::SCHED_OTHER {
        set(SchedAttr { nice, runtime_ns: SHORT_SLICE.as_nanos() as u64, ..SchedAttr::default() });
    }
}

fn policy() -> libc::c_int {
    // SAFETY: the call takes no pointer.
    unsafe { libc::sched_getscheduler(0) }
}

fn set(attr: SchedAttr) -> bool {
    let attr = SchedAttr { size: size_of::<SchedAttr>() as u32, ..attr };
    // SAFETY: `attr` has the kernel's layout, and states its own size.
    unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attr, 0) == 0 }
}
