//! What the fuzz targets share.

use std::sync::LazyLock;
use std::time::Duration;

use sluicegate::{Attribute, Limiter, ManualClock, Rules, Timestamp};

/// When the limiter's clock starts.
pub const START: Timestamp = Timestamp(1_800_000_000_000_000);

/// A request that every rule applies to.
pub const REQUEST: [Attribute<'static>; 1] = [(b"user", b"u1")];

const RULES: &str = "
rules:
  - {name: bucket, per: [user], limit: 1000/s}
  - {name: warm, per: [user], limit: 9000/s, warm_up: { period: 30s, cold_factor: 3 }, anomaly: {factor: 10, history: 5min}}
  - {name: leaky, per: [user], algorithm: leaky-bucket, limit: 1000/s, max_wait: 1s}
  - {name: sliding, per: [user], algorithm: sliding-window, limit: 1000/s}
  - {name: billed, per: [user], algorithm: fixed-window, limit: 9000000/day, usage: {notify_at: [80%]}}
  - {name: errors, per: [user], algorithm: fixed-window, limit: 1000/s, count: errors}
  - {name: slots, per: [user], algorithm: concurrency, limit: 1000, hold: 2s}
  - {name: fair, match: {api: busy}, limit: 2/s, fair: {per: [user]}}
  - {name: backend, limit: 9000/s, adaptive: {min: 1000/s, max: 9000/s, target_latency: 100ms}}
  - {name: breaker, breaker: {error_ratio: 50%, min_calls: 1000, window: 1s, open_for: 1s}}
";

/// A limiter with a rule of each kind, and its clock.
pub fn new_limiter() -> (ManualClock, Limiter) {
    static PARSED: LazyLock<Rules> = LazyLock::new(|| Rules::parse(RULES).unwrap());
    let clock = ManualClock::at(START);
    (clock.clone(), Limiter::builder().rules(PARSED.clone()).clock(clock).build().unwrap())
}

/// One such limiter for the whole run, a second later at each call.
pub fn limiter() -> &'static Limiter {
    static SHARED: LazyLock<(ManualClock, Limiter)> = LazyLock::new(new_limiter);
    SHARED.0.advance(Duration::from_secs(1));
    &SHARED.1
}

/// Gives the rest of the bytes to the reader that the first one picks.
pub fn pick(readers: &[fn(&[u8])], bytes: &[u8]) {
    if let Some((&choice, rest)) = bytes.split_first() {
        readers[usize::from(choice) % readers.len()](rest);
    }
}

/// A sound sample after some edits, so that a binary format needs no corpus. An edit is a position in
/// two bytes, a byte whose halves say how many bytes to remove and to insert, and those to insert.
pub fn edited(mut sample: Vec<u8>, mut edits: &[u8]) -> Vec<u8> {
    while let [low, high, lengths, rest @ ..] = edits {
        let start = usize::from(u16::from_le_bytes([*low, *high])) % (sample.len() + 1);
        let end = sample.len().min(start + usize::from(lengths >> 4));
        let inserted;
        (inserted, edits) = rest.split_at(rest.len().min(usize::from(lengths & 15)));
        sample.splice(start..end, inserted.iter().copied());
    }
    sample
}
