//! Each algorithm, and inputs of other shapes than the headline's.

use governor::RateLimiter;
use sluicegate::Limiter;
use sluicegate_bench::{in_short_turns, row, table};

use crate::{Keys, ROOMY, default_governor, key, limiter, nanos, times};

/// One rule for each merchant with these fields, reached through matching.
fn merchant_rule(fields: &str) -> Limiter {
    limiter(&format!("{{name: merchant, per: [merchant], {fields}}}"))
}

fn check(limiter: &Limiter) -> impl Fn(&String) -> bool + Copy + Sync {
    |key| limiter.check(&[("merchant", key)]).is_allowed()
}

/// A row of `subject` beside `base`, on the same keys.
fn compare(
    name: &str,
    keys: &Keys,
    subject: impl Fn(&String) -> bool + Copy + Sync,
    base: impl Fn(&String) -> bool + Copy + Sync,
) {
    keys.warm(subject);
    keys.warm(base);
    let [subject, base] =
        in_short_turns([&mut || keys.time(1, subject), &mut || keys.time(1, base)]);
    row(&[&name, &nanos(subject), &nanos(base), &times(subject / base)]);
}

pub fn algorithms() {
    table(
        "Each algorithm through matching, 10,000 keys, ns a check",
        &["Rule", "This rule", "Token bucket", "Slower by"],
    );
    let (keys, bucket) = (Keys::new(10_000), merchant_rule(ROOMY));
    for (name, fields) in [
        ("leaky bucket", "algorithm: leaky-bucket, limit: 1000/s, max_wait: 1h"),
        ("sliding window", "algorithm: sliding-window, limit: 100000/s"),
        ("fixed window", "algorithm: fixed-window, limit: 100000/min"),
        (
            "fixed window, calendar month",
            "algorithm: fixed-window, limit: 100000000/month, time_zone: Asia/Shanghai",
        ),
        ("concurrency, with its release", "algorithm: concurrency, limit: 100"),
        ("token bucket with warm-up", "limit: 100000/s, warm_up: {period: 30s, cold_factor: 3}"),
        (
            "token bucket with a breaker, with its outcome",
            "limit: 100000/s, breaker: {error_ratio: 50%}",
        ),
        (
            "adaptive, with its outcome",
            "limit: 100000/s, adaptive: {min: 50000/s, max: 200000/s, target_latency: 1s}",
        ),
        ("token bucket with anomaly detection", "limit: 100000/s, anomaly: true"),
    ] {
        compare(name, &keys, check(&merchant_rule(fields)), check(&bucket));
    }

    table(
        "A total that is not overloaded, 10,000 merchants, ns a check",
        &["Rule", "This rule", "Plain total", "Slower by"],
    );
    let total = |fields: &str| limiter(&format!("{{name: total, {ROOMY}, {fields}}}"));
    for (name, fields) in [
        ("with fair shares", "fair: {per: [merchant]}"),
        (
            "with priorities and weighted shares",
            "priorities: [{api: checkout}], \
             fair: {per: [merchant], weights: [{when: {plan: gold}, weight: 3}]}",
        ),
    ] {
        compare(name, &keys, check(&total(fields)), check(&total("")));
    }
}

/// Keys whose ranks are drawn evenly on a logarithmic scale, which is Zipf's law.
fn zipf_keys(count: usize) -> Keys {
    let mut random = fastrand::Rng::with_seed(2);
    Keys::of((0..Keys::LENGTH).map(|_| key((count as f64).powf(random.f64()) as usize)))
}

pub fn shapes() {
    table(
        "Other inputs, ns a check",
        &["Input", "sluicegate", "governor", "Share of governor's time"],
    );
    let keys = Keys::new(10_000);
    let long = Keys::of(keys.0.iter().map(|key| key.repeat(15)));
    for (name, keys) in
        [("Zipf over 1,000,000 keys", &zipf_keys(1_000_000)), ("keys of 210 characters", &long)]
    {
        let (handle, governor) =
            (merchant_rule(ROOMY).rule("merchant").unwrap(), default_governor());
        compare(
            name,
            keys,
            |key| handle.check(key).is_allowed(),
            |key| governor.check_key(key).is_ok(),
        );
    }
    let handle = merchant_rule("limit: 1/min").rule("merchant").unwrap();
    let governor = RateLimiter::keyed(governor::Quota::per_minute(1.try_into().unwrap()));
    compare(
        "a flood that is all denied",
        &keys,
        |key| handle.check(key).is_allowed(),
        |key| governor.check_key(key).is_ok(),
    );

    let (triple, governor) = (
        limiter(&format!("{{name: triple, per: [api, merchant, user], {ROOMY}}}")),
        default_governor(),
    );
    compare(
        "a key of three attributes, through matching",
        &keys,
        |key| triple.check(&[("api", "preorder"), ("merchant", key), ("user", key)]).is_allowed(),
        |key| governor.check_key(&["preorder", key, key].join(":")).is_ok(),
    );

    table(
        "Rules that do not apply, ns a check",
        &["Beside the rule that applies", "With them", "With one of each kind", "Slower by"],
    );
    let others = |count: usize, rule: &dyn Fn(usize) -> String| {
        let others: Vec<_> = (0..count)
            .map(|n| format!("{{name: r{n}, match: {{{}}}, limit: 1/s}}", rule(n)))
            .collect();
        limiter(&format!("{}, {{name: merchant, per: [merchant], {ROOMY}}}", others.join(", ")))
    };
    let mixed = |n: usize| match n % 4 {
        0 => format!("api: api-{n}"),
        1 => format!("path: '/v{n}/orders/*'"),
        2 => format!("path: '*/report-{n}.csv'"),
        _ => format!("ip: 10.{}.{}.0/24", n / 256, n % 256),
    };
    let overrides = |count: usize| {
        let overrides: Vec<_> =
            (0..count).map(|n| format!("{{when: {{merchant: other-{n}}}, limit: 1/s}}")).collect();
        merchant_rule(&format!("{ROOMY}, overrides: [{}]", overrides.join(", ")))
    };
    for (name, many, few) in [
        ("1,000 rules of values, patterns and ranges", others(1000, &mixed), others(4, &mixed)),
        ("10,000 merchant overrides", overrides(10_000), overrides(1)),
    ] {
        let check = |limiter: &Limiter, key: &str| {
            limiter
                .check(&[
                    ("api", "preorder"),
                    ("path", "/v2/orders/81"),
                    ("ip", "203.0.113.7"),
                    ("merchant", key),
                ])
                .is_allowed()
        };
        compare(name, &keys, |key| check(&many, key), |key| check(&few, key));
    }
}
