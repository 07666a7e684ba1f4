//! Fuzzes [`ctxperf_fuzz::event_syntax`].

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    ctxperf_fuzz::event_syntax(bytes);
});
