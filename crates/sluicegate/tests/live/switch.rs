//! The switch and temporary limits, on nodes that return or have a wrong clock.

use std::time::Duration;

use sluicegate::{Builder, Emergency, Limiter, ManualClock, Micros};
use sluicegate_testkit::proxy::Proxy;
use sluicegate_testkit::redis::{Form, Redis};
use tempfile::{TempDir, tempdir};

use super::stores::{await_switch, is_degraded, node, on_every_store, token_server};
use super::{await_limit, eventually, hourly, is_in_files, passed, user};

on_every_store!(a_wrong_clock_prolongs_no_switch_and_ends_no_limit);

fn a_wrong_clock_prolongs_no_switch_and_ends_no_limit(url: &str) {
    const DAY: Micros = Micros::from_secs(86_400);
    let right = node(url).build().unwrap();
    right.live().push(&hourly(5), None, "a").unwrap();
    right.live().set_limit(&user("u"), "0/s", None, Duration::from_secs(600), "a").unwrap();
    for time in [right.now() + DAY, right.now() - DAY] {
        let wrong = node(url).clock(ManualClock::at(time)).build().unwrap();
        eventually(|| wrong.live().is_ready());
        assert_eq!(passed(&wrong, "u"), 0);

        wrong
            .live()
            .set_emergency(Emergency::FailOpen, Some(Duration::from_secs(60)), "a")
            .unwrap();
        await_switch(&right, Emergency::FailOpen);
        assert!(right.emergency().1.unwrap().since(right.now()) <= Micros::from_secs(61));
        wrong.live().set_limit(&user("v"), "0/s", None, Duration::from_secs(600), "a").unwrap();
        eventually(|| right.live().status().temporary_limit_count == 2);
        right.live().clear_limit(&user("v"), "a").unwrap();
        right.live().set_emergency(Emergency::Off, None, "a").unwrap();
        await_switch(&wrong, Emergency::Off);
    }
}

fn empty(redis: &Redis) {
    redis.servers().iter().for_each(|server| server.order(&["FLUSHALL"]));
}

/// The data directory of a node that was stopped under `deny-all`.
fn stopped_under_the_switch(url: &str) -> TempDir {
    let data = tempdir().unwrap();
    let node = node(url).data_dir(data.path()).build().unwrap();
    node.live().push(&hourly(3), None, "a").unwrap();
    node.live().set_emergency(Emergency::DenyAll, None, "a").unwrap();
    data
}

fn ready(builder: Builder) -> Limiter {
    let limiter = builder.build().unwrap();
    eventually(|| limiter.live().is_ready());
    limiter
}

#[test]
#[ignore = "needs redis-server"]
fn a_node_that_returns_to_an_emptied_redis_brings_its_rules_and_no_switch() {
    for (form, has_company) in
        [(Form::Standalone, true), (Form::Standalone, false), (Form::Cluster, false)]
    {
        let redis = Redis::start(form);
        let data = stopped_under_the_switch(&redis.url());
        ready(node(&redis.url())).live().set_emergency(Emergency::Off, None, "a").unwrap();
        empty(&redis);
        let other = has_company.then(|| ready(node(&redis.url())));
        let returning = ready(node(&redis.url()).data_dir(data.path()));
        assert_eq!(returning.emergency().0, Emergency::Off);
        let other = other.unwrap_or_else(|| ready(node(&redis.url())));
        await_limit(&other, 3);
        assert_eq!(passed(&other, "u"), 3);
        assert!(is_in_files(data.path(), "drop-emergency"));
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_switch_outlives_a_restart_of_all_nodes_and_an_emptied_redis_while_one_runs() {
    let redis = Redis::start(Form::Standalone);
    let data = stopped_under_the_switch(&redis.url());
    let start = || ready(node(&redis.url()).data_dir(data.path()));
    assert_eq!(start().emergency().0, Emergency::DenyAll);

    let proxy = Proxy::to(redis.servers()[0].port());
    let running = ready(node(&format!("redis://{}", proxy.address())));
    proxy.cut();
    eventually(|| is_degraded(&running));
    empty(&redis);
    let returning = start();
    assert_eq!(returning.emergency().0, Emergency::Off);
    proxy.heal();
    await_switch(&returning, Emergency::DenyAll);
}

#[test]
#[ignore = "needs redis-server"]
fn a_switch_that_redis_never_had_is_sent_only_if_the_node_is_back_first() {
    for (is_back_first, expected) in [(true, Emergency::DenyAll), (false, Emergency::Off)] {
        let (redis, data) = (Redis::start(Form::Standalone), tempdir().unwrap());
        let start = || node(&redis.url()).data_dir(data.path()).build().unwrap();
        let island = start();
        island.live().push(&hourly(3), None, "a").unwrap();
        redis.servers()[0].kill();
        island.live().set_emergency(Emergency::DenyAll, None, "a").unwrap();
        drop(island);
        let island = is_back_first.then(start);
        redis.servers()[0].restart();
        let (_island, other) = (island.unwrap_or_else(start), ready(node(&redis.url())));
        await_limit(&other, 3);
        assert_eq!(other.emergency().0, expected);
    }
}

#[test]
fn a_node_that_was_stopped_for_long_obeys_no_saved_switch_while_its_store_is_down() {
    let (server, url) = token_server();
    let data = stopped_under_the_switch(&url);
    drop(server);
    let start = || node(&url).data_dir(data.path());
    let soon = start().build().unwrap();
    assert_eq!(soon.emergency().0, Emergency::DenyAll);
    let later = ManualClock::at(soon.now() + Micros::from_secs(3600));
    drop(soon);
    assert_eq!(start().clock(later).build().unwrap().emergency().0, Emergency::Off);
}
