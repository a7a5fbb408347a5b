use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::{buckets, buckets_at, declaring, first, one_rule};
use crate::rules::Rules;
use crate::table::{Table, Tables, TemporaryLimit};
use crate::{Digest, Key, Quota, RuleName, Timestamp};

const PLAN: &str =
    "plan: { table: plans, by: merchant, default: free }, merchant: { ignore_case: true }";
const TIERS: &str = "per: merchant, limit: 5/s, overrides: [
    { when: { plan: gold }, limit: 9/s }, { when: { plan: free }, limit: 1/s } ]";
const END: Timestamp = Timestamp(1_000_000);

fn set_row(rules: &Rules, key: &str, value: &str) {
    rules.tables().table("plans").set(rules.row_digest("plans", key.as_bytes()), value.into());
}

fn limit(rules: &Rules, request: &str) -> Option<u64> {
    first(rules, request, Timestamp::EPOCH).quota.limit()
}

#[test]
fn a_table_outranks_the_caller_and_changes_in_place() {
    let rules = declaring(PLAN, TIERS);
    assert_eq!(rules.used_attributes(), ["merchant"]);
    assert_eq!(rules.table_names(), ["plans"]);
    assert_eq!(rules.table_columns("plans"), Some(("merchant", "plan")));
    assert_eq!(buckets(&rules, "merchant=m plan=gold"), ["r [m] 1/s, burst 1"]);
    assert_eq!(buckets(&rules, "plan=gold"), ["r [(missing)] 1/s, burst 1"]);
    assert_eq!(rules.show_row_key("plans", b"M"), "m");
    assert!(rules.show_row_key("unread", b"M").starts_with("hash:"));
    set_row(&rules, "M", "gold");
    assert_eq!(buckets(&rules, "merchant=m plan=free"), ["r [m] 9/s, burst 9"]);
    assert_eq!(rules.try_select_one(0, b"M", Timestamp::EPOCH).unwrap().quota.limit(), Some(9));
    rules.tables().table("plans").remove(rules.row_digest("plans", b"m"));
    assert_eq!(limit(&rules, "merchant=m"), Some(1));

    let without_default = declaring("plan: { table: plans, by: merchant }", TIERS);
    assert_eq!(limit(&without_default, "merchant=m plan=gold"), Some(5));
}

#[test]
fn a_value_from_a_table_can_be_a_key() {
    let rules = declaring(PLAN, "per: plan, limit: 1/s");
    set_row(&rules, "m", "gold");
    assert_eq!(buckets(&rules, "merchant=m"), ["r [gold] 1/s, burst 1"]);
    assert_eq!(buckets(&rules, "plan=gold"), ["r [free] 1/s, burst 1"]);
    assert_eq!(first(&rules, "plan=gold", Timestamp::EPOCH).key, Key::of(b"gold"));
}

#[test]
fn rows_outlive_the_rules_that_read_them() {
    let tables = Tables::default();
    let attached = |mut rules: Rules| {
        rules.attach(&tables);
        rules
    };
    set_row(&attached(Rules::default()), "m", "gold");
    drop(attached(Rules::default()));
    assert_eq!(limit(&attached(declaring(PLAN, TIERS)), "merchant=m"), Some(9));
}

#[test]
fn a_table_counts_its_rows() {
    let table = Table::default();
    table.replace((0..1000).chain([7]).enumerate().map(|(value, key)| (Digest(key), value)));
    assert_eq!((table.len(), table.get(Digest(7))), (1000, Some(1000)));
    assert_eq!((table.set(Digest(1), 0), table.set(Digest(1000), 0)), (Some(1), None));
    assert_eq!((table.remove(Digest(2)), table.remove(Digest(2))), (Some(2), None));
    table.retain(|key, _| key.0 < 100);
    assert_eq!((table.len(), table.rows().len()), (99, 99));
    table.replace([]);
    assert!(table.is_empty() && table.get(Digest(7)).is_none());
}

#[test]
fn no_reader_sees_an_old_row_after_a_new_one() {
    let (table, is_done) = (Table::default(), AtomicBool::new(false));
    let replace = |version: u32| table.replace((0..128).map(|key| (Digest(key), version)));
    replace(0);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            (1..=300).for_each(replace);
            is_done.store(true, Ordering::Relaxed);
        });
        let mut newest = 0;
        for key in (0..128).cycle().take_while(|_| !is_done.load(Ordering::Relaxed)) {
            let version = table.get(Digest(key)).unwrap();
            assert!(version >= newest);
            newest = version;
        }
    });
}

fn set_limit(rules: &Rules, key: &str, limit: &str, burst: Option<u64>) -> Result<Quota, String> {
    let limit = TemporaryLimit::new(limit, burst, END)?;
    rules.tables().limits("r").set(rules.key_digest(0, &Key::of(key.as_bytes())), limit);
    rules.temporary_quota(0, &limit)
}

#[test]
fn a_temporary_limit_outranks_overrides_for_one_key_until_it_ends() {
    for overrides in ["[]", "[{ when: { a: x }, limit: 1/s }]"] {
        let rules = one_rule(&format!("limit: 1/s, per: a, overrides: {overrides}")).unwrap();
        assert_eq!(set_limit(&rules, "x", "0/s", None), Ok(Quota::Blocked));
        assert_eq!(buckets(&rules, "a=x"), ["r [x] blocked"]);
        assert_eq!(
            rules.try_select_one(0, b"x", Timestamp::EPOCH).unwrap().blocked_until,
            Some(END)
        );
        assert_eq!(buckets(&rules, "a=y"), ["r [y] 1/s, burst 1"]);
        assert_eq!(buckets_at(&rules, "a=x", END), ["r [x] 1/s, burst 1"]);
    }
}

#[test]
fn a_temporary_limit_of_another_period_has_its_own_bucket() {
    let (rules, own) =
        (one_rule("limit: 1/s, per: a, algorithm: fixed-window").unwrap(), RuleName::new("r"));
    set_limit(&rules, "x", "5/s", None).unwrap();
    let hourly = set_limit(&rules, "y", "5/h", None).unwrap();
    assert_eq!(rules.buckets(0), [(own, rules.list()[0].quota), (own.variant("h"), hourly)]);
    assert_eq!(first(&rules, "a=x", Timestamp::EPOCH).bucket, own);
    assert_eq!(first(&rules, "a=y", Timestamp::EPOCH).bucket, own.variant("h"));
}

#[test]
fn a_temporary_limit_rests_while_its_rule_cannot_take_it() {
    let window = one_rule("limit: 1/s, per: a, algorithm: fixed-window").unwrap();
    assert!(set_limit(&window, "x", "5/s", Some(7)).unwrap_err().contains("burst"));
    assert_eq!(limit(&window, "a=x"), Some(1));
    let mut bucket = one_rule("limit: 1/s, per: a").unwrap();
    bucket.attach(window.tables());
    assert_eq!(limit(&bucket, "a=x"), Some(7));
}

#[test]
fn a_reset_by_digest_is_given_its_key_once() {
    let (rules, seen) = (one_rule("limit: 1/s, per: a").unwrap(), Arc::new(Mutex::new(Vec::new())));
    let (digest, keys) = (rules.key_digest(0, &Key::of(b"x")), Arc::clone(&seen));
    rules
        .tables()
        .resets("r")
        .set(digest, Arc::new(move |key| keys.lock().push(key.clone().into_owned())));
    for value in [b"y", b"x", b"x"] {
        rules.try_select_one(0, value, Timestamp::EPOCH).unwrap();
    }
    assert_eq!(*seen.lock(), [Key::of(b"x")]);
}
