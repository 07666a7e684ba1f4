//! Work of which every command can count something, and nothing else on the machine does much.

use std::ops::Add;

use ctxperf_tests::{Need, Running, workload};

pub const CALL: &str = "syscalls:sys_enter_timerfd_gettime";
pub const VM: &str = "known";

/// What has been done, or has been counted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Work {
    /// Each is a run of `NET_RX`.
    pub datagrams: u64,
    /// Of [`CALL`].
    pub calls: u64,
    /// Returns to a VMM that is called [`VM`].
    pub exits: u64,
}

impl Work {
    /// Does some of each kind.
    pub fn on_cpu(cpu: u32) -> Self {
        let work = Self { datagrams: 300, calls: 200, exits: if has_kvm() { 100 } else { 0 } };
        run(&format!("udp {} --cpu {cpu}", work.datagrams));
        run(&format!("syscalls {} --rare --cpu {cpu}", work.calls));
        if has_kvm() {
            run(&format!("guest writes {} --id {VM} --cpu {cpu}", work.exits - 1));
        }
        work
    }
}

impl Add for Work {
    type Output = Self;

    fn add(self, more: Self) -> Self {
        Self {
            datagrams: self.datagrams + more.datagrams,
            calls: self.calls + more.calls,
            exits: self.exits + more.exits,
        }
    }
}

pub fn has_kvm() -> bool {
    Need::Kvm.why_unmet().is_none()
}

pub fn waiting(arguments: &str) -> Running {
    let mut running = Running::spawn(workload(arguments).arg("--wait"));
    running.await_ready();
    running
}

pub fn run(arguments: &str) {
    Running::spawn(&mut workload(arguments)).finish().exited(0);
}
