use super::{declaring, first, one_rule};
use crate::rules::Rules;
use crate::table::Tables;
use crate::{Digest, FleetSecret, Key, Timestamp};

const CARD: &str = "4111111111111111";

fn is_hidden(rules: &Rules, name: &str, value: &str) -> bool {
    let shown = rules.show_value(name, value);
    assert_eq!(rules.show_value(name, &shown), shown, "showing twice changes nothing");
    assert_eq!(rules.is_secret(name.as_bytes(), value.as_bytes()), shown != value);
    !shown.contains(value)
}

#[test]
fn a_name_is_secret_by_its_words() {
    let rules = Rules::default();
    for name in "card pan api_key X-API-Key apikey accessToken client.secret PASSWORD sessionId \
        cookie phone2 user_email cardNo Authorization"
        .split(' ')
    {
        assert!(is_hidden(&rules, name, "value"), "{name}");
    }
    for name in ["company", "japan", "monkey", "keyword", "panel", "merchant", "user", ""] {
        assert!(!is_hidden(&rules, name, "value"), "{name}");
    }
}

#[test]
fn the_source_and_the_setting_decide_too() {
    let rules = declaring(
        "a: { cookie: sid }, b: { header: authorization }, c: { secret: true }, d: { header: X-Id },
         card: { secret: false }, e: { cookie: lang, secret: false }",
        "limit: 1/s",
    );
    let hidden = ["a", "b", "c", "d", "card", "e"].map(|name| is_hidden(&rules, name, "value"));
    assert_eq!(hidden, [true, true, true, false, false, false]);
    assert_eq!(rules.show_value("card", CARD), CARD);
}

#[test]
fn a_card_number_is_secret_in_any_attribute() {
    let rules = Rules::default();
    for card in [
        CARD,
        "4111 1111 1111 1111",
        "3782-822463-10005",
        "6205500000000000004",
        "2223003122003222",
    ] {
        assert!(is_hidden(&rules, "account", card), "{card}");
        let shown = rules.show_value("note", format!("7 pay:{card}-12,{card}"));
        assert_eq!(shown, format!("7 pay:{0}-12,{0}", rules.show_value("account", card)));
    }
    // One fails Luhn's check. The others pass it: a time, an id, and numbers too short and too long.
    for other in [
        "4111111111111112",
        "1767225600009",
        "2088000000000008",
        "411111111117",
        "41111111111111111115",
    ] {
        assert!(!is_hidden(&rules, "account", other), "{other}");
    }
}

#[test]
fn a_path_shows_no_secret_segment_and_no_query() {
    let rules = declaring("token: { path_segment: 2 }", "limit: 1/s");
    let (token, card) = (rules.show_value("token", "t0ps3cret"), rules.show_value("card", CARD));
    let shown = rules.show_value("path", format!("/x/../reset/t0ps3cret/{CARD}?key=k"));
    assert_eq!(shown, format!("/reset/{token}/{card}"));
    assert_eq!(rules.show_value("path", &shown), shown);
}

#[test]
fn only_a_value_of_over_ten_characters_shows_its_last_four() {
    let tail = |value| Rules::default().show_value("phone", value)["hash:".len() + 12..].to_owned();
    assert_eq!([tail("0123456789"), tail("01234567890")], ["", ":7890"]);
    assert_eq!([tail("一二三四五六"), tail("一二三四五六七八九十百")], ["", ":八九十百"]);
}

#[test]
fn a_key_is_shown_value_by_value_and_keeps_its_bytes() {
    let rules = one_rule("limit: 1/s, per: [merchant, card]").unwrap();
    let request = format!("merchant=m-1 card={CARD}");
    let (key, card) =
        (first(&rules, &request, Timestamp::EPOCH).key, rules.show_value("card", CARD));
    assert_eq!(key, Key::join(&[CARD.as_bytes(), b"m-1"]));
    assert_eq!(rules.show_key(0, &key), format!("{card}, m-1"));
    assert_eq!(rules.show_key_values(0, &key), [("card", card), ("merchant", "m-1".to_owned())]);
    assert_eq!(rules.show_key(0, &Key::MISSING), "(missing)");
    assert_eq!(format!("{key:?}"), "Key(23 bytes)");
    // Nothing is known of a key from other rules.
    assert!(!rules.show_key_of("gone", &key).contains("m-1"));
    assert!(!rules.show_key(0, &Key::of(b"m-1")).contains("m-1"));
}

#[test]
fn a_description_shows_no_secret() {
    let condition = format!("{{ account: {CARD} }}");
    let rules = one_rule(&format!("limit: 1/s, match: {condition}, priorities: [{condition}]"));
    let words = rules.unwrap().describe(0);
    assert!(!words.contains(CARD) && words.matches(":1111").count() == 2, "{words}");
}

#[test]
fn values_are_shown_as_written_but_cannot_steer_a_terminal() {
    let rules = Rules::default();
    for name in ["商户", "सुनील", "น้ำ", "می\u{200c}خواهم", r#""x" \"#] {
        assert_eq!(rules.show_value("user", name), name);
    }
    assert_eq!(rules.show_value("user", b"\x1b[2J\n\xfe\xe2\x80\xae"), r"\u{1b}[2J\n\xfe\u{202e}");
}

#[test]
fn without_a_key_secrets_are_numbered_and_so_cannot_be_searched_for() {
    let rules = Rules::default();
    let shown = ["b", "a", "b"].map(|value| rules.show_value("token", value));
    assert_eq!(shown, ["hash:000000000001", "hash:000000000002", "hash:000000000001"]);
}

#[test]
fn the_fleet_secret_keys_every_digest() {
    let plain = one_rule("limit: 1/s, per: card").unwrap();
    let mut keyed = plain.clone();
    keyed.attach(&Tables::new(FleetSecret::new(b"fleet")));
    let key = Key::of(CARD.as_bytes());
    assert_ne!(keyed.show_key(0, &key), plain.show_key(0, &key));
    assert_ne!(keyed.row_digest("t", b"k"), plain.row_digest("t", b"k"));
    assert_ne!(keyed.secret().fingerprint(), plain.secret().fingerprint());
    let other = one_rule("limit: 1/s, per: account").unwrap();
    assert_ne!(other.key_digest(0, &key), plain.key_digest(0, &key));

    // Digests are stored, so this one must never change.
    let (digest, json) = (keyed.key_digest(0, &key), r#""a8e5a176c04b514d6df18b16fee483b3""#);
    assert_eq!(serde_json::to_string(&digest).unwrap(), json);
    assert_eq!(serde_json::from_str::<Digest>(json).unwrap(), digest);
}
