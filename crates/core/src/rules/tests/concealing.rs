use super::{buckets, declaring, first, one_rule};
use crate::rules::Rules;
use crate::table::Tables;
use crate::{FleetSecret, Timestamp};

const CARD: &str = "4111111111111111";

fn under(secret: &str, text: &str) -> Rules {
    let mut rules = Rules::parse(text).unwrap();
    rules.attach(&Tables::new(FleetSecret::new(secret.as_bytes())));
    rules
}

/// The text that a fleet with the secret `fleet` stores.
fn stored(text: &str) -> String {
    let secret = FleetSecret::new(b"fleet");
    let concealed = Rules::parse(text).unwrap().concealed(&secret).unwrap().unwrap();
    assert!(concealed.concealed(&secret).unwrap().is_none(), "concealing again changes nothing");
    concealed.text().to_owned()
}

#[test]
fn every_kind_of_condition_loses_its_secrets_and_decides_as_before() {
    let many: Vec<_> = (0..20).map(|n| format!("sk-{n}")).collect();
    let text = format!(
        "# 商户 {CARD} is a thief
attributes: {{ email: {{ ignore_case: true }} }}
rules:
  - {{ name: 甲, match: {{ account: [ann, {CARD}, 'b*'] }}, limit: 1/s }} # kept
  - {{ name: b, unless: [{{ api_key: &all [{}] }}, {{ path: /cards/{CARD} }}], limit: 2/s }}
  - name: c
    limit: 3/s
    overrides:
      - {{ when: {{ email: \"Sk-Ann@example.com\" }}, limit: 4/s }}
      - {{ when: {{ token: *all, user: ann }}, limit: 5/s }}
      - when:
          token: &one 'sk-it''s'  # quoted
        limit: 6/s
    priorities:
      - session: *one
      - session: >-
          sk-block
    fair: {{ per: user, weights: [{{ when: {{ cookie: \"sk-\\\"\\u0041\" }}, weight: 3 }}] }}
",
        many.join(", ")
    );
    for text in [format!("\u{feff}{text}"), text.replace('\n', "\r\n"), text] {
        let stored = stored(&text);
        assert!(!stored.contains(CARD) && !stored.to_lowercase().contains("sk-"), "{stored}");
        assert_eq!(stored.lines().count(), text.lines().count());
        assert!(
            stored.contains("limit: 1/s } # kept") && stored.contains("'  # quoted"),
            "{stored}"
        );
        let (plain, concealed) = (under("fleet", &text), under("fleet", &stored));
        assert_eq!(concealed.check_concealed(), Ok(()));
        assert_eq!(concealed.describe(0), plain.describe(0));
        let outcome = |rules: &Rules, request: &str| {
            let flow = rules.select_rule(2, super::attributes(request), Timestamp::EPOCH).flow;
            (buckets(rules, request), flow.map(|flow| (flow.priority, flow.weight)))
        };
        for request in [
            &format!("account={CARD}"),
            &format!("path=/cards//{CARD}"),
            "account=ann",
            "account=bob",
            "api_key=sk-17",
            "email=sk-ann@EXAMPLE.com",
            "token=sk-3 user=ann",
            "token=sk-it's",
            "session=sk-it's",
            "session=sk-block",
            "cookie=sk-\"A",
        ] {
            assert_eq!(outcome(&concealed, request), outcome(&plain, request), "{request}");
            assert_ne!(outcome(&concealed, request), outcome(&concealed, ""), "{request}");
        }
        assert_eq!(outcome(&concealed, "api_key=sk-20 token=SK-3"), outcome(&plain, ""));
    }
}

#[test]
fn json_stays_json_and_a_digest_never_changes() {
    let text = r#"{"rules":[{"name":"\ud83c\udf75","match":{"card":"CARD"},"limit":"1/s"}]}"#;
    let stored: serde_json::Value =
        serde_json::from_str(&stored(&text.replace("CARD", CARD))).unwrap();
    assert_eq!(
        stored["rules"][0]["match"]["card"],
        "hash:cee82957c1d5350f4e491ea40612d844-38f8:1111"
    );
}

#[test]
fn rules_without_secret_values_stay_as_they_are() {
    for condition in ["user: ann", "api_key: 'sk_test_*'", "card: '*'", "card: ''", "phone: '110'"]
    {
        let rules =
            declaring("phone: { secret: false }", &format!("limit: 1/s, match: {{ {condition} }}"));
        assert!(rules.concealed(&FleetSecret::default()).unwrap().is_none(), "{condition}");
    }
}

#[test]
fn neither_a_digest_nor_a_short_hash_passes_for_the_value() {
    let stored =
        stored("rules: [{ name: r, limit: 1/s, overrides: [{ when: { key: k }, limit: 9/s }] }]");
    let rules = under("fleet", &stored);
    let digest = stored.split(' ').find(|word| word.starts_with("hash:")).unwrap();
    let limit = |value| first(&rules, &format!("key={value}"), Timestamp::EPOCH).quota.limit();
    let short = rules.show_value("key", "k");
    assert!(digest.starts_with(&short));
    assert_eq!(["k", digest, &short].map(limit), [Some(9), Some(1), Some(1)]);
}

#[test]
fn a_digest_that_can_no_longer_fit_is_named() {
    let stored = stored("rules: [{ name: r, limit: 1/s, match: { email: Ann@example.com } }]");
    let caseless = format!("{stored}\nattributes: {{ email: {{ ignore_case: true }} }}");
    for rules in [under("other", &stored), under("fleet", &caseless)] {
        let error = rules.check_concealed().unwrap_err().to_string();
        assert!(
            error.contains("rule `r`: `email` has a value that was concealed under"),
            "{error}"
        );
    }
}

#[test]
fn what_cannot_be_concealed_is_refused_without_its_value() {
    for (condition, advice) in [
        (format!("path: '/cards/{CARD}/*'"), "an attribute of its own"),
        ("token: two\n      lines".to_owned(), "on one line"),
    ] {
        let rules = one_rule(&format!("limit: 1/s, match: {{ {condition} }}")).unwrap();
        let error = rules.concealed(&FleetSecret::default()).unwrap_err().to_string();
        assert!(error.contains(advice) && !error.contains(CARD), "{error}");
    }
}

#[test]
fn a_set_declares_the_secrets_that_it_names() {
    let declared = declaring("user: { secret: true }, email: { ignore_case: true }", "limit: 1/s");
    let rule = |condition| format!("rules: [{{ name: s, limit: 1/s, match: {{ {condition} }} }}]");
    for text in [rule("user: ann"), stored(&rule("email: Ann@example.com"))] {
        let other = Rules::parse(&text).unwrap();
        let error = Rules::combine([("a", &declared), ("b", &other)]).unwrap_err().to_string();
        assert!(
            error.contains("set `b`: rule `s`") && error.contains("declare it alike"),
            "{error}"
        );
    }
}
