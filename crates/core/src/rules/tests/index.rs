use std::fmt::Write;

use super::{attributes, buckets};
use crate::Timestamp;
use crate::rules::matching::{Filter, Request};
use crate::rules::{RuleBuilder, Rules};

fn request<'v>(rules: &Rules, text: &'v str) -> Request<'v> {
    let mut request = Request::new();
    request.read(&rules.names, attributes(text));
    request
}

#[test]
fn the_index_finds_what_trying_every_rule_finds() {
    let texts = [
        "a", "b", "ab", "ba", "aab", "", "*", "a*", "*b", "*ab*", "a*b", "a*a*b", "*b*a*",
        "*abba*", "*baaba*", "*aab*",
    ];
    let ranges = [
        "10.0.0.1",
        "10.0.0.0/8",
        "10.1.0.0/16",
        "0.0.0.0/0",
        "::/0",
        "2001:db8::/32",
        "10.*",
        "*",
    ];
    let addresses = ["10.0.0.1", "10.1.2.3", "192.0.2.1", "2001:db8::1", "::1", "none"];
    let mut matched = 0;
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let rules = (0..random.usize(9..120)).map(|number| {
            ["x", "y", "z", "ip"].into_iter().fold(RuleBuilder::new(number, "1/s"), |rule, name| {
                let values = if name == "ip" { &ranges[..] } else { &texts };
                match [0, 0, 1, 1, 2, 12][random.usize(..6)] {
                    0 => rule,
                    count => rule
                        .matching(name, (0..count).map(|_| values[random.usize(..values.len())])),
                }
            })
        });
        let rules = Rules::build(rules).unwrap();
        for _ in 0..100 {
            let mut text = format!("ip={}", addresses[random.usize(..addresses.len())]);
            for name in ["x", "y", "z"].into_iter().skip(random.usize(..2)) {
                let value: String =
                    (0..random.usize(..8)).map(|_| random.char('a'..='b')).collect();
                write!(text, " {name}={value}").unwrap();
            }
            let (selectors, request) = (rules.selectors.items(), request(&rules, &text));
            let expected: Vec<_> =
                (0..selectors.len()).filter(|&index| selectors[index].fits(&request)).collect();
            let mut found = Vec::new();
            rules
                .select(attributes(&text), Timestamp::EPOCH, |selected| found.push(selected.index));
            assert_eq!(found, expected, "seed {seed}: {text}");
            matched += found.len();
        }
    }
    assert!(matched > 10_000);
}

#[test]
fn rules_that_do_not_apply_are_not_tried() {
    type Condition = fn(usize) -> String;
    let cases: [(Condition, &str); 9] = [
        (|n| format!("api: a{n}"), "api=a500"),
        (|n| format!("api: pay, merchant: m{n}"), "api=pay merchant=m500"),
        (
            |n| format!("api: [pay, a{n}], user: '*', merchant: m{n}"),
            "api=pay user=u merchant=m500",
        ),
        (|n| format!("a: {}, b: {}, c: {}", n / 100, n / 10 % 10, n % 10), "a=5 b=0 c=0"),
        (|n| format!("path: /v1/r{n}/*"), "path=/v1/r500/x"),
        (|n| format!("host: '*.h{n}.example'"), "host=www.h500.example"),
        (|n| format!("path: /v1/*/r{n}/*/edit"), "path=/v1/a/r500/b/edit"),
        (|n| format!("ip: 10.{}.{}.0/24", n / 100, n % 100), "ip=10.5.0.9"),
        (|n| format!("a{n}: '*'"), "a500=x"),
    ];
    for (condition, text) in cases {
        let items: String = (0..1000)
            .map(|n| format!("- {{ name: {n}, limit: 1/s, match: {{ {} }} }}\n", condition(n)))
            .collect();
        let rules = Rules::parse(&format!("rules:\n{items}")).unwrap();
        assert_eq!(buckets(&rules, text), ["500 [(all)] 1/s, burst 1"]);
        assert_eq!(rules.selectors.tried(&request(&rules, text)), 1, "{text}");
    }
}

#[test]
fn overrides_that_do_not_apply_are_not_tried() {
    let rule = RuleBuilder::new("r", "1/s").per(["merchant"]);
    let rule =
        (2..10_002).fold(rule, |rule, n| rule.limit_when([("merchant", n)], format!("{n}/s")));
    let rules = Rules::build([rule]).unwrap();
    assert_eq!(buckets(&rules, "merchant=9000"), ["r [9000] 9000/s, burst 9000"]);
    assert_eq!(buckets(&rules, "merchant=x"), ["r [x] 1/s, burst 1"]);
    assert_eq!(rules.selectors.items()[0].overrides.tried(&request(&rules, "merchant=9000")), 1);
}
