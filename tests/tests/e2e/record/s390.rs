//! Plans for s390's sampling facility. No machine here has it: the host is written from the
//! kernel's formats.

use std::fs;

use ctxperf_tests::{Call, ctxperf, note_codes, rows};
use serde_json::Value;
use tempfile::TempDir;

const AUTHORISED: &str = "\
CPU-MF: Counter facility: version=3.7 authorization=002f
CPU-MF: Sampling facility: min_rate=20000 max_rate=100000000 cpu_speed=5000
CPU-MF: Sampling facility: mode=basic sample_size=32
CPU-MF: Sampling facility: mode=diagnostic sample_size=173
";

fn host(service_levels: &str) -> TempDir {
    let tree = tempfile::tempdir().unwrap();
    for (name, text) in [
        ("proc/service_levels", service_levels),
        ("proc/sys/kernel/perf_event_max_sample_rate", "100000\n"),
        ("sys/module/kernel/parameters/cpum_sfb_size", "15,8176"),
        ("sys/devices/system/cpu/online", "0-1\n"),
        ("sys/bus/event_source/devices/software/type", "1\n"),
        ("sys/bus/event_source/devices/cpum_cf/type", "8\n"),
        ("sys/bus/event_source/devices/cpum_sf/type", "4\n"),
        ("sys/bus/event_source/devices/cpum_sf/format/event", "config:0-63\n"),
        ("sys/bus/event_source/devices/cpum_sf/events/SF_CYCLES_BASIC", "event=0xb0000\n"),
        ("sys/bus/event_source/devices/cpum_sf/events/SF_CYCLES_BASIC_DIAG", "event=0xbd000\n"),
    ] {
        let path = tree.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    tree
}

fn plan(host: &TempDir, flags: &str) -> Call {
    ctxperf(&format!("record --dry-run --json {flags} --root")).arg(host.path())
}

#[test]
fn its_names_resolve_and_rates_stay_within_its_limits() {
    let host = host(AUTHORISED);
    for name in ["SF_CYCLES_BASIC", "cpum_sf/sf_cycles_basic/", "rb0000"] {
        let open = &plan(&host, &format!("-e {name}")).run().report()["opens"][0];
        assert_eq!([&open["type"], &open["config"], &open["frequency"]], [4, 0xb0000, 4000]);
    }
    for (flags, field, rate, why) in [
        ("-F 10", "frequency", 50, "limit of the sampling facility"),
        ("-F 300000", "frequency", 100_000, "perf_event_max_sample_rate"),
        ("-c 1", "period", 50_000, "perf_event_max_sample_rate"),
        ("-c 200000000", "period", 100_000_000, "limit of the sampling facility"),
    ] {
        let report = plan(&host, flags).run().report();
        assert!(
            report["opens"][0]["event"] == "cycles" && report["opens"][0][field] == rate,
            "{report}"
        );
        assert!(report["notes"][0]["message"].as_str().unwrap().contains(why), "{report}");
    }
}

#[test]
fn what_it_cannot_do_is_refused_or_left_to_the_clock() {
    let (authorised, guest) = (host(AUTHORISED), host("KVM/Linux\n"));
    for (host, flags, status, words) in [
        (&authorised, "-e cycles -g", 2, "no call chains"),
        (&authorised, "-e SF_CYCLES_BASIC --context", 2, "arrive late"),
        (&authorised, "-e cycles,SF_CYCLES_BASIC", 2, "one event at a time"),
        (&authorised, "-e SF_CYCLES_BASIC_DIAG", 1, "use SF_CYCLES_BASIC"),
        (&authorised, "-e instructions", 1, "cannot sample"),
        (&guest, "-e cycles", 1, "activation profile"),
    ] {
        let outcome = plan(host, flags).run();
        assert!(outcome.refusal(status).contains(words), "{outcome}");
    }
    for (host, flags) in [(&authorised, "-g"), (&guest, "")] {
        let report = plan(host, flags).run().report();
        assert_eq!(report["opens"][0]["event"], "cpu-clock");
        assert_eq!(note_codes(&report), ["clock_for_cycles"]);
    }
}

#[test]
fn doctor_says_whether_the_limits_suit_a_rate_and_its_advice_works() {
    let judge = |host: &TempDir, hz: u64| -> Value {
        let report =
            ctxperf(&format!("doctor --json -F {hz} --root")).arg(host.path()).run().report();
        rows(&report).iter().find(|row| row["capability"] == "cpum_sf").unwrap().clone()
    };
    let authorised = host(AUTHORISED);
    assert_eq!(judge(&authorised, 4000)["status"], "works");
    assert_eq!(judge(&authorised, 10)["advice"], "use -F 50");
    assert_eq!(
        judge(&authorised, 200_000)["advice"],
        "set kernel.perf_event_max_sample_rate to 200000"
    );
    let advice = "for 100 ms, write 40,8176 to /sys/module/kernel/parameters/cpum_sfb_size";
    assert_eq!(judge(&authorised, 50_000)["advice"], advice);
    fs::write(authorised.path().join("sys/module/kernel/parameters/cpum_sfb_size"), "40,8176")
        .unwrap();
    assert_eq!(judge(&authorised, 50_000)["status"], "works");
    assert_eq!(judge(&host(""), 4000)["status"], "missing");
}
