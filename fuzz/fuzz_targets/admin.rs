//! The targets and bodies of the admin API, and a check under whatever they have changed.
#![no_main]

use sluicegate::{Limiter, ManualClock};
use sluicegate_fuzz::{REQUEST, START};
use sluicegate_server::fuzz::FrontEnds;

const RULES: &str = "
attributes: {plan: {table: plans, by: user, default: free}}
rules:
  - {name: bucket, per: [user], limit: 9/s, overrides: [{when: {plan: gold}, limit: 99/s}]}
  - {name: billed, per: [user], algorithm: fixed-window, limit: 9/day, usage: true, lock_for: 1h}
  - {name: slots, per: [user], algorithm: concurrency, limit: 9}
";

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let limiter = Limiter::builder().clock(ManualClock::at(START)).build().unwrap();
    limiter.live().push(RULES, None, "").unwrap();
    FrontEnds::new(limiter.clone()).admin_calls(bytes);
    _ = limiter.check(&REQUEST);
    serde_json::to_string(&limiter.live().status()).unwrap();
});
