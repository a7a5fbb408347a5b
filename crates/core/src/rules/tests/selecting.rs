use super::{attributes, buckets, buckets_at, declaring, first, one_rule};
use crate::rules::Rules;
use crate::{Key, Timestamp};

#[track_caller]
fn assert_fits(condition: &str, fitting: &[&str], others: &[&str]) {
    let rules = one_rule(&format!("limit: 1/s, {condition}")).unwrap();
    for request in fitting.iter().chain(others) {
        assert_eq!(
            buckets(&rules, request).len(),
            usize::from(fitting.contains(request)),
            "{request}"
        );
    }
}

fn key(per: &str, request: &str) -> Key<'static> {
    let rules = one_rule(&format!("limit: 1/s, per: {per}")).unwrap();
    rules.select_rule(0, attributes(request), Timestamp::EPOCH).key.into_owned()
}

#[test]
fn every_listed_attribute_must_fit_and_nothing_fits_an_absent_one() {
    assert_fits(
        "match: { a: 1, b: [2, 3] }",
        &["a=1 b=2", "b=3 a=1 c=9"],
        &["a=1", "a=1 b=4", "a=2 b=2", ""],
    );
    assert_fits("match: { a: '*' }", &["a=", "a=x"], &["b=x"]);
    assert_fits("match: { a: 1 }", &["a=1 a=2"], &["a=2 a=1"]);
    assert_fits("unless: { a: 1, b: 2 }", &["", "a=1", "a=1 b=3"], &["a=1 b=2"]);
    assert_fits("unless: [{ a: 1 }, { b: 2 }]", &["", "a=2 b=1"], &["a=1", "b=2"]);
    assert_fits("match: {}, unless: {}", &["", "a=1"], &[]);
}

#[test]
fn values_compare_as_text() {
    let fitting = ["a=007", "a=1.10", "a=true", "a=no", "a=null", "a=0x1F", "a="];
    assert_fits(
        "match: { a: [007, 1.10, true, no, null, 0x1F, ''] }",
        &fitting,
        &["a=7", "a=1.1", "a=false", "a=31"],
    );
    for length in 1..20 {
        let value = "x".repeat(length);
        let others: Vec<_> =
            (0..length).map(|at| format!("a={}y{}", &value[..at], &value[at + 1..])).collect();
        let others: Vec<_> = others.iter().map(String::as_str).collect();
        assert_fits(&format!("match: {{ a: {value} }}"), &[&format!("a={value}")], &others);
    }
}

#[test]
fn a_star_stands_for_any_text() {
    assert_fits("match: { a: ab*ba }", &["a=abba", "a=ab/x/ba"], &["a=aba", "a=abbax"]);
    assert_fits("match: { a: '*x*y*' }", &["a=xy", "a=1x2y3"], &["a=yx"]);
    assert_fits(r"match: { a: 'x\*' }", &["a=x*"], &["a=x", "a=xy"]);
}

#[test]
fn rules_and_requests_are_both_canonical() {
    assert_fits(
        "match: { path: /orders/ }",
        &["path=/orders", "path=//orders/?x"],
        &["path=/orders/1", "path=/Orders"],
    );
    assert_fits("match: { path: //a/* }", &["path=/b/../a/1/"], &["path=/a", "path=/a/../b"]);
    assert_fits("match: { path: '*.png' }", &["path=/a/b.png?x"], &["path=/a?b.png"]);
    assert_fits("match: { path: /a%2A }", &["path=/a*", "path=/a%2a"], &["path=/ab"]);
    assert_fits(
        "match: { host: '*.Shop.example:443' }",
        &["host=WWW.shop.example."],
        &["host=shop.example"],
    );
    let inside = ["ip=10.9.9.9", "ip=::ffff:10.0.0.1", "ip=10.0.0.1:80"];
    assert_fits("match: { ip: 10.1.2.3/8 }", &inside, &["ip=11.0.0.0", "ip=10.x", "ip=::a00:1"]);
    assert_fits("match: { ip: '::ffff:10.0.0.0/104' }", &inside, &["ip=11.0.0.0"]);
    assert_fits("match: { ip: '2001:DB8::1' }", &["ip=[2001:db8:0::1]:1"], &["ip=2001:db8::2"]);
}

#[test]
fn keys_cannot_be_dodged() {
    assert_eq!(key("[a, b]", "a=1"), Key::MISSING);
    assert_eq!(key("[a]", "b=1"), Key::MISSING);
    assert_eq!(key("[]", "a=1"), Key::SHARED);
    assert_ne!(key("[a, b]", "a=aa b=b"), key("[a, b]", "a=a b=ab"));
    assert_eq!(key("[a, b]", "a=1 b=2"), key("[b, a]", "b=2 a=1"));
    assert_eq!(key("ip", "ip=2001:db8:1:1:ffff::9"), Key::of(b"2001:db8:1:1::/64"));
    assert_eq!(key("ip", "ip=2001:db8:1:1::/64"), key("ip", "ip=2001:db8:1:1::1"));
    assert_eq!(
        key("[ip, path]", "ip=2001:db8:1:2::1 path=/%61"),
        Key::join(&[b"2001:db8:1:2::/64", b"/a"])
    );
    assert_eq!(key("ip", "ip=::ffff:192.0.2.1"), Key::of(b"192.0.2.1"));
}

#[test]
fn clients_behind_a_translator_have_their_own_keys() {
    assert_eq!(key("ip", "ip=64:ff9b::192.0.2.1"), key("ip", "ip=192.0.2.1"));
    assert_eq!(key("[ip, a]", "ip=64:ff9b::c000:202 a=1"), key("[ip, a]", "ip=192.0.2.2 a=1"));
    assert_ne!(key("ip", "ip=64:ff9b:1::192.0.2.1"), key("ip", "ip=64:ff9b:1::192.0.2.2"));
}

#[test]
fn the_first_override_that_fits_and_has_not_ended_wins() {
    let rules = one_rule(
        "limit: 10/s, burst: 50, overrides: [
            { when: { tier: gold }, limit: 99/s, until: 1970-01-01T08:00:10+08:00 },
            { when: { tier: [gold, silver] }, limit: 30/s },
            { when: { tier: staff }, limit: unlimited },
            { when: { tier: '*' }, limit: 0/s, burst: 5 } ]",
    );
    let rules = rules.unwrap();
    assert_eq!(buckets_at(&rules, "tier=gold", Timestamp(9_999_999)), ["r [(all)] 99/s, burst 99"]);
    assert_eq!(
        buckets_at(&rules, "tier=gold", Timestamp(10_000_000)),
        ["r [(all)] 30/s, burst 30"]
    );
    assert_eq!(buckets(&rules, "tier=staff"), ["r [(all)] unlimited"]);
    assert_eq!(buckets(&rules, "tier=x"), ["r [(all)] blocked"]);
    assert_eq!(buckets(&rules, ""), ["r [(all)] 10/s, burst 50"]);
}

#[test]
fn one_value_selects_what_a_request_with_it_would() {
    let overrides =
        "overrides: [{ when: { a: vip }, limit: 9/s }, { when: { other: '*' }, limit: 8/s }]";
    for (name, fields) in
        [("a", "per: a"), ("a", "per: []"), ("ip", "per: ip"), ("path", "per: path")]
    {
        for fields in [fields.to_owned(), format!("{fields}, {overrides}")] {
            let rules = one_rule(&format!("limit: 1/s, {fields}")).unwrap();
            for value in [&b"x"[..], b"", b"\xff\x01", b"2001:db8::1", b"//x"] {
                let expected =
                    rules.select_rule(0, [(name.as_bytes(), value)].into_iter(), Timestamp::EPOCH);
                let plain = rules.select_plainly(0, value);
                assert!(plain.is_none_or(|plain| plain == expected), "{fields}");
                assert_eq!(
                    rules.try_select_one(0, value, Timestamp::EPOCH),
                    Ok(expected),
                    "{fields}"
                );
            }
        }
    }
    let rules = one_rule(&format!("limit: 1/s, match: {{ b: 1 }}, per: a, {overrides}")).unwrap();
    assert_eq!(rules.try_select_one(0, b"vip", Timestamp::EPOCH).unwrap().quota.limit(), Some(9));
}

#[test]
fn ignore_case_lowers_rules_and_requests() {
    let rules = declaring(
        "path: { ignore_case: true }, user: { ignore_case: true }",
        "limit: 1/s, per: [path, user], match: { path: [/Login, /Étage/*] }, unless: { user: ROOT }",
    );
    for request in ["path=/login user=ann", "path=//%4COGIN/ user=Ann"] {
        assert_eq!(buckets(&rules, request), ["r [/login, ann] 1/s, burst 1"]);
    }
    assert_eq!(buckets(&rules, "path=/%C3%89TAGE/A user=ÖZ"), ["r [/étage/a, öz] 1/s, burst 1"]);
    assert!(buckets(&rules, "path=/login user=rOOt").is_empty());
    assert!(rules.attributes().is_empty());

    let rules = declaring("user: { ignore_case: true }", "limit: 1/s, per: user");
    let key = |value: &'static str| {
        rules.try_select_one(0, value.as_bytes(), Timestamp::EPOCH).unwrap().key
    };
    assert_eq!(key("ΟΔΟΣ"), key("οδος"));
    assert_eq!(key("Ann").as_bytes(), b"ann");
}

#[test]
fn the_paths_of_all_conditions_are_listed() {
    let fields = "limit: 1/s, match: { path: [/Pay/, /v1/*/Edit], a: /b }, unless: { path: /Pay },
        overrides: [{ when: { path: '*.PNG' }, limit: 2/s }]";
    assert_eq!(one_rule(fields).unwrap().path_patterns(), ["*.PNG", "/Pay", "/v1/*/Edit"]);
    let lowered = declaring("path: { ignore_case: true }", fields);
    assert_eq!(lowered.path_patterns(), ["*.png", "/pay", "/v1/*/edit"]);
}

#[test]
fn a_request_has_a_priority_a_fair_key_and_a_weight() {
    let rules = one_rule(
        "limit: 9/s, priorities: [{ api: checkout }, { plan: gold }],
         fair: { per: merchant, weights: [{ when: { plan: gold }, weight: 3 }] }",
    );
    let rules = rules.unwrap();
    let flow = |request| first(&rules, request, Timestamp::EPOCH).flow.unwrap();
    let standing = |request| (flow(request).priority, flow(request).weight);
    assert_eq!(standing("api=checkout plan=gold"), (0, 3));
    assert_eq!(standing("api=browse plan=gold"), (1, 3));
    assert_eq!(standing("api=browse"), (2, 1));
    assert_eq!(flow("merchant=a api=checkout").key, flow("merchant=a").key);
    assert_ne!(flow("merchant=a").key, flow("merchant=b").key);
    assert_eq!(first(&one_rule("limit: 9/s").unwrap(), "", Timestamp::EPOCH).flow, None);
}

#[test]
fn no_rules_select_nothing() {
    let rules = Rules::default();
    assert!(buckets(&rules, "a=1").is_empty());
    assert!(Rules::parse(rules.text()).unwrap().list().is_empty());
}
