//! Resets, temporary limits and the audit trail across a fleet, and the secrets that they must keep.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use sluicegate::live::{KeyRef, LiveError, TemporaryLimit};
use sluicegate::{Emergency, Limiter};
use sluicegate_testkit::proxy::Proxy;
use sluicegate_testkit::redis::{Form, Redis};
use tempfile::tempdir;

use super::stores::{node, nodes, on_every_store};
use super::{await_error, await_limit, eventually, hourly, is_in_files, passed, user};

const CARD: &str = "4111111111111111";
const HOUR: Duration = Duration::from_secs(3600);

on_every_store!(
    a_secret_key_is_reset_and_limited_everywhere_and_written_nowhere,
    a_secret_in_a_condition_fits_on_every_node_and_is_written_nowhere,
    a_fleet_shows_a_secret_alike_and_unlike_any_other_fleet,
    many_limits_are_set_all_or_none,
    a_key_on_an_unlimited_plan_shows_what_all_nodes_have_used,
    a_change_to_one_key_reloads_no_rules
);

fn a_secret_key_is_reset_and_limited_everywhere_and_written_nowhere(url: &str) {
    let data = [(); 2].map(|()| tempdir().unwrap());
    let start = |directory: &Path| node(url).data_dir(directory).build().unwrap();
    let [a, b] = [0, 1].map(|n| start(data[n].path()));
    let rules = "attributes: {tier: {table: tiers, by: card}}\n\
        rules: [{name: pin, per: [card], limit: 2/h, scope: node, unless: {tier: vip}}]";
    a.live().push(rules, None, "pusher").unwrap();
    await_limit(&b, 2);
    let passed =
        |node: &Limiter| (0..9).filter(|_| node.check(&[("card", CARD)]).is_allowed()).count();
    let card = KeyRef::new("pin", [("card", CARD)]);
    assert_eq!(passed(&b), 2);

    a.live().reset(&card, "resetter").unwrap();
    eventually(|| b.live().inspect(&card).unwrap().remaining == Some(2));
    assert_eq!(passed(&b), 2);
    b.live().set_limit(&card, "0/s", None, HOUR, "banner").unwrap();
    b.live().table("tiers").unwrap().set(CARD, "plain", "clerk").unwrap();
    eventually(|| a.live().status().temporary_limit_count == 1);
    assert_eq!(passed(&a), 0);
    let listed = a.live().status().temporary_limits.remove(0).key;
    assert!(listed.attributes["card"].ends_with(":1111"));
    a.live().clear_limit(&listed, "pardoner").unwrap();
    assert_eq!(passed(&a), 2);

    let refusal = a.live().clear_limit(&card, "a").unwrap_err();
    for (node, data) in [&a, &b].into_iter().zip(&data) {
        let trail = node.live().audit(9);
        let makers: Vec<_> = trail.iter().map(|entry| &*entry.by).collect();
        assert_eq!(makers, ["pardoner", "clerk", "banner", "resetter", "pusher"]);
        let audit_log = || std::fs::read_to_string(data.path().join("audit.log")).unwrap();
        assert_eq!(audit_log().lines().count(), 5);
        // The files hold the store's document and logs as they are.
        assert!(is_in_files(data.path(), ":1111") && !is_in_files(data.path(), CARD));
        let shown =
            format!("{trail:?} {:?} {:?} {refusal}", node.live(), node.live().inspect(&card));
        assert!(!shown.contains(CARD), "{shown}");
    }
}

fn a_secret_in_a_condition_fits_on_every_node_and_is_written_nowhere(url: &str) {
    let data = tempdir().unwrap();
    let keyed = |secret: &[u8]| node(url).fleet_secret(secret);
    let (a, b) =
        (keyed(b"one").build().unwrap(), keyed(b"one").data_dir(data.path()).build().unwrap());
    let rules =
        format!("{}    overrides: [{{ when: {{ user: {CARD} }}, limit: 7/h }}]\n", hourly(2));
    let set = a.live().rule_set("default").unwrap();
    let preview = set.preview(&rules, None).unwrap();
    let pushed = set.push(&rules, None, "a", Some(&format!("more for {CARD}"))).unwrap();
    await_limit(&b, 2);
    assert_eq!((passed(&b, CARD), passed(&b, "other")), (7, 2));
    let stored = b.live().rules_text(1).unwrap();
    assert_eq!(preview.merged.as_ref(), Some(&stored));
    for again in [&rules, &stored] {
        assert_eq!(a.live().push(again, None, "a").unwrap().version, 1);
    }
    let shown = format!("{preview:?} {pushed:?} {:?} {:?}", b.live().history(), b.live().audit(9));
    assert!(stored.contains(":1111 }") && !shown.contains(CARD), "{shown}");
    eventually(|| is_in_files(data.path(), ":1111 }"));
    assert!(!is_in_files(data.path(), CARD));

    let stranger = keyed(b"two").build().unwrap();
    await_error(&stranger, "concealed under another fleet secret");
    assert!(matches!(stranger.live().push(&stored, None, "a"), Err(LiveError::Invalid(_))));
}

#[test]
#[ignore = "needs redis-server"]
fn a_change_made_in_an_outage_reaches_the_fleets_trail_after_a_restart() {
    let (redis, data) = (Redis::start(Form::Standalone), tempdir().unwrap());
    let proxy = Proxy::to(redis.servers()[0].port());
    let start =
        || node(&format!("redis://{}", proxy.address())).data_dir(data.path()).build().unwrap();
    let makers =
        |node: &Limiter| -> Vec<_> { node.live().audit(9).into_iter().map(|it| it.by).collect() };
    let (island, other) = (start(), node(&redis.url()).build().unwrap());
    island.live().push(&hourly(1), None, "before").unwrap();
    proxy.cut();
    island.live().set_emergency(Emergency::FailOpen, None, "during").unwrap();
    drop(island);
    let island = start();
    assert_eq!(makers(&island), ["during", "before"]);
    proxy.heal();
    eventually(|| makers(&other) == ["during", "before"]);
    drop(island);
    assert_eq!(makers(&start()), ["during", "before"]);
    assert_eq!(std::fs::read_to_string(data.path().join("audit.log")).unwrap().lines().count(), 2);
}

fn shown(limiter: &Limiter) -> String {
    limiter.rules().show_value("card", CARD)
}

fn a_fleet_shows_a_secret_alike_and_unlike_any_other_fleet(url: &str) {
    let first = shown(&node(url).build().unwrap());
    let [a, b] = nodes(url);
    assert_eq!([shown(&a), shown(&b)], [&*first; 2]);
    assert_ne!(shown(&Limiter::builder().build().unwrap()), first);
}

#[test]
fn a_data_directory_keeps_how_a_secret_is_shown() {
    let [one, other] = [(); 2].map(|()| tempdir().unwrap());
    let from = |data: &Path| shown(&Limiter::builder().data_dir(data).build().unwrap());
    let first = from(one.path());
    assert_eq!(from(one.path()), first);
    assert_ne!(from(other.path()), first);
}

#[test]
#[ignore = "needs redis-server"]
fn a_secret_is_shown_as_before_after_an_outage_and_a_loss_of_data() {
    let redis = Redis::start(Form::Standalone);
    let proxy = Proxy::to(redis.servers()[0].port());
    let start = || node(&format!("redis://{}", proxy.address())).build().unwrap();
    let old = start();
    let first = shown(&old);
    proxy.cut();
    let started_in_outage = start();
    redis.servers()[0].order(&["FLUSHALL"]);
    let newcomer = node(&redis.url()).build().unwrap();
    assert_ne!(shown(&newcomer), first);
    proxy.heal();
    eventually(|| [&old, &started_in_outage, &newcomer].map(shown) == [&*first; 3]);
}

fn many_limits_are_set_all_or_none(url: &str) {
    let [a, b] = nodes(url);
    a.live().push(&hourly(1), None, "a").unwrap();
    let until = a.live().end_of(HOUR).unwrap();
    let raise = |n: usize, limit| TemporaryLimit::new(user(&format!("u{n}")), limit, None, until);
    let mut limits: Vec<_> = (0..10_000).map(|n| raise(n, "3/h")).collect();
    limits.push(raise(0, "fast"));
    let refusal = a.live().set_limits(&limits, "a").unwrap_err().to_string();
    assert!(refusal.starts_with("limit 10001: "), "{refusal}");
    assert_eq!(a.live().status().temporary_limit_count, 0);

    a.live().set_limits(&limits[..10_000], "a").unwrap();
    eventually(|| b.live().status().temporary_limit_count == 10_000);
    assert_eq!((passed(&b, "u9999"), passed(&b, "other")), (3, 1));
    assert_eq!(b.live().status().temporary_limits.len(), 1000);
    let past = TemporaryLimit::new(user("u"), "3/h", None, until - 2 * HOUR);
    for refused in [vec![past], vec![raise(0, "3/h"); 100_001]] {
        assert!(matches!(b.live().set_limits(&refused, "a"), Err(LiveError::BadRequest(_))));
    }
}

fn a_change_to_one_key_reloads_no_rules(url: &str) {
    let [a, b] = nodes(url);
    a.live().push(&hourly(1), None, "a").unwrap();
    await_limit(&b, 1);
    assert_eq!((passed(&b, "u"), passed(&b, "v")), (1, 1));
    let rules = b.rules();

    a.live().table("plans").unwrap().set("w", "gold", "a").unwrap();
    a.live().set_limit(&user("w"), "9/h", None, HOUR, "a").unwrap();
    a.live().reset(&user("v"), "a").unwrap();
    eventually(|| passed(&b, "v") == 1);
    eventually(|| {
        b.live().status().temporary_limit_count == 1 && b.live().status().tables.len() == 1
    });
    assert_eq!((passed(&b, "u"), passed(&b, "w")), (0, 9));
    assert!(Arc::ptr_eq(&rules, &b.rules()));
}

fn a_key_on_an_unlimited_plan_shows_what_all_nodes_have_used(url: &str) {
    let [a, b] = nodes(url);
    let rules = "rules: [{name: r, per: [user], algorithm: fixed-window, limit: 5/month, usage: true, \
        overrides: [{when: {user: u}, limit: unlimited}]}]";
    a.live().push(rules, None, "a").unwrap();
    await_limit(&b, 5);
    assert_eq!((passed(&a, "u"), passed(&b, "u")), (20, 20));
    eventually(|| a.live().inspect(&user("u")).unwrap().used == Some(40));
}
