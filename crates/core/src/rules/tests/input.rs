use super::one_rule;
use crate::{RequestError, RuleName, TOKENS_MAX, Timestamp};

fn check(attributes: &[(String, String)], cost: u64) -> Result<(), RequestError> {
    let pairs = attributes.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes()));
    RequestError::check(pairs, cost)
}

#[test]
fn a_request_at_each_limit_passes_and_one_past_it_is_refused() {
    let sized = |name: usize, value: usize| [("n".repeat(name), "v".repeat(value))];
    let many = |count| (0..count).map(|n| (format!("a{n}"), String::new())).collect::<Vec<_>>();
    assert_eq!(check(&sized(256, 16 * 1024), TOKENS_MAX), Ok(()));
    assert_eq!(check(&many(64), 0), Ok(()));
    assert_eq!(check(&[], TOKENS_MAX + 1), Err(RequestError::Cost));
    assert_eq!(check(&many(65), 1), Err(RequestError::TooManyAttributes));
    assert_eq!(check(&sized(0, 1), 1), Err(RequestError::Name));
    assert_eq!(check(&sized(257, 1), 1), Err(RequestError::Name));
    assert_eq!(check(&sized(1, 16 * 1024 + 1), 1), Err(RequestError::LongValue("n".into())));
    let repeated = check(&[many(3), many(1)].concat(), 1).unwrap_err();
    assert_eq!(repeated.to_string(), r#"attribute "a0" is given twice"#);
    assert_eq!(RequestError::check_id(&[0; 128]), Ok(()));
    assert_eq!(RequestError::check_id(&[0; 129]), Err(RequestError::IdTooLong));
}

#[test]
fn one_value_is_refused_where_it_cannot_name_a_key() {
    let select = |per: &str, value: &[u8]| {
        let rules = one_rule(&format!("limit: 1/s, per: {per}")).unwrap();
        rules.try_select_one(0, value, Timestamp::EPOCH).map(drop)
    };
    assert_eq!(select("[a, b]", b"x"), Err(RequestError::SeveralAttributes(RuleName::new("r"))));
    assert_eq!(select("a", &[b'x'; 16 * 1024]), Ok(()));
    assert_eq!(select("a", &[b'x'; 16 * 1024 + 1]), Err(RequestError::LongValue("a".into())));
}
