use super::buckets;
use crate::rules::{Rules, RulesError};

const PAY: &str = "
attributes:
  user: { header: X-User, ignore_case: true }
rules:
  - &a { name: a, per: user, limit: 1/s, burst: , match: { tag: [null, '~', '*: x'] } }
  - { <<: *a, name: b, overrides: [{ during: { hours: '09:00-18:00' }, limit: 2/min }] }";

fn with_pay(text: &str) -> Result<Rules, RulesError> {
    Rules::combine([("pay", &Rules::parse(PAY)?), ("shop", &Rules::parse(text)?)])
}

#[test]
fn all_sets_apply_and_share_their_attributes() {
    for attributes in ["", "attributes: { user: { ignore_case: true, header: x-user } }\n"] {
        let rules = with_pay(&format!("{attributes}rules: [{{ name: c, per: user, limit: 3/s }}]"));
        let rules = rules.unwrap();
        assert_eq!(
            buckets(&rules, "user=Ann tag=null"),
            ["a [ann] 1/s, burst 1", "b [ann] 1/s, burst 1", "c [ann] 3/s, burst 3"]
        );
        assert_eq!(rules.describe(1), Rules::parse(PAY).unwrap().describe(1));
    }
    assert_eq!(Rules::combine([("pay", &Rules::parse(PAY).unwrap())]).unwrap().text(), PAY);
    assert!(Rules::combine([]).unwrap().list().is_empty());
}

#[test]
fn a_conflict_names_both_sets() {
    assert_eq!(
        with_pay("rules:\n- { name: b, limit: 1/s }").unwrap_err().to_string(),
        "line 2, column 3: set `shop`: rule `b`: set `pay` has a rule of this name"
    );
    assert_eq!(
        with_pay("rules: []\nattributes: { user: { query: u } }").unwrap_err().to_string(),
        "line 2, column 15: set `shop`: attribute `user`: set `pay` declares it differently"
    );
}
