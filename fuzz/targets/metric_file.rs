//! Fuzzes [`ctxperf_fuzz::metric_file`].

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    ctxperf_fuzz::metric_file(bytes);
});
