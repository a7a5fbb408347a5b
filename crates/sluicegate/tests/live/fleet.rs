//! Changes that must reach every node of a real store.

use std::fs;
use std::time::Duration;

use sluicegate::live::{LiveError, RuleSource};
use sluicegate::{Emergency, Limiter, Reason, Request, Rules};
use sluicegate_testkit::free_port;
use sluicegate_testkit::proxy::Proxy;
use sluicegate_testkit::redis::{Form, Redis};
use tempfile::{NamedTempFile, tempdir};

use super::stores::{await_switch, is_degraded, node, nodes, on_every_store, serve};
use super::{await_limit, eventually, hourly, limit, passed, user};

on_every_store!(
    pushes_reach_every_node_and_keep_usage,
    racing_pushes_never_overwrite_each_other,
    a_large_file_reaches_every_node,
    key_actions_and_the_switch_reach_nodes_with_their_own_rules
);

fn pushes_reach_every_node_and_keep_usage(url: &str) {
    let [a, b] = nodes(url);
    a.live().push(&hourly(5), Some(0), "a").unwrap();
    await_limit(&b, 5);
    assert_eq!(passed(&b, "u"), 5);
    b.live().push(&hourly(10), Some(1), "b").unwrap();
    await_limit(&a, 10);
    assert_eq!(passed(&a, "u"), 5);
    a.live().rollback(None, Some(2), "a").unwrap();
    await_limit(&b, 5);
    assert_eq!(passed(&b, "u"), 0);

    let late = node(url).build().unwrap();
    assert_eq!(limit(&late), Some(5), "a node has the store's rules before its first check");
    assert_eq!(late.live().history().len(), 3);
}

fn racing_pushes_never_overwrite_each_other(url: &str) {
    let nodes = nodes(url);
    for seen in 0..5 {
        let results = std::thread::scope(|scope| {
            let push =
                |n: usize| nodes[n].live().push(&hourly(seen * 2 + n as u64), Some(seen), "x");
            [0, 1].map(|n| scope.spawn(move || push(n))).map(|thread| thread.join().unwrap())
        });
        let losers: Vec<_> = results.into_iter().filter_map(Result::err).collect();
        assert_eq!(losers, [LiveError::Conflict { seen, latest: seen + 1 }]);
    }
}

fn a_large_file_reaches_every_node(url: &str) {
    let [a, b] = nodes(url);
    let overrides: String = (0..10_000)
        .map(|n| format!("      - {{ when: {{ user: u{n} }}, limit: 3/h }}\n"))
        .collect();
    a.live().push(&format!("{}    overrides:\n{overrides}", hourly(1)), None, "a").unwrap();
    await_limit(&b, 1);
    assert_eq!(passed(&b, "u9999"), 3);
}

fn key_actions_and_the_switch_reach_nodes_with_their_own_rules(url: &str) {
    for (name, scope) in [("u", "fleet"), ("v", "node")] {
        let rules = Rules::parse(&format!("{}    scope: {scope}\n", hourly(4))).unwrap();
        let [a, b] = [(); 2].map(|()| node(url).rules(rules.clone()).build().unwrap());
        assert_eq!(passed(&b, name), 4);
        a.live().reset(&user(name), "a").unwrap();
        eventually(|| b.check(&[("user", name)]).is_allowed());
        assert_eq!(passed(&b, name), 3);

        a.live().set_limit(&user(name), "6/h", None, Duration::from_secs(600), "a").unwrap();
        eventually(|| b.live().inspect(&user(name)).unwrap().limit == Some(6));
        assert_eq!(passed(&b, name), 2);

        for mode in [Emergency::DenyAll, Emergency::Off] {
            assert_eq!(a.live().set_emergency(mode, None, "a").unwrap().warnings, [""; 0]);
            await_switch(&b, mode);
        }
        assert!(a.live().history().is_empty(), "a node's own rules are not the store's");
    }
}

#[test]
fn clients_follow_a_token_servers_file_through_its_restart() {
    let (file, port) = (NamedTempFile::new().unwrap(), free_port());
    let start =
        || serve(&Limiter::builder().rules_from(RuleSource::file(&file)).build().unwrap(), port);
    fs::write(&file, hourly(1)).unwrap();
    let server = start();
    let client = node(&format!("sluicegate://127.0.0.1:{port}")).build().unwrap();
    assert_eq!(limit(&client), Some(1));
    let refusal = client.live().push(&hourly(9), None, "a").unwrap_err().to_string();
    assert!(refusal.contains(file.path().to_str().unwrap()), "{refusal}");

    drop(server);
    fs::write(&file, hourly(2)).unwrap();
    let _server = start();
    await_limit(&client, 2);
    fs::write(&file, hourly(3)).unwrap();
    await_limit(&client, 3);
}

#[test]
#[ignore = "needs redis-server"]
fn shared_rules_are_the_source_of_truth_while_their_node_runs() {
    let (redis, file) = (Redis::start(Form::Standalone), NamedTempFile::new().unwrap());
    fs::write(&file, hourly(1)).unwrap();
    let owner =
        node(&redis.url()).rules_from(RuleSource::file(&file)).share_rules().build().unwrap();
    let follower = node(&redis.url()).build().unwrap();
    await_limit(&follower, 1);
    fs::write(&file, hourly(2)).unwrap();
    await_limit(&follower, 2);
    eventually(|| follower.live().status().edit_at.is_some());
    assert!(matches!(follower.live().push(&hourly(3), None, "a"), Err(LiveError::ReadOnly { .. })));
    drop(owner);
    eventually(|| follower.live().push(&hourly(3), None, "a").is_ok());
}

#[test]
#[ignore = "needs redis-server"]
fn the_nodes_put_back_what_redis_has_lost() {
    let redis = Redis::start(Form::Standalone);
    let first = node(&redis.url()).build().unwrap();
    first.live().push(&hourly(3), None, "a").unwrap();
    first.live().set_emergency(Emergency::FailClosed, None, "a").unwrap();
    redis.servers()[0].order(&["FLUSHALL"]);
    let second = node(&redis.url()).build().unwrap();
    await_limit(&second, 3);
    await_switch(&second, Emergency::FailClosed);
}

#[test]
#[ignore = "needs redis-server"]
fn the_newest_copy_wins_after_redis_has_lost_its_own() {
    let redis = Redis::start(Form::Standalone);
    let proxies = [(); 2].map(|()| Proxy::to(redis.servers()[0].port()));
    let [stale, fresh] = proxies
        .each_ref()
        .map(|proxy| node(&format!("redis://{}", proxy.address())).build().unwrap());
    fresh.live().push(&hourly(1), None, "a").unwrap();
    await_limit(&stale, 1);
    proxies[0].cut();
    fresh.live().push(&hourly(2), None, "a").unwrap();
    fresh.live().set_emergency(Emergency::FailClosed, None, "a").unwrap();
    proxies[1].cut();
    redis.servers()[0].order(&["FLUSHALL"]);

    proxies[0].heal();
    let witness = node(&redis.url()).build().unwrap();
    await_limit(&witness, 1);
    proxies[1].heal();
    for node in [&witness, &stale, &fresh] {
        await_limit(node, 2);
        await_switch(node, Emergency::FailClosed);
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_newcomer_to_an_emptied_redis_brings_its_switch_and_limits_and_erases_nothing() {
    let redis = Redis::start(Form::Standalone);
    let proxy = Proxy::to(redis.servers()[0].port());
    let veteran = node(&format!("redis://{}", proxy.address())).build().unwrap();
    veteran.live().push(&hourly(1), None, "a").unwrap();
    veteran.live().set_limit(&user("u"), "6/h", None, Duration::from_secs(600), "a").unwrap();
    proxy.cut();
    redis.servers()[0].order(&["FLUSHALL"]);

    let rules = Rules::parse(&hourly(2)).unwrap();
    let newcomer = node(&redis.url()).rules(rules).share_rules().build().unwrap();
    eventually(|| newcomer.live().history().len() == 1);
    newcomer.live().set_emergency(Emergency::FailClosed, None, "a").unwrap();
    newcomer.live().set_limit(&user("v"), "6/h", None, Duration::from_secs(600), "a").unwrap();
    proxy.heal();
    for node in [&veteran, &newcomer] {
        await_switch(node, Emergency::FailClosed);
        eventually(|| node.live().status().temporary_limits.len() == 2);
        eventually(|| node.live().rules_text(1) == Ok(hourly(1)));
    }
    assert_eq!((limit(&veteran), limit(&newcomer)), (Some(1), Some(2)));
}

#[test]
fn a_node_without_rules_is_ready_only_once_its_store_has_answered() {
    let port = free_port();
    let client = node(&format!("sluicegate://127.0.0.1:{port}")).build().unwrap();
    eventually(|| is_degraded(&client));
    assert!(!client.live().status().ready);
    let server = serve(&Limiter::builder().build().unwrap(), port);
    eventually(|| client.live().status().ready && !is_degraded(&client));
    drop(server);
    eventually(|| is_degraded(&client));
    assert!(client.live().status().ready);
}

#[test]
fn a_node_admits_nothing_until_it_has_read_its_stores_rules() {
    let port = free_port();
    let client = node(&format!("sluicegate://127.0.0.1:{port}")).build().unwrap();
    for id in ["", "pay-81"] {
        let denial = client.ask(Request::new(&[("user", "u")]).id(id)).wait();
        assert_eq!(denial.reason(), Some(Reason::StoreUnavailable));
        assert_eq!((denial.retry_after_ms(), denial.is_degraded()), (Some(1000), true));
    }
    for (mode, expected) in
        [(Emergency::FailOpen, 20), (Emergency::AllowAll, 20), (Emergency::Off, 0)]
    {
        client.live().set_emergency(mode, None, "a").unwrap();
        assert_eq!(passed(&client, "u"), expected, "{mode:?}");
    }
    let _server = serve(&Limiter::new(Rules::parse(&hourly(3)).unwrap()), port);
    eventually(|| client.live().status().ready && !is_degraded(&client));
    assert_eq!(passed(&client, "u"), 3);
    assert!(!client.check(&[("user", "v")]).is_degraded());
}

#[test]
fn a_node_on_a_shared_store_runs_without_a_data_directory_that_it_cannot_make() {
    let (port, parent) = (free_port(), tempdir().unwrap());
    let _server = serve(&Limiter::new(Rules::parse(&hourly(3)).unwrap()), port);
    // Unlike a read-only directory, a link that leads nowhere stops root too.
    let data = parent.path().join("data");
    std::os::unix::fs::symlink(parent.path().join("missing/data"), &data).unwrap();
    assert!(Limiter::builder().data_dir(&data).build().is_err());
    let client = node(&format!("sluicegate://127.0.0.1:{port}")).data_dir(&data).build().unwrap();
    assert_eq!(passed(&client, "u"), 3);
    eventually(|| client.live().status().disk_error.is_some());
}

#[test]
fn a_cut_off_node_obeys_its_switch_across_a_restart_and_then_tells_the_others() {
    let (port, data) = (free_port(), tempdir().unwrap());
    let hub = Limiter::builder().build().unwrap();
    let (_server, proxy) = (serve(&hub, port), Proxy::to(port));
    hub.live().push(&hourly(3), None, "a").unwrap();
    let start = || {
        node(&format!("sluicegate://{}", proxy.address())).data_dir(data.path()).build().unwrap()
    };
    let island = start();
    await_limit(&island, 3);

    proxy.cut();
    let change = island.live().set_emergency(Emergency::DenyAll, None, "a").unwrap();
    assert!(change.warnings[0].starts_with("in force on this node only"), "{change:?}");
    assert!(matches!(island.live().push(&hourly(4), None, "a"), Err(LiveError::Store(_))));
    drop(island);
    let island = start();
    assert_eq!((limit(&island), passed(&island, "u")), (Some(3), 0));
    proxy.heal();
    await_switch(&hub, Emergency::DenyAll);

    // A later setting elsewhere outranks one that was never sent.
    proxy.cut();
    eventually(|| is_degraded(&island));
    island.live().set_emergency(Emergency::AllowAll, None, "a").unwrap();
    let later = island.now() + sluicegate::Micros(1);
    eventually(|| hub.now() > later);
    hub.live().set_emergency(Emergency::FailOpen, None, "b").unwrap();
    proxy.heal();
    await_switch(&island, Emergency::FailOpen);
    assert_eq!(hub.emergency().0, Emergency::FailOpen);
}

#[test]
#[ignore = "needs redis-server"]
fn a_push_made_while_the_source_of_truth_was_cut_off_gives_way_to_it() {
    let redis = Redis::start(Form::Standalone);
    let proxy = Proxy::to(redis.servers()[0].port());
    let rules = Rules::parse(&hourly(1)).unwrap();
    let _owner =
        node(&format!("redis://{}", proxy.address())).rules(rules).share_rules().build().unwrap();
    let follower = node(&redis.url()).build().unwrap();
    await_limit(&follower, 1);
    proxy.cut();
    eventually(|| follower.live().push(&hourly(2), None, "a").is_ok());
    proxy.heal();
    await_limit(&follower, 1);
}
