//! FLOW requests for one rule, against Sentinel's own token server with its cap lifted.

use std::process::Command;
use std::time::Duration;

use sluicegate_testkit::{Process, Sluicegate, free_port};

use crate::contender::{Contender, compare, sluicegate, tool};

/// What `TokenServer.java` has.
const RULES: &str =
    "rules: [{name: r, match: {flow_id: 1}, algorithm: sliding-window, limit: 1000000000/s}]";

pub fn run() {
    let (logs, port) = (tempfile::tempdir().unwrap(), free_port());
    let mut java = Command::new("java");
    java.arg("-cp").arg(format!("{0}:{0}/*", tool("sentinel").display()));
    java.arg(format!("-Dcsp.sentinel.log.dir={}", logs.path().display()));
    // By default the heap grows with the machine's memory, which says nothing about the server.
    let mut theirs = Process::spawn(java.args(["-Xmx256m", "TokenServer", &port.to_string()]));
    theirs.wait_for_port(port);
    let ours = sluicegate(RULES).listen("sentinel").start();
    let one_thread = sluicegate(RULES).listen("sentinel").args(["--threads", "1"]).start();
    let of = |name, server: &Sluicegate| Contender {
        name,
        url: format!("sentinel://{}", server.address("sentinel")),
        processes: vec![server.process.id()],
        warm_up: Duration::from_millis(500),
    };
    let contenders = [
        Contender {
            name: "Sentinel 1.8.9, 256 MiB heap",
            url: format!("sentinel://127.0.0.1:{port}"),
            processes: vec![theirs.id()],
            warm_up: Duration::from_secs(8),
        },
        of("sluicegate", &ours),
        // With a thread for each core, one of them has to share with the load.
        of("sluicegate, `--threads 1`", &one_thread),
    ];
    // All the threads of a JVM share its one connection.
    compare("Sentinel's protocol", &contenders, &[(16, 1), (8, 16)], |plan| {
        plan.attributes = vec![("flow_id".into(), "1".into())];
    });
}
