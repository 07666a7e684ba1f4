//! Few descriptors, and little locked memory.

use std::thread;

use ctxperf_tests::{measure_alone, needs};
use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set};

use super::meter::{Kind, Meter, Starting, assert_refused};
use super::work::Work;

/// What `start` starts can neither ignore the limit on locked memory nor lift it, even as root.
pub fn bound_by_limits<T: Send>(start: impl FnOnce() -> T + Send) -> T {
    // The bounding set is a thread's own.
    let bound = || {
        for capability in [CapabilitySet::IPC_LOCK, CapabilitySet::SYS_RESOURCE] {
            remove_capability_from_bounding_set(capability).unwrap();
        }
        start()
    };
    thread::scope(|scope| scope.spawn(bound).join().unwrap())
}

#[test]
fn a_low_soft_limit_on_descriptors_and_no_locked_memory_cost_no_count() {
    needs!(Bpf, Tracefs, NotRealtime);
    let _alone = measure_alone();
    let start = || {
        let launcher = "ulimit -S -n 8; ulimit -l 0; exec";
        Kind::all().into_iter().map(|kind| Starting::new(kind, launcher)).collect::<Vec<_>>()
    };
    let bpf_takes_locked_memory = rustix::system::uname().release().to_bytes().starts_with(b"5.10");
    let mut meters = Vec::new();
    for starting in bound_by_limits(start) {
        if bpf_takes_locked_memory && ![Kind::Stat, Kind::Record].contains(&starting.kind) {
            let outcome = starting.settle().err().unwrap();
            assert!(outcome.refusal(1).contains("`ulimit -l`"), "{outcome}");
        } else {
            meters.push(starting.measuring());
        }
    }
    let done = Work::on_cpu(0);
    Meter::read_all(meters).iter().for_each(|it| it.assert_exact(done));
}

#[test]
fn a_low_hard_limit_on_descriptors_is_named() {
    needs!(Bpf, Tracefs);
    let _alone = measure_alone();
    assert_refused(&Kind::all(), "ulimit -n 12; exec", "`ulimit -n");
    // Enough to get as far as the hooks.
    assert_refused(&[Kind::Irq], "ulimit -n 44; exec", "`ulimit -n");
}
