//! What is admitted, and what the decision says.

use serde_json::json;
use sluicegate::internal::Internal;
use sluicegate::{Emergency, Reason};
use sluicegate_core::Operation;

use super::*;

#[test]
fn a_denied_request_drains_no_other_limit() {
    let (total, user) = ("{name: total, limit: 10/min}", "{name: user, per: [user], limit: 2/min}");
    for list in [format!("{total}, {user}"), format!("{user}, {total}")] {
        let bench = Bench::new(&list);
        assert_eq!(bench.passes(8, &[("user", "a")]), 2);
        assert_eq!(
            ["b", "c", "d", "e", "f"].map(|user| bench.passes(2, &[("user", user)])),
            [2, 2, 2, 2, 0]
        );
    }
}

#[test]
fn a_wait_is_rounded_up() {
    let bench = Bench::new(
        "{name: slow, limit: 0.5/s}, {name: thirds, match: {api: a}, limit: 3/s, burst: 1}",
    );
    assert_eq!(bench.passes(2, NONE), 1);
    assert_eq!(bench.at(0.1).check(NONE).retry_after_ms(), Some(1900));
    assert!(bench.at(2.0).check(NONE).is_allowed());

    let bench = Bench::new("{name: thirds, limit: 3/s, burst: 1}");
    assert_eq!(bench.passes(2, NONE), 1);
    assert_eq!(bench.check(NONE).retry_after_ms(), Some(334));
}

#[test]
fn a_cost_that_never_fits_says_so_and_takes_nothing() {
    let bench = Bench::new("{name: tokens, limit: 10/s, burst: 300}");
    let beyond_every_limit = bench.limiter.check_cost(NONE, u64::MAX);
    assert_eq!(beyond_every_limit.error(), Some(&sluicegate::RequestError::Cost));
    for cost in [301, 1 << 53] {
        let decision = bench.limiter.check_cost(NONE, cost);
        assert_eq!((decision.reason(), decision.retry_after()), (Some(Reason::TooLarge), None));
    }
    assert!(bench.limiter.check_cost(NONE, 300).is_allowed());
}

#[test]
fn rates_above_one_a_millisecond_lose_nothing() {
    let bench = Bench::new("{name: fast, limit: 2000/s, burst: 10}");
    assert_eq!(bench.passes(20, NONE), 10);
    assert_eq!(
        (1..=1000).map(|ms| bench.at(f64::from(ms) / 1e3).passes(10, NONE)).sum::<usize>(),
        2000
    );
}

#[test]
fn a_queue_is_not_rounded_to_milliseconds() {
    for rate in [1500, 2500, 50_000] {
        let bench =
            Bench::new(&format!("{{name: queue, algorithm: leaky-bucket, limit: {rate}/s}}"));
        let passed: usize =
            (0..rate * 20).map(|n| bench.at(n as f64 / (rate * 2) as f64).passes(1, NONE)).sum();
        assert_eq!(passed, rate * 10 + rate / 2, "ten seconds' worth and a full queue");
    }
}

#[test]
fn only_a_fixed_window_admits_double_at_its_edge() {
    for (algorithm, expected) in
        [("fixed-window", 200), ("sliding-window", 100), ("token-bucket", 100)]
    {
        let bench = Bench::new(&format!("{{name: edge, algorithm: {algorithm}, limit: 100/min}}"));
        assert_eq!(
            bench.at(59.9).passes(100, NONE) + bench.at(60.1).passes(100, NONE),
            expected,
            "{algorithm}"
        );
    }
}

#[test]
fn sub_windows_never_free_early() {
    let bench = Bench::new("{name: sliding, algorithm: sliding-window, limit: 5000/s}");
    assert_eq!([0.049, 1.0, 1.049].map(|time| bench.at(time).passes(5000, NONE)), [5000, 0, 5000]);
}

#[test]
fn a_clock_that_steps_back_mints_nothing() {
    let bench = Bench::new("{name: bucket, limit: 1/s, burst: 5}");
    assert_eq!(bench.at(10.0).passes(9, NONE), 5);
    assert_eq!(
        [5.0, 10.0].repeat(50).iter().map(|&time| bench.at(time).passes(1, NONE)).sum::<usize>(),
        0
    );
    assert_eq!(bench.at(11.0).passes(9, NONE), 1);
}

#[test]
fn days_and_months_are_the_calendars() {
    let wait = |rule: &str, now: &str| {
        let bench = Bench::new(&format!("{{name: calendar, algorithm: fixed-window, {rule}}}"));
        bench.clock.set(now.parse::<jiff::Timestamp>().unwrap().into());
        assert_eq!(bench.passes(4, NONE), 3);
        bench.check(NONE).retry_after().unwrap().as_secs()
    };
    assert_eq!(wait("limit: 3/month", "2024-02-01T00:00:00Z"), 2_505_600);
    assert_eq!(wait("limit: 3/day, time_zone: Asia/Shanghai", "2024-02-01T15:00:00Z"), 3600);
}

#[test]
fn the_decision_names_the_longest_wait_or_else_the_least_remaining() {
    let bench = Bench::new(
        "{name: wide, limit: 1/h, burst: 3}, {name: narrow, limit: 2/s}, {name: free, limit: unlimited}",
    );
    let check = || serde_json::to_value(bench.check(NONE)).unwrap();
    assert_eq!(
        check(),
        json!({"allowed": true, "rule": "narrow", "limit": 2, "remaining": 1, "retry_after_ms": 0, "reset_ms": 500, "wait_ms": 0})
    );
    assert_eq!(bench.passes(1, NONE) + bench.at(0.5).passes(1, NONE), 2);
    assert_eq!(
        check(),
        json!({"allowed": false, "reason": "limit", "rule": "wide", "limit": 3, "remaining": 0,
               "retry_after_ms": 3_599_500, "reset_ms": 10_799_500, "wait_ms": 0})
    );
}

#[test]
fn never_outranks_not_yet() {
    let bench = Bench::new(
        "{name: hourly, limit: 5/h}, {name: small, limit: 9/s, burst: 5}, {name: banned, match: {user: x}, limit: 0/s}",
    );
    assert_eq!(bench.passes(5, NONE), 5);
    let blocked = bench.check(&[("user", "x")]);
    assert_eq!(
        (blocked.rule(), blocked.reason(), blocked.retry_after()),
        (Some("banned"), Some(Reason::Blocked), None)
    );
}

#[test]
fn no_matching_rule_admits_with_no_limit() {
    let decision = Bench::new("{name: other, match: {api: b}, limit: 0/s}").check(&[("api", "a")]);
    assert_eq!(
        (decision.is_allowed(), decision.rule(), decision.limit(), decision.remaining()),
        (true, None, None, None)
    );
}

#[test]
fn the_wait_is_the_longest_queues_and_zero_on_a_denial() {
    let queue = |name, rate| {
        format!("{{name: {name}, algorithm: leaky-bucket, limit: {rate}/s, max_wait: 700ms}}")
    };
    let bench = Bench::new(&[queue("quick", 10), queue("slow", 3)].join(", "));
    assert_eq!([(); 4].map(|()| bench.check(NONE).wait_ms()), [0, 334, 667, 0]);
}

#[test]
fn cost_zero_charges_nothing_and_is_allowed_when_one_would_be() {
    let bench =
        Bench::new("{name: calls, limit: 1/h, unit: requests}, {name: tokens, limit: 100/h}");
    assert_eq!(
        [0, 0, 70, 0].map(|cost| bench.limiter.check_cost(NONE, cost).is_allowed()),
        [true, true, true, false]
    );
}

#[test]
fn a_shadow_rule_is_charged_and_reported_but_decides_nothing() {
    let bench = Bench::new(
        "{name: trial, limit: 2/h, mode: shadow}, {name: real, per: [user], limit: 1/h}",
    );
    let outcomes = ["a", "a", "b", "c"].map(|user| {
        let mut fits = Vec::new();
        let decision =
            bench.limiter.check_observed(&[("user", user)], 1, |line| fits.push(line.fit().fits()));
        assert_eq!(decision.rule(), Some("real"));
        (decision.is_allowed(), fits[0])
    });
    assert_eq!(outcomes, [(true, true), (false, true), (true, true), (true, false)]);
}

#[test]
fn the_emergency_switch_overrides_the_rules_until_it_expires() {
    let bench = Bench::new("{name: hourly, limit: 2/h}");
    let handle = bench.limiter.rule("hourly").unwrap();
    bench.limiter.live().set_emergency(Emergency::AllowAll, None, "test").unwrap();
    assert_eq!(bench.passes(5, NONE), 5);

    let lasts = Some(std::time::Duration::from_secs(9));
    bench.limiter.live().set_emergency(Emergency::DenyAll, lasts, "test").unwrap();
    for denied in [bench.check(NONE), handle.check("")] {
        assert_eq!(
            (denied.reason(), denied.retry_after_ms()),
            (Some(Reason::Emergency), Some(9000))
        );
    }
    assert_eq!(bench.at(9.0).passes(5, NONE), 2);
    assert_eq!(bench.limiter.emergency(), (Emergency::Off, None));
}

#[test]
fn a_ban_that_ends_says_when() {
    let rule = "{name: r, limit: 5/s, overrides: [{until: '2027-01-15T08:10:00Z', limit: 0/s}]}";
    assert_eq!(Bench::new(rule).check(NONE).retry_after_ms(), Some(600_000));
}

#[test]
fn a_handle_and_its_batches_decide_as_matching_does() {
    let keys: Vec<_> = (0..400).map(|key| format!("m-{}", key % 37)).collect();
    for rule in ["limit: 7/h", "limit: 7/h, mode: shadow", "algorithm: fixed-window, limit: 7/h"] {
        let bench = || Bench::new(&format!("{{name: r, per: [m], {rule}}}")).limiter;
        let (matching, handle) = (bench(), bench().rule("r").unwrap());
        let batch = bench().rule("r").unwrap().check_many(&keys);
        for (key, batched) in keys.iter().zip(batch) {
            let expected = format!("{:?}", matching.check(&[("m", key)]));
            assert_eq!(format!("{:?}", handle.check(key)), expected);
            assert_eq!(format!("{batched:?}"), expected);
        }
    }
}

#[test]
fn a_nested_call_is_counted_only_by_the_rules_that_read_something_of_it() {
    for (rule, cost, is_counted) in [
        ("", 1, false),
        ("per: [ip]", 1, false),
        ("per: [ip], overrides: [{when: {tier: gold}, limit: 9/day}]", 1, false),
        ("overrides: [{during: {days: mon-sun}, limit: 2/day}]", 1, false),
        ("unit: requests", 2, false),
        ("", 2, true),
        ("per: [ip]", 2, true),
        ("per: [user]", 1, true),
        ("match: {api: pay}", 1, true),
        ("unless: {path: '*'}", 1, true),
        ("overrides: [{when: {user: ann}, limit: 2/day}]", 1, true),
        ("priorities: [{api: pay}]", 1, true),
    ] {
        let bench = Bench::new(&format!("{{name: r, limit: 2/day, {rule}}}"));
        let call =
            || sluicegate::Request::new(&[("api", "pay"), ("user", "ann")]).cost(cost).nested();
        let allowed = (0..3).filter(|_| bench.limiter.ask(call()).wait().is_allowed());
        assert_eq!(allowed.count() < 3, is_counted, "{rule} at cost {cost}");
    }
}
