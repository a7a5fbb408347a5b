use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use sluicegate_testkit::{Process, RespClient};

use crate::{BINARY, ORDERS, launch, resp};

const LIMIT: u64 = 1_000_000;

#[test]
fn sigterm_keeps_all_usage() {
    let mut server = launch().rules(ORDERS).start();
    let mut client = resp(&server);
    assert_eq!(client.call("SG.CHECK 2 user u1"), "[1 0 0 0 orders nil]");
    server.stop();
    assert_eq!(client.reply(), "closed");
    server.restart();
    assert!(resp(&server).call("SG.CHECK 1 user u1").starts_with("[0 0 "));
}

#[test]
fn a_full_disk_does_not_stop_a_restart_but_fails_the_next_stop() {
    let mut server =
        launch().rules("rules: [{name: db, algorithm: concurrency, limit: 1}]").start();
    assert!(resp(&server).call("SG.CHECK 1").starts_with("[1 0 "));
    server.stop();

    let (rules, address) = (server.rules_file(), server.address("resp"));
    let mut command = Command::new("sh");
    command.args(["-c", r#"trap '' XFSZ; ulimit -f 0; exec "$@""#, "sh", BINARY, "serve"]);
    command.args(["--http", "off", "--resp", &address.to_string(), "--rules"]).arg(rules);
    let mut process = Process::spawn(command.current_dir(server.directory()));
    process.wait_for_port(address.port());
    assert!(resp(&server).call("SG.CHECK 1").starts_with("[0 0 "));
    process.terminate();
    assert_eq!(process.wait().code(), Some(2));
}

fn used(client: &mut RespClient, cost: u8, user: &str) -> u64 {
    let reply = client.call(&format!("SG.CHECK {cost} user {user}"));
    LIMIT - reply.split(' ').nth(1).unwrap().parse::<u64>().unwrap()
}

/// Set `KILLS` for more than ten.
#[test]
fn a_kill_at_any_moment_loses_at_most_the_last_second() {
    let kills = std::env::var("KILLS").map_or(10, |kills| kills.parse().unwrap());
    let rules = format!("rules: [{{name: user, per: [user], limit: 1/month, burst: {LIMIT}}}]");
    let mut server = launch().rules(&rules).start();
    let mut random = fastrand::Rng::with_seed(4);
    for kill in 0..kills {
        let mut client = resp(&server);
        let mut seen = vec![(Instant::now(), used(&mut client, 0, "watched"))];
        let life = Duration::from_millis(random.u64(..2000));
        while seen[0].0.elapsed() < life {
            used(&mut client, 1, &random.u16(..).to_string());
            let total = used(&mut client, 1, "watched");
            seen.push((Instant::now(), total));
            thread::sleep(Duration::from_millis(2));
        }
        let (killed_at, most) = seen[seen.len() - 1];
        server.restart();

        let is_old = |(at, _): &&(Instant, u64)| killed_at - *at > Duration::from_secs(1);
        let (_, least) = *seen.iter().rfind(is_old).unwrap_or(&seen[0]);
        let kept = used(&mut resp(&server), 0, "watched");
        assert!((least..=most).contains(&kept), "kill {kill}: kept {kept}, not {least} to {most}");
    }
}
