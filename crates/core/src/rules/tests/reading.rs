use super::{buckets, one_rule};
use crate::rules::{RuleBuilder, Rules, Source, schema};
use crate::{Micros, Rate, Span, Zone};

const FILE: &str = "\
attributes:
  merchant: { header: X-Merchant-Id }
  shop: { path_segment: 2 }
rules:
  - name: merchant
    match: { api: preorder }
    unless: { ip: 10.0.0.0/8 }
    per: [merchant]
    algorithm: sliding-window
    limit: 1000/s
    overrides:
      - when: { tier: gold }
        limit: 3000/s
";

const EVERY_FEATURE: &str = "\
attributes:
  plan: { table: plans, by: email, default: free }
  email: { ignore_case: true, secret: true }
rules:
  - { name: a, limit: 9/s, priorities: [{ plan: g* }], fair: { per: email }, count: errors }
  - name: b
    algorithm: fixed-window
    limit: 9/month
    usage: { notify_at: [80%, 1] }
    overrides:
      - { from: 2030-11-11T00:00:00Z, when: { path: /x/* }, limit: 1/s }
      - { during: { days: fri-mon, hours: 22:00-06:00 }, limit: 0/s }
";

#[test]
fn limits_become_quotas() {
    for (fields, quota) in [
        ("limit: 5000/s, burst: 8000", "5000/s, burst 8000"),
        ("limit: 0.5/s", "30/min, burst 1"),
        ("limit: 2.5/s", "150/min, burst 2"),
        ("limit: 60/min", "60/min, burst 60"),
        ("limit: 100/5min", "20/min, burst 100"),
        ("limit: 1_000 / Hour", "1000/h, burst 1000"),
        ("limit: 7/month", "7/30day, burst 7"),
        ("limit: 1/7s", "1/7s, burst 1"),
        ("limit: 0/s, burst: 9", "blocked"),
        ("limit: unlimited", "unlimited"),
        ("breaker: true", "unlimited"),
        ("limit: 3/s, algorithm: leaky-bucket", "3/s, queued for up to 500ms"),
        ("limit: 3/s, algorithm: leaky_bucket, max_wait: 0", "3/s, queued for up to 0s"),
        ("limit: 9/1.5s, algorithm: sliding-window", "9/1500ms, sliding window"),
        ("limit: 9/h, algorithm: fixed-window", "9/h, fixed window"),
        (
            "limit: 9/day, algorithm: fixed-window, time_zone: Asia/Shanghai",
            "9/day, fixed window in Asia/Shanghai",
        ),
        ("limit: 9/3month, algorithm: fixed-window", "9/3month, fixed window in UTC"),
        ("limit: 2, algorithm: concurrency, hold: 5s", "2 at once, held for up to 5s"),
    ] {
        let actual = one_rule(fields).unwrap().list()[0].quota;
        assert_eq!(actual.to_string(), quota);
        assert!(actual.is_valid());
    }
    assert_eq!(
        one_rule("limit: 0.3/s").unwrap().list()[0].quota.rate(),
        Rate::new(3, Micros::from_secs(10))
    );
}

#[test]
fn a_bad_rule_is_refused_with_its_field_and_cause() {
    for (fields, cause) in [
        ("limt: 1/s", "unknown field `limt`; did you mean `limit`?"),
        ("burst: 5", "limit: is missing"),
        ("limit: 100", "limit: needs a period"),
        ("limit: -1/s", "limit: `-1/s` is not `unlimited` or N/period"),
        ("limit: '1,000/s'", "limit: `1,000/s` is not"),
        ("limit: 9007199254740993/s", "from 0 to 9007199254740992"),
        ("limit: 1/0s", "limit: `0s` is not a period"),
        ("limit: 1/M", "limit: `M` is not a period"),
        ("limit: 1/9999999999999999999999month", "is not a period"),
        ("limit: 0.00000000000000000001/month", "too fine"),
        ("limit: 1/s, burst: 0", "burst: `0` is not a whole number from 1 to"),
        ("limit: 1/s, algorithm: gcra", "algorithm: `gcra` is not one of token-bucket, "),
        ("limit: 1.5/s, algorithm: fixed-window", "limit: this algorithm needs a whole N"),
        ("limit: 1/s, algorithm: concurrency", "limit: a concurrency limit is a plain number"),
        ("limit: 1/s, algorithm: fixed-window, burst: 2", "burst: only a token bucket"),
        ("limit: 1/s, max_wait: 1s", "max_wait: needs `algorithm: leaky-bucket`"),
        ("limit: 1/s, algorithm: leaky-bucket, max_wait: 500", "max_wait: `500` is not a duration"),
        ("limit: 1/s, algorithm: sliding-window, sub_windows: 0", "from 1 to 10000"),
        (
            "limit: 1/h, algorithm: fixed-window, time_zone: UTC",
            "time_zone: aligns only days and months",
        ),
        (
            "limit: 1/day, algorithm: fixed-window, time_zone: Mars",
            "time_zone: `Mars` is not an IANA zone",
        ),
        ("limit: 1/s, hold: 1s", "hold: needs a rule with tickets"),
        ("limit: 1/s, per: [a, a]", "per: `a` is listed twice"),
        ("limit: 1/s, per: 'a, b'", "per: write several attributes as a list"),
        ("limit: 1/s, match: { a: }", "match: a: expected one value, found nothing"),
        ("limit: 1/s, match: { a: [] }", "match: a: an empty list fits nothing"),
        ("limit: 1/s, match: { ip: 10.0.0.0/33 }", "match: ip: `10.0.0.0/33` is not an address"),
        ("limit: 1/s, match: { path: '/a?b=1' }", "a path has no query"),
        ("limit: 1/s, overrides: [{ limit: 2/s }]", "overrides: `when` is missing"),
        (
            "limit: 1/s, overrides: [{ when: {}, limit: 2/s, until: 2030-01-01 }]",
            "until: `2030-01-01` is not an RFC 3339",
        ),
        (
            "limit: 1/s, overrides: [{ from: 2031-01-01T00:00:00Z, until: 2030-01-01T00:00:00Z, limit: 2/s }]",
            "until: must be later",
        ),
        ("limit: 1/s, overrides: [{ during: {}, limit: 2/s }]", "during: needs `days`, `hours`"),
        ("limit: 1/s, overrides: [{ during: { days: mo }, limit: 2/s }]", "days: `mo` is not"),
        (
            "limit: 1/s, overrides: [{ during: { hours: 9-18 }, limit: 2/s }]",
            "hours: `9-18` is not",
        ),
        ("limit: 1/s, overrides: [{ during: { hours: '24:00-01:00' }, limit: 2/s }]", "hours: "),
        ("limit: 1/s, outage_share: 10", "outage_share: `10` is not a share"),
        ("limit: 1/s, outage_share: 5%, on_failure: deny", "outage_share: needs `on_failure"),
        ("limit: 1, algorithm: concurrency, count: errors", "count: `errors` needs"),
        ("limit: 1/s, reset_on_success: true", "reset_on_success: needs `count: errors`"),
        ("limit: 1/s, lock_for: 0", "lock_for: must be longer"),
        ("breaker: true, lock_for: 1s", "lock_for: needs a `limit`"),
        ("limit: 1/day, usage: true", "usage: needs `algorithm: fixed-window`"),
        ("limit: 1/59min, algorithm: fixed-window, usage: true", "for an hour or more"),
        ("limit: 1/h, algorithm: fixed-window, usage: { notify_at: 8 }", "notify_at: `8` is not"),
        (
            "limit: 1/s, algorithm: fixed-window, priorities: [{ a: 1 }]",
            "priorities: needs a token",
        ),
        ("limit: 1/s, priorities: []", "priorities: needs 1 to 15"),
        ("limit: 1/s, per: a, fair: { per: a }", "fair: per: needs an attribute that is not"),
        ("limit: 1/s, fair: { per: a, weights: [{ when: {}, weight: 0 }] }", "weight: `0` is not"),
        ("limit: 1/s, per_client_divisor: 2", "per_client_divisor: needs `per_client`"),
        ("limit: 1/s, anomaly: true", "anomaly: needs `per`"),
        (
            "limit: 1/s, warm_up: { cold_factor: 1 }",
            "warm_up: cold_factor: `1` is not a number above 1",
        ),
        (
            "limit: 1, algorithm: concurrency, warm_up: true",
            "warm_up: needs a `limit` with a period",
        ),
        ("breaker: { error_ratio: 50 }", "breaker: error_ratio: `50` is not a share"),
        ("breaker: true, burst: 1", "burst: needs a `limit`"),
        (
            "limit: 1/s, adaptive: { min: 2/s, max: 3/s }",
            "adaptive: the rule's limit, 1/s, must be from 2/s to 3/s",
        ),
        ("limit: 1/s, adaptive: { min: 1/s, max: 1/min }", "adaptive: min: 1/s is above `max`"),
    ] {
        let error = one_rule(fields).unwrap_err();
        assert!(
            error.line == 2 && error.cause.starts_with("rule `r`: ") && error.cause.contains(cause),
            "{error}"
        );
    }
}

#[test]
fn a_bad_document_is_refused_with_its_place() {
    for (text, message) in [
        ("", "line 1, column 1: the document is empty"),
        ("\u{feff}# nothing\n---\n", "line 1, column 1: the document is empty"),
        ("rules:\n", "line 1, column 1: `rules` is missing"),
        ("- name: a", "line 1, column 1: expected a mapping with a `rules:` list"),
        ("rules: []\nrules: []", "line 2, column 1: `rules` is given twice"),
        ("rules: []\n---\nrules: []", "line 3, column 1: a second document"),
        ("rules: []\n\0", "line 2, column 1: the text holds a NUL byte"),
        (
            "rules:\n- name: a\n  limit: 1/s\n  brust: 2",
            "line 4, column 3: rule `a`: unknown field `brust`; did you mean `burst`?",
        ),
        (
            "rules:\n- {name: a, limit: 1/s}\n- {name: a, limit: 1/s}",
            "line 3, column 3: rule `a`: duplicate name",
        ),
        ("rules:\n- limit: 1/s", "line 2, column 3: rule 1: `name` is missing"),
        ("rules:\n- name: \"\\e[2J\"", r"line 2, column 9: rule `\u{1b}[2J`: name: "),
        ("rules:\n- match: {a: * }", "(a value that starts with * needs quotes)"),
        ("rules:\n- name:\u{a0}a\n  limit: 1/s", "non-breaking space"),
        ("rules: &a [*a]", "an alias refers to itself"),
        (
            "attributes: { a: { header: X, query: x } }\nrules: []",
            "attributes: a: needs exactly one of",
        ),
        ("attributes: { a: { header: X, table: t, by: b } }\nrules: []", "a: needs exactly one of"),
        ("attributes: { a: { table: t } }\nrules: []", "a: by: is missing"),
        ("attributes: { a: { header: X, default: x } }\nrules: []", "default: needs a `table`"),
        ("attributes: { a: { table: t, by: a } }\nrules: []", "by: `a` comes from a table itself"),
        (
            "attributes: { a: { table: t, by: x }, b: { table: t, by: host } }\nrules: []",
            "spelled another way",
        ),
        (
            "attributes: { a: { secret: yes } }\nrules: []",
            "secret: `yes` is not one of true, false",
        ),
    ] {
        let error = Rules::parse(text).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn size_nesting_and_aliases_are_bounded() {
    let bomb: String =
        (1..30).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1)).collect();
    let chain: String = (1..100).map(|n| format!("a{n}: &a{n} [*a{}]\n", n - 1)).collect();
    for (text, cause) in [
        (format!("a0: &a0 x\n{bomb}"), "too large"),
        (format!("a0: &a0 x\n{chain}"), "nested more than 64 deep"),
        ("- ".repeat(100_000), "nested more than 64 deep"),
        ("[".repeat(100_000), "line 1"),
        (" ".repeat(Rules::TEXT_BYTES_MAX + 1), "too large"),
    ] {
        let error = Rules::parse(&text).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let json = "{\n\t\"rules\": [{\"name\":\"merchant\",\"match\":{\"api\":\"pre\\u006frder\"},\n\t\t\"unless\":\t{\"ip\":\"10.0.0.0\\/8\"},
        \"per\":[\"merchant\"],\"algorithm\":\"sliding-window\",\"limit\":\"1000/s\",\"burst\":null,
        \"overrides\":[{\"when\":{\"tier\":\"gold\"},\"limit\":\"3000/s\"}]}]}";
    let crlf = FILE.replace('\n', "\r\n");
    for text in [
        FILE,
        &crlf,
        &format!("\u{feff}{crlf}"),
        &format!("---\n{FILE}---\n"),
        FILE.trim_end(),
        json,
    ] {
        let rules = Rules::parse(text).unwrap();
        let words = "1000/s, sliding window, for each merchant, on requests where api is preorder, \
            unless ip is in 10.0.0.0/8; when tier is gold: 3000/s, sliding window";
        assert_eq!(rules.describe(0), words);
        assert_eq!(rules.text(), text);
    }
    assert_eq!(Rules::parse(&crlf.replace("3000/s", "x")).unwrap_err().line, 13);
}

#[test]
fn json_may_spell_a_character_as_a_surrogate_pair() {
    let json = r#"{"rules": [{"name": "\u8336\ud83c\uDF75 \\ud83c\\udf75", "limit": "1/s"}]}"#;
    assert_eq!(Rules::parse(json).unwrap().list()[0].name, r"茶🍵 \ud83c\udf75");
    let yaml = r"rules: [{ name: '\ud83c\udf75', limit: 1/s }]";
    assert_eq!(Rules::parse(yaml).unwrap().list()[0].name, r"\ud83c\udf75");
}

#[test]
fn attributes_say_where_they_come_from() {
    let rules = Rules::parse(FILE).unwrap();
    let merchant = ("merchant".to_owned(), Source::Header("X-Merchant-Id".to_owned()));
    assert_eq!(rules.attributes(), [merchant, ("shop".to_owned(), Source::PathSegment(2))]);
    assert_eq!(rules.used_attributes(), ["api", "ip", "merchant", "tier"]);
}

#[test]
fn anchors_and_merges_share_settings() {
    let rules = Rules::parse(
        "rules:\n- &a { name: a, per: u, limit: 1/s }\n- { <<: *a, name: b, limit: 2/s }",
    )
    .unwrap();
    assert_eq!(buckets(&rules, "u=1"), ["a [1] 1/s, burst 1", "b [1] 2/s, burst 2"]);
}

#[test]
fn protections_have_defaults_and_a_breaker_watches_what_it_names() {
    for (fields, words) in [
        (
            "breaker: {}",
            "stops calls for 10s when, of 5 or more in 1s, 50% take over 100ms or 50% fail",
        ),
        (
            "breaker: { slow_call: 2s }",
            "stops calls for 10s when, of 5 or more in 1s, 50% take over 2s",
        ),
        ("breaker: { error_ratio: 0.07 }", "stops calls for 10s when, of 5 or more in 1s, 7% fail"),
        ("breaker: { error_count: 3 }", "stops calls for 10s when, of 5 or more in 1s, 3 fail"),
        ("outage_share: 0%", "admits 0% while the store is down"),
        (
            "count: errors, reset_on_success: true, hold: 5s, lock_for: 15min",
            "counts only errors; a success clears the key; locks a key out for 15min",
        ),
        (
            "priorities: [{ a: 1 }, { b: 2 }], fair: { per: m, weights: [{ when: { b: 2 }, weight: 3 }] }",
            "serves first where a is 1, then where b is 2; gives a fair share to each m; weight 3 when b is 2",
        ),
        ("warm_up: { cold_factor: 2.5 }", "starts 2.5 times slower and warms up over 30s"),
        (
            "adaptive: { min: 1/s, max: 9/s }",
            "adapts from 1/s to 9/s to stay under 100ms and 80% load",
        ),
        ("anomaly: true, breaker: false", "tightens a key at 10 times its demand over 5min"),
        ("anomaly: { mode: shadow, factor: 4 }", "reports a key at 4 times its demand over 5min"),
    ] {
        let rules = one_rule(&format!("limit: 1/s, per: u, {fields}")).unwrap();
        assert_eq!(
            rules.describe(0),
            format!("1/s, burst 1, for each u, on all requests; {words}")
        );
    }
}

#[test]
fn usage_thresholds_are_exact_and_sorted() {
    let fields =
        "limit: 9/month, algorithm: fixed-window, usage: { notify_at: [100%, 0.07, 120%, 7%] }";
    let rules = one_rule(fields).unwrap();
    let usage = rules.list()[0].usage.as_ref().unwrap();
    assert_eq!(usage.span, Span::Months(1, Zone::UTC));
    let tokens: Vec<_> = usage.notify_at.iter().map(|at| (at.of(100), at.of(101))).collect();
    assert_eq!(tokens, [(7, 8), (100, 101), (120, 122)]);
    assert!(rules.describe(0).ends_with("keeps usage and notifies at 7%, 100%, 120%"));
}

#[test]
fn built_rules_keep_any_text_and_are_checked() {
    for value in [
        "a: b",
        "#x",
        "\"q\"\\",
        "x\n  limit: 9/s",
        "null",
        "",
        "[a]",
        "-",
        "商户\u{85}\u{2028}😀",
        "\0",
    ] {
        let rules = Rules::build([RuleBuilder::new("r", "1/s").matching("a", [value])]).unwrap();
        let mut matched = 0;
        rules.select([(&b"a"[..], value.as_bytes())].into_iter(), Default::default(), |_| {
            matched += 1
        });
        assert_eq!(matched, 1, "{}", rules.text());
    }
    let error = Rules::build([RuleBuilder::new("r", "1/s").burst(0)]).unwrap_err();
    assert!(error.cause.starts_with("rule `r`: burst: "), "{error}");
}

#[test]
fn mangled_files_never_panic() {
    let mut random = fastrand::Rng::with_seed(2);
    let mut refused = 0;
    Rules::parse(EVERY_FEATURE).unwrap();
    for _ in 0..2000 {
        let mut text = [FILE, EVERY_FEATURE][random.usize(..2)].to_owned();
        for _ in 0..random.usize(1..4) {
            let at = text.floor_char_boundary(random.usize(..text.len()));
            text.insert(
                at,
                random.choice("{}[]:,-*&!|>'\"%#?./0\\\t\n é".chars().collect::<Vec<_>>()).unwrap(),
            );
        }
        match Rules::parse(&text) {
            Ok(rules) => {
                assert!(rules.list().iter().all(|rule| rule.quota.is_valid()));
                rules.warnings(Default::default());
                let combined = Rules::combine([("a", &rules), ("b", &Rules::default())]).unwrap();
                assert_eq!(combined.list(), rules.list(), "{text}");
            }
            Err(_) => refused += 1,
        }
    }
    assert!(refused > 1000);
}

/// `UPDATE_SCHEMA=1 cargo test -p sluicegate-core schema` writes the file again.
#[test]
fn the_published_schema_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/rules.schema.json");
    if std::env::var_os("UPDATE_SCHEMA").is_some() {
        std::fs::write(path, format!("{:#}\n", schema())).unwrap();
    }
    let published: serde_json::Value =
        serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    assert_eq!(published, schema());
}
