//! The Lua client in nginx, alone and under the Kong and APISIX plugins.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::thread;

use sluicegate_testkit::{Sluicegate, free_port, wait_until};

use crate::support::{Gateway, HTTP_RULES, limits_http_requests, repository, sluicegate};

const PLAIN: &str = r#"require("sluicegate")"#;
const KONG: &str = r#"require("hosts").kong"#;
const APISIX: &str = r#"require("hosts").apisix"#;
/// Long enough for a busy machine.
const PATIENT: &str = "timeout_ms = 10000";

/// nginx calling `module` with these options.
fn nginx(server: &Sluicegate, module: &str, options: &str) -> Gateway {
    nginx_with(server, module, options, |text| text)
}

fn nginx_with(
    server: &Sluicegate,
    module: &str,
    options: &str,
    edit: impl FnOnce(String) -> String,
) -> Gateway {
    Gateway::nginx("nginx/lua.conf", (7401, server.address("resp").port()), |text| {
        let folders = ["integrations/lua", "crates/cli/tests/interop/lua"];
        let path =
            folders.map(|folder| format!("{}/?.lua", repository(folder).display())).join(";");
        let text = edit(text).replace("/opt/sluicegate/lua/?.lua", &path).replace(PLAIN, module);
        format!(
            "large_client_header_buffers 16 16k; {}",
            text.replace(r#"on_failure = "allow""#, options)
        )
    })
}

#[test]
#[ignore = "needs nginx with its Lua module"]
fn requests_are_limited_with_quota_headers() {
    for module in [PLAIN, KONG, APISIX] {
        let server = sluicegate(HTTP_RULES).args(["--token", "secret"]).start();
        let gateway = nginx(&server, module, &format!("{PATIENT}, token = 'secret'"));
        limits_http_requests(&gateway);
        let allowed = gateway.request("POST /orders?own", &[("Host", "shop.example")]);
        assert_eq!(allowed.header("x-ratelimit-remaining"), Some("1"));
        assert!(!format!("{allowed:?}").contains("imit: 999"), "the app's own limit is replaced");
        assert_eq!(allowed.header("ratelimit-policy"), Some(r#""orders";q=2;w=3600"#));
        let denial = gateway.request("GET /search", &[]);
        assert!(denial.body.contains(r#""rule":"address""#), "{denial:?}");
        assert_eq!(gateway.process.log(), "");
    }
}

#[test]
#[ignore = "needs nginx with its Lua module"]
fn the_plugins_name_the_consumer_route_service_and_client() {
    let rules = "rules:
      - {name: r, match: {route: checkout, service: s-1, ip: 203.0.113.7}, per: [consumer], limit: 4/h}";
    for module in [KONG, APISIX] {
        let server = sluicegate(rules).start();
        let gateway = nginx(&server, module, &format!("{PATIENT}, cost = 2"));
        let client = ("X-Real-Ip", "203.0.113.7");
        for headers in
            [&[client, ("X-Consumer", "ann")][..], &[client, ("X-Consumer", "bob")], &[client]]
        {
            assert_eq!(gateway.statuses(3, "GET /", headers), [200, 200, 429]);
        }
    }
}

#[test]
#[ignore = "needs nginx with its Lua module"]
fn tickets_are_ended_with_the_responses_outcome() {
    let rules = "rules:
      - {name: slots, match: {path: [/hold, /slot]}, algorithm: concurrency, limit: 1, hold: 1h}
      - {name: fuse, match: {path: /fail}, breaker: {error_ratio: 50%, min_calls: 3, window: 1min, open_for: 1h}}";
    for module in [PLAIN, KONG, APISIX] {
        let server = sluicegate(rules).start();
        let gateway = nginx(&server, module, PATIENT);
        let status = |request| gateway.request(request, &[]).status;
        thread::scope(|scope| {
            scope.spawn(|| assert_eq!(status("GET /hold"), 200));
            wait_until("the held request", || gateway.app.holds() == 1);
            assert_eq!(status("GET /slot"), 429);
            gateway.app.release();
        });
        wait_until("the slot to be freed", || status("GET /slot") == 200);
        assert_eq!(gateway.statuses(3, "GET /fail", &[]), [500; 3]);
        wait_until("the breaker to open", || {
            gateway.request("GET /fail", &[]).body.contains("breaker-open")
        });
    }
}

#[test]
#[ignore = "needs nginx with its Lua module"]
fn only_a_success_hands_an_attempt_back_and_only_a_fault_opens_a_breaker() {
    let rules = "rules:
      - {name: pin, match: {host: pin}, per: [path], limit: 1/day, count: errors}
      - {name: fuse, match: {host: fuse}, per: [path], breaker: {error_ratio: 50%, min_calls: 1, open_for: 1h}}";
    // A backend over HTTP/2, which answers /STATUS, /head/GRPC-CODE and /trailer/GRPC-CODE.
    let port = free_port();
    let backend = format!(
        r#"server {{
            listen 127.0.0.1:{port} http2;
            default_type application/grpc;
            location / {{
                default_type text/plain;
                content_by_lua_block {{ ngx.status = tonumber(ngx.var.uri:sub(2)) or 200 ngx.print("app") }}
            }}
            location ~ ^/head/(.*) {{ add_header grpc-status $1; return 200 ""; }}
            location ~ ^/trailer/(.*) {{ add_trailer grpc-status $1; return 200 "app"; }}
        }}"#
    );
    for module in [PLAIN, KONG, APISIX] {
        let server = sluicegate(rules).start();
        let pass = format!("grpc_pass 127.0.0.1:{port}; #");
        let gateway = nginx_with(&server, module, PATIENT, |text| {
            text.replace("proxy_pass", &pass) + &backend
        });
        for (paths, expected) in [
            (&["/200", "/head/0", "/trailer/0"][..], [true, true]),
            (&["/302", "/401", "/head/16", "/trailer/16", "/trailer/odd"], [false, true]),
            (&["/500", "/501", "/head/14", "/trailer/13"], [false, false]),
        ] {
            for path in paths {
                let is_admitted_again =
                    |host| gateway.statuses(2, &format!("GET {path}"), &[("Host", host)])[1] != 429;
                assert_eq!(["pin", "fuse"].map(is_admitted_again), expected, "{module}, {path}");
            }
        }
        assert_eq!(gateway.process.log(), "");
    }
}

#[test]
#[ignore = "needs nginx with its Lua module"]
fn a_silent_or_missing_server_gets_the_failure_policy_and_its_late_reply_is_dropped() {
    let mut server = sluicegate("rules: [{name: shut, match: {path: /shut}, limit: 0/s}]").start();
    let open = nginx(&server, PLAIN, "timeout_ms = 500");
    let closed = nginx(&server, PLAIN, "timeout_ms = 500, on_failure = 'deny'");
    let statuses = |request| [&open, &closed].map(|gateway| gateway.request(request, &[]).status);
    wait_until("denials", || statuses("GET /shut") == [429, 429]);
    server.process.freeze();
    assert_eq!(statuses("GET /shut"), [200, 503]);
    server.process.thaw();
    assert_eq!(open.request("GET /", &[]).status, 200);
    server.stop();
    assert_eq!(statuses("GET /shut"), [200, 503]);
    server.restart();
    wait_until("denials again", || statuses("GET /shut") == [429, 429]);
    assert!(open.process.log().contains("sluicegate at 127.0.0.1"));
}

#[test]
#[ignore = "needs nginx with its Lua module"]
fn a_padded_or_ambiguous_request_does_not_fail_open() {
    let server = sluicegate(HTTP_RULES).start();
    let gateway = nginx(&server, PLAIN, PATIENT);
    let status = |headers: &[(&str, &str)]| {
        gateway
            .request(
                "POST /orders",
                &[&[("Host", "shop.example")], headers, &[("X-User-Id", "ann")]].concat(),
            )
            .status
    };
    assert_eq!([status(&[]), status(&[])], [200, 200]);
    assert_eq!(status(&[("X-Pad", "x"); 900]), 429);
    assert_eq!(status(&[("X-Pad", "x".repeat(10_000).as_str()); 7]), 431);
    assert_eq!(status(&[("X-User-Id", "bob")]), 400);
}

#[test]
#[ignore = "needs nginx with its Lua module"]
fn connections_are_kept_alive_and_a_refused_token_is_logged_without_it() {
    let server = sluicegate(HTTP_RULES).args(["--token", "secret"]).start();
    let gateway = nginx(&server, PLAIN, &format!("{PATIENT}, token = 'secret'"));
    assert_eq!(gateway.statuses(20, "GET /", &[]), [200; 20]);
    // The local end of each connection to the server, open or lately closed.
    let peer = format!("0100007F:{:04X}", server.address("resp").port());
    let sockets = std::fs::read_to_string("/proc/net/tcp").unwrap();
    assert_eq!(
        sockets.lines().filter(|line| line.split_whitespace().nth(2) == Some(&peer)).count(),
        1
    );

    let refused =
        nginx(&server, PLAIN, &format!("{PATIENT}, token = 'guess', on_failure = 'deny'"));
    assert_eq!(refused.request("GET /", &[]).status, 503);
    let log = refused.process.log();
    assert!(log.contains("WRONGPASS") && !log.contains("guess"), "{log}");
}

#[test]
#[ignore = "needs nginx with its Lua module"]
fn an_internal_redirect_neither_charges_again_nor_loses_the_ticket() {
    let rules = "rules:
      - {name: all, match: {path: /fail}, limit: 3/h}
      - {name: slots, algorithm: concurrency, limit: 1, hold: 1h}";
    let server = sluicegate(rules).start();
    let page = "proxy_intercept_errors on; error_page 500 /sorry;
        header_filter_by_lua_block { collectgarbage() require('sluicegate').header_filter() } proxy_pass";
    let gateway = nginx_with(&server, PLAIN, PATIENT, |text| text.replace("proxy_pass", page));
    assert!(gateway.request("GET /fail", &[]).header("ratelimit").is_some());
    assert_eq!(gateway.statuses(3, "GET /fail", &[]), [500, 500, 429]);
}

/// APISIX 3.`minor`, where `places` is the plugin's settings in the global rules and on the route.
fn apisix(minor: u8, places: &str) -> String {
    format!(r#"require("hosts").apisix_with({minor}, function(it) return {places} end)"#)
}

#[test]
#[ignore = "needs nginx with its Lua module"]
fn apisix_charges_once_and_knows_the_consumer_wherever_the_plugin_is() {
    let rules = "rules:
      - {name: each, match: {consumer: '*'}, per: [consumer], limit: 3/h}
      - {name: slots, algorithm: concurrency, limit: 1, hold: 1h}";
    for minor in [13, 18] {
        for places in ["{}, it", "{it}", "{it, it}", "{{cost = 3}}, it"] {
            let server = sluicegate(rules).start();
            let gateway = nginx(&server, &apisix(minor, places), PATIENT);
            let statuses = |times, name| gateway.statuses(times, "GET /", &[("X-Consumer", name)]);
            assert_eq!(statuses(4, "ann"), [200, 200, 200, 429], "3.{minor}, {places}");
            assert_eq!(statuses(1, "bob"), [200]);
            assert_eq!(statuses(1, "nobody"), [401], "the built-in plugins still run");
            if !places.ends_with(", it") {
                let mocked = gateway.statuses(4, "GET /mock", &[("X-Consumer", "cat")]);
                assert_eq!(mocked, [202, 202, 202, 429], "3.{minor}, {places}");
            }
        }
    }
}

#[test]
#[ignore = "needs nginx with its Lua module"]
fn a_mistyped_option_is_refused() {
    let server = sluicegate(HTTP_RULES).start();
    for module in [KONG, APISIX] {
        let gateway = nginx(&server, module, "onfailure = 'deny'");
        assert_eq!(gateway.request("GET /", &[]).status, 500);
        wait_until("the cause", || gateway.process.log().contains(" onfailure"));
    }
}

#[test]
#[ignore = "needs nginx with its Lua module"]
fn a_grpc_call_is_refused_in_its_own_terms() {
    let server = sluicegate("rules: [{name: shut, match: {path: /shut}, limit: 0/s}]").start();
    for module in [PLAIN, KONG, APISIX] {
        let gateway = nginx(&server, module, PATIENT);
        let denial = gateway.request("POST /shut", &[("Content-Type", "application/grpc+proto")]);
        assert_eq!((denial.header("grpc-status"), denial.body.as_str()), (Some("8"), ""));
        assert_eq!(denial.header("content-type"), Some("application/grpc+proto"));
        assert!(denial.header("grpc-message").unwrap().contains(r#""rule":"shut""#));
    }
}

#[test]
#[ignore = "needs nginx with its Lua module"]
fn one_caller_never_meets_its_own_finished_request() {
    let rules = "rules: [{name: slots, algorithm: concurrency, limit: 1, hold: 1h}]";
    // The log phase comes well after the last byte, as in a worker that has lost its core.
    let content = r#"content_by_lua_block {
        if ngx.var.uri == "/empty" then ngx.status = 204 ngx.send_headers() else
            ngx.header["Content-Length"] = ngx.var.uri == "/sized" and 4 or nil
            ngx.print("app\n")
        end
        if ngx.var.uri == "/chunked" then ngx.eof() else ngx.flush() end
        ngx.sleep(0.02)
    } #"#;
    for module in [PLAIN, KONG, APISIX] {
        let server = sluicegate(rules).start();
        let gateway =
            nginx_with(&server, module, PATIENT, |text| text.replace("proxy_pass", content));
        for (path, last_line) in
            [("/sized", "app"), ("/chunked", "0"), ("/empty", ""), ("/sized", "app")]
        {
            let mut stream = TcpStream::connect(gateway.address).unwrap();
            write!(stream, "GET {path} HTTP/1.1\r\nHost: shop\r\n\r\n").unwrap();
            let mut lines = BufReader::new(stream).lines().map(Result::unwrap);
            let status = lines.next().unwrap();
            assert!(status.starts_with("HTTP/1.1 20"), "{module}, {path}: {status}");
            assert!(lines.any(|line| line == last_line));
        }
    }
}
