//! No way round a key, and no way to grow memory without bound.

use sluicegate::internal::Internal;
use std::time::{Duration, Instant};

use super::*;

/// Waits until the limiter's own thread has reclaimed all but so many buckets.
fn wait_for_sweep(bench: &Bench, keys: usize) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while bench.limiter.memory_status().keys > keys {
        assert!(Instant::now() < deadline, "{:?}", bench.limiter.memory_status());
        std::thread::sleep(Duration::from_millis(50));
    }
}

#[test]
fn joined_values_do_not_collide() {
    let bench = Bench::new("{name: pair, per: [x, y], limit: 1/min}");
    let pairs = [("aa", "b"), ("a", "ab"), ("a:b", "c"), ("a", "b:c")];
    assert_eq!(pairs.map(|(x, y)| bench.passes(2, &[("x", x), ("y", y)])), [1; 4]);
}

#[test]
fn leaving_an_attribute_out_does_not_skip_the_limit() {
    assert_eq!(Bench::new("{name: merchant, per: [merchant], limit: 5/min}").passes(20, NONE), 5);
}

#[test]
fn an_ipv6_subscriber_is_one_key() {
    let bench = Bench::new("{name: address, per: [ip], limit: 5/min}");
    let handle = bench.limiter.rule("address").unwrap();
    assert_eq!(
        (0..10)
            .map(|host| bench.passes(1, &[("ip", &format!("2001:db8:1:1::{host}"))]))
            .sum::<usize>(),
        5
    );
    assert!(!handle.check("2001:db8:1:1:ffff::1").is_allowed());
}

#[test]
fn below_the_cap_no_two_keys_share_a_bucket() {
    let bench = Bench::with_max_keys("{name: once, per: [key], limit: 1/h}", 50_000);
    let handle = bench.limiter.rule("once").unwrap();
    let passes =
        || (0..50_000_u32).filter(|key| handle.check(key.to_string()).is_allowed()).count();
    assert_eq!([passes(), passes()], [50_000, 0]);
    assert_eq!(bench.limiter.memory_status().overflowed, 0);
}

#[test]
fn a_flood_of_new_keys_evicts_nothing_and_buys_nothing() {
    let bench = Bench::with_max_keys("{name: hourly, per: [key], limit: 2/h}", 2000);
    let handle = bench.limiter.rule("hourly").unwrap();
    assert_eq!(bench.passes(3, &[("key", "drained")]), 2);
    for key in 0..100_000 {
        bench.at(f64::from(key) / 1e4);
        assert!((0..3).filter(|_| handle.check(key.to_string()).is_allowed()).count() <= 2);
        assert!(key % 100 != 0 || !handle.check("drained").is_allowed());
    }
    let status = bench.limiter.memory_status();
    assert!(status.keys <= 2000 && status.overflowed > 0, "{status:?}");
}

#[test]
fn a_key_that_overflowed_keeps_its_usage_when_it_gets_a_slot() {
    let list = "{name: brief, match: {a: '*'}, per: [a], limit: 1/s}, {name: hourly, match: {b: '*'}, per: [b], limit: 5/h}";
    let bench = Bench::with_max_keys(list, 10);
    (0..10).for_each(|key| _ = bench.check(&[("a", &key.to_string())]));
    assert_eq!(bench.passes(3, &[("b", "late")]), 3);
    assert_eq!(bench.limiter.memory_status().overflowed, 3);

    assert_eq!(bench.at(2.0).passes(9, &[("b", "late")]), 2);
    assert_eq!(bench.limiter.memory_status().overflowed, 3, "recovered buckets made room");
}

#[test]
fn recovered_buckets_are_reclaimed_with_no_call() {
    let bench = Bench::new(
        "{name: sliding, algorithm: sliding-window, per: [key], limit: 5/s}, {name: hourly, limit: 1/h, burst: 9000}",
    );
    (0..5000).for_each(|key| {
        _ = bench.at(f64::from(key) / 1e4).check(&[("key", &(key % 2000).to_string())])
    });
    assert_eq!(bench.limiter.memory_status().keys, 2001);

    wait_for_sweep(bench.at(60.0), 1);
    assert_eq!(bench.limiter.rule("hourly").unwrap().check("").remaining(), Some(3999));
}

#[test]
fn a_faster_tier_drains_nothing_from_an_overflow_bucket() {
    let rule =
        "{name: r, per: [key], limit: 5/h, overrides: [{when: {tier: gold}, limit: 1000/s}]}";
    let bench = Bench::with_max_keys(rule, 1);
    assert_eq!(["filler", "late"].map(|key| bench.passes(9, &[("key", key)])), [5, 5]);
    assert_eq!(bench.passes(1, &[("key", "late"), ("tier", "gold")]), 1);
    assert_eq!(bench.at(1.0).passes(9, &[("key", "late")]), 0);
}

#[test]
fn a_prefetch_charges_nothing_and_runs_only_in_a_large_store() {
    let bench = Bench::new("{name: once, per: [key], limit: 1/h}");
    let asked = std::cell::Cell::new(0);
    let prefetch = || {
        bench.limiter.prefetch(|| {
            asked.set(asked.get() + 1);
            Some([(&b"key"[..], &b"next"[..])].into_iter())
        });
    };
    prefetch();
    (0..40_000).for_each(|key| _ = bench.check(&[("key", &key.to_string())]));
    prefetch();
    assert_eq!((asked.get(), bench.passes(2, &[("key", "next")])), (1, 1));
}

#[test]
fn after_a_flood_new_keys_pass_once_there_is_room_and_a_reset_works() {
    let list = "{name: brief, match: {a: '*'}, per: [a], limit: 1/s},
        {name: monthly, match: {user: '*'}, per: [user], algorithm: fixed-window, limit: 3/month}";
    let bench = Bench::with_max_keys(list, 2000);
    (0..2000).for_each(|key| _ = bench.check(&[("a", &key.to_string())]));
    let admitted = |name: &str| bench.check(&[("user", name)]).is_allowed();
    let denied: Vec<_> =
        (0..50_000).map(|key| format!("flood-{key}")).filter(|name| !admitted(name)).collect();
    let last = denied.last().expect("the overflow buckets are used up");
    let key = sluicegate::live::KeyRef::new("monthly", [("user", last.as_str())]);
    bench.limiter.live().reset(&key, "test").unwrap();
    assert!(admitted(last));

    wait_for_sweep(bench.at(60.0), 500);
    let passed = (0..1000).filter(|key| admitted(&format!("new-{key}"))).count();
    assert!(passed >= 990, "{passed}");
}
