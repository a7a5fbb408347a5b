//! Clusters, and sharded services behind one address.

use std::collections::BTreeSet;

use sluicegate_core::record::RecordOp;
use sluicegate_core::store::{BucketCharge, ONCE};
use sluicegate_core::{Charge, FixedWindow, FleetSecret, Key, Micros, Op, Quota, Span};
use sluicegate_testkit::redis::{Form, Redis, Server};
use sluicegate_testkit::wait_until;

use crate::bucket::Bucket;
use crate::testing::{Node, charge, request};

fn slot(charge: &BucketCharge) -> u16 {
    Bucket::of(charge, &FleetSecret::default()).slot()
}

/// The primary of a charge's bucket, and another.
fn owner<'a>(redis: &'a Redis, charge: &BucketCharge) -> (&'a Server, &'a Server) {
    let shard = usize::from(slot(charge)) * 3 / 16384;
    (&redis.servers()[shard], &redis.servers()[(shard + 1) % 3])
}

/// The very first batch has keys in every slot, and no request may fail.
fn spreads_keys_and_charges_across_slots_all_or_nothing(redis: &Redis) {
    // A cluster spreads the tags evenly, and a proxy with a hash of its own by chance.
    let skew = if redis.servers()[0].info("cluster_enabled") == "1" { 50 } else { 200 };
    let node = Node::open(&*redis.url());
    let keys = (0..900).map(|n| request([&charge("spread", &format!("{{same}}{n}"), 1)]));
    assert_eq!(node.admitted(&keys.collect::<Vec<_>>()), 900);
    assert!(node.backend.condition().is_sharded);
    for server in redis.servers() {
        let keys: usize = server.call(&["DBSIZE"]).parse().unwrap();
        assert!(keys.abs_diff(900 / redis.servers().len()) < skew, "{keys}");
    }

    let (node, total) = (Node::open(&*redis.url()), charge("total", "all", 10));
    let of_user = |user: &str| request([&total, &charge("user", user, 2)]);
    assert_ne!(slot(&total), slot(&of_user("flood")[1]));
    assert_eq!(node.admitted(&vec![of_user("flood"); 300]), 2);
    assert_eq!(node.left(&total), 8);
    // All twenty see room in the total, and twelve then lose the race for it.
    let racers: Vec<_> = (0..20).map(|user| of_user(&user.to_string())).collect();
    assert_eq!(node.admitted(&racers), 8);
    assert_eq!(racers.iter().map(|request| 2 - node.left(&request[1])).sum::<u64>(), 8);

    node.says("t", 1);
    assert_eq!(node.swap(0, "text"), Ok(true));
    super::logs::agree_with_memory(&node, 0..2);
}

#[test]
#[ignore = "needs redis-server"]
fn a_cluster_is_charged_across_slots() {
    let redis = Redis::start(Form::Cluster);
    spreads_keys_and_charges_across_slots_all_or_nothing(&redis);

    let one = charge("r", "k", 1);
    let node = Node::open(&*format!("redis://127.0.0.1:{}", owner(&redis, &one).1.port()));
    assert!(node.take(&one).unwrap_err().cause.contains("use redis+cluster://"));
}

#[test]
#[ignore = "needs redis-server"]
fn a_take_that_a_write_back_has_relied_on_is_not_undone() {
    let redis = Redis::start(Form::Cluster);
    let (node, total) = (Node::open(&*redis.url()), charge("total", "all", 3));
    let stamp = |position| {
        let charge = Charge::new(
            Quota::Record(Micros::from_secs(60)),
            position,
            Op::Record(RecordOp::Stamp(1)),
        );
        BucketCharge::new(*ONCE, Key::of(b"slot"), charge)
    };
    let quota =
        Quota::FixedWindow(FixedWindow { limit: 2, span: Span::Every(Micros::from_secs(1 << 30)) });
    let mut users = ["a", "b"].map(|user| charge("user", user, 2));
    users.iter_mut().for_each(|user| user.charge.quota = quota);
    assert!(users.iter().all(|user| slot(user) != slot(&total)));
    let mut usage = users[1].clone();
    usage.charge.op = Op::Backdate { age: Micros::ZERO };
    // Both see room in the total, which is then used up before they take from it.
    let mut batch =
        vec![request([&users[0], &stamp(0), &total]), request([&users[1], &stamp(1), &total])];
    batch.push(request([&usage, &stamp(1)]));
    batch.extend(vec![request([&total]); 3]);
    // The write-back takes two calls, and both come before the total's answer.
    let (paused, _) = owner(&redis, &total);
    assert_ne!(paused.port(), owner(&redis, &users[1]).0.port());
    assert_eq!([&total, &users[0], &users[1]].map(|it| node.left(it)), [3, 2, 2]);
    paused.order(&["CLIENT", "PAUSE", "400"]);
    assert_eq!(node.admitted(&batch), 3);
    assert_eq!(users.each_ref().map(|user| node.left(user)), [2, 1]);
}

#[test]
#[ignore = "needs redis-server"]
fn a_one_node_cluster_is_found_to_be_sharded() {
    spreads_keys_and_charges_across_slots_all_or_nothing(&Redis::start(Form::OneNodeCluster));
}

#[test]
#[ignore = "needs redis-server"]
fn a_service_behind_a_strict_proxy_is_found_to_be_sharded() {
    spreads_keys_and_charges_across_slots_all_or_nothing(&Redis::start(Form::ShardedService));
}

#[test]
#[ignore = "needs redis-server"]
fn a_proxy_that_routes_by_the_first_key_is_found_to_be_sharded() {
    spreads_keys_and_charges_across_slots_all_or_nothing(&Redis::start(Form::RoutedServers));
}

#[test]
#[ignore = "needs redis-server"]
fn one_server_is_not_taken_for_a_sharded_service() {
    let redis = Redis::start(Form::Standalone);
    let node = Node::open(&*redis.url());
    assert_eq!(node.take(&charge("r", "k", 1)), Ok(0));
    assert!(!node.backend.condition().is_sharded);
}

#[test]
#[ignore = "needs redis-server"]
fn a_lost_primary_fails_only_the_buckets_of_its_shard() {
    let redis = Redis::start(Form::Cluster);
    let node = Node::open(&*redis.url());
    let charges: Vec<_> = (0..40).map(|key| charge("r", &key.to_string(), 10)).collect();
    assert!(charges.iter().all(|one| node.take(one) == Ok(9)));
    let shards: BTreeSet<_> = charges.iter().map(|one| node.backend.shard_of(one)).collect();
    assert_eq!(shards.len(), 3);

    for server in redis.servers() {
        server.order(&["CONFIG", "SET", "cluster-require-full-coverage", "no"]);
    }
    let lost = node.backend.condition().heartbeat_shard;
    let on_lost = charges.iter().find(|one| node.backend.shard_of(one) == lost).unwrap();
    owner(&redis, on_lost).0.kill();
    wait_until("the heartbeat fails", || node.heartbeat().is_err());
    for one in &charges {
        assert_eq!(node.take(one).ok(), (node.backend.shard_of(one) != lost).then_some(8));
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_request_that_may_pass_once_is_atomic_in_a_cluster() {
    let redis = Redis::start(Form::OneNodeCluster);
    let node = Node::open(&*redis.url().replace("redis:", "redis+cluster:"));
    let (once, one) = (charge(ONCE.as_str(), "random", 1), charge("r", "k", 10));
    assert_ne!(slot(&once), slot(&one));
    assert_eq!(node.admitted(&vec![request([&once, &one]); 3]), 1);
    let in_slot = ["CLUSTER", "COUNTKEYSINSLOT", &slot(&one).to_string()];
    assert_eq!((node.left(&one), &*redis.servers()[0].call(&in_slot)), (9, "2"));
}

#[test]
#[ignore = "needs redis-server"]
fn usage_follows_a_slot_that_moves() {
    let redis = Redis::start(Form::Cluster);
    let node = Node::open(&*redis.url());
    let (old, new) = (charge("old", "k", 10), charge("new", "k", 3));
    let (slot, (from, to)) = (slot(&old), owner(&redis, &old));
    assert_eq!(node.take(&old), Ok(9));
    redis.begin_move(slot, from, to);
    assert_eq!(node.admitted(&vec![request([&old, &new]); 5]), 3);
    assert_eq!((node.left(&old), node.left(&new)), (6, 0));
    redis.finish_move(slot, from, to);
    assert_eq!((node.take(&old), node.left(&new)), (Ok(5), 0));
}
