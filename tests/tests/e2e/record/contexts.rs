//! `--context` and `--irq`.

use ctxperf_tests::{ctxperf, is_linux_5, needs, note_codes, number, rows};

use super::Studio;

/// Fires once in the softirq for each datagram, and `SENT` once in the task.
const RECEIVED: &str = "net:netif_receive_skb";
const SENT: &str = "net:netif_rx";

#[test]
fn only_samples_inside_the_handler_are_kept_and_the_log_places_them() {
    needs!(Bpf, Tracefs, NotRealtime);
    let studio = Studio::new();
    let counter = ctxperf(&format!("stat --json -a -e {SENT}")).start_measuring();
    let flags = format!("--irq NET_RX --context --buffer 4M,4M -e {RECEIVED},{SENT}");
    let (summary, recording) = studio.results(&studio.record(&flags).workload("udp 500").run());
    let [received, sent] = rows(&summary) else { panic!("{summary}") };
    assert_eq!([&sent["samples"], &sent["filtered"], &sent["taken"]], [0, 500, 500], "{summary}");
    // ksoftirqd may take a packet, and another's may come meanwhile: the kernel's count is the truth.
    assert_eq!([&received["filtered"], &received["lost"]], [0; 2], "{summary}");
    // It is among the lost on a kernel that does not count those, as only some of Linux 5 do.
    let unsampled = &received["unsampled"];
    assert!(unsampled == 0 || unsampled.is_null() && is_linux_5(), "{summary}");
    assert!(number(received, "samples") > 0, "{summary}");
    assert!(recording.samples.iter().all(|sample| recording.handler_at(sample) == Some("NET_RX")));

    let counted = counter.finish().report();
    assert!(number(&rows(&counted)[0]["events"], SENT) >= 500, "others see what was filtered");
}

#[test]
fn the_log_alone_filters_nothing_and_a_filter_alone_logs_nothing() {
    needs!(Bpf, Tracefs, NotRealtime);
    let studio = Studio::new();
    let record = |flag| {
        let call = studio.record(&format!("{flag} --buffer 4M,4M -e {SENT}"));
        studio.results(&call.workload("udp 500").run())
    };
    let (summary, recording) = record("--context");
    assert!(summary["samples"] == 500 && recording.handlers.values().any(|name| name == "NET_RX"));
    assert!(recording.samples.iter().all(|sample| recording.handler_at(sample).is_none()));
    let (summary, recording) = record("--irq NET_RX");
    assert!(summary["filtered"] == 500 && recording.changes.is_empty(), "{summary}");
}

#[test]
fn the_clock_sees_the_softirq_under_its_own_interrupt_and_says_what_it_cannot() {
    needs!(Bpf, NotRealtime);
    let studio = Studio::new();
    let call = studio.record("--irq NET_RX -e cpu-clock -F 1000");
    let (summary, recording) = studio.results(&call.workload("udp 100000000 --for 700ms").run());
    assert!(number(&summary, "samples") > 0 && number(&summary, "filtered") > 0, "{summary}");
    assert!(recording.samples.iter().all(|sample| sample.cpu_mode == 1), "all are in the kernel");
    assert!(note_codes(&summary).contains(&"blind_to_hardirqs"), "{summary}");
}

#[test]
fn the_books_balance_when_changes_are_lost_too() {
    needs!(Bpf, Tracefs, NotEmulated, NotRealtime);
    let studio = Studio::new();
    let flags = format!("--irq NET_RX --buffer 4K,1M --no-boost -e {SENT}");
    let mut running = studio.record(&flags).workload("udp 200000 --wait").start();
    running.await_ready();
    running.freeze();
    running.proceed();
    std::thread::sleep(std::time::Duration::from_millis(50));
    running.signal(ctxperf_tests::Signal::CONT);
    let (summary, _) = studio.results(&running.finish());
    assert_eq!([&summary["samples"], &summary["taken"]], [0, 200_000], "{summary}");
    assert!(note_codes(&summary).contains(&"context_changes_lost"), "{summary}");
}

#[test]
fn an_unknown_handler_is_a_wrong_call() {
    needs!(Bpf);
    let studio = Studio::new();
    let outcome = studio.record("--irq NET_XR").workload("exit 0").run();
    assert!(outcome.refusal(2).contains("did you mean `NET_RX`?") && studio.entries().is_empty());
}
