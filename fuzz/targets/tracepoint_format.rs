//! Fuzzes [`ctxperf_fuzz::tracepoint_format`].

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    ctxperf_fuzz::tracepoint_format(bytes);
});
