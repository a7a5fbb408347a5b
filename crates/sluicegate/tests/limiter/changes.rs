//! Usage survives a change of rules.

use super::*;
use sluicegate::internal::Internal;

/// How many of 20 requests pass once `used` have passed under `before` and the rule has become `after`.
fn passes_after(before: &str, used: usize, after: &str) -> usize {
    let (bench, request) =
        (Bench::new(&format!("{{name: edited, {before}}}")), [("a", "1"), ("b", "2")]);
    assert_eq!(bench.passes(used, &request), used);
    for _ in 0..10 {
        bench
            .limiter
            .set_rules(rules(&format!("{{name: new, limit: 99/s}}, {{name: edited, {after}}}")));
    }
    bench.passes(20, &request)
}

#[test]
fn reloading_raising_and_lowering_hand_nothing_back() {
    for algorithm in ["token-bucket", "sliding-window", "fixed-window"] {
        let rule = |limit| format!("algorithm: {algorithm}, limit: {limit}");
        assert_eq!(passes_after(&rule("5/h"), 5, &rule("5/h")), 0, "{algorithm}");
        assert_eq!(passes_after(&rule("5/min"), 5, &rule("10/min")), 5, "{algorithm}");
        assert_eq!(passes_after(&rule("100/min"), 5, &rule("2/min")), 0, "{algorithm}");
        assert_eq!(passes_after(&rule("5/min"), 5, &rule("8/day")), 3, "{algorithm}");
        assert_eq!(passes_after("limit: 5/min", 3, &rule("5/min")), 2, "{algorithm}");
    }
}

#[test]
fn listing_per_in_another_order_keeps_the_key() {
    assert_eq!(passes_after("per: [a, b], limit: 5/h", 3, "per: [b, a], limit: 5/h"), 2);
}

#[test]
fn a_key_that_changes_tier_keeps_its_usage() {
    let bench = Bench::new(
        "{name: merchant, per: [merchant], limit: 5/h, overrides: [{when: {tier: gold}, limit: 8/h}]}",
    );
    assert_eq!(
        ["basic", "gold", "basic"]
            .map(|tier| bench.passes(20, &[("merchant", "m"), ("tier", tier)])),
        [5, 3, 0]
    );
}

#[test]
fn a_handle_follows_its_rule() {
    let bench = Bench::new("{name: user, per: [user], limit: 3/h}");
    let handle = bench.limiter.rule("user").unwrap();
    assert_eq!(handle.check("u").remaining(), Some(2));
    bench
        .limiter
        .set_rules(rules("{name: first, limit: 0/s}, {name: user, per: [user], limit: 9/h}"));
    assert_eq!(handle.check_cost("u", 2).remaining(), Some(6));
    bench.limiter.set_rules(rules("{name: user, per: [user], limit: 9/h, unit: requests}"));
    assert_eq!(handle.check_cost("u", 2).remaining(), Some(5));
    bench.limiter.set_rules(rules(""));
    assert_eq!(handle.check("u").rule(), None);
    assert_eq!(bench.limiter.rule("user").unwrap_err().to_string(), r#"no rule is named "user""#);
}

#[test]
fn a_per_client_limit_follows_the_number_of_clients() {
    let bench =
        Bench::new("{name: flow, algorithm: sliding-window, limit: 10/s, per_client: shop}");
    assert_eq!(bench.limiter.set_clients("shop", 2), 2);
    assert_eq!(bench.passes(50, NONE), 20);
    bench.limiter.set_clients("shop", 1);
    assert_eq!(bench.at(1.0).passes(50, NONE), 10);
}

#[test]
fn a_handle_merges_no_keys_once_its_rule_counts_per_two_attributes() {
    let bench = Bench::new("{name: user, per: [user], limit: 3/h}");
    let handle = bench.limiter.rule("user").unwrap();
    bench.limiter.set_rules(rules("{name: user, per: [user, shop], limit: 3/h}"));
    let decision = handle.check("u");
    assert_eq!(decision.reason(), Some(sluicegate::Reason::Invalid));
    assert!(decision.error().is_some());
}

#[test]
fn a_key_is_shown_under_the_limit_that_its_rule_is_scaled_to() {
    let bench = Bench::new("{name: flow, limit: 10/h, per_client: shop}");
    bench.limiter.set_clients("shop", 3);
    let key = sluicegate::live::KeyRef::new("flow", [("", ""); 0]);
    assert_eq!(bench.limiter.live().inspect(&key).unwrap().limit, Some(30));
}

#[test]
fn a_clock_set_back_over_a_restart_shuts_no_limit_for_longer_than_its_period() {
    for algorithm in ["token-bucket", "sliding-window", "fixed-window"] {
        let (data, clock) = (tempfile::tempdir().unwrap(), ManualClock::at(START));
        let start = || {
            let rules = rules(&format!("{{name: r, algorithm: {algorithm}, limit: 100/s}}"));
            Limiter::builder().rules(rules).clock(clock.clone()).data_dir(data.path()).build()
        };
        assert!(start().unwrap().check_cost(NONE, 100).is_allowed());
        clock.set(START - Micros::from_secs(86_400));
        let limiter = start().unwrap();
        let wait = limiter.check_cost(NONE, 100).retry_after().unwrap();
        assert!(wait.as_millis() <= 1050, "{algorithm}: {wait:?}");
        clock.advance(wait);
        assert!(limiter.check_cost(NONE, 100).is_allowed(), "{algorithm}");
    }
}
