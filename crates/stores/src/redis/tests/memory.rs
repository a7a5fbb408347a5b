//! A Redis that is full, or that loses data.

use std::sync::Arc;

use sluicegate_core::changelog::{LogCall, LogHead, LogReply};
use sluicegate_core::membership::{Membership, NodeId};
use sluicegate_core::store::FailureKind;
use sluicegate_testkit::redis::{Form, Redis, Server};
use sluicegate_testkit::wait_until;

use super::super::monitor::Monitor;
use crate::testing::{Node, RUNTIME, charge, request};

/// A node whose monitor looks only when it is told to.
struct Watched {
    node: Node,
    monitor: Arc<Monitor>,
}

impl Watched {
    fn open(redis: &Redis) -> Self {
        let membership = Arc::new(Membership::new(NodeId(1)));
        let backend = super::super::Redis::new(&(&*redis.url()).into(), &membership).unwrap();
        let monitor = Arc::clone(&backend.monitor);
        let this = Self { node: Node { backend: Arc::new(backend), membership }, monitor };
        assert_eq!(this.losses(), 0);
        this
    }

    fn look(&self) -> crate::Condition {
        // It waits for the connection, and for a cluster's layout.
        self.node.left(&charge("r", "k", 1));
        RUNTIME.block_on(self.monitor.look(0));
        self.node.backend.condition()
    }

    fn losses(&self) -> u64 {
        self.look().data_losses
    }
}

fn set(server: &Server, name: &str, value: impl ToString) {
    server.order(&["CONFIG", "SET", name, &value.to_string()]);
}

fn used_memory(server: &Server) -> u64 {
    server.info("used_memory").parse().unwrap()
}

#[test]
#[ignore = "needs redis-server"]
fn a_full_redis_refuses_only_new_buckets_and_tables() {
    let redis = Redis::start(Form::Standalone);
    let [node, other] = [(); 2].map(|()| Node::open(&*redis.url()));
    let (server, old, new) = (&redis.servers()[0], charge("r", "old", 10), charge("r", "new", 10));
    assert_eq!(node.take(&old), Ok(9));
    set(server, "maxmemory", 1);

    let answers = node.apply(&[request([&old]), request([&old, &new]), request([&old])]);
    let answers =
        answers.into_iter().map(|it| it.map(|it| it[0].level.remaining).map_err(|it| it.kind));
    assert_eq!(answers.collect::<Vec<_>>(), [Ok(8), Err(FailureKind::Full), Ok(7)]);
    assert!(node.backend.condition().is_full);

    node.says("t", 1);
    assert_eq!(node.swap(0, "deny-all"), Ok(true));
    assert_eq!((other.hears("t"), &*other.membership.document().text), (vec![1], "deny-all"));
    wait_until("a node without checks knows too", || other.backend.condition().is_full);

    let call = |call| RUNTIME.block_on(node.backend.call_logs(call)).map_err(|it| it.kind);
    let (name, head) = ("log".to_owned(), Some(LogHead { length: 1, ..LogHead::default() }));
    let commit = LogCall::Commit { name: name.clone(), seen: None, head, entry: Some(vec![1]) };
    assert_eq!(call(commit), Ok(LogReply::Written(true)));
    assert_eq!(
        call(LogCall::Draft { name, generation: 1, at: 0, entry: vec![1] }),
        Err(FailureKind::Full)
    );

    set(server, "maxmemory", 0);
    wait_until("there is room", || !node.backend.condition().is_full);
    assert_eq!(node.take(&new), Ok(9));
}

#[test]
#[ignore = "needs redis-server"]
fn new_buckets_leave_the_last_of_the_memory_to_others() {
    let redis = Redis::start(Form::Standalone);
    let (watched, server) = (Watched::open(&redis), &redis.servers()[0]);
    server.call(&["SETRANGE", "ballast", "30000000", "x"]);
    let used = used_memory(server);
    for (percent, is_full) in [(94, false), (96, true), (94, true), (92, false)] {
        set(server, "maxmemory", used * 100 / percent);
        assert_eq!(watched.look().is_full, is_full, "at {percent}%");
        let new = charge("r", &format!("{percent}{is_full}"), 1);
        assert_eq!(watched.node.take(&new).is_err(), is_full);
        server.order(&["SET", "another-application", "1"]);
    }
}

#[test]
#[ignore = "needs redis-server"]
fn every_node_notices_a_flush_or_a_restart_that_loses_data_and_no_other() {
    let redis = Redis::start(Form::Standalone);
    let (nodes, server) = ([(); 2].map(|()| Watched::open(&redis)), &redis.servers()[0]);
    let losses = || nodes.each_ref().map(Watched::losses);
    server.order(&["FLUSHALL"]);
    assert_eq!([losses(), losses()], [[1; 2]; 2]);

    server.order(&["SAVE"]);
    server.restart();
    assert_eq!(losses(), [1; 2], "the snapshot had everything");
    server.restart();
    assert_eq!(losses(), [2; 2], "the snapshot is out of date");
    assert!(nodes[0].look().last_loss.unwrap().contains("has lost data"));
}

#[test]
#[ignore = "needs redis-server"]
fn a_flush_of_any_one_shard_is_noticed() {
    let redis = Redis::start(Form::Cluster);
    let watched = Watched::open(&redis);
    for (losses, server) in (1..).zip(redis.servers()) {
        server.order(&["FLUSHALL"]);
        assert_eq!(watched.losses(), losses);
    }
}

#[test]
#[ignore = "needs redis-server"]
fn eviction_is_noticed() {
    let redis = Redis::start(Form::Standalone);
    let (watched, server) = (Watched::open(&redis), &redis.servers()[0]);
    // This policy takes the keys that expire first, and so not the marker.
    set(server, "maxmemory-policy", "volatile-ttl");
    server.call(&["SETRANGE", "ballast", "4000000", "x"]);
    server.call(&["EXPIRE", "ballast", "600"]);
    assert_eq!(watched.losses(), 0);
    set(server, "maxmemory", used_memory(server) - 1_000_000);
    wait_until("the key is evicted", || server.call(&["EXISTS", "ballast"]) == "0");
    let condition = watched.look();
    assert_eq!((condition.data_losses, condition.is_full), (1, false));
    assert!(condition.last_loss.unwrap().contains("evicted"));
}
