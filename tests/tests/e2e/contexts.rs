//! `ctxperf stat --by context`: the books balance, and a task is charged only what it ran.

use std::collections::BTreeMap;
use std::fs;
use std::time::SystemTime;

use ctxperf_tests::{
    Call, Cgroup, Running, Signal, cgroup_mount, ctxperf, ctxperf_path, measure_alone, needs,
    note_codes, number, rows, workload,
};
use serde_json::Value;

const GETPPID: &str = "syscalls:sys_enter_getppid";
const LOADS: [&str; 3] = ["sleep 1min", "spin 1min --cpu 0", "udp 1000000000 --for 1min --cpu 0"];
const RECEIVED: &str = "net:netif_receive_skb";

#[track_caller]
fn context<'a>(report: &'a Value, name: &str) -> &'a Value {
    rows(report)
        .iter()
        .find(|row| row["context"] == name)
        .unwrap_or_else(|| panic!("no {name} in {report}"))
}

fn event(report: &Value, name: &str, event: &str) -> u64 {
    number(&context(report, name)["events"], event)
}

/// A report from a run in which the kernel skipped no hook, which some do for some tasks.
pub fn undisturbed(measure: impl Fn() -> Value) -> Value {
    let mut reports = (0..30).map(|_| measure());
    reports
        .find(|report| !note_codes(report).contains(&"unseen_switches"))
        .expect("the kernel skips hooks in every run")
}

/// The first four intervals under a load, from a run in which each edge was read at one instant.
fn intervals(flags: &str, load: &str) -> [Value; 4] {
    let call = format!("stat --json -a --by cpu,context -I 100ms -o - {flags}");
    let mut runs = (0..10).map(|_| {
        let mut running = ctxperf(&call).workload(load).start();
        let reports = [(); 4].map(|()| running.next_report());
        running.stop(Signal::TERM);
        reports
    });
    // A hypervisor can take a CPU away between two readings.
    let is_skewed = |report: &Value| note_codes(report).contains(&"skewed_readings");
    runs.find(|reports| !reports.iter().any(is_skewed)).expect("some run has no skewed readings")
}

#[track_caller]
fn assert_each_cpu_balances(report: &Value, amount: fn(&Value) -> u64) {
    let mut per_cpu: BTreeMap<u64, u64> = BTreeMap::new();
    for row in rows(report) {
        *per_cpu.entry(number(row, "cpu")).or_default() += amount(row);
    }
    let elapsed = number(report, "elapsed_ns");
    assert_eq!(rows(report).len(), per_cpu.len() * 4);
    for sum in per_cpu.into_values() {
        assert!(sum.abs_diff(elapsed) * 100 <= elapsed, "{sum} in {report}");
    }
}

#[test]
fn contexts_add_up_in_every_interval_on_idle_and_busy_cpus() {
    needs!(Bpf);
    let _alone = measure_alone();
    for report in LOADS.iter().flat_map(|load| intervals("", load)) {
        assert_each_cpu_balances(&report, |row| number(row, "time_ns"));
    }
}

/// An emulated CPU takes milliseconds to read its counters for us, and may have a coarse clock.
#[test]
fn counters_add_up_in_every_interval_too() {
    needs!(Bpf, NotEmulated);
    let _alone = measure_alone();
    for report in LOADS.iter().flat_map(|load| intervals("-e cpu-clock", load)) {
        assert_each_cpu_balances(&report, |row| number(row, "time_ns"));
        assert_each_cpu_balances(&report, |row| number(&row["events"], "cpu-clock"));
    }
}

#[test]
fn a_spinning_cpu_is_never_idle() {
    needs!(Bpf);
    let _alone = measure_alone();
    let mut spinner = Running::spawn(&mut workload("spin 1min --cpu 0 --wait"));
    spinner.await_ready();
    spinner.proceed();
    let mut running = ctxperf("stat --json -C 0 --by context -I 100ms").start();
    let reports: Vec<Value> = (0..3).map(|_| running.next_report()).collect();
    running.stop(Signal::INT);
    spinner.stop(Signal::KILL);
    for report in &reports[1..] {
        assert_eq!(context(report, "idle")["time_ns"], 0, "{report}");
        assert!(
            number(context(report, "task"), "time_ns")
                > number(context(report, "hardirq"), "time_ns"),
            "{report}"
        );
    }
}

#[test]
fn a_command_owns_its_system_calls_and_the_softirq_its_packets() {
    needs!(Bpf, Tracefs, NotRealtime);
    let _alone = measure_alone();
    let call = || ctxperf(&format!("stat --json --by context -e {GETPPID},{RECEIVED}"));
    let report = undisturbed(|| {
        let mut stat = call().workload("syscalls 1000 --children 3 --threads 2 --wait").start();
        stat.await_ready();
        // Only now: an emulator can miss the patching of a tracepoint that another CPU is running.
        let mut neighbour = Running::spawn(&mut workload("syscalls 1000000000 --wait"));
        neighbour.await_ready();
        neighbour.proceed();
        stat.finish().report()
    });
    assert_eq!(
        ["task", "hardirq", "softirq"].map(|name| event(&report, name, GETPPID)),
        [6000, 0, 0],
        "{report}"
    );
    assert_eq!(rows(&report).len(), 3, "a command is never idle");

    // Now and then ksoftirqd takes a packet, in time of its own. perf's count leaves that out too.
    let plain = tempfile::NamedTempFile::new().unwrap();
    let report = undisturbed(|| {
        let inner = ["stat", "--json", "-e", RECEIVED, "-o", plain.path().to_str().unwrap()];
        let call = inner.into_iter().fold(call().arg("--").arg(ctxperf_path()), Call::arg);
        call.workload("udp 5000").run().report()
    });
    let plain: Value = serde_json::from_reader(plain).unwrap();
    let by_perf = number(&rows(&plain)[0]["events"], RECEIVED);
    assert_eq!(["task", "hardirq"].map(|name| event(&report, name, RECEIVED)), [0, 0], "{report}");
    assert!(by_perf > 0 && event(&report, "softirq", RECEIVED) >= by_perf, "{by_perf} in {report}");
}

#[test]
fn a_running_process_or_thread_is_followed() {
    needs!(Bpf, Tracefs);
    let _alone = measure_alone();
    for flag in ["-p", "-t"] {
        let report = undisturbed(|| {
            let mut target = Running::spawn(&mut workload("syscalls 5000 --wait"));
            target.await_ready();
            let measuring =
                ctxperf(&format!("stat --json --by context -e {GETPPID} {flag} {}", target.pid()))
                    .start_measuring();
            target.finish().exited(0);
            measuring.finish().report()
        });
        assert_eq!(event(&report, "task", GETPPID), 5000, "{report}");
    }
}

#[test]
fn a_dead_pid_is_refused() {
    needs!(Bpf);
    assert!(
        ctxperf("stat --by context -p 4194303").run().refusal(1).contains("no process 4194303")
    );
}

#[test]
fn a_running_task_that_is_moved_into_a_cgroup_is_found_there() {
    needs!(Bpf, Cgroups);
    let _alone = measure_alone();
    let parent = cgroup_mount().unwrap().join(format!("ctxperf-{}", std::process::id()));
    fs::create_dir_all(parent.join("child")).unwrap();
    let mut spinner = Running::spawn(&mut workload("spin 1min --wait"));
    spinner.await_ready();
    spinner.proceed();
    let mut running = ctxperf("stat --json --by context -I 100ms -G").arg(&parent).start();
    let outside = running.next_report();
    fs::write(parent.join("child/cgroup.procs"), spinner.pid().to_string()).unwrap();
    running.reports_past(SystemTime::now());
    let inside: u64 =
        (0..2).map(|_| number(context(&running.next_report(), "task"), "time_ns")).sum();
    running.stop(Signal::INT);
    spinner.stop(Signal::KILL);
    for directory in [parent.join("child"), parent] {
        fs::remove_dir(directory).unwrap();
    }
    assert_eq!(context(&outside, "task")["time_ns"], 0, "{outside}");
    assert!(inside > 0);
}

#[test]
fn a_task_31_cgroups_down_is_found_and_a_deeper_tree_is_noted_or_refused() {
    needs!(Bpf, Cgroups);
    let _alone = measure_alone();
    // Innermost first, which is the order in which they can be removed.
    let mut chain = vec![Cgroup::new()];
    for _ in 0..31 {
        chain.insert(0, chain[0].child("inner"));
    }
    let mut waiter = Running::spawn(&mut workload("syscalls 1000 --wait"));
    waiter.await_ready();
    chain[0].add(waiter.pid());
    let call = || ctxperf("stat --json --by context -G").arg(chain[31].path());
    let measuring = call().start_measuring();
    waiter.finish().exited(0);
    let report = measuring.finish().report();
    assert!(number(context(&report, "task"), "time_ns") > 0, "{report}");
    assert!(!note_codes(&report).contains(&"cgroup_too_deep"), "{report}");

    let measuring = call().start_measuring();
    let deeper = chain[0].child("inner");
    let mut waiter = Running::spawn(&mut workload("sleep 1ms --wait"));
    waiter.await_ready();
    deeper.add(waiter.pid());
    waiter.finish().exited(0);
    let report = measuring.finish().report();
    assert!(note_codes(&report).contains(&"cgroup_too_deep"), "{report}");
    assert!(call().arg("-d1").run().refusal(2).contains("up to 31 levels down"));
}
