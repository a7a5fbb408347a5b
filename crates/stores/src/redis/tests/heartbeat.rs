//! What nodes tell each other through Redis.

use sluicegate_core::Timestamp;
use sluicegate_core::membership::{Document, NodeId};
use sluicegate_testkit::proxy::Proxy;
use sluicegate_testkit::redis::{Form, Redis};
use sluicegate_testkit::wait_until;

use crate::testing::{Node, RUNTIME};

fn start<const N: usize>() -> (Redis, [Node; N]) {
    let redis = Redis::start(Form::Standalone);
    let nodes = std::array::from_fn(|_| Node::open(&*redis.url()));
    (redis, nodes)
}

#[test]
#[ignore = "needs redis-server"]
fn nodes_hear_each_others_changes_on_the_topics_that_they_follow() {
    let (_redis, [a, b]) = start();
    a.says("first", 1);
    a.says("second", 2);
    assert_eq!(b.hears("first"), [1]);
    assert!(b.membership.excerpt(&["second"]).values().all(|report| report.is_empty()));
    assert_eq!(b.hears("second"), [2], "it was said before the topic was followed");
    a.says("first", 3);
    b.says("first", 4);
    assert_eq!(
        [a.hears("first"), b.hears("first"), b.hears("second")],
        [&[3, 4][..], &[3, 4], &[2]]
    );
}

#[test]
#[ignore = "needs redis-server"]
fn a_token_servers_clients_come_and_go_with_its_reports() {
    let (_redis, [server, other]) = start();
    server.membership.receive(NodeId(7), [("t".into(), 5.into())].into(), Timestamp::EPOCH);
    server.heartbeat().unwrap();
    assert_eq!(other.hears("t"), [5]);
    server.membership.remove(NodeId(7));
    server.heartbeat().unwrap();
    assert!(other.hears("t").is_empty() && !other.membership.has(NodeId(7)));
}

#[test]
#[ignore = "needs redis-server"]
fn a_node_that_leaves_keeps_only_its_counts_until_it_runs_out() {
    let (redis, [a, b]) = start();
    a.says("share", 1);
    a.says("metrics", 2);
    assert_eq!(b.hears("share"), [1]);
    RUNTIME.block_on(a.backend.leave());
    assert_eq!([b.hears("share"), b.hears("metrics")], [vec![], vec![2]]);
    wait_until("the node runs out", || b.hears("metrics").is_empty());
    assert_eq!(redis.servers()[0].call(&["ZCARD", "sg:1:{board}reports"]), "1");
    a.heartbeat().unwrap();
    assert_eq!(b.hears("share"), [1], "a node that returns says everything again");
}

#[test]
#[ignore = "needs redis-server"]
fn reports_return_after_any_of_their_keys_is_lost() {
    let (redis, [a, b]) = start();
    a.says("t", 1);
    for (value, key) in (2..).zip(["sg:1:{board}reports", "sg:1:{board}nodes"]) {
        b.says("t", value);
        assert_eq!(redis.servers()[0].call(&["DEL", key]), "1");
        let newcomer = Node::open(&*redis.url());
        [&newcomer, &a, &b].iter().for_each(|node| node.heartbeat().unwrap());
        assert_eq!([newcomer.hears("t"), a.hears("t"), b.hears("t")], [[1, value]; 3]);
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_lost_reply_loses_no_change() {
    let (redis, [a]) = start();
    let proxy = Proxy::to(redis.servers()[0].port());
    let b = Node::open(&*format!("redis://{}", proxy.address()));
    b.says("t", 1);
    assert_eq!(b.hears("t"), [1]);
    a.says("t", 2);
    b.membership.publish("t", &3);
    proxy.lose_replies();
    b.heartbeat().unwrap_err();
    proxy.heal();
    // Redis has 3, and the node has never heard that it took it.
    b.membership.publish("t", &1);
    wait_until("Redis answers", || b.heartbeat().is_ok());
    assert_eq!([a.hears("t"), b.hears("t")], [[1, 2]; 2]);
}

#[test]
#[ignore = "needs redis-server"]
fn a_heartbeat_without_news_is_the_same_work_in_any_fleet() {
    let (redis, nodes) = start::<30>();
    let mut connection = redis::Client::open(redis.url()).unwrap().get_connection().unwrap();
    let mut bytes_sent = || {
        let info: redis::InfoDict = redis::cmd("INFO").arg("stats").query(&mut connection).unwrap();
        info.get::<u64>("total_net_output_bytes").unwrap()
    };
    for node in &nodes {
        node.membership.publish("t", &"x".repeat(10_000));
    }
    nodes[0].membership.follow("t");
    // Monitors also make Redis send bytes, and on a busy machine nodes run out and come back.
    wait_until("a heartbeat brings less than one report", || {
        nodes.iter().chain(&nodes[..1]).for_each(|node| node.heartbeat().unwrap());
        let before = bytes_sent();
        nodes[0].heartbeat().unwrap();
        bytes_sent() - before < 10_000 && nodes[0].membership.read::<String>("t").len() == 30
    });
}

#[test]
#[ignore = "needs redis-server"]
fn of_two_swaps_from_one_revision_the_second_fails_and_learns_the_first() {
    let (redis, [a, b]) = start();
    assert_eq!([a.swap(0, "a"), b.swap(0, "b")], [Ok(true), Ok(false)]);
    assert_eq!([a.membership.document(), b.membership.document()], ["a"; 2].map(Document::new));
    assert_eq!(b.swap(b.membership.document().revision, "c"), Ok(true));
    a.heartbeat().unwrap();
    assert_eq!(a.membership.document(), Document::new("c"));
    redis.servers()[0].order(&["FLUSHALL"]);
    a.heartbeat().unwrap();
    assert_eq!(a.membership.document(), Document::default());
}
