//! Faults of Redis itself, with three nodes offered twice their limit.

use sluicegate_testkit::redis::{Form, Redis, Security, Server};
use sluicegate_testkit::{http, wait_until};

use crate::drill::{Drill, LIMIT, LOST_DATA_BURSTS, OUTAGE_BURSTS, launch};

/// Strikes Redis for stage 1 and mends it for the rest.
fn outage(strike: fn(&Server), mend: fn(&Server), bursts: f64) {
    let (drill, redis) = (Drill::begin(), Redis::start(Form::Standalone));
    let nodes = drill.nodes(&vec![redis.url(); 3]);
    let outcome = drill.run(&drill.load(&nodes, 2 * LIMIT, 4), |stage| match stage {
        1 => strike(&redis.servers()[0]),
        2 => mend(&redis.servers()[0]),
        _ => {}
    });
    assert!(outcome.degraded(1..2) > 0.95);
    outcome.assert_rode_out(bursts);
}

#[test]
#[ignore = "needs redis-server"]
fn killed_and_restarted_empty() {
    outage(Server::kill, Server::restart, LOST_DATA_BURSTS);
}

#[test]
#[ignore = "needs redis-server"]
fn frozen() {
    outage(Server::freeze, Server::thaw, OUTAGE_BURSTS);
}

#[test]
#[ignore = "needs redis-server"]
fn full() {
    let (drill, redis) = (Drill::begin(), Redis::start(Form::Standalone));
    let nodes = drill.nodes(&vec![redis.url(); 3]);
    let fill = |_| redis.servers()[0].order(&["CONFIG", "SET", "maxmemory", "1"]);
    drill.run(&drill.load(&nodes, 2 * LIMIT, 3), fill).assert_undisturbed();
}

/// The position among the servers of the first that has the bucket, and the bucket's key.
fn find_bucket(redis: &Redis) -> (usize, String) {
    let buckets = format!("sg:1:{{???}}{}", "?".repeat(20));
    let keys = redis.servers().iter().map(|server| server.call(&["KEYS", &buckets]));
    keys.enumerate().find(|(_, key)| !key.is_empty()).expect("the bucket is in use")
}

fn failover(form: Form) {
    let (drill, redis) = (Drill::begin(), Redis::start(form));
    let nodes = drill.nodes(&vec![redis.url(); 3]);
    let outcome = drill.run(&drill.load(&nodes, 2 * LIMIT, 6), |stage| {
        if stage == 1 {
            let (primary, _) = find_bucket(&redis);
            redis.servers()[primary].kill();
            let replica = &redis.servers()[primary + redis.servers().len() / 2];
            wait_until("the replica is promoted", || replica.is_primary());
        }
    });
    assert!(outcome.report.total.degraded > 0);
    // The last leases, a third of a second's worth, may not have reached the replica.
    outcome.assert_rode_out(OUTAGE_BURSTS + 0.32);
}

#[test]
#[ignore = "needs redis-server"]
fn failed_over_by_redis_sentinel() {
    failover(Form::Sentinel);
}

#[test]
#[ignore = "needs redis-server"]
fn failed_over_in_a_cluster() {
    failover(Form::ReplicatedCluster);
}

#[test]
#[ignore = "needs redis-server"]
fn resharded() {
    let (drill, redis) = (Drill::begin(), Redis::start(Form::Cluster));
    let nodes = drill.nodes(&vec![redis.url(); 3]);
    let outcome = drill.run(&drill.load(&nodes, 2 * LIMIT, 3), |_| {
        let (from, key) = find_bucket(&redis);
        let (from, to) = (&redis.servers()[from], &redis.servers()[(from + 1) % 3]);
        let slot = from.call(&["CLUSTER", "KEYSLOT", key.lines().next().unwrap()]).parse().unwrap();
        redis.begin_move(slot, from, to);
        redis.finish_move(slot, from, to);
    });
    outcome.assert_undisturbed();
}

#[test]
#[ignore = "needs redis-server"]
fn an_eviction_policy_is_reported_at_start_up_and_the_password_never() {
    let redis =
        Redis::start_secured(Form::Standalone, Security { password: Some("s3cret"), tls: false });
    redis.servers()[0].order(&["CONFIG", "SET", "maxmemory-policy", "volatile-lru"]);
    let mut node = launch().args(["--store", &redis.url()]).start();
    node.process.wait_for_log("eviction policy can drop buckets");
    redis.servers()[0].kill();
    node.process.wait_for_log("unreachable");
    let metrics = http(node.address("http"), "GET /metrics", &[], "").body;
    assert!(!(node.process.log() + &metrics).contains("s3cret"));
}
