//! Reaching token servers, and choosing among several.

use std::process::Command;

use sluicegate::internal::Internal;
use sluicegate::store::StoreOptions;
use sluicegate::{Action, Attribute, Item, Limiter, Rules};
use sluicegate_server::{Config, FrontEnd, Server, Tls};
use sluicegate_testkit::proxy::Proxy;
use sluicegate_testkit::redis::{Form, Redis};
use sluicegate_testkit::{free_port, wait_for, wait_until};

use crate::{NOBODY, TokenServer, node, options, passed, patient, rules, status};

const FIVE: &str = "{name: r, limit: 5/h}";

/// Why a node cannot use its store.
fn complaint(options: StoreOptions) -> String {
    let node = Limiter::builder().store(options).rules(rules(FIVE)).build().unwrap();
    assert!(node.check(NOBODY).is_degraded());
    wait_for("an error", || status(&node).last_error)
}

fn assert_shared(options: StoreOptions) {
    let nodes = [node(options.clone(), FIVE), node(options, FIVE)];
    assert_eq!([passed(&nodes[0], NOBODY, 3), passed(&nodes[1], NOBODY, 3)], [3, 2]);
}

#[test]
fn a_token_charges_and_only_the_admin_token_changes() {
    let (token, admin_token) = ("caller/secret@1", "admin-secret");
    let mut config = Config::default();
    config.token = Some(token.parse().unwrap());
    config.admin_token = Some(admin_token.parse().unwrap());
    let server = TokenServer::start(Limiter::new(Rules::default()), config);
    let with = |token: &str| patient(&format!("sluicegate://{token}@{}", server.address()));
    assert!(complaint(server.options()).contains("NOAUTH"));
    let refusal = complaint(with("mistaken-secret"));
    assert!(refusal.contains("WRONGPASS") && !refusal.contains("secret"), "{refusal}");

    let nobody: &[Attribute<'_>] = &[];
    let reset =
        |node: &Limiter| drop(node.decide(&[Item::new(nobody, 1).action(Action::Reset)]).wait());
    let swap = |node: &Limiter| {
        let document = server.limiter.board().document();
        node.host().swap_document(document.revision, document.text.to_string())
    };
    let caller = node(with("caller%2Fsecret%401"), FIVE);
    assert!(!status(&caller).address.contains("secret"));
    assert_eq!(passed(&caller, NOBODY, 6), 5);
    (0..5).for_each(|_| reset(&caller));
    assert!(!status(&caller).degraded);
    assert_eq!(passed(&caller, NOBODY, 6), 0);
    assert!(swap(&caller).unwrap_err().to_string().contains("admin token"));

    let mut options = server.options();
    options.token = Some(admin_token.into());
    let admin = node(options, FIVE);
    reset(&admin);
    assert_eq!(passed(&admin, NOBODY, 6), 5);
    assert!(swap(&admin).unwrap());
}

#[test]
#[cfg(unix)]
fn a_unix_socket_is_a_store() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("sluicegate.sock").display().to_string();
    let config = Config::default().listen(FrontEnd::Resp, format!("unix:{path}").parse().unwrap());
    let _server = Server::start(Limiter::new(Rules::default()), config).unwrap();
    assert_shared(patient(&format!("sluicegate+unix://{path}")));
}

#[test]
#[ignore = "needs openssl"]
fn tls_is_verified_against_the_ca_file() {
    let directory = tempfile::tempdir().unwrap();
    let file = |name: &str| directory.path().join(name);
    for name in ["server", "stranger"] {
        let arguments = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} -keyout {name}.key \
             -out {name}.pem -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
        );
        let made =
            Command::new("openssl").current_dir(&directory).args(arguments.split(' ')).output();
        assert!(made.expect("openssl must be installed").status.success());
    }
    let mut config = Config::default();
    config.tls = Some(Tls::from_files(&file("server.pem"), &file("server.key")).unwrap());
    let server = TokenServer::start(Limiter::new(Rules::default()), config);
    let trusting = |name: &str| {
        let mut options = patient(&format!("sluicegates://{}", server.address()));
        options.ca_file = Some(file(name));
        options
    };
    assert_shared(trusting("server.pem"));
    assert!(complaint(trusting("stranger.pem")).contains("certificate"));
}

#[test]
fn a_server_that_cannot_be_one_is_named() {
    let config = Config::default().listen(FrontEnd::Http, "127.0.0.1:0".parse().unwrap());
    let server = Server::start(Limiter::new(Rules::default()), config).unwrap();
    let address = server.address(FrontEnd::Http).unwrap();
    assert!(complaint(patient(&format!("sluicegate://{address}"))).contains("RESP port"));
}

#[test]
fn servers_that_count_apart_are_used_one_at_a_time() {
    let (first, second) = (TokenServer::in_memory(), TokenServer::in_memory());
    let proxy = first.proxy();
    let list = "{name: r, per: [user], limit: 5/h}";
    let node = node(options([proxy.address(), second.address()]), list);
    let beats = status(&node).heartbeats;
    wait_until("both servers are known", || status(&node).heartbeats > beats + 1);
    assert_eq!(passed(&node, &[("user", "a")], 20), 5);
    // The bucket, and the node's stamps.
    assert_eq!((first.limiter.memory_status().keys, second.limiter.memory_status().keys), (2, 0));
    proxy.cut();
    wait_until("the second takes over", || !node.check_cost(&[("user", "b")], 0).is_degraded());
    assert_eq!(passed(&node, &[("user", "b")], 20), 5);
    assert_eq!(passed(&crate::node(second.options(), list), &[("user", "b")], 20), 0);
}

#[test]
fn a_client_takes_the_document_of_the_server_it_moves_to() {
    let servers = ["1/h", "2/h"].map(|limit| {
        TokenServer::start(
            Limiter::new(rules(&format!("{{name: r, limit: {limit}}}"))),
            Config::default(),
        )
    });
    let proxy = servers[0].proxy();
    let node =
        Limiter::builder().store(options([proxy.address(), servers[1].address()])).build().unwrap();
    wait_until("the first server's rules", || node.check_cost(NOBODY, 0).limit() == Some(1));
    proxy.cut();
    wait_until("the second server's rules", || node.check_cost(NOBODY, 0).limit() == Some(2));
}

#[test]
fn a_client_whose_first_server_is_gone_starts_with_the_rules_of_the_next() {
    let server = TokenServer::start(Limiter::new(rules(FIVE)), Config::default());
    let gone = ([127, 0, 0, 1], free_port()).into();
    let node = Limiter::builder().store(options([gone, server.address()])).build().unwrap();
    assert_eq!(passed(&node, NOBODY, 10), 5);
}

#[test]
#[ignore = "needs redis-server"]
fn counts_cross_redis_and_token_servers_to_the_nodes_that_read_them() {
    let redis = Redis::start(Form::Standalone);
    let servers = [(); 2].map(|()| TokenServer::on(patient(&redis.url())));
    let [author, reader] = servers.each_ref().map(|server| node(server.options(), FIVE));
    let heard =
        |topic| reader.board().read::<serde_json::Value>(topic).remove(&author.board().node());
    for topic in ["greeting", "metrics"] {
        author.board().publish(topic, &"two\nlines");
        wait_until("the post is heard", || heard(topic).is_some());
    }
    assert_eq!(heard("greeting").unwrap(), "two\nlines");
}

/// Three servers on `store`, each behind a proxy, and a client of all three loses one to `fault`.
fn one_of_three_is_lost(store: StoreOptions, fault: fn(&Proxy)) {
    let servers = [(); 3].map(|()| TokenServer::on(store.clone()));
    let proxies = servers.each_ref().map(TokenServer::proxy);
    let list = "{name: r, limit: 300/day, on_failure: deny}";
    let mut options = options(proxies.iter().map(Proxy::address));
    (options.leases, options.timeout) = (false, options.timeout / 3);
    let node = node(options, list);
    wait_until("all three take load", || {
        drop(node.check_cost(NOBODY, 0));
        servers.iter().all(|server| status(&server.limiter).round_trips > 0)
    });
    let mut admitted = passed(&node, NOBODY, 100);
    fault(&proxies[0]);
    wait_until("the other two take it all", || {
        (0..20).all(|_| !node.check_cost(NOBODY, 0).is_degraded())
    });
    admitted += passed(&node, NOBODY, 300);
    assert_eq!(admitted, 300);
}

#[test]
fn one_of_three_servers_may_die_or_freeze() {
    for fault in [Proxy::cut, Proxy::black_hole] {
        let store = TokenServer::in_memory();
        one_of_three_is_lost(store.options(), fault);
    }
}

#[test]
#[ignore = "needs redis-server"]
fn one_of_three_servers_on_redis_may_die() {
    let redis = Redis::start(Form::Standalone);
    one_of_three_is_lost(patient(&redis.url()), Proxy::cut);
}

#[test]
fn servers_and_their_clients_share_a_limit_when_the_store_behind_the_servers_fails() {
    let store = TokenServer::in_memory();
    let (proxy, list) = (store.proxy(), "{name: r, limit: 600/day}");
    let servers = [(); 2].map(|()| TokenServer::on(options([proxy.address()])));
    let clients = [0, 1, 1, 1].map(|server| node(servers[server].options(), list));
    servers[0].limiter.set_rules(rules(list));
    let count = |size, nodes: &[Limiter]| {
        wait_until("the nodes are counted", || {
            nodes.iter().all(|node| status(node).fleet_size == size)
        });
    };
    count(6, &clients);
    clients[2..].iter().for_each(Limiter::close);
    let deciding = [&clients[0], &clients[1], &servers[0].limiter].map(Limiter::clone);
    count(4, &deciding);
    proxy.cut();
    // A quarter of the tenth that a slow limit admits in an outage.
    assert_eq!(deciding.each_ref().map(|node| passed(node, NOBODY, 300)), [15; 3]);
}
