//! Choosing the CPUs of a test.

use rustix::thread::{CpuSet, sched_setaffinity};

/// Keeps this test's thread, and all that it starts from now on, on these CPUs.
pub fn run_on(cpus: &[usize]) {
    let mut chosen = CpuSet::new();
    cpus.iter().for_each(|&cpu| chosen.set(cpu));
    sched_setaffinity(None, &chosen).expect("the test may use these CPUs");
}
