//! Fuzzes [`ctxperf_fuzz::sysfs`].

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    ctxperf_fuzz::sysfs(bytes);
});
