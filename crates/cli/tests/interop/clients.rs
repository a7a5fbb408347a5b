//! Each language's usual Redis client, with its own handshake, against the server.

use std::process::Command;

use crate::support::{java, repository, sluicegate, tool};

const RULES: &str = "rules:
  - {name: orders, match: {api: order}, per: [user], limit: 2/h}
  - {name: slots, match: {user: bob}, algorithm: concurrency, limit: 1, hold: 1h}";

fn checks_orders(client: impl Fn() -> Command) {
    for token in [None, Some(("SLUICEGATE_TOKEN", "secret"))] {
        let launch =
            token.iter().fold(sluicegate(RULES), |launch, (name, value)| launch.env(name, value));
        let server = launch.start();
        let run = |user: &str| {
            let port = server.address("resp").port().to_string();
            let output = client().args([&port, user]).envs(token).output().unwrap();
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            String::from_utf8(output.stdout).unwrap()
        };
        if token.is_some() {
            assert_eq!(run("ann"), "allowed, 1 left\n");
            continue;
        }
        // The second passes only if the first ended its ticket.
        assert_eq!([run("bob"), run("bob")], ["allowed, 0 left\n"; 2]);
        let denial = run("bob");
        assert!(denial.starts_with("denied by orders, retry in 17"), "{denial}");
    }
}

fn with(mut command: Command, argument: impl AsRef<std::ffi::OsStr>) -> Command {
    command.arg(argument);
    command
}

#[test]
#[ignore = "needs integrations/setup"]
fn jedis() {
    checks_orders(|| with(java("java"), "Check"));
}

#[test]
#[ignore = "needs integrations/setup"]
fn go_redis() {
    checks_orders(|| tool("bin/go-client"));
}

#[test]
#[ignore = "needs integrations/setup"]
fn redis_py() {
    checks_orders(|| {
        with(
            tool("python/bin/python"),
            repository("crates/cli/tests/interop/clients/python/check.py"),
        )
    });
}

#[test]
#[ignore = "needs integrations/setup"]
fn node_redis() {
    checks_orders(|| with(Command::new("node"), repository(".tools/node/check.js")));
}
