//! The JSON bodies of a check and a settlement.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    sluicegate_server::fuzz::json_body(bytes, sluicegate_fuzz::limiter());
});
