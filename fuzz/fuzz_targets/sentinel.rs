//! Sentinel's frames.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    sluicegate_server::fuzz::sentinel_frames(bytes);
});
