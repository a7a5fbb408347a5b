//! Connections, logins and failures.

use std::time::{Duration, Instant};

use sluicegate_core::record::{Claimant, RecordOp};
use sluicegate_core::store::FailureKind::{Uncharged, Unknown};
use sluicegate_core::{Charge, Micros, Op, Quota};
use sluicegate_testkit::proxy::Proxy;
use sluicegate_testkit::redis::{Form, Redis, Security};
use sluicegate_testkit::wait_until;

use crate::StoreOptions;
use crate::testing::{Node, charge};

fn through(proxy: &Proxy) -> Node {
    Node::open(&*format!("redis://{}", proxy.address()))
}

#[test]
#[ignore = "needs redis-server"]
fn a_call_whose_reply_is_lost_is_not_sent_again() {
    let redis = Redis::start(Form::Standalone);
    let proxy = Proxy::to(redis.servers()[0].port());
    let (node, one) = (through(&proxy), charge("r", "k", 10));
    assert_eq!(node.take(&one), Ok(9));
    proxy.lose_replies();
    assert_eq!(node.failure(&one), Unknown);
    proxy.heal();
    assert_eq!(node.left(&one), 8);
}

#[test]
#[ignore = "needs redis-server"]
fn a_call_that_outlasts_a_partition_charges_nothing() {
    let redis = Redis::start(Form::Standalone);
    let proxy = Proxy::to(redis.servers()[0].port());
    let (node, one) = (through(&proxy), charge("r", "k", 10));
    assert_eq!(node.take(&one), Ok(9));
    proxy.black_hole();
    let sent = Instant::now();
    assert_eq!(node.failure(&one), Unknown);
    assert_eq!(node.failure(&one), Uncharged, "the server is known to be down");
    std::thread::sleep(Duration::from_millis(1100).saturating_sub(sent.elapsed()));
    proxy.heal();
    wait_until("the call arrives", || {
        redis.servers()[0].info("cmdstat_evalsha").starts_with("calls=2,")
    });
    assert_eq!(node.left(&one), 9);
}

#[test]
#[ignore = "needs redis-server"]
fn a_flushed_script_and_a_restart_are_mended() {
    let redis = Redis::start(Form::Standalone);
    let (node, server, one) =
        (Node::open(&*redis.url()), &redis.servers()[0], charge("r", "k", 10));
    assert_eq!(node.take(&one), Ok(9));
    server.order(&["SCRIPT", "FLUSH"]);
    assert_eq!(node.take(&one), Ok(8));
    server.kill();
    wait_until("it is known to be down", || node.failure(&one) == Uncharged);
    server.restart();
    assert_eq!(node.left(&one), 10);
}

#[test]
#[ignore = "needs redis-server"]
fn a_timeout_above_a_second_is_honoured() {
    let redis = Redis::start(Form::Standalone);
    let options = StoreOptions { timeout: Duration::from_secs(20), ..(&*redis.url()).into() };
    let (node, server, one) = (Node::open(options), &redis.servers()[0], charge("r", "k", 10));
    assert_eq!(node.take(&one), Ok(9));
    server.freeze();
    std::thread::scope(|threads| {
        let call = threads.spawn(|| node.take(&one));
        std::thread::sleep(Duration::from_millis(2000));
        server.thaw();
        assert_eq!(call.join().unwrap(), Ok(8));
    });
}

#[test]
#[ignore = "needs redis-server"]
fn a_replica_refuses_charges_and_heartbeats_whole() {
    let (redis, other) = (Redis::start(Form::Standalone), Redis::start(Form::Standalone));
    redis.servers()[0].order(&["REPLICAOF", "127.0.0.1", &other.servers()[0].port().to_string()]);
    let node = || Node::open(&*redis.url());
    for failure in
        [node().take(&charge("r", "k", 10)).unwrap_err(), node().heartbeat().unwrap_err()]
    {
        assert!(failure.cause.contains("READONLY") && failure.kind == Uncharged, "{failure:?}");
    }
}

#[test]
#[ignore = "needs redis-server and openssl"]
fn a_server_announced_by_address_may_have_a_certificate_for_the_listed_name() {
    let redis = Redis::start_named(Form::Cluster);
    let open = |url: &str| Node::open(StoreOptions { ca_file: redis.ca_file(), ..url.into() });
    let node = open(&redis.url());
    for key in 0..20 {
        assert_eq!(node.take(&charge("r", &key.to_string(), 10)), Ok(9));
    }
    let by_address = open(&redis.url().replace("localhost", "127.0.0.1"));
    assert!(by_address.take(&charge("r", "k", 10)).unwrap_err().cause.contains("certificate"));
}

fn needs_the_password_and_the_authority(form: Form) {
    let redis = Redis::start_secured(form, Security { password: Some("p@ss/w0rd"), tls: true });
    let one = charge("r", "k", 10);
    let take = |url: &str, ca_file| Node::open(StoreOptions { ca_file, ..url.into() }).take(&one);
    let url = redis.url();
    assert_eq!(take(&url, redis.ca_file()), Ok(9));

    for server in redis.servers() {
        let commands = "+evalsha +eval +time +get +set +cluster|slots +asking".split(' ');
        let user = ["ACL", "SETUSER", "app", "on", ">0ther", "~sg:*"];
        server.order(&user.into_iter().chain(commands).collect::<Vec<_>>());
    }
    let options = if form == Form::Sentinel { "?sentinel_password=p%40ss/w0rd" } else { "" };
    assert_eq!(take(&(url.replace(":p@ss/w0rd", "app:0ther") + options), redis.ca_file()), Ok(8));
    if form == Form::Sentinel {
        for server in redis.servers() {
            server.order(&["ACL", "SETUSER", "app", ">p@ss/w0rd"]);
        }
        // The Redis Sentinels know the password, and not the user.
        assert_eq!(take(&url.replace(":p@ss", "app:p@ss"), redis.ca_file()), Ok(7));
    }

    for (url, ca_file, cause) in [
        (url.replace("p@ss", "wr0ng"), redis.ca_file(), "WRONGPASS"),
        (url.replace(":p@ss/w0rd@", ""), redis.ca_file(), "needs a password"),
        (url.clone(), None, "certificate"),
    ] {
        let failure = take(&url, ca_file).unwrap_err();
        assert!(failure.cause.contains(cause) && !failure.cause.contains("w0rd"), "{failure:?}");
        assert_eq!(failure.kind, Uncharged);
    }
}

#[test]
#[ignore = "needs redis-server and openssl"]
fn a_secured_server_needs_the_password_and_the_authority() {
    needs_the_password_and_the_authority(Form::Standalone);
}

#[test]
#[ignore = "needs redis-server and openssl"]
fn secured_sentinels_need_the_password_and_the_authority() {
    needs_the_password_and_the_authority(Form::Sentinel);
}

#[test]
#[ignore = "needs redis-server and openssl"]
fn a_secured_cluster_needs_the_password_and_the_authority() {
    needs_the_password_and_the_authority(Form::Cluster);
}

#[test]
#[ignore = "needs redis-server"]
fn nodes_that_race_for_the_same_ids_charge_each_once_and_all_get_an_answer() {
    let redis = Redis::start(Form::Standalone);
    let bucket = charge("r", "k", 1000);
    let race = |nonce| {
        let node = Node::open(&*redis.url());
        let claim = Op::Record(RecordOp::Claim(Claimant { fingerprint: [1; 16], nonce }));
        let check = |id: u32| {
            let mut record = charge("id", &(id / 4).to_string(), 1);
            record.charge = Charge::new(Quota::Record(Micros::from_secs(600)), 0, claim);
            node.admitted(&[[bucket.clone(), record].into_iter().collect()])
        };
        (0..200).map(check).sum::<usize>()
    };
    let admitted = std::thread::scope(|scope| {
        let nodes: Vec<_> = (0..8).map(|nonce| scope.spawn(move || race(nonce))).collect();
        nodes.into_iter().map(|node| node.join().unwrap()).sum::<usize>()
    });
    assert_eq!((admitted, Node::open(&*redis.url()).left(&bucket)), (50, 950));
}
