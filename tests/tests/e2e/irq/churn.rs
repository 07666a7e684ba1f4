//! Devices that come and go for months. No machine has so many, so this plants what their hooks
//! would have left in the tables of a running ctxperf.

use std::collections::BTreeMap;
use std::fs;
use std::mem::offset_of;
use std::time::SystemTime;

use ctxperf_kernel::bpf::abi::{Actor, ActorKind, Name, Slot};
use ctxperf_tests::{Signal, ctxperf, measure_alone, needs, note_codes, number, rows};
use libbpf_rs::{MapCore, MapFlags, MapHandle};

/// Beyond those of any real device.
const FIRST_IRQ: u32 = 1 << 24;
const RUNS: u64 = 3;
const RUN_NS: usize = 10;

fn map_of(pid: u32, name: &str) -> MapHandle {
    let infos = fs::read_dir(format!("/proc/{pid}/fdinfo")).unwrap();
    let mut maps = infos.filter_map(|entry| {
        let info = fs::read_to_string(entry.ok()?.path()).ok()?;
        let id = info.lines().find_map(|line| line.strip_prefix("map_id:")?.trim().parse().ok())?;
        MapHandle::from_map_id(id).ok()
    });
    maps.find(|map| map.name() == name).unwrap()
}

fn bytes_of<T>(fields: &[(usize, &[u8])]) -> Vec<u8> {
    let mut bytes = vec![0; size_of::<T>()];
    for &(offset, value) in fields {
        bytes[offset..][..value.len()].copy_from_slice(value);
    }
    bytes
}

/// Fails if either table is full, or still has this handler.
fn plant(names: &MapHandle, handlers: &MapHandle, irq: u32) {
    let handler = bytes_of::<Actor>(&[
        (offset_of!(Actor, kind), &(ActorKind::Hardirq as u32).to_ne_bytes()),
        (offset_of!(Actor, number), &irq.to_ne_bytes()),
    ]);
    let name = bytes_of::<Name>(&[(offset_of!(Name, text), format!("planted{irq}").as_bytes())]);
    let runs = RUNS.to_ne_bytes();
    let slot = bytes_of::<Slot>(&[
        (offset_of!(Slot, charges_begun), &runs),
        (offset_of!(Slot, charges_ended), &runs),
        (offset_of!(Slot, runs), &runs),
        (offset_of!(Slot, own.ns), &(RUNS * RUN_NS as u64).to_ne_bytes()),
        (offset_of!(Slot, histogram) + RUN_NS * size_of::<u32>(), &(RUNS as u32).to_ne_bytes()),
    ]);
    let on_cpu_0 = [&[0; 8], &handler[..]].concat();
    names.update(&handler, &name, MapFlags::NO_EXIST).unwrap();
    handlers.update(&on_cpu_0, &slot, MapFlags::NO_EXIST).unwrap();
}

#[test]
fn more_handlers_than_the_tables_hold_come_go_and_return_and_each_run_is_counted() {
    needs!(Bpf);
    let _alone = measure_alone();
    let mut running = ctxperf("irq --json -I 10ms").start();
    running.next_report();
    let [names, handlers] = ["names", "handlers"].map(|name| map_of(running.pid(), name));
    let room = names.max_entries().min(handlers.max_entries());
    let irqs: Vec<u32> = (FIRST_IRQ..).take(room as usize * 3 / 2).collect();
    for wave in [&irqs, &irqs].into_iter().flat_map(|lap| lap.chunks(room as usize / 8)) {
        wave.iter().for_each(|&irq| plant(&names, &handlers, irq));
        running.reports_past(SystemTime::now());
    }
    let reports = running.stop(Signal::INT).exited(0).reports();

    let mut found: BTreeMap<String, [u64; 2]> = BTreeMap::new();
    let is_planted = |row: &&serde_json::Value| row["irq"].as_u64() >= Some(FIRST_IRQ.into());
    for row in reports.iter().flat_map(rows).filter(is_planted) {
        let [runs, ns] = found.entry(row["name"].as_str().unwrap().to_owned()).or_default();
        *runs += number(row, "count");
        *ns += number(row, "time_ns");
    }
    let twice = [2 * RUNS, 2 * RUNS * RUN_NS as u64];
    assert_eq!(found, irqs.iter().map(|irq| (format!("planted{irq}"), twice)).collect());
    assert!(reports.iter().any(|report| note_codes(report).contains(&"slots_freed")));
}
