//! Fuzzes [`ctxperf_fuzz::procfs`].

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    ctxperf_fuzz::procfs(bytes);
});
