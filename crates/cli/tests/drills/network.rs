//! A bad network between nodes and their store.

use std::time::Duration;

use sluicegate_testkit::proxy::Proxy;
use sluicegate_testkit::redis::{Form, Redis};

use crate::drill::{Drill, LIMIT, OUTAGE_BURSTS};

fn start() -> (Drill, Redis, Proxy, String) {
    let (drill, redis) = (Drill::begin(), Redis::start(Form::Standalone));
    let proxy = Proxy::to(redis.servers()[0].port());
    let url = format!("redis://{}", proxy.address());
    (drill, redis, proxy, url)
}

#[test]
#[ignore = "needs redis-server"]
fn two_of_five_nodes_cut_off_add_only_their_shares() {
    let (drill, redis, proxy, cut_off) = start();
    let nodes = drill.nodes(&[vec![cut_off; 2], vec![redis.url(); 3]].concat());
    let outcome = drill.run(&drill.load(&nodes, 2 * LIMIT, 5), |stage| match stage {
        1 => proxy.black_hole(),
        3 => proxy.heal(),
        _ => {}
    });
    outcome.assert_within(LIMIT + LIMIT * 2 / 5, 1.0);
    outcome.assert_serves(0..5, LIMIT);
    assert!(outcome.degraded(1..3) > 0.38);
    outcome.assert_shared(4);
    outcome.assert_answered_in_time();
}

#[test]
#[ignore = "needs redis-server"]
fn a_delay_within_the_timeout_changes_nothing() {
    let (drill, _redis, proxy, url) = start();
    let nodes = drill.nodes(&vec![url; 3]);
    proxy.delay(Duration::from_millis(30));
    let outcome = drill.run(&drill.load(&nodes, 2 * LIMIT, 2), |_| {});
    outcome.assert_undisturbed();
}

#[test]
#[ignore = "needs redis-server"]
fn a_delay_beyond_the_timeout_holds_no_check_for_over_a_second() {
    let (drill, _redis, proxy, url) = start();
    let nodes = drill.nodes(&vec![url; 3]);
    let mut plan = drill.load(&nodes, 2 * LIMIT, 4);
    // A store that is answering is waited for, so any check may take the whole round trip.
    plan.connections *= 4;
    let outcome = drill.run(&plan, |stage| match stage {
        1 => proxy.delay(Duration::from_millis(200)),
        3 => proxy.heal(),
        _ => {}
    });
    outcome.assert_within(LIMIT, OUTAGE_BURSTS);
    outcome.assert_serves(0..4, LIMIT);
    outcome.assert_shared(3);
    outcome.assert_answered_within(Duration::from_secs(1));
}
