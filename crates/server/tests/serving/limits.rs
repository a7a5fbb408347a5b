//! What a client can grow, or be slow about.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use serde_json::{Map, json};
use sluicegate_server::FrontEnd;
use sluicegate_testkit::{HttpReply, PATIENCE, RespClient, http, wait_until};

use crate::{ORDERS, Served, assert_fails, serve, serve_with};

fn impatient() -> Served {
    serve_with(ORDERS, |config| config.client_timeout = Duration::from_millis(100))
}

fn open(served: &Served, front_end: FrontEnd, bytes: &str) -> TcpStream {
    let mut stream = TcpStream::connect(served.address(front_end)).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.set_write_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(bytes.as_bytes()).unwrap();
    stream
}

#[test]
fn attributes_are_limited_alike_on_both_protocols() {
    let served = serve(ORDERS);
    let many = |count| (0..count).map(|number| (format!("a{number}"), "x".to_owned())).collect();
    let one = |name, value| vec![("n".repeat(name), "v".repeat(value))];
    let cases: [(Vec<_>, _); 6] = [
        (many(64), None),
        (many(65), Some("at most 64 attributes")),
        (one(256, 16_384), None),
        (one(257, 1), Some("1 to 256 bytes")),
        (one(0, 1), Some("1 to 256 bytes")),
        (one(1, 16_385), Some("longer than 16384 bytes")),
    ];
    for (attributes, cause) in cases {
        let words: String =
            attributes.iter().flat_map(|(name, value)| [" ", name, " ", value]).collect();
        let by_resp = served.resp().call(&format!("SG.CHECK 1{words}"));
        let attributes: Map<_, _> =
            attributes.into_iter().map(|(name, value)| (name, value.into())).collect();
        let by_http = served.post("/v1/check", json!({"attributes": attributes}));
        match cause {
            None => assert_eq!((by_http.status, &by_resp[..2]), (200, "[1")),
            Some(cause) => {
                assert_fails(&by_http, 400, cause);
                assert!(by_resp.contains(cause), "{by_resp}");
            }
        }
    }
}

#[test]
fn an_oversized_command_is_refused_from_its_header() {
    let open = serve(ORDERS);
    let locked = serve_with(ORDERS, |config| config.token = Some("secret".parse().unwrap()));
    for (served, input, cause) in [
        (&open, "*2147483647\r\n", "at most 1024 words"),
        (&open, "*2\r\n$4\r\nECHO\r\n$2097152\r\n", "at most 2097152 bytes"),
        (&open, "*2\r\n$8\r\nSG.STORE\r\n$67108864\r\n", "at most 67108864 bytes"),
        (&open, "*1\r\n$99999999999999999999", "invalid bulk length"),
        (&open, &"x".repeat(65_536), "too big inline request"),
        (&locked, "*2\r\n$8\r\nSG.STORE\r\n$16384\r\n", "at most 16384 bytes"),
    ] {
        let mut client = served.resp();
        client.send(input.as_bytes());
        let reply = client.reply();
        assert!(reply.starts_with("-ERR Protocol error") && reply.contains(cause), "{reply}");
        assert_eq!(client.reply(), "closed");
    }
}

#[test]
fn an_oversized_transaction_is_discarded() {
    let served = serve(ORDERS);
    let mut client = served.resp();
    let command = format!("ECHO {}", "x".repeat(1 << 20));
    assert_eq!(client.call("MULTI"), "OK");
    assert!((0..15).all(|_| client.call(&command) == "QUEUED"));
    assert_eq!(client.call(&command), "-ERR a transaction may hold at most 16777216 bytes");
    assert!(client.call("EXEC").starts_with("-EXECABORT"));
}

#[test]
fn an_oversized_http_request_is_refused() {
    let served = serve(ORDERS);
    let reply = |request: &str| HttpReply::read(open(&served, FrontEnd::Http, request));
    let declared = reply("POST /v1/check HTTP/1.1\r\nContent-Length: 99999999999\r\n\r\n");
    assert_fails(&declared, 413, "longer than 2097152 bytes");
    let chunk = " ".repeat(0x200001);
    let chunked = reply(&format!(
        "POST /v1/check HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n300000\r\n{chunk}"
    ));
    assert_fails(&chunked, 413, "longer than 2097152 bytes");
    assert_eq!(served.http("GET /v1/auth", &[("A", "b"); 1000], "").status, 200);
    assert_eq!(served.http("GET /v1/auth", &[("A", "b"); 1025], "").status, 431);
    assert_eq!(served.http("GET /v1/auth", &[("A", &"b".repeat(1 << 20))], "").status, 431);
}

#[test]
fn a_connection_too_many_is_told_so_while_the_others_and_the_probes_go_on() {
    let served = serve_with(ORDERS, |config| config.max_connections = 2);
    let [mut first, mut second] = [served.resp(), served.resp()];
    assert_eq!([first.call("PING"), second.call("PING")], ["PONG"; 2]);
    assert!(served.resp().reply().starts_with("-ERR max number of clients reached"));
    assert_fails(&served.order("u1"), 503, "--max-connections");
    assert_eq!(http(served.address(FrontEnd::Status), "GET /readyz", &[], "").status, 200);
    for request in ["GET /healthz", "GET /readyz", "GET /metrics", "GET /v1/emergency"] {
        assert_eq!(served.http(request, &[], "").status, 200, "{request}");
    }
    let mut silent = open(&served, FrontEnd::Http, "");
    assert_eq!(silent.read(&mut [0]).unwrap(), 0, "the reserve cannot be held");
    assert_eq!(first.call("PING"), "PONG");
    drop(second);
    wait_until("a free place", || served.order("u1").status == 200);
}

#[test]
fn a_stalled_request_is_dropped_but_an_idle_redis_client_is_not() {
    let served = impatient();
    let (mut idle, mut stalled) = (served.resp(), served.resp());
    stalled.send(b"*2\r\n$4\r\nEC");
    let in_body =
        open(&served, FrontEnd::Http, "POST /v1/check HTTP/1.1\r\nContent-Length: 9\r\n\r\n{");
    let mut in_head = open(&served, FrontEnd::Http, "POST /v1/check HTTP/1.1\r\nCont");
    assert_eq!(
        [stalled.reply(), stalled.reply()],
        ["-ERR timed out waiting for the rest of a command", "closed"]
    );
    assert_fails(&HttpReply::read(in_body), 408, "timed out");
    assert_eq!(in_head.read(&mut [0]).unwrap(), 0);
    assert_eq!(idle.call("PING"), "PONG");
}

#[test]
fn a_reply_that_is_held_outlasts_the_idle_time() {
    let rules = "rules: [{name: queue, algorithm: leaky-bucket, limit: 1/s, max_wait: 1s}]";
    let served = serve_with(rules, |config| config.client_timeout = Duration::from_millis(150));
    assert!(served.limiter.check(&[("api", "pay")]).is_allowed());
    assert_eq!(served.http("GET /v1/auth", &[], "").status, 200);
}

#[test]
fn a_client_that_never_authenticates_is_dropped() {
    let served = serve_with(ORDERS, |config| {
        config.client_timeout = Duration::from_millis(100);
        config.token = Some("secret".parse().unwrap());
    });
    assert_eq!(served.resp().reply(), "-ERR timed out waiting for AUTH");
}

#[test]
fn a_client_that_never_reads_is_dropped() {
    let served = serve_with(ORDERS, |config| config.client_timeout = Duration::from_millis(500));
    let mut stream = open(&served, FrontEnd::Resp, "");
    let command = RespClient::encode(&format!("ECHO {}", "x".repeat(1 << 20)));
    let failure = (0..200).find_map(|_| stream.write_all(&command).err()).unwrap();
    assert!(
        matches!(failure.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset),
        "{failure}"
    );
}
