//! Symbols for made-up recordings of other machines.

use std::fs;

use ctxperf_tests::{Synthetic, note_codes};

use super::subject::{Bench, samples_with};

const TASK: [u32; 2] = [7, 7];

/// A 32-bit big-endian program, with `function` at the offsets 0x40 to 0x50.
fn foreign_program() -> Vec<u8> {
    let header = [0x7f45_4c46, 0x0102_0100, 0, 0, 2 << 16 | 20, 1, 0, 52, 84, 0];
    let sizes = [52 << 16 | 32, 1 << 16 | 40, 3 << 16 | 2];
    let segment = [1, 0, 0x1000_0000, 0, 246, 246, 5, 4];
    let symtab = [0, 2, 0, 0, 204, 32, 2, 1, 4, 16];
    let strtab = [0, 3, 0, 0, 236, 10, 0, 0, 1, 0];
    let symbols = [0, 0, 0, 0, 1, 0x1000_0040, 0x10, 0x1200_0001];
    let words = [&header[..], &sizes, &segment, &[0; 10], &symtab, &strtab, &symbols].concat();
    words.into_iter().flat_map(u32::to_be_bytes).chain(*b"\0function\0").collect()
}

#[test]
fn a_binary_of_another_class_and_byte_order_is_read_from_a_tree_alone() {
    let bench = Bench::new();
    let path = bench.path("program");
    fs::write(&path, foreign_program()).unwrap();
    let mut recording = Synthetic::in_order(true);
    recording.map(7, 0x5000, 0x1000, path.to_str().unwrap());
    recording.sample(TASK, &[0x5040]).sample(TASK, &[0x504f]).sample(TASK, &[0x5050]);
    recording.write(bench.path("perf.data"));

    let report = bench.report("--symfs /");
    assert_eq!(samples_with(&report, "symbol", "function"), 2, "{report}");
    assert_eq!(samples_with(&report, "unresolved", "no_symbol"), 1, "{report}");
    let report = bench.report("");
    assert_eq!(samples_with(&report, "unresolved", "file_missing"), 3, "{report}");
    assert!(note_codes(&report).contains(&"untrusted_path"), "{report}");
}

#[test]
fn modules_bpf_programs_and_guests_are_named() {
    const GUEST_KERNEL: u16 = 4;
    let [stayed, moved, bpf, guest] = [1, 2, 3, 4].map(|it| Synthetic::KERNEL + (it << 16));
    let bench = Bench::new();
    let mut recording = Synthetic::new();
    recording.map(u32::MAX, stayed, 0x1000, "/lib/a-b.ko.xz").map(u32::MAX, moved, 0x1000, "[c]");
    recording.kernel_symbol(bpf, 16, "bpf_prog_1");
    recording.sample(TASK, &[stayed + 8]).sample(TASK, &[moved + 8]).sample(TASK, &[bpf + 8]);
    recording.sample_in_mode(GUEST_KERNEL, TASK, guest + 8, &[]).write(bench.path("perf.data"));
    let list = format!("{stayed:x} t probe\t[a_b]\n{moved:x} t other\t[d]\n{bpf:x} t far\t[c]\n");
    fs::write(bench.path("host"), list).unwrap();
    fs::write(bench.path("guest"), format!("{guest:x} T in_the_guest\n")).unwrap();

    let call = bench.reporter("").arg("--kallsyms").arg(bench.path("host"));
    let report = call.arg("--guest-kallsyms").arg(bench.path("guest")).run().report();
    for name in ["probe", "bpf_prog_1", "in_the_guest"] {
        assert_eq!(samples_with(&report, "symbol", name), 1, "{name} in {report}");
    }
    assert_eq!(samples_with(&report, "unresolved", "no_kernel_symbols"), 1, "{report}");
    let report = bench.report("");
    assert_eq!(samples_with(&report, "unresolved", "no_kernel_symbols"), 2, "{report}");
    assert_eq!(samples_with(&report, "unresolved", "in_guest"), 1, "{report}");
}
