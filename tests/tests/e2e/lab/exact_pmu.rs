//! Hardware counters, on a machine that counts every instruction exactly.

use ctxperf_tests::{
    Edu, Running, ctxperf, measure_alone, needs, note_codes, number, rows, workload,
};
use serde_json::Value;

fn row<'a>(report: &'a Value, kind: &str, name: &str) -> &'a Value {
    let found = rows(report).iter().find(|row| row["kind"] == kind && row["name"] == name);
    found.unwrap_or_else(|| panic!("no {name} in {report}"))
}

fn handler_row(flags: &str, interrupts: u64) -> Value {
    let device = Edu::alone();
    let report = ctxperf(&format!("irq --json {flags}"))
        .workload(&device.raising(interrupts))
        .run()
        .report();
    assert!(!note_codes(&report).contains(&"multiplexed"), "{report}");
    let row = row(&report, "hardirq", "uio_pci_generic");
    assert_eq!(row["count"], interrupts);
    row.clone()
}

fn instructions_per_run(row: &Value) -> f64 {
    number(&row["events"], "instructions") as f64 / number(row, "count") as f64
}

fn count_loop(events: &str, instructions: u64) -> Value {
    let mut looper = Running::spawn(&mut workload(&format!("loop {instructions}")));
    looper.await_ready();
    let stat = ctxperf(&format!("stat --json -e {events} -p {}", looper.pid())).start_measuring();
    looper.finish().exited(0);
    stat.finish().report()
}

#[test]
fn every_run_of_a_handler_takes_the_same_instructions() {
    needs!(Lab, Bpf, Edu, ExactPmu);
    let _alone = measure_alone();
    let [few, many] = [1, 1000].map(|interrupts| handler_row("-e instructions,cycles", interrupts));
    assert_eq!(instructions_per_run(&few), instructions_per_run(&many), "{few} {many}");
    assert!(instructions_per_run(&many) > 100.0 && many["ipc"].is_number(), "{many}");
}

#[test]
fn without_the_probe_a_handlers_instructions_do_not_depend_on_the_other_counters() {
    needs!(Lab, Bpf, Edu, ExactPmu);
    let _alone = measure_alone();
    let others =
        "cycles,instructions/name=a/,instructions/name=b/,instructions/name=c/,cs,faults,cpu-clock";
    let alone = instructions_per_run(&handler_row("--subtract-probe -e instructions", 200));
    let among = instructions_per_run(&handler_row(
        &format!("--subtract-probe -e instructions,{others}"),
        200,
    ));
    println!("{alone} instructions alone, {among} among eight");
    assert!(alone > 100.0 && (among / alone - 1.0).abs() <= 0.05, "{alone} and {among}");
}

#[test]
fn a_softirq_is_not_charged_the_handlers_that_interrupt_it() {
    needs!(Lab, Bpf, ExactPmu, NotRealtime);
    let _alone = measure_alone();
    let [(short_timers, with_short), (long_timers, with_long)] = [1, 3000].map(|watchers| {
        let load = format!("fanout 100 --alarm-after 100us --alarm-watchers {watchers}");
        let report = ctxperf("irq --json -e instructions").workload(&load).run().report();
        let (timer, softirq) =
            (row(&report, "hardirq", "arch_timer"), row(&report, "softirq", "NET_RX"));
        assert!(number(softirq, "p50_ns") > 200_000, "the alarm must ring inside it: {report}");
        [timer, softirq].map(|row| number(&row["events"], "instructions") as f64).into()
    });
    println!(
        "NET_RX {with_short} and {with_long} instructions; the timer {short_timers} and {long_timers}"
    );
    assert!(long_timers - short_timers > with_short * 0.1);
    assert!((with_long / with_short - 1.0).abs() < 0.005, "{with_short} and {with_long}");
}

#[test]
fn a_loop_reads_its_instructions() {
    needs!(Lab, ExactPmu);
    let _alone = measure_alone();
    let report = count_loop("instructions:u", 2_000_000);
    let counted = number(&rows(&report)[0]["events"], "instructions:u");
    println!("{counted} instructions");
    assert!(counted.abs_diff(2_000_000) <= 200, "{report}");
}

#[test]
fn twelve_multiplexed_events_scale_to_the_truth() {
    needs!(Lab, ExactPmu);
    let _alone = measure_alone();
    const INSTRUCTIONS: u64 = 400_000_000;
    let events: Vec<String> =
        (0..12).map(|index| format!("instructions/name=i{index}/u")).collect();
    let report = count_loop(&events.join(","), INSTRUCTIONS);
    assert!(note_codes(&report).contains(&"multiplexed"), "{report}");
    let errors = (0..12).map(|index| {
        number(&rows(&report)[0]["events"], &format!("i{index}")).abs_diff(INSTRUCTIONS)
    });
    let worst = errors.max().unwrap();
    println!("off by at most {worst}");
    assert!(worst * 100 <= INSTRUCTIONS, "{report}");
}
