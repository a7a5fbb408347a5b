//! Leases and remembered denials, beside lines that have neither.

use std::time::{Duration, Instant};

use sluicegate::internal::Internal;
use sluicegate::{Attribute, Item, Limiter, ManualClock, Reason, Timestamp};
use sluicegate_testkit::redis::{Form, Redis};
use sluicegate_testkit::wait_until;

use crate::{NOBODY, TokenServer, connect, heat, node, passed, patient, rules, status};

/// Leased, since it is fast, and counted to the token, since its window outlasts the test.
const EXACT: &str = "{name: total, algorithm: fixed-window, limit: 8640000000000/1000day}";

/// The tokens that the store has charged to [`EXACT`].
fn charged(store: &Limiter) -> usize {
    store.set_rules(rules(EXACT));
    let decision = store.check_cost(NOBODY, 0);
    (decision.limit().unwrap() - decision.remaining().unwrap()) as usize
}

#[test]
fn closing_hands_back_what_was_not_used() {
    let server = TokenServer::in_memory();
    let node = node(server.options(), EXACT);
    let admitted = heat(&node, NOBODY);
    node.close();
    assert_eq!(charged(&server.limiter), admitted);
    assert!(node.check(NOBODY).is_degraded());
}

#[test]
fn an_idle_node_holds_nothing_even_if_its_clock_stands_still() {
    let server = TokenServer::in_memory();
    let clock = ManualClock::at(Timestamp(1));
    let node = connect(Limiter::builder().store(server.options()).clock(clock), EXACT);
    let admitted = heat(&node, NOBODY);
    wait_until("all is handed back", || {
        status(&node).leases == 0 && charged(&server.limiter) == admitted
    });
}

#[test]
#[ignore = "needs redis-server"]
fn leases_pass_through_a_token_server_on_redis() {
    let redis = Redis::start(Form::Standalone);
    let server = TokenServer::on(patient(&redis.url()));
    let client = node(server.options(), EXACT);
    let admitted = heat(&client, NOBODY);
    let witness = node(patient(&redis.url()), EXACT);
    wait_until("all is handed back", || charged(&witness) == admitted);
}

#[test]
fn with_leases_off_every_check_goes_to_the_store() {
    let server = TokenServer::in_memory();
    let mut options = server.options();
    options.leases = false;
    let node = node(options, &format!("{EXACT}, {{name: few, match: {{few: yes}}, limit: 1/h}}"));
    let (started, mut checks) = (Instant::now(), 0);
    while started.elapsed() < Duration::from_millis(600) {
        passed(&node, NOBODY, 1);
        passed(&node, &[("few", "yes")], 1);
        checks += 2;
    }
    assert_eq!(status(&node).round_trips, checks);
}

#[test]
fn a_request_that_the_store_denies_is_charged_to_no_lease_and_no_fuse() {
    let server = TokenServer::in_memory();
    let others = "{name: user, match: {user: '*'}, per: [user], limit: 1/h}, \
                  {name: fuse, match: {user: '*'}, scope: node, limit: 21/day}";
    let node = node(server.options(), &format!("{EXACT}, {others}"));
    let mut admitted = heat(&node, NOBODY);
    for user in 0..30 {
        let passes = passed(&node, &[("user", &user.to_string())], 3);
        assert_eq!(passes, usize::from(user < 21), "user {user}");
        admitted += passes;
    }
    wait_until("all is handed back", || charged(&server.limiter) == admitted);
}

#[test]
fn a_flood_costs_the_store_next_to_nothing() {
    let server = TokenServer::in_memory();
    let node = node(server.options(), "{name: a, limit: 10/h}, {name: b, limit: 1000/h}");
    let started = Instant::now();
    assert_eq!(passed(&node, NOBODY, 5000), 10);
    assert!(status(&node).round_trips <= 14 + started.elapsed().as_millis() as u64 / 100);
}

#[test]
fn a_remembered_denial_does_not_hide_a_longer_wait() {
    let server = TokenServer::in_memory();
    let list =
        "{name: total, limit: 1/min}, {name: user, match: {user: '*'}, per: [user], limit: 1/day}";
    assert_eq!(passed(&node(server.options(), list), &[("user", "u")], 1), 1);
    let node = node(server.options(), list);
    assert_eq!(passed(&node, NOBODY, 10), 0);
    assert_eq!(node.check(&[("user", "u")]).rule(), Some("user"));
}

#[test]
fn a_change_of_rules_drops_remembered_denials() {
    let server = TokenServer::in_memory();
    let node = node(server.options(), "{name: r, limit: 5/h}");
    assert_eq!(passed(&node, NOBODY, 20), 5);
    node.set_rules(rules("{name: r, limit: 10/h}"));
    assert_eq!(passed(&node, NOBODY, 20), 5);
}

#[test]
fn blocked_and_unlimited_rules_need_no_store() {
    let server = TokenServer::in_memory();
    let list = "{name: open, limit: unlimited}, {name: shut, match: {bad: yes}, limit: 0/s}, \
                {name: counted, match: {bad: yes}, limit: 5/h}";
    let node = node(server.options(), list);
    assert!(node.check(NOBODY).is_allowed());
    assert_eq!(node.check(&[("bad", "yes")]).reason(), Some(Reason::Blocked));
    assert_eq!(status(&node).round_trips, 0);
}

#[test]
fn items_that_share_a_leased_bucket_are_charged_once_each() {
    let server = TokenServer::in_memory();
    let node = node(server.options(), EXACT);
    let admitted = heat(&node, NOBODY);
    let nobody: &[Attribute<'_>] = &[];
    assert!(node.decide(&[Item::new(nobody, 2), Item::new(nobody, 3)]).wait().is_allowed());
    node.close();
    assert_eq!(charged(&server.limiter), admitted + 5);
}

#[test]
fn a_dropped_check_releases_its_holds() {
    let server = TokenServer::in_memory();
    let node = node(server.options(), "{name: slots, algorithm: concurrency, limit: 1, hold: 1h}");
    let answered = node.check_async(NOBODY, 1);
    assert!(!node.check_cost(NOBODY, 0).is_allowed());
    drop(answered);
    wait_until("the slot is free", || node.check_cost(NOBODY, 0).is_allowed());
    drop(node.check_async(NOBODY, 1));
    wait_until("the slot is free", || node.check_cost(NOBODY, 0).is_allowed());
}
