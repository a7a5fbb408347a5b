//! Redis's own tools and redis-py, unchanged.

use std::process::Command;

use sluicegate_testkit::Sluicegate;

use crate::{ORDERS, Ran, launch};

fn tool(name: &str, server: &Sluicegate, arguments: &str) -> Ran {
    let port = server.address("resp").port().to_string();
    Ran::of(Command::new(name).args(["-p", &port]).args(arguments.split(' ')))
}

#[test]
#[ignore = "needs redis-cli"]
fn redis_cli() {
    let server = launch().rules(ORDERS).args(["--token", "secret"]).start();
    let cli = |arguments| tool("redis-cli", &server, &format!("--csv -a secret {arguments}"));
    cli("SG.CHECK 1 user u1").says(0, "1,1,0,0,\"orders\",NULL\n");
    cli("-3 -n 2 SG.CHECK 1 user u1").says(0, "1,0,0,0,\"orders\",NULL\n");
    cli(r#"SG.ASK {"attributes":{"user":"u1"}}"#).says(0, r#"\"reason\":\"limit\""#);
    cli("CL.THROTTLE user123 15 30 60").says(0, "0,16,15,-1,2\n");
}

#[test]
#[ignore = "needs redis-benchmark"]
fn redis_benchmark() {
    let server = launch().rules("rules: [{name: all, limit: 1/month, burst: 5000}]").start();
    for arguments in ["-t ping -n 200", "-n 1600 -c 4 -P 16 SG.CHECK 1"] {
        assert_eq!(
            tool("redis-benchmark", &server, arguments).says(0, "requests per second").err,
            ""
        );
    }
    tool("redis-cli", &server, "--csv SG.CHECK 0").says(0, "1,3400,");
}

#[test]
#[ignore = "needs python3 with the redis package"]
fn redis_py() {
    const SCRIPT: &str = "
import json, sys, redis
for user, options in enumerate([{}, {'protocol': 2}, {'protocol': 3, 'db': 1, 'client_name': 'shop'}]):
    client = redis.Redis(port=int(sys.argv[1]), host='127.0.0.1', password='secret', **options)
    assert client.ping() and client.info()['loading'] == 0
    for transaction, remaining in [(True, 1), (False, 0)]:
        pipeline = client.pipeline(transaction).execute_command('SG.CHECK', 1, 'user', user).ping()
        assert pipeline.execute() == [[1, remaining, 0, 0, b'orders', None], True]
    denied = json.loads(client.execute_command('SG.ASK', json.dumps({'attributes': {'user': user}})))
    assert (denied['allowed'], denied['reason'], denied['limit']) == (False, 'limit', 2)
    assert client.execute_command('CL.THROTTLE', user, 15, 30, 60) == [0, 16, 15, -1, 2]
paid = json.dumps({'attributes': {'user': 'payer'}, 'cost': 2, 'id': 'order-1'})
assert [json.loads(client.execute_command('SG.ASK', paid)).get('replayed') for _ in 'ab'] == [None, True]
assert client.execute_command('SG.SETTLE', 'order-1', 1) == b'OK'
assert client.execute_command('SG.CHECK', 0, 'user', 'payer')[1] == 1
print('passed')";
    let server = launch().rules(ORDERS).args(["--token", "secret"]).start();
    let port = server.address("resp").port().to_string();
    Ran::of(Command::new("python3").args(["-c", SCRIPT, &port])).says(0, "passed");
}
