//! The workloads are the ground truth of other tests, so the kernel's own counts check them.

use std::fs;

use ctxperf_tests::{Running, measure_alone, workload};

fn net_rx_runs() -> u64 {
    let softirqs = fs::read_to_string("/proc/softirqs").unwrap();
    let counts = softirqs.lines().find_map(|line| line.trim().strip_prefix("NET_RX:")).unwrap();
    counts.split_whitespace().map(|count| count.parse::<u64>().unwrap()).sum()
}

#[test]
fn each_datagram_runs_net_rx() {
    let _alone = measure_alone();
    let before = net_rx_runs();
    let outcome = Running::spawn(&mut workload("udp 5000 --time")).finish();
    assert!(outcome.exited(0).stdout.ends_with(" ns per datagram\n"), "{outcome}");
    assert!(net_rx_runs() - before >= 5000);
}

#[test]
fn a_waiting_workload_has_its_name_and_threads() {
    let _alone = measure_alone();
    let mut running = Running::spawn(&mut workload("syscalls 1 --threads 3 --name a;b --wait"));
    running.await_ready();
    let pid = running.pid();
    assert_eq!(fs::read_to_string(format!("/proc/{pid}/comm")).unwrap(), "a;b\n");
    assert_eq!(fs::read_dir(format!("/proc/{pid}/task")).unwrap().count(), 4);
    running.finish().exited(0);
}
