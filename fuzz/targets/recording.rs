//! Fuzzes [`ctxperf_fuzz::recording`].

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    ctxperf_fuzz::recording(bytes);
});
