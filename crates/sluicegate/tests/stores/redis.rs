//! What only Redis has: keys to expire, memory to fill, and primaries to lose.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use sluicegate::internal::Internal;
use sluicegate::store::StoreOptions;
use sluicegate::{Action, Emergency, Item, Limiter, Outcome, Reason, Request};
use sluicegate_testkit::proxy::Proxy;
use sluicegate_testkit::redis::{Form, MASTER, Redis, Server};
use sluicegate_testkit::wait_until;

use crate::billing::{PLANS, bill_checks_whose_replies_are_lost};
use crate::deployment::{Deployment, NOBODY, check, connect, passed};
use crate::outages::SLACK;

fn start(form: Form) -> (Arc<Redis>, Deployment) {
    let redis = Arc::new(Redis::start(form));
    let deployment = Deployment::on_redis(&redis).with_leases();
    (redis, deployment)
}

#[test]
#[ignore = "needs redis-server"]
fn every_key_has_the_prefix_and_a_life_and_a_bucket_goes_once_it_is_idle() {
    let (redis, deployment) = start(Form::Standalone);
    let node = deployment.node(
        "{name: a, per: [user], limit: 60/min, warm_up: {period: 1s, cold_factor: 1.1}},
         {name: b, per: [user], limit: 1/s, algorithm: leaky-bucket},
         {name: c, per: [user], limit: 1/s, algorithm: sliding-window},
         {name: d, per: [user], limit: 1/s, algorithm: fixed-window},
         {name: e, per: [user], limit: 1, algorithm: concurrency, hold: 1s}",
    );
    for user in 0..200 {
        check(&node, &[("user", &user.to_string())], 1).take_ticket().unwrap().detach().wait();
    }
    let server = &redis.servers()[0];
    let keys = server.call(&["KEYS", "*"]);
    let prefix = format!("{}:1:", deployment.options().key_prefix);
    assert!(keys.lines().count() > 6 && keys.lines().all(|key| key.starts_with(&prefix)), "{keys}");
    drop(node);
    let is_fleets = |key: &str| key.ends_with("}marker") || key.contains("{board}");
    // One node, with one check in flight, has one record of stamps.
    let is_left = |key: &&str| !is_fleets(key);
    wait_until("no bucket is left", || {
        server.call(&["KEYS", "*"]).lines().filter(is_left).count() == 1
    });
    let counts = server.info("db0");
    let counts: Vec<_> = counts.split(['=', ',']).collect();
    assert!(matches!(counts[..], ["keys", all, "expires", expiring, ..] if all == expiring));
}

#[test]
#[ignore = "needs redis-server"]
fn a_token_bucket_takes_at_most_161_bytes() {
    // Just under a power of two, where Redis's tables are as full as they are at a million keys.
    const KEYS: usize = 15_600;
    let redis = Redis::start(Form::Standalone);
    // Or else Redis sets 24 kB aside for each command at its first use.
    redis.servers()[0].order(&["CONFIG", "SET", "latency-tracking", "no"]);
    let mut options = StoreOptions::from(&*redis.url());
    options.timeout = Duration::from_millis(900);
    let node = connect(Limiter::builder().store(options), "{name: r, per: [user], limit: 10/day}");
    let memory = || redis.servers()[0].info("used_memory").parse::<usize>().unwrap();
    let fill = |users: std::ops::Range<usize>| {
        let checks: Vec<_> =
            users.map(|user| node.check_async(&[("user", format!("{user:060}"))], 1)).collect();
        assert!(checks.into_iter().all(|check| !check.wait().is_degraded()));
    };
    fill(KEYS..KEYS + 200);
    let before = memory();
    (0..KEYS).step_by(200).for_each(|user| fill(user..user + 200));
    assert!((100..=161).contains(&((memory() - before) / KEYS)), "{}", (memory() - before) / KEYS);
}

#[test]
#[ignore = "needs redis-server"]
fn a_full_redis_brings_the_failure_policy_only_to_new_keys_and_shows() {
    let (redis, deployment) = start(Form::Standalone);
    let [node, other] = deployment.nodes("{name: r, per: [user], limit: 10/h, on_failure: deny}");
    assert_eq!(passed(&node, &[("user", "old")], 4), 4);
    redis.servers()[0].order(&["CONFIG", "SET", "maxmemory", "1"]);
    for _ in 0..20 {
        let decision = node.check(&[("user", "new")]);
        assert_eq!(
            (decision.reason(), decision.is_degraded()),
            (Some(Reason::StoreUnavailable), true)
        );
    }
    assert_eq!(passed(&node, &[("user", "old")], 20), 6);
    wait_until("the status shows it", || other.store_status().unwrap().full);
    for mode in [Emergency::DenyAll, Emergency::Off] {
        node.live().set_emergency(mode, None, "test").unwrap();
        wait_until("the switch reaches the other node", || other.emergency().0 == mode);
    }
    redis.servers()[0].order(&["CONFIG", "SET", "maxmemory", "0"]);
    wait_until("there is room", || !other.store_status().unwrap().full);
    assert_eq!(passed(&other, &[("user", "new")], 20), 10);
}

#[test]
#[ignore = "needs redis-server"]
fn a_full_redis_behind_a_token_server_still_decides_for_the_keys_that_it_has() {
    let (redis, deployment) = start(Form::Standalone);
    let served = Deployment::serving(deployment.node(""));
    let node = served.node("{name: r, per: [user], limit: 100/h}");
    assert_eq!(passed(&node, &[("user", "old")], 4), 4);
    redis.servers()[0].order(&["CONFIG", "SET", "maxmemory", "1"]);
    for id in 0..8 {
        let (user, id) = ([("user", format!("new-{id}"))], id.to_string());
        assert!(node.ask(Request::new(&user).id(&id)).wait().is_degraded());
    }
    assert_eq!(passed(&node, &[("user", "old")], 100), 96);
}

#[test]
#[ignore = "needs redis-server"]
fn a_flush_shows_in_the_status() {
    let (redis, deployment) = start(Form::Standalone);
    let (node, server) = (deployment.node("{name: r, limit: 10/h}"), &redis.servers()[0]);
    wait_until("the marker is there", || !server.call(&["KEYS", "*marker"]).is_empty());
    server.order(&["FLUSHALL"]);
    wait_until("the loss is noticed", || node.store_status().unwrap().data_losses == 1);
}

#[test]
#[ignore = "needs redis-server"]
fn a_sharded_service_behind_one_address_decides_every_check() {
    for form in [Form::OneNodeCluster, Form::ShardedService] {
        let (_redis, deployment) = start(form);
        let nodes = deployment
            .nodes::<2>("{name: total, limit: 150/day}, {name: r, per: [user], limit: 3/day}");
        let users = |node| {
            (0..40).map(|user| passed(node, &[("user", &user.to_string())], 2)).sum::<usize>()
        };
        let admitted = scope(|threads| {
            let callers = [0, 0, 1, 1].map(|at| {
                threads.spawn({
                    let node = &nodes[at];
                    move || users(node)
                })
            });
            callers.map(|caller| caller.join().unwrap())
        });
        assert_eq!(admitted.iter().sum::<usize>(), 120);
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_lost_reply_is_billed_once_across_shards_and_behind_a_token_server() {
    for (form, has_server) in
        [(Form::ShardedService, false), (Form::Standalone, true), (Form::ShardedService, true)]
    {
        let (redis, deployment) = start(form);
        let proxy = Proxy::to(redis.url().rsplit(':').next().unwrap().parse().unwrap());
        let mut options = deployment.options();
        options.url = format!("redis://{}", proxy.address());
        let served = has_server
            .then(|| Deployment::serving(connect(Limiter::builder().store(options.clone()), "")));
        let options = served.as_ref().map_or(options, Deployment::options);
        bill_checks_whose_replies_are_lost(
            &proxy,
            &connect(Limiter::builder().store(options), PLANS),
        );
    }
}

/// Uses 4 of 10, lets `promote` make the replica of the bucket's primary a primary, and counts there.
fn usage_follows_a_swap_of_roles(form: Form, promote: impl Fn(&Redis, &Server)) {
    let (redis, deployment) = start(form);
    let node = deployment.node("{name: r, limit: 10/h}");
    assert_eq!(passed(&node, NOBODY, 4), 4);
    redis.wait_for_replicas();
    let has_bucket =
        |server: &&Server| server.call(&["KEYS", "*{???}????????????????????"]).contains('{');
    let replica = redis.servers().iter().rfind(has_bucket).unwrap();
    promote(&redis, replica);
    wait_until("the replica is promoted", || replica.is_primary());
    let promoted = Instant::now();
    replica.order(&["CONFIG", "RESETSTAT"]);
    wait_until("the node has moved", || {
        !node.check_cost(NOBODY, 0).is_degraded() && !replica.info("cmdstat_get").is_empty()
    });
    assert!(promoted.elapsed() < Duration::from_secs(5));
    assert_eq!(passed(&node, NOBODY, 20), 6);
}

#[test]
#[ignore = "needs redis-server"]
fn a_node_leaves_a_primary_that_redis_sentinel_demotes() {
    usage_follows_a_swap_of_roles(Form::Sentinel, |redis, _| {
        let fail_over = || redis.sentinels()[0].call(&["SENTINEL", "FAILOVER", MASTER]);
        wait_until("the failover starts", || fail_over() == "OK");
    });
}

#[test]
#[ignore = "needs redis-server"]
fn a_node_leaves_a_primary_that_the_cluster_demotes() {
    usage_follows_a_swap_of_roles(Form::ReplicatedCluster, |_, replica| {
        replica.order(&["CLUSTER", "FAILOVER"]);
    });
}

/// Under load on every primary, `fault` strikes the first.
fn shared_counting_returns_after_losing_a_primary(form: Form, fault: fn(&Server)) {
    let (redis, deployment) = start(form);
    let list = "{name: load, match: {load: '*'}, per: [load], limit: 100/s},
                {name: r, match: {user: '*'}, per: [user], limit: 10/h}";
    let mut options = deployment.options();
    options.timeout = StoreOptions::default().timeout;
    let loaded = connect(Limiter::builder().store(options.clone()), list);
    let (counter, users) = (deployment.node(list), ["a", "b", "c", "d", "e", "f", "g", "h"]);
    assert_eq!(users.map(|user| passed(&counter, &[("user", user)], 4)), [4; 8]);
    redis.wait_for_replicas();

    let is_over = AtomicBool::new(false);
    scope(|threads| {
        let load = threads.spawn(|| {
            let waits = (0..30_000).take_while(|_| !is_over.load(Ordering::Relaxed)).map(|key| {
                sleep(Duration::from_millis(1));
                let started = Instant::now();
                _ = loaded.check(&[("load", (key % 100).to_string())]);
                started.elapsed()
            });
            waits.max().unwrap()
        });
        fault(&redis.servers()[0]);
        let replica = &redis.servers()[redis.servers().len() / 2];
        wait_until("the replica is promoted", || replica.is_primary());
        let promoted = Instant::now();
        for node in [&loaded, &counter] {
            wait_until("shared counting is back", || {
                users.iter().all(|user| !node.check_cost(&[("user", user)], 0).is_degraded())
            });
        }
        assert!(promoted.elapsed() < Duration::from_secs(2) + SLACK, "{:?}", promoted.elapsed());
        is_over.store(true, Ordering::Relaxed);
        assert!(load.join().unwrap() < options.timeout + SLACK);
    });
    assert_eq!(users.map(|user| passed(&counter, &[("user", user)], 20)), [6; 8]);
}

#[test]
#[ignore = "needs redis-server"]
fn redis_sentinel_replaces_a_killed_primary() {
    shared_counting_returns_after_losing_a_primary(Form::Sentinel, Server::kill);
}

#[test]
#[ignore = "needs redis-server"]
fn redis_sentinel_replaces_a_frozen_primary() {
    shared_counting_returns_after_losing_a_primary(Form::Sentinel, Server::freeze);
}

#[test]
#[ignore = "needs redis-server"]
fn the_cluster_replaces_a_killed_primary() {
    shared_counting_returns_after_losing_a_primary(Form::ReplicatedCluster, Server::kill);
}

#[test]
#[ignore = "needs redis-server"]
fn the_cluster_replaces_a_frozen_primary() {
    shared_counting_returns_after_losing_a_primary(Form::ReplicatedCluster, Server::freeze);
}

#[test]
#[ignore = "needs redis-server"]
fn the_documented_acl_user_can_do_everything() {
    let manual =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/redis.md"));
    let manual = manual.unwrap();
    let command = manual.split("```").find_map(|block| block.strip_prefix("text\nACL ")).unwrap();
    let redis = Redis::start(Form::Standalone);
    let server = &redis.servers()[0];
    server.order(&["ACL"].into_iter().chain(command.split_whitespace()).collect::<Vec<_>>());
    let mut options =
        StoreOptions::from(&*format!("redis://limiter:PASSWORD@127.0.0.1:{}/3", server.port()));
    options.timeout = Duration::from_millis(900);
    let list = "{name: a, limit: 9/h}, {name: b, limit: 1, algorithm: concurrency}";
    let node = connect(Limiter::builder().store(options), list);

    let ticket = check(&node, NOBODY, 1).take_ticket().unwrap().detach().wait();
    assert_eq!(passed(&node, NOBODY, 1), 0);
    assert!(node.done(ticket.as_bytes(), Outcome::Ok, None).wait().is_ok());
    assert!(!node.submit(&[Item::new(&[], 1).action(Action::Reset)]).wait().decision.is_degraded());
    assert!(node.host().swap_document(node.board().document().revision, String::new()).unwrap());
    drop(node);
    assert_eq!(server.call(&["ACL", "LOG"]), "");
    assert!(server.info("db3").starts_with("keys="));
}
