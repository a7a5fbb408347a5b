//! Measures what a fleet's heartbeats cost Redis, on a `redis-server` that it starts itself.
//!
//! Each node has a topic that all follow and that never changes, and 2 kB of counts that change every
//! second and that only servers follow.

use std::sync::Arc;
use std::time::{Duration, Instant};

use sluicegate_core::membership::{Membership, NodeId};
use sluicegate_testkit::redis::{Form, Redis};
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval, sleep};

const HEARTBEAT_EVERY: Duration = Duration::from_millis(250);
const WARM_UP: Duration = Duration::from_secs(2);
const MEASURED: Duration = Duration::from_secs(3);

async fn run_node(url: String, node: u64, is_server: bool) {
    let membership = Arc::new(Membership::new(NodeId(node)));
    let backend = sluicegate_stores::open(&(&*url).into(), &membership).unwrap();
    membership.publish("share", &true);
    membership.follow("share");
    if is_server {
        membership.follow("metrics");
    }
    sleep(Duration::from_millis(fastrand::u64(..1000))).await;
    let mut ticks = interval(HEARTBEAT_EVERY);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    for tick in 0_u64.. {
        ticks.tick().await;
        membership.publish("metrics", &format!("{:2000}", tick / 4));
        backend.heartbeat().await.unwrap();
    }
}

async fn measure(nodes: u64, servers: u64) {
    let redis = Redis::start(Form::Standalone);
    let fleet: JoinSet<_> =
        (0..nodes).map(|node| run_node(redis.url(), node, node < servers)).collect();
    let read = || {
        let number = |field| redis.servers()[0].info(field).parse::<f64>().unwrap();
        let cpu = number("used_cpu_sys") + number("used_cpu_user");
        (cpu, number("total_net_output_bytes"), Instant::now())
    };
    sleep(WARM_UP).await;
    let before = read();
    sleep(MEASURED).await;
    let after = read();
    drop(fleet);
    let seconds = (after.2 - before.2).as_secs_f64();
    let (cpu, sent) =
        ((after.0 - before.0) / seconds * 100.0, (after.1 - before.1) / seconds / 1e6);
    println!("{nodes} nodes, {servers} of them servers: {cpu:.1}% of a core, {sent:.2} MB/s sent");
}

fn main() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    for (nodes, servers) in [(50, 3), (100, 3), (200, 3)] {
        runtime.block_on(measure(nodes, servers));
    }
}
