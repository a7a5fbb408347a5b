//! Sentinel's own Java client, from several JVMs. `integrations/sentinel/Client.java` lists the commands.

use std::process::Command;
use std::time::{Duration, Instant};

use sluicegate_testkit::redis::{Form, Redis};
use sluicegate_testkit::{Process, Sluicegate, free_port, http, in_own_network, wait_until};
use tempfile::TempDir;

use crate::support::{Dialogue, java, shipped, sluicegate, write};

/// More dropped replies than this in one command are the server's fault.
const DROPPED_MAX: u32 = 3;

/// A JVM with Sentinel's classes, which logs into `logs`.
fn sentinel(logs: &TempDir, class: &str, port: u16) -> Command {
    let mut java = java("sentinel");
    java.arg(format!("-Dcsp.sentinel.log.dir={}", logs.path().display()));
    java.args(["-Dproject.name=shop", class, &port.to_string()]);
    java
}

/// Applications of the namespace `shop`, each in a JVM.
struct Fleet {
    jvms: Vec<Dialogue>,
    _logs: TempDir,
}

impl Fleet {
    fn connect(port: u16, size: usize) -> Self {
        let logs = TempDir::new().unwrap();
        let jvms =
            (0..size).map(|_| Dialogue::start(&mut sentinel(&logs, "Client", port))).collect();
        let mut fleet = Self { jvms, _logs: logs };
        fleet.all("connected");
        fleet
    }

    /// Runs a command in every JVM at once.
    fn all(&mut self, command: &str) -> Vec<String> {
        self.jvms.iter_mut().for_each(|jvm| jvm.say(command));
        self.jvms.iter_mut().map(Dialogue::hear).collect()
    }

    /// The calls that passed and that timed out, in all JVMs.
    fn count(&mut self, command: &str) -> [u32; 2] {
        let counts: Vec<u32> =
            self.all(command).join(" ").split(' ').map(|it| it.parse().unwrap()).collect();
        [0, 1].map(|kind| counts.iter().skip(kind).step_by(2).sum())
    }

    /// Checks that the server admits exactly so many. On any server the client now and then drops a
    /// reply, and that call may have been one of them.
    #[track_caller]
    fn admits(&mut self, command: &str, admitted: u32) {
        let [passed, dropped] = self.count(command);
        let is_exact = (passed..=passed + dropped).contains(&admitted) && dropped <= DROPPED_MAX;
        assert!(
            is_exact,
            "{command}: {passed} passed and {dropped} timed out, of {admitted} admitted"
        );
    }

    /// The status and wait of each reply that was not dropped.
    #[track_caller]
    fn replies(&mut self, command: &str) -> Vec<(i8, u32)> {
        let read = |(status, wait): (&str, &str)| (status.parse().unwrap(), wait.parse().unwrap());
        let answers = self.all(command).join(" ");
        let replies = answers.split(' ').map(|reply| read(reply.split_once(':').unwrap()));
        let (dropped, replies): (Vec<_>, _) = replies.partition(|&(status, _)| status == -1);
        assert!(dropped.len() <= DROPPED_MAX as usize, "{command}: {answers}");
        replies
    }
}

fn port(server: &Sluicegate) -> u16 {
    server.address("sentinel").port()
}

/// The limit that a flow id has now, per-client rules multiplied out.
fn limit(server: &Sluicegate, id: u32) -> u64 {
    let body = format!(r#"{{"attributes": {{"flow_id": "{id}"}}, "cost": 0}}"#);
    let reply = http(
        server.address("http"),
        "POST /v1/check",
        &[("Content-Type", "application/json")],
        &body,
    );
    reply.json()["limit"].as_u64().unwrap()
}

const RULES: &str = "rules:
  - {name: total, match: {flow_id: 1}, algorithm: sliding-window, limit: 100/day}
  - {name: queue, match: {flow_id: 2}, algorithm: leaky-bucket, limit: 3/min, max_wait: 2min}
  - {name: pace, match: {flow_id: 3}, algorithm: leaky-bucket, limit: 10/s, max_wait: 2s}
  - {name: borrow, match: {flow_id: 4}, limit: 2/s, burst: 1}
  - {name: each, match: {flow_id: 5}, per_client: shop, limit: 10/day}
  - {name: later, match: {flow_id: 6}, per_client: shop, limit: 10/day}
  - {name: free, match: {flow_id: 7}, limit: unlimited}
  - {name: held, match: {param_flow_id: 2}, per: [param], algorithm: leaky-bucket, limit: 10/s, max_wait: 2s}
  - name: daily
    match: {param_flow_id: 1}
    per: [param, param_type]
    limit: 10/86400s
    overrides: [{when: {param: 2.5, param_type: double}, limit: 3/86400s}]";

#[test]
#[ignore = "needs integrations/setup"]
fn several_jvms_share_limits_queues_and_parameters() {
    let mut server = sluicegate(RULES).listen("sentinel").start();
    let mut fleet = Fleet::connect(port(&server), 3);
    fleet.admits("flow 1 100 4", 100);
    for value in ["string:2", "int:2", "long:2", "boolean:true"] {
        fleet.admits(&format!("param 1 20 2 {value}"), 10);
    }
    fleet.admits("param 1 5 1 double:2.5", 3);
    fleet.admits("param 1 5 1 string:new int:2", 0);
    fleet.admits("param 1 5 1 string:new", 10);

    // One queue for all: turns 20 s apart, less the moment between the requests.
    let mut expected = vec![(0, 0), (2, 1), (2, 2), (2, 3), (2, 4), (2, 5), (2, 6)];
    expected.extend([(1, 0); 5]);
    for (status, wait) in fleet.replies("token 2 4 4") {
        let turn = expected.iter().position(|&turn| turn == (status, wait.div_ceil(20_000)));
        expected.remove(turn.unwrap_or_else(|| panic!("status {status} with a wait of {wait} ms")));
    }

    for (command, passes, least_ms) in
        [("flow 3 2 2", 6, 500), ("param 2 2 2 string:a", 6, 500), ("priority 4 1 1", 3, 1000)]
    {
        let started = Instant::now();
        fleet.admits(command, passes);
        assert!(started.elapsed() >= Duration::from_millis(least_ms), "{command}");
    }

    for length in [996, 997, 1019] {
        fleet.admits(&format!("param 1 5 5 string:{}", "x".repeat(length)), 10);
        fleet.admits("flow 7 2 2", 6);
    }

    // The client leaves this one out, and falls back to its own copy of the rule, which has a count of 0.
    fleet.admits(&format!("param 1 5 5 string:{}", "x".repeat(1020)), 0);
    server.process.wait_for_log("left out the parameter of param_flow_id 1");

    assert!(fleet.replies("token 19 34 2").iter().all(|&reply| reply == (3, 0)));
    server.process.wait_for_log("no rule matches flow_id 19");
    assert_eq!(server.process.log().matches("flow_id 19").count(), 1);
}

#[test]
#[ignore = "needs integrations/setup"]
fn clients_are_counted_again_after_a_restart_and_when_one_leaves() {
    let mut server = sluicegate(RULES).listen("sentinel").start();
    let mut fleet = Fleet::connect(port(&server), 2);
    wait_until("two clients", || limit(&server, 5) == 20);
    server.restart();
    wait_until("both to reconnect", || limit(&server, 5) == 20);
    fleet.admits("flow 5 30 1", 20);
    fleet.jvms.pop();
    wait_until("one client", || limit(&server, 6) == 10);
    fleet.admits("flow 6 30 1", 10);
}

#[test]
#[ignore = "needs integrations/setup"]
fn two_nodes_on_redis_behind_haproxy_outlast_one_that_falls_silent() {
    let redis = Redis::start(Form::Standalone);
    let mut nodes = [(); 2].map(|()| {
        let store = ["--store", &redis.url(), "--store-timeout", "5s"];
        sluicegate(RULES).listen("sentinel").args(store).start()
    });
    let (front, directory, [a, b]) = (free_port(), TempDir::new().unwrap(), &nodes);
    let ports = [(18730, front), (18731, port(a)), (18732, port(b))];
    let probes = [(7410, a.address("http").port()), (7420, b.address("http").port())];
    let config = shipped("haproxy/haproxy.cfg", &[&ports[..], &probes].concat());
    let mut haproxy = Command::new("haproxy");
    haproxy
        .args(["-db", "-f", write(directory.path(), "haproxy.cfg", &config)])
        .current_dir(&directory);
    let mut haproxy = Process::spawn(&mut haproxy);
    haproxy.wait_for_port(front);

    let mut fleet = Fleet::connect(front, 2);
    wait_until("each node to count both clients", || nodes.iter().all(|node| limit(node, 5) == 20));
    fleet.admits("flow 5 30 2", 20);
    fleet.admits("flow 1 20 2", 40);

    nodes[0].process.freeze();
    haproxy.wait_for_log("sentinel/a is DOWN");
    wait_until("both clients to be served again", || fleet.count("flow 7 1 1") == [2, 0]);
    wait_until("the silent node's client to count once", || limit(&nodes[1], 6) == 20);
    fleet.admits("flow 1 50 2", 60);
}

#[test]
#[ignore = "needs integrations/setup"]
fn the_client_times_out_no_more_than_on_sentinels_own_server() {
    // Sentinel's server binds every interface.
    let this_test = "sentinel::the_client_times_out_no_more_than_on_sentinels_own_server";
    in_own_network(["--exact", this_test, "--ignored", "--nocapture"], || {
        let ours = sluicegate("rules: [{name: r, match: {flow_id: 1}, limit: 1000000000/s}]")
            .listen("sentinel")
            .start();
        let (logs, their_port) = (TempDir::new().unwrap(), free_port());
        let mut theirs = Process::spawn(&mut sentinel(&logs, "TokenServer", their_port));
        theirs.wait_for_port(their_port);
        let mut fleets = [port(&ours), their_port].map(|port| Fleet::connect(port, 1));
        for fleet in &mut fleets {
            fleet.all("timeout 20");
            fleet.all("timeouts 1 5000 4");
        }
        // The rounds take turns, so that a busy moment hits both alike.
        let mut timeouts = [0.0_f64; 2];
        for round in 0..10 {
            for (fleet, timeouts) in fleets.iter_mut().zip(&mut timeouts) {
                *timeouts += fleet.all(&format!("timeouts 1 1000 {}", 1 + round % 2))[0]
                    .parse::<f64>()
                    .unwrap();
            }
        }
        let [ours, theirs] = timeouts;
        println!("timeouts in 10,000 calls: sluicegate {ours}, Sentinel {theirs}");
        let chance = 4.0 * (ours + theirs).sqrt();
        assert!(ours <= theirs + chance, "{ours} timeouts against {theirs}");
    });
}
