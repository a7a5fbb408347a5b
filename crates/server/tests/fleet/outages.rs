//! What is left over when a store fails, beyond what the scenarios for every store show.

use std::time::Duration;

use sluicegate::store::StoreOptions;
use sluicegate::{Limiter, Outcome, Pending, Reason};
use sluicegate_testkit::proxy::Proxy;
use sluicegate_testkit::{free_port, wait_until};

use crate::{NOBODY, TokenServer, node, options, passed, patient, rules, status};

const SLOT: &str = "{name: slots, algorithm: concurrency, limit: 1, hold: 1h}";

fn behind(proxy: &Proxy, timeout_ms: u64) -> StoreOptions {
    let mut options = options([proxy.address()]);
    options.timeout = Duration::from_millis(timeout_ms);
    options
}

fn wait_until_store_admits(node: &Limiter) {
    wait_until("the store would admit a request", || {
        let decision = node.check_cost(NOBODY, 0);
        decision.is_allowed() && !decision.is_degraded()
    });
}

#[test]
fn a_start_during_an_outage_takes_the_stated_share() {
    let mut options = patient(&format!("sluicegate://127.0.0.1:{}", free_port()));
    options.fleet_size = 3;
    let node =
        Limiter::builder().store(options).rules(rules("{name: r, limit: 90/h}")).build().unwrap();
    // Its share is too small for this cost, but the rule is not.
    assert_eq!(node.check_cost(NOBODY, 4).reason(), Some(Reason::StoreUnavailable));
    assert_eq!(node.check_cost(NOBODY, 91).reason(), Some(Reason::TooLarge));
    // A third of the tenth that a slow limit admits in an outage.
    assert_eq!(passed(&node, NOBODY, 100), 3);
    assert_eq!(status(&node).degraded_decisions, 102);
}

#[test]
fn a_call_that_may_have_been_charged_is_not_sent_again() {
    let server = TokenServer::in_memory();
    let (proxy, list) = (server.proxy(), "{name: r, limit: 10/h}");
    let client = node(options([proxy.address()]), list);
    assert_eq!(passed(&client, NOBODY, 1), 1);
    proxy.lose_replies();
    assert!(client.check(NOBODY).is_degraded());
    assert_eq!(passed(&node(server.options(), list), NOBODY, 20), 8);
}

#[test]
fn a_ticket_ended_during_an_outage_frees_its_slot_afterwards() {
    let server = TokenServer::in_memory();
    let proxy = server.proxy();
    let node = node(options([proxy.address()]), SLOT);
    let ticket = node.check(NOBODY).take_ticket().unwrap();
    proxy.cut();
    wait_until("the outage is noticed", || status(&node).degraded);
    drop(ticket);
    proxy.heal();
    wait_until_store_admits(&node);
}

#[test]
fn a_ticket_from_an_outage_ends_where_it_was_made() {
    let server = TokenServer::in_memory();
    let proxy = server.proxy();
    let node = node(options([proxy.address()]), SLOT);
    proxy.cut();
    wait_until("the outage is noticed", || status(&node).degraded);
    let ticket = node.check(NOBODY).take_ticket().unwrap().detach().wait();
    assert!(!node.check(NOBODY).is_allowed());
    assert_eq!(node.done(ticket.as_bytes(), Outcome::Ok, None).wait(), Ok(()));
    assert!(node.check(NOBODY).is_allowed());
}

#[test]
fn what_the_store_charges_after_a_timeout_is_taken_back() {
    let server = TokenServer::in_memory();
    let proxy = server.proxy();
    let list =
        format!("{SLOT}, {{name: r, algorithm: sliding-window, limit: 1/h, on_failure: deny}}");
    let node = node(behind(&proxy, 100), &list);
    wait_until_store_admits(&node);
    proxy.black_hole();
    assert_eq!(node.check(NOBODY).reason(), Some(Reason::StoreUnavailable));
    proxy.heal();
    wait_until_store_admits(&node);
}

#[test]
fn a_batch_that_the_network_held_back_is_not_charged() {
    let server = TokenServer::in_memory();
    let proxy = server.proxy();
    let node = node(behind(&proxy, 100), "{name: r, limit: 1/h, on_failure: deny}");
    wait_until_store_admits(&node);
    proxy.black_hole();
    assert!(node.check(NOBODY).is_degraded());
    // A server applies a batch for as long as its client waits for the answer, which is under this.
    std::thread::sleep(Duration::from_millis(1200));
    proxy.heal();
    wait_until_store_admits(&node);
    assert_eq!(server.limiter.memory_status().keys, 1, "only the bucket that probes write to");
}

#[test]
fn a_store_slower_than_the_timeout_is_not_waited_for_again_and_again() {
    let server = TokenServer::in_memory();
    let proxy = server.proxy();
    let node = node(behind(&proxy, 50), "{name: r, limit: 10/h}");
    proxy.delay(Duration::from_millis(150));
    wait_until("the outage is noticed", || {
        node.check(NOBODY).is_degraded() && status(&node).degraded
    });
    let before = status(&node);
    wait_until("it has been probed", || {
        assert!(matches!(node.check_async(NOBODY, 1), Pending::Ready(_)));
        status(&node).heartbeats >= before.heartbeats + 4
    });
}

#[test]
fn a_flood_of_new_keys_does_not_make_a_node_forget_a_drained_one() {
    let server = TokenServer::in_memory();
    let proxy = server.proxy();
    let mut options = options([proxy.address()]);
    options.timeout = Duration::from_secs(20);
    let node = node(options, "{name: r, per: [user], limit: 5/h}");
    assert_eq!(passed(&node, &[("user", "drained")], 5), 5);
    // More than a node remembers.
    for thousand in 0..130 {
        let check = |user| node.check_async(&[("user", format!("{thousand}-{user}"))], 1);
        let checks: Vec<_> = (0..1000).map(check).collect();
        assert!(checks.into_iter().all(|check| check.wait().is_allowed()));
    }
    proxy.cut();
    assert_eq!(passed(&node, &[("user", "drained")], 5), 0);
}
