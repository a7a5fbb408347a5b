//! The switch and temporary limits, on nodes that return or have a wrong clock.

use std::time::Duration;

use sluicegate::{Emergency, Limiter, ManualClock, Micros, Reason};
use sluicegate_testkit::free_port;
use sluicegate_testkit::redis::{Form, Redis};
use tempfile::tempdir;

use super::stores::{await_switch, node, on_every_store, serve};
use super::{await_limit, eventually, hourly, passed, user};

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

#[test]
#[ignore = "needs redis-server"]
fn a_returning_node_brings_back_its_switch_only_if_no_node_has_run_without_it() {
    let (redis, data) = (Redis::start(Form::Standalone), tempdir().unwrap());
    let start = || node(&redis.url()).data_dir(data.path()).build().unwrap();
    let first = start();
    first.live().push(&hourly(3), None, "a").unwrap();
    first.live().set_emergency(Emergency::DenyAll, None, "a").unwrap();
    drop(first);
    redis.servers()[0].order(&["FLUSHALL"]);
    let alone = start();
    eventually(|| alone.live().is_ready());
    let other = node(&redis.url()).build().unwrap();
    await_switch(&other, Emergency::DenyAll);

    drop(alone);
    other.live().set_emergency(Emergency::Off, None, "a").unwrap();
    drop(other);
    redis.servers()[0].order(&["FLUSHALL"]);
    let other = node(&redis.url()).build().unwrap();
    let returning = start();
    await_switch(&returning, Emergency::Off);
    await_limit(&other, 3);
    assert_eq!(other.emergency().0, Emergency::Off);
}

#[test]
fn a_node_that_has_not_had_its_rules_yet_says_that_it_is_degraded() {
    let port = free_port();
    let client = node(&format!("sluicegate://127.0.0.1:{port}")).build().unwrap();
    let decision = client.check(&[("user", "u")]);
    assert!(decision.is_allowed() && decision.is_degraded());
    client.live().set_emergency(Emergency::FailClosed, None, "a").unwrap();
    assert_eq!(client.check(&[("user", "u")]).reason(), Some(Reason::StoreUnavailable));
    let _server = serve(&Limiter::builder().build().unwrap(), port);
    eventually(|| {
        let decision = client.check(&[("user", "u")]);
        decision.is_allowed() && !decision.is_degraded()
    });
}
