//! Token servers that stop, under three sidecars offered twice their limit.

use sluicegate_testkit::Sluicegate;
use sluicegate_testkit::redis::{Form, Redis};

use crate::drill::{Drill, LIMIT, LOST_DATA_BURSTS, OUTAGE_BURSTS, launch};

fn address(servers: &[Sluicegate]) -> String {
    let addresses: Vec<_> =
        servers.iter().map(|server| server.address("resp").to_string()).collect();
    format!("sluicegate://{}", addresses.join(","))
}

#[test]
#[ignore = "needs redis-server"]
fn token_servers_killed_one_by_one() {
    let (drill, redis) = (Drill::begin(), Redis::start(Form::Cluster));
    let mut servers = drill.nodes(&vec![redis.url(); 3]);
    let sidecars = drill.nodes(&vec![address(&servers); 3]);
    let outcome = drill.run(&drill.load(&sidecars, 2 * LIMIT, 6), |stage| match stage {
        1..=3 => servers[stage - 1].process.kill(),
        4 => servers[0].restart(),
        _ => {}
    });
    (1..=2).for_each(|stage| outcome.assert_shared(stage));
    assert!(outcome.degraded(3..4) > 0.95);
    outcome.assert_rode_out(OUTAGE_BURSTS);
}

#[test]
#[ignore = "needs redis-server"]
fn a_rolling_restart_of_token_servers() {
    let (drill, redis) = (Drill::begin(), Redis::start(Form::Standalone));
    let mut servers = drill.nodes(&vec![redis.url(); 3]);
    let sidecars = drill.nodes(&vec![address(&servers); 3]);
    let outcome = drill.run(&drill.load(&sidecars, 2 * LIMIT, 4), |stage| {
        servers[stage - 1].stop();
        servers[stage - 1].restart();
    });
    outcome.assert_undisturbed();
}

#[test]
#[ignore = "a drill, which takes seconds"]
fn the_only_token_server_killed_and_restarted() {
    let drill = Drill::begin();
    let mut servers = [launch().rules(&drill.rules()).start()];
    let sidecars = drill.nodes(&vec![address(&servers); 3]);
    let outcome = drill.run(&drill.load(&sidecars, 2 * LIMIT, 4), |stage| match stage {
        1 => servers[0].process.kill(),
        2 => servers[0].restart(),
        _ => {}
    });
    assert!(outcome.degraded(1..2) > 0.95);
    outcome.assert_rode_out(LOST_DATA_BURSTS);
}
