//! The protobuf messages of Envoy and of gRPC's health checks.
#![no_main]

use std::sync::LazyLock;

use sluicegate_server::fuzz::FrontEnds;

static SERVER: LazyLock<FrontEnds> =
    LazyLock::new(|| FrontEnds::new(sluicegate_fuzz::limiter().clone()));

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // The clock moves on, and the buckets refill.
    sluicegate_fuzz::limiter();
    SERVER.envoy_call(bytes);
});
