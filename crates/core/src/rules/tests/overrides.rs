use super::{first, one_rule, time};
use crate::rules::Rules;
use crate::{Quota, RuleName, Timestamp};

fn bucket(rules: &Rules, request: &str) -> RuleName {
    first(rules, request, Timestamp::EPOCH).bucket
}

#[test]
fn tiers_share_a_bucket_for_each_period() {
    for algorithm in ["token-bucket", "leaky-bucket", "sliding-window", "fixed-window"] {
        let rules = one_rule(&format!(
            "limit: 10/s, per: [api, user], algorithm: {algorithm}, overrides: [
                {{ when: {{ tier: gold }}, limit: 30/1000ms }},
                {{ when: {{ api: pay }}, limit: 5/s }},
                {{ when: {{ tier: free }}, limit: 10/day }},
                {{ when: {{ tier: trial }}, limit: 90/24h }},
                {{ when: {{ tier: staff }}, limit: unlimited }},
                {{ when: {{ tier: banned }}, limit: 0/h }} ]"
        ));
        let (rules, own) = (rules.unwrap(), RuleName::new("r"));
        for request in ["", "tier=gold", "api=pay", "tier=staff", "tier=banned"] {
            assert_eq!(bucket(&rules, request), own, "{algorithm} {request}");
        }
        assert_eq!(bucket(&rules, "tier=free"), own.variant("day"));
        assert_eq!(bucket(&rules, "tier=trial"), own.variant("day"));
        let free = *first(&rules, "tier=free", Timestamp::EPOCH).quota;
        assert_eq!(rules.buckets(0), [(own, rules.list()[0].quota), (own.variant("day"), free)]);
    }
}

#[test]
fn an_override_for_a_route_keeps_its_own_bucket_through_edits() {
    let of = |rule: &str, when: &str, limit: &str| {
        let fields =
            format!("limit: {rule}, per: user, overrides: [{{ when: {when}, limit: {limit} }}]");
        bucket(&one_rule(&fields).unwrap(), "path=/export method=GET")
    };
    let export = of("9/s", "{ path: [/export, /dump], method: GET }", "2/s");
    // Usage is stored under this name.
    assert_eq!(export, RuleName::new("r").variant("9b0a2d69f6fffbc5-s"));
    assert_eq!(of("5/min", "{ method: GET, path: [/dump, /export/] }", "3/s"), export);
    assert_ne!(of("9/s", "{ path: /export, method: GET }", "2/s"), export);
    assert_ne!(of("9/s", "{ path: [/export, /dump], method: GET }", "2/day"), export);
}

#[test]
fn a_rule_that_counts_nothing_still_lists_a_bucket_to_reset() {
    let rules = one_rule("limit: unlimited").unwrap();
    assert!(matches!(rules.buckets(0)[..], [(_, quota)] if quota.counts()));
}

/// Each row is a time, and the end of the block if it holds then.
#[track_caller]
fn assert_blocks(schedule: &str, rows: &[(&str, Option<&str>)]) {
    let rules =
        one_rule(&format!("limit: 1/s, overrides: [{{ {schedule}, limit: 0/s }}]")).unwrap();
    for &(now, end) in rows {
        let selected = first(&rules, "", time(now));
        assert_eq!(*selected.quota == Quota::Blocked, end.is_some(), "{now}");
        assert_eq!(selected.blocked_until, end.map(time), "{now}");
    }
}

#[test]
fn a_sale_includes_its_start_and_not_its_end() {
    assert_blocks(
        "from: 2030-11-11T00:00:00+08:00, until: 2030-11-11T02:00:00+08:00",
        &[
            ("2030-11-10T15:59:59.999999Z", None),
            ("2030-11-10T16:00Z", Some("2030-11-10T18:00Z")),
            ("2030-11-10T18:00Z", None),
        ],
    );
}

// 2030-11-11 is a Monday.
#[test]
fn hours_belong_to_the_day_on_which_they_start() {
    assert_blocks(
        "during: { days: mon-fri, hours: '09:00-18:00', time_zone: Asia/Shanghai }",
        &[
            ("2030-11-11T08:59:59+08:00", None),
            ("2030-11-11T09:00+08:00", Some("2030-11-11T18:00+08:00")),
            ("2030-11-15T18:00+08:00", None),
            ("2030-11-16T12:00+08:00", None),
        ],
    );
    assert_blocks(
        "during: { days: [Friday, sun], hours: '22:00-6:00' }",
        &[
            ("2030-11-15T05:00Z", None),
            ("2030-11-16T05:59Z", Some("2030-11-16T06:00Z")),
            ("2030-11-16T23:00Z", None),
            ("2030-11-17T23:00Z", Some("2030-11-18T06:00Z")),
        ],
    );
    assert_blocks(
        "during: { days: sat-mon }, until: 2030-11-17T12:00:00Z",
        &[
            ("2030-11-09T00:00Z", Some("2030-11-12T00:00Z")),
            ("2030-11-16T00:00Z", Some("2030-11-17T12:00Z")),
        ],
    );
    let always = one_rule("limit: 1/s, overrides: [{ during: { days: mon-sun }, limit: 0/s }]");
    assert_eq!(first(&always.unwrap(), "", time("2030-11-11T00:00Z")).blocked_until, None);
}

// New York's clocks go from 02:00 to 03:00 on 2030-03-10, and from 02:00 to 01:00 on 2030-11-03.
#[test]
fn hours_follow_the_clocks_across_daylight_saving() {
    let during = |hours| format!("during: {{ hours: '{hours}', time_zone: America/New_York }}");
    assert_blocks(
        &during("22:00-06:00"),
        &[
            ("2030-03-09T22:00-05:00", Some("2030-03-10T06:00-04:00")),
            ("2030-03-10T06:00-04:00", None),
            ("2030-11-02T22:00-04:00", Some("2030-11-03T06:00-05:00")),
            ("2030-11-03T21:30-05:00", None),
        ],
    );
    assert_blocks(
        &during("01:30-02:30"),
        &[
            ("2030-03-10T01:30-05:00", Some("2030-03-10T03:00-04:00")),
            ("2030-11-03T01:45-04:00", Some("2030-11-03T01:00-05:00")),
            ("2030-11-03T01:15-05:00", None),
            ("2030-11-03T01:45-05:00", Some("2030-11-03T02:30-05:00")),
        ],
    );
}

fn warnings(overrides: &[&str]) -> Vec<String> {
    let lines: String =
        overrides.iter().map(|own| format!("  - {{ {own}, limit: 2/s }}\n")).collect();
    let rules = Rules::parse(&format!("rules:\n- name: r\n  limit: 1/s\n  overrides:\n{lines}"));
    rules.unwrap().warnings(time("2030-01-01T00:00Z")).iter().map(ToString::to_string).collect()
}

#[test]
fn an_override_that_an_earlier_one_hides_is_reported() {
    let message = "line 6, column 5: rule `r`: the override never applies: it is hidden by the earlier one on line 5";
    for (wide, narrow) in [
        ("when: { a: 1 }", "when: { b: 2, a: 1 }"),
        ("when: { a: [1, 2] }", "when: { a: 1 }"),
        ("when: { a: '*' }", "when: { a: [1, x*] }"),
        ("when: { path: /v1/* }", "when: { path: /v1/*/edit }"),
        ("when: { ip: 10.0.0.0/8 }", "when: { ip: [10.0.0.0/16, 10.2.3.4] }"),
        ("when: { a: 1 }", "when: { a: 1 }, from: 2031-01-01T00:00:00Z"),
        ("until: 2032-01-01T00:00:00Z", "until: 2031-01-01T00:00:00Z"),
        ("during: { days: mon-fri }", "during: { days: tue, hours: '22:00-02:00' }"),
    ] {
        assert_eq!(warnings(&[wide, narrow]), [message], "{wide}");
        assert_eq!(warnings(&[narrow, wide]), [""; 0], "{wide}");
    }
}

#[test]
fn an_override_that_has_ended_is_reported_and_hides_nothing() {
    assert_eq!(
        warnings(&["until: 2030-01-01T00:00:00Z", "when: { a: 1 }"]),
        [
            "line 5, column 5: rule `r`: the override's `until`, 2030-01-01T00:00:00Z, is in the past"
        ]
    );
}

#[test]
fn a_short_hash_in_a_condition_is_reported() {
    let [warning] = &warnings(&["when: { card: 'hash:3fae108ba39f:1111' }"])[..] else {
        panic!("one warning")
    };
    assert!(warning.contains("the short hash of a value of `card`"), "{warning}");
    assert_eq!(warnings(&["when: { api_key: sk-live-1 }"]), [""; 0]);
}
