//! Tables, on every node of a real store.

use std::fmt::Write;

use sluicegate::Limiter;
use sluicegate::live::{LiveError, Table};
use sluicegate_testkit::free_port;
use sluicegate_testkit::proxy::Proxy;
use sluicegate_testkit::redis::{Form, Redis};
use tempfile::tempdir;

use super::stores::{is_degraded, node, nodes, on_every_store, serve};
use super::{await_error, await_limit, eventually, passed, user};

const RULES: &str = "attributes: {plan: {table: plans, by: user, default: free}}
rules: [{name: r, per: [user], limit: 1/h, scope: node, overrides: [{when: {plan: gold}, limit: 5/h}]}]";

fn plans(node: &Limiter) -> Table {
    node.live().table("plans").unwrap()
}

/// Users `u0` and on, all on the gold plan.
fn gold(users: usize) -> Vec<u8> {
    let mut csv = "user,plan\n".to_owned();
    (0..users).for_each(|n| writeln!(csv, "u{n},gold").unwrap());
    csv.into()
}

fn rows(node: &Limiter) -> usize {
    node.live().status().tables.iter().map(|table| table.rows).sum()
}

on_every_store!(a_table_is_replaced_whole_and_changed_by_the_row, racing_changes_are_all_kept);

fn a_table_is_replaced_whole_and_changed_by_the_row(url: &str) {
    let [a, b] = nodes(url);
    a.live().push(RULES, None, "a").unwrap();
    await_limit(&b, 1);
    assert_eq!(plans(&a).load(&gold(30_000), "a").unwrap().rows, Some(30_000));
    eventually(|| {
        let rows = rows(&b);
        assert!(rows == 0 || rows == 30_000);
        rows > 0
    });
    assert_eq!((passed(&b, "u29999"), passed(&b, "v")), (5, 1));

    assert_eq!(b.live().inspect(&user("u1")).unwrap().looked_up["plan"], "gold");
    assert_eq!(b.live().status().tables[0].by.as_deref(), Some("user"));

    plans(&b).set("w", "gold", "b").unwrap();
    plans(&b).remove("u0", "b").unwrap();
    assert!(matches!(plans(&a).remove("u0", "a"), Err(LiveError::NotFound(_))));
    assert_eq!((passed(&a, "w"), passed(&a, "u0")), (5, 1));
    assert!(plans(&a).load(b"user,plan\nx,gold\ny\n", "a").is_err());
    let late = node(url).build().unwrap();
    eventually(|| late.live().is_ready());
    assert_eq!((rows(&late), plans(&late).get("w").as_deref()), (30_000, Ok("gold")));

    plans(&late).load(b"user,plan\nx,gold\n", "late").unwrap();
    eventually(|| rows(&a) == 1 && rows(&b) == 1);
}

fn racing_changes_are_all_kept(url: &str) {
    let nodes = nodes(url);
    std::thread::scope(|scope| {
        for (name, node) in ["a", "b"].into_iter().zip(&nodes) {
            scope.spawn(move || {
                (0..40).for_each(|n| {
                    _ = plans(node).set(&format!("{name}{n}"), "gold", name).unwrap()
                });
            });
        }
    });
    eventually(|| nodes.iter().all(|node| rows(node) == 80 && node.live().audit(99).len() == 80));
}

#[test]
fn a_row_that_keeps_changing_does_not_make_its_file_grow() {
    let data = tempdir().unwrap();
    let start = || Limiter::builder().data_dir(data.path()).build().unwrap();
    let limiter = start();
    plans(&limiter).set("u", "gold", "a").unwrap();
    (0..1100).for_each(|n| _ = plans(&limiter).set("v", &n.to_string(), "a").unwrap());
    drop(limiter);
    let files = std::fs::read_dir(data.path())
        .unwrap()
        .map(|it| std::fs::read(it.unwrap().path()).unwrap());
    let file =
        files.into_iter().find(|it| String::from_utf8_lossy(it).contains("table:plans")).unwrap();
    assert!(file.len() < 20_000, "{}", file.len());
    let limiter = start();
    assert_eq!(["u", "v"].map(|key| plans(&limiter).get(key).unwrap()), ["gold", "1099"]);
}

#[test]
fn a_table_outlives_its_token_server_and_works_while_that_is_down() {
    let (port, data) = (free_port(), [(); 2].map(|()| tempdir().unwrap()));
    let start_server =
        || serve(&Limiter::builder().data_dir(data[0].path()).build().unwrap(), port);
    let url = format!("sluicegate://127.0.0.1:{port}");
    let start_client = || node(&url).data_dir(data[1].path()).build().unwrap();
    let (server, client) = (start_server(), start_client());
    client.live().push(RULES, None, "a").unwrap();
    plans(&client).load(&gold(3), "a").unwrap();
    plans(&client).set("v", "gold", "a").unwrap();
    drop((client, server));

    let client = start_client();
    eventually(|| is_degraded(&client));
    assert_eq!((passed(&client, "u2"), passed(&client, "v")), (5, 5));
    assert!(matches!(plans(&client).set("w", "gold", "a"), Err(LiveError::Store(_))));
    let _server = start_server();
    assert_eq!(rows(&node(&url).build().unwrap()), 4);
}

#[test]
#[ignore = "needs redis-server"]
fn a_row_is_appended_to_its_log_and_passes_through_a_token_server_on_redis() {
    let (redis, port) = (Redis::start(Form::Standalone), free_port());
    let direct = node(&redis.url()).build().unwrap();
    let _server = serve(&node(&redis.url()).build().unwrap(), port);
    let client = node(&format!("sluicegate://127.0.0.1:{port}")).build().unwrap();
    plans(&client).load(&gold(50_000), "a").unwrap();
    eventually(|| rows(&direct) == 50_000);
    let generations = || redis.servers()[0].call(&["KEYS", "*table:plans*"]);
    let before = generations();
    plans(&direct).set("v", "gold", "a").unwrap();
    eventually(|| plans(&client).get("v").is_ok());
    assert!(before.contains("table:plans") && generations() == before, "the log was not rewritten");
}

#[test]
#[ignore = "needs redis-server"]
fn the_nodes_put_back_the_tables_and_limits_that_redis_has_lost() {
    let redis = Redis::start(Form::Standalone);
    let proxy = Proxy::to(redis.servers()[0].port());
    let veteran = node(&format!("redis://{}", proxy.address())).build().unwrap();
    veteran.live().push(RULES, None, "a").unwrap();
    plans(&veteran).load(&gold(100), "a").unwrap();
    veteran
        .live()
        .set_limit(&user("u"), "0/s", None, std::time::Duration::from_secs(600), "a")
        .unwrap();
    proxy.cut();
    redis.servers()[0].order(&["FLUSHALL"]);
    let newcomer = node(&redis.url()).build().unwrap();
    plans(&newcomer).set("v", "gold", "a").unwrap();
    proxy.heal();
    for node in [&veteran, &newcomer] {
        eventually(|| rows(node) == 101 && node.live().status().temporary_limit_count == 1);
    }

    // As when Redis evicts a table's entries and keeps its head.
    let evict = "for _, key in ipairs(redis.call('KEYS', '*table:plans*')) do redis.call('DEL', key) end return redis.status_reply('OK')";
    redis.servers()[0].order(&["EVAL", evict, "0"]);
    let late = node(&redis.url()).build().unwrap();
    eventually(|| rows(&late) == 101);
}

#[test]
fn a_table_under_another_fleet_secret_is_an_error_until_it_is_loaded_again() {
    let data = tempdir().unwrap();
    let start =
        |secret| Limiter::builder().data_dir(data.path()).fleet_secret(secret).build().unwrap();
    plans(&start(b"the first secret of the fleet")).load(&gold(1), "a").unwrap();
    let limiter = start(b"the other secret of the fleet");
    await_error(&limiter, "another fleet secret");
    assert!(plans(&limiter).set("v", "gold", "a").is_err());
    plans(&limiter).load(&gold(1), "a").unwrap();
    eventually(|| limiter.live().status().error.is_none());
    assert_eq!(plans(&limiter).get("u0").as_deref(), Ok("gold"));
}
