//! The targets and bodies of the admin API, and a check under whatever they have changed.
#![no_main]

use std::sync::LazyLock;

use sluicegate::{Emergency, Limiter, ManualClock};
use sluicegate_fuzz::{REQUEST, START};
use sluicegate_server::fuzz::FrontEnds;

const RULES: &str = "
attributes: {plan: {table: plans, by: user, default: free}}
rules:
  - {name: bucket, per: [user], limit: 9/s, overrides: [{when: {plan: gold}, limit: 99/s}]}
  - {name: billed, per: [user], algorithm: fixed-window, limit: 9/day, usage: true, lock_for: 1h}
  - {name: slots, per: [user], algorithm: concurrency, limit: 9}
";

static LIMITER: LazyLock<Limiter> =
    LazyLock::new(|| Limiter::builder().clock(ManualClock::at(START)).build().unwrap());
static SERVER: LazyLock<FrontEnds> = LazyLock::new(|| FrontEnds::new(LIMITER.clone()));

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let live = LIMITER.live();
    // It is refused if an earlier input has put one of these names in another set.
    _ = live.push(RULES, None, "");
    live.set_emergency(Emergency::Off, None, "").unwrap();
    SERVER.admin_calls(bytes);
    _ = LIMITER.check(&REQUEST);
    serde_json::to_string(&live.status()).unwrap();
});
