use std::io::Write;
use std::net::TcpStream;

use sluicegate::{Limiter, Rules};
use sluicegate_server::{Config, FrontEnd, Server, Token};
use sluicegate_testkit::HttpReply;

use crate::{ORDERS, Served, assert_fails, converse, serve, serve_with};

/// Every request that reads or changes rules or keys.
const ADMIN: [&str; 12] = [
    "GET /v1/rules",
    "PUT /v1/rules",
    "GET /v1/rules/history",
    "POST /v1/rules/rollback",
    "GET /v1/emergency",
    "PUT /v1/emergency",
    "POST /v1/keys/inspect",
    "POST /v1/keys/reset",
    "POST /v1/keys/limit",
    "POST /v1/keys/unlimit",
    "POST /v1/explain",
    "GET /v1/status",
];

fn token(text: &str) -> Option<Token> {
    Some(text.parse().unwrap())
}

fn with_tokens() -> Served {
    serve_with(ORDERS, |config| {
        (config.token, config.admin_token) = (token("check"), token("admin"))
    })
}

fn status(served: &Served, request: &str, token: &str) -> u16 {
    served.http(request, &[("Authorization", &format!("bearer {token}"))], "{}").status
}

#[test]
fn each_token_opens_its_own_paths() {
    let served = with_tokens();
    let by_token =
        |request| ["", "chec", "check", "admin"].map(|token| status(&served, request, token));
    assert_eq!(by_token("GET /readyz"), [200; 4]);
    assert_eq!(by_token("POST /v1/check"), [401, 401, 200, 200]);
    assert_eq!(by_token("POST /v1/done"), [401, 401, 400, 400]);
    assert_eq!(by_token("GET /metrics")[..2], [401, 401]);
    for request in ADMIN {
        let statuses = by_token(request);
        assert_eq!(statuses[..3], [401, 401, 403], "{request}");
        assert!(![401, 403].contains(&statuses[3]), "{request}");
    }
}

#[test]
fn resp_needs_auth_first() {
    let served = with_tokens();
    let no_auth = "-NOAUTH Authentication required.";
    converse(
        &mut served.resp(),
        &[
            ("SG.CHECK 1", no_auth),
            ("CL.THROTTLE key 1 1 1", no_auth),
            ("SG.STORE x", no_auth),
            ("HELLO 3", no_auth),
            ("AUTH wrong", "-WRONGPASS invalid username-password pair or user is disabled."),
            ("AUTH default check", "OK"),
            ("SG.CHECK 1", "[1 -1 0 0 nil nil]"),
            ("RESET", "RESET"),
            ("PING", no_auth),
        ],
    );
    let mut client = served.resp();
    assert!(client.call("HELLO 3 AUTH default admin").contains("proto 3"));
    assert_eq!(client.call("PING"), "PONG");
}

#[test]
fn without_an_admin_token_only_an_open_server_on_loopback_can_be_changed() {
    let for_checks = serve_with(ORDERS, |config| config.token = token("check"));
    let for_other_hosts = serve_with(ORDERS, |config| {
        config.listeners = vec![(FrontEnd::Http, "0.0.0.0:0".parse().unwrap())];
        config.allow = vec!["127.0.0.1/32".parse().unwrap()];
    });
    for served in [for_checks, for_other_hosts] {
        assert_eq!(status(&served, "POST /v1/check", "check"), 200);
        assert_eq!(ADMIN.map(|request| status(&served, request, "check")), [403; ADMIN.len()]);
    }
}

#[test]
fn a_web_page_can_neither_read_nor_change_anything() {
    let served = serve(ORDERS);
    for request in ADMIN.into_iter().chain(["POST /v1/check", "POST /v1/done", "GET /metrics"]) {
        for origin in ["https://evil.example", "null", "http://127.0.0.1:1"] {
            assert_fails(&served.http(request, &[("Origin", origin)], "{}"), 403, "Origin");
        }
        for host in ["evil.example:7400", "localhost.evil.example", "127.0.0.1.evil.example"] {
            let headers = [("Host", host), ("Origin", &format!("http://{host}"))];
            assert_fails(&served.http(request, &headers, "{}"), 403, "Host");
        }
    }
    for host in ["localhost:7400", "[::1]:7400", "127.0.0.1"] {
        let headers = [("Host", host), ("Origin", &format!("http://{host}"))];
        assert_eq!(served.http("GET /v1/rules", &headers, "").status, 200);
    }
}

#[test]
fn a_proxy_lends_nobody_the_admin_rights_of_loopback() {
    let (open, guarded) = (serve(ORDERS), with_tokens());
    for header in ["Forwarded", "X-Forwarded-For", "X-Real-IP", "Via"] {
        let forwarded = (header, "203.0.113.7");
        for request in ADMIN {
            assert_fails(&open.http(request, &[forwarded], "{}"), 403, header);
        }
        assert_eq!(open.http("POST /v1/check", &[forwarded], "{}").status, 200);
        let headers = [forwarded, ("Authorization", "Bearer admin")];
        assert_eq!(guarded.http("GET /v1/rules", &headers, "").status, 200);
    }
    for (request, status) in
        [("GET /v1/rules", 403), ("GET /v1/status", 403), ("GET /v1/auth", 200)]
    {
        let mut stream = TcpStream::connect(open.address(FrontEnd::Http)).unwrap();
        write!(stream, "{request} HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n").unwrap();
        assert_eq!(HttpReply::read(stream).status, status, "{request}");
    }
}

#[test]
fn a_peer_outside_the_allow_list_is_turned_away() {
    let served = serve_with(ORDERS, |config| config.allow = vec!["10.0.0.0/8".parse().unwrap()]);
    assert_fails(&served.order("u1"), 403, "127.0.0.1 is not in --allow");
    let mut client = served.resp();
    assert_eq!([client.reply(), client.reply()], ["-ERR 127.0.0.1 is not in --allow", "closed"]);
}

#[test]
fn an_unprotected_listener_for_other_hosts_does_not_start() {
    let refusal = |front_end, token, admin_token| {
        let mut config = Config::default().listen(front_end, "0.0.0.0:0".parse().unwrap());
        (config.token, config.admin_token) = (token, admin_token);
        Server::start(Limiter::new(Rules::default()), config).err().unwrap().to_string()
    };
    for front_end in [FrontEnd::Http, FrontEnd::Resp, FrontEnd::Grpc] {
        assert!(refusal(front_end, None, token("admin")).contains("set --token"));
    }
    assert!(refusal(FrontEnd::Sentinel, token("check"), None).contains("--allow"));
    assert!(refusal(FrontEnd::Http, token("same"), token("same")).contains("are the same"));
    assert!("".parse::<Token>().is_err());
}
