//! The two signals that ctxperf cannot catch.

use std::fs;
use std::time::{Duration, Instant};

use ctxperf_tests::{Signal, ctxperf, measure_alone, needs};
use libbpf_rs::{MapHandle, Program};

use super::meter::{Kind, Meter, RECORDING, Starting};
use super::work::Work;
use super::{mounts, names_in};
use crate::record::eventually;

/// The ids that a process's descriptors show under `field`.
fn ids(pid: u32, field: &str) -> Vec<u32> {
    let entries = fs::read_dir(format!("/proc/{pid}/fdinfo")).unwrap();
    let infos: String = entries.filter_map(|it| fs::read_to_string(it.ok()?.path()).ok()).collect();
    infos.lines().filter_map(|line| line.strip_prefix(field)?.trim().parse().ok()).collect()
}

#[test]
fn what_happens_during_sigstop_is_counted() {
    needs!(Bpf, Tracefs, NotRealtime);
    let _alone = measure_alone();
    let meters = Meter::all("exec");
    meters.iter().for_each(|meter| meter.process().freeze());
    let done = Work::on_cpu(0);
    meters.iter().for_each(|meter| meter.process().signal(Signal::CONT));
    Meter::read_all(meters).iter().for_each(|it| it.assert_exact(done));
}

#[test]
fn sigkill_leaves_no_program_map_mount_or_temporary_file() {
    needs!(Bpf, Tracefs);
    let _alone = measure_alone();
    let mounts_before = mounts();
    let meters = Meter::all("exec");
    let [programs, maps] = ["prog_id:", "map_id:"].map(|field| {
        meters.iter().flat_map(|it| ids(it.process().pid(), field)).collect::<Vec<_>>()
    });
    let remaining = || {
        let programs = programs.iter().filter(|&&id| Program::fd_from_id(id).is_ok());
        [programs.count(), maps.iter().filter(|&&id| MapHandle::from_map_id(id).is_ok()).count()]
    };
    assert!(!programs.is_empty() && !maps.is_empty());
    assert_eq!(remaining(), [programs.len(), maps.len()]);

    meters.iter().for_each(|meter| meter.process().signal(Signal::KILL));
    // The kernel frees a program only after a grace period.
    eventually(|| remaining() == [0, 0]);
    assert_eq!(mounts(), mounts_before);
    for meter in &meters {
        let names = names_in(&meter.directory);
        assert!(names.iter().all(|name| name == RECORDING), "{:?} left {names:?}", meter.kind);
    }
}

#[test]
fn sigkill_during_set_up_leaves_no_temporary_file_and_no_child() {
    needs!(Bpf, Tracefs);
    let _alone = measure_alone();
    // Hooks are loaded after the file is opened and COMMAND is forked.
    let Starting { process, directory, .. } =
        Starting::with(Kind::Record, |it| it.arg("--context"));
    eventually(|| !ids(process.pid(), "map_id:").is_empty());
    process.signal(Signal::KILL);
    // A child would hold the pipes open, so this returns only once it is gone.
    process.finish().exited(-Signal::KILL.as_raw());
    let names = names_in(&directory);
    assert!(names.iter().all(|name| name == RECORDING), "{names:?}");
}

#[test]
fn stops_throughout_the_start_give_a_report_or_are_named() {
    needs!(Bpf, TwoCpus);
    let _alone = measure_alone();
    let mut running = ctxperf("irq --json --by cause -d 1ms").start();
    // Where the CPUs take turns, the stops can leave it no time at all.
    let respite = Instant::now() + Duration::from_secs(20);
    while !running.has_ended() && Instant::now() < respite {
        running.signal(Signal::STOP);
        running.signal(Signal::CONT);
    }
    let outcome = running.finish();
    // Whether five stops in a row meet the verifier is up to the machine.
    if outcome.status == 0 {
        assert!(outcome.report()["rows"].is_array(), "{outcome}");
    } else {
        assert!(outcome.refusal(1).contains("signals kept interrupting"), "{outcome}");
    }
}
