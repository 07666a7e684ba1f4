//! Fuzzes [`ctxperf_fuzz::symbols`].

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    ctxperf_fuzz::symbols(bytes);
});
