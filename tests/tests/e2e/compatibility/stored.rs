//! Files that a release has stored still open, and say what they said.

use std::fs;

use ctxperf_tests::{Call, ctxperf};
use serde_json::Value;

macro_rules! stored {
    ($name:literal) => {
        include_bytes!(concat!("../../../compatibility/", $name))
    };
}

/// A later release may add fields, and reword notes.
fn holds(found: &Value, promised: &Value) -> bool {
    match (found, promised) {
        (Value::Object(found), Value::Object(promised)) => promised
            .iter()
            .all(|(name, promised)| found.get(name).is_some_and(|found| holds(found, promised))),
        (Value::Array(found), Value::Array(promised)) => {
            found.len() == promised.len()
                && promised.iter().all(|promised| found.iter().any(|it| holds(it, promised)))
        }
        _ => found == promised,
    }
}

/// Makes a call in a directory with these files, and holds its report to the one that was kept.
#[track_caller]
fn assert_says(files: &[(&str, &[u8])], call: &str, kept: &[u8]) {
    let directory = tempfile::tempdir().unwrap();
    let mut call: Call = ctxperf(&format!("{call} --json"));
    for (number, (flag, content)) in files.iter().enumerate() {
        let path = directory.path().join(number.to_string());
        fs::write(&path, content).unwrap();
        call = call.arg(flag).arg(path);
    }
    let report = call.run().report();
    assert!(holds(&report, &serde_json::from_slice(kept).unwrap()), "{report}");
}

const REPORT: &str = "report --by context,comm,pid,tid,cpu,dso";

#[test]
fn a_recording_with_callers_and_contexts() {
    assert_says(&[("-i", stored!("x86_64.data"))], REPORT, stored!("x86_64.json"));
}

#[test]
fn a_compressed_big_endian_stream() {
    assert_says(&[("-i", stored!("s390x.data"))], REPORT, stored!("s390x.json"));
}

#[test]
fn a_saved_host_and_a_file_of_metrics() {
    let files: [(&str, &[u8]); 2] =
        [("--root", stored!("host.tar.gz")), ("--metrics-file", stored!("metrics.toml"))];
    assert_says(&files, "stat -a --dry-run -M clocks", stored!("host.json"));
}
