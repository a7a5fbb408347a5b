use std::thread;

use sluicegate_testkit::RespClient;

use crate::{ORDERS, converse, serve};

#[test]
fn a_check_gives_its_six_fields() {
    let served = serve(ORDERS);
    converse(
        &mut served.resp(),
        &[
            ("SG.CHECK 1 api order user u1", "[1 1 0 0 orders nil]"),
            ("sg.check 0 api order user u1", "[1 1 0 0 orders nil]"),
            ("Sg.Check 1 user u1 api order", "[1 0 0 0 orders nil]"),
            ("SG.CHECK 1 api order user u1", "[0 0 30000 0 orders nil]"),
            ("SG.CHECK 3 api order user u2", "[0 2 -1 0 orders nil]"),
            ("SG.CHECK 9007199254740992 api other", "[1 -1 0 0 nil nil]"),
            ("SG.CHECK 1", "[1 -1 0 0 nil nil]"),
        ],
    );
}

#[test]
fn a_bad_check_is_refused_and_charges_nothing() {
    let served = serve(ORDERS);
    let mut client = served.resp();
    for cost in ["-1", "1.5", "x", "", "+1", "9007199254740993", "99999999999999999999"] {
        let reply = client.call(&format!("SG.CHECK {cost} api order"));
        assert_eq!(reply, "-ERR cost must be a whole number from 0 to 9007199254740992");
    }
    converse(
        &mut client,
        &[
            ("SG.CHECK", "-ERR wrong number of arguments for 'sg.check' command"),
            (
                "SG.CHECK 1 api order user",
                "-ERR wrong number of arguments for 'sg.check' command: an attribute has no value",
            ),
            ("SG.CHECK 1 api order api other", "-ERR attribute \"api\" is given twice"),
            ("GE\r\nT secret", "-ERR unknown command 'GE\\r\\nT'"),
            ("SG.CHECK 1 api order", "[1 1 0 0 orders nil]"),
        ],
    );
}

#[test]
fn a_ticket_ends_once() {
    let served = serve("rules: [{name: db, algorithm: concurrency, limit: 1}]");
    let mut client = served.resp();
    let reply = client.call("SG.CHECK 1");
    let ticket = reply.strip_prefix("[1 0 0 0 db ").unwrap().trim_end_matches(']');
    assert!(client.call("SG.CHECK 1").starts_with("[0 0 "));
    assert!(client.call(&format!("SG.DONE {ticket} FINE")).starts_with("-ERR syntax error"));
    assert!(client.call(&format!("SG.DONE {ticket} OK -1")).starts_with("-ERR syntax error"));
    assert_eq!(client.call(&format!("SG.DONE {ticket} error 12.5")), "OK");
    assert!(client.call(&format!("SG.DONE {ticket}")).starts_with("-ERR the ticket is not open"));
    assert_eq!(client.call("SG.DONE nonsense"), "-ERR that is not a ticket");
    assert!(client.call("SG.CHECK 1").starts_with("[1 0 "));
}

#[test]
fn stock_clients_get_through_their_handshakes() {
    let served = serve(ORDERS);
    let mut client = served.resp();
    let id = client.call("CLIENT ID");
    let hello = |proto| {
        format!(
            "server redis version 7.0.15 proto {proto} id {id} mode standalone role master modules []"
        )
    };
    converse(
        &mut client,
        &[
            ("HELLO", &format!("[{}]", hello(2))),
            ("CONFIG GET appendonly", "[appendonly no]"),
            ("HELLO 4", "-NOPROTO unsupported protocol version"),
            ("HELLO 3 SETNAME shop", &format!("{{{}}}", hello(3))),
            ("CONFIG GET appendonly", "{appendonly no}"),
            ("CLIENT GETNAME", "shop"),
            ("CLIENT SETINFO LIB-NAME redis-py", "OK"),
            ("CLIENT MAINT_NOTIFICATIONS ON", "-ERR unknown subcommand 'MAINT_NOTIFICATIONS'"),
            ("COMMAND", "[]"),
            ("COMMAND DOCS", "{}"),
            ("SELECT 3", "OK"),
            ("PING", "PONG"),
            ("PING x", "x"),
        ],
    );
    assert!(client.call("INFO").starts_with("txt:# Server\r\n"));
    assert_eq!(client.call("RESET"), "RESET");
    assert!(client.call("INFO server").contains("\r\nloading:0\r\n"));
    assert_eq!([client.call("QUIT"), client.reply()], ["OK", "closed"]);
}

#[test]
fn inline_commands_are_split_as_redis_splits_them() {
    let served = serve(ORDERS);
    let mut client = served.resp();
    client.send(b"PING\n\r\n*0\r\n*-1\r\n  echo   \"a \\x41\\\"\"\r\necho 'it\\'s \\n'\r\nSG.CHECK 1 api order\r\n");
    let replies = [(); 4].map(|()| client.reply());
    assert_eq!(replies, ["PONG", "a A\"", "it's \\n", "[1 1 0 0 orders nil]"]);
}

#[test]
fn a_protocol_error_is_named_after_the_replies_before_it_and_closes() {
    let served = serve(ORDERS);
    for (input, cause) in [
        ("*x\r\n", "invalid multibulk length"),
        ("*1\r\n$-1\r\n", "invalid bulk length"),
        ("*1\r\n+PING\r\n", "expected '$', got '+'"),
        ("*1\r\n$2\r\nPING\r\n", "expected CRLF after a bulk string"),
        ("echo \"a\r\n", "unbalanced quotes in request"),
        ("echo \"a\"b\r\n", "unbalanced quotes in request"),
    ] {
        let mut client = served.resp();
        client.send(format!("PING\r\n{input}PING\r\n").as_bytes());
        let replies = [(); 3].map(|()| client.reply());
        assert_eq!(replies, ["PONG", &format!("-ERR Protocol error: {cause}"), "closed"]);
    }
}

#[test]
fn a_web_page_cannot_smuggle_commands_in() {
    let served = serve(ORDERS);
    let mut client = served.resp();
    client.send(b"POST / HTTP/1.1\r\nHost: localhost\r\n\r\nSG.CHECK 2 api order\r\n");
    assert_eq!(client.reply(), "closed");
    assert_eq!(served.resp().call("SG.CHECK 1 api order"), "[1 1 0 0 orders nil]");
}

#[test]
fn a_transaction_runs_at_exec_or_not_at_all() {
    let served = serve(ORDERS);
    converse(
        &mut served.resp(),
        &[
            ("EXEC", "-ERR EXEC without MULTI"),
            ("MULTI", "OK"),
            ("SG.CHECK 1 api order", "QUEUED"),
            ("DISCARD", "OK"),
            ("MULTI", "OK"),
            ("SG.CHECK 1 api order", "QUEUED"),
            ("FOO", "-ERR unknown command 'FOO'"),
            ("EXEC", "-EXECABORT Transaction discarded because of previous errors."),
            ("MULTI", "OK"),
            ("MULTI", "-ERR MULTI calls can not be nested"),
            ("SG.CHECK 1 api order", "QUEUED"),
            ("PING", "QUEUED"),
            ("EXEC", "[[1 1 0 0 orders nil] PONG]"),
            ("MULTI", "OK"),
            ("EXEC", "[]"),
        ],
    );
}

#[test]
fn a_command_may_arrive_a_byte_at_a_time() {
    let served = serve(ORDERS);
    let mut client = served.resp();
    for byte in RespClient::encode("SG.CHECK 1 api order") {
        client.send(&[byte]);
        thread::yield_now();
    }
    assert_eq!(client.reply(), "[1 1 0 0 orders nil]");
}

#[test]
fn a_pipeline_longer_than_the_sockets_hold_is_answered_in_order() {
    let served = serve(ORDERS);
    let mut client = served.resp();
    let word = |number| format!("{number:01000}");
    for number in 0..12_000 {
        client.send(&RespClient::encode(&format!("ECHO {}", word(number))));
    }
    assert!((0..12_000).all(|number| client.reply() == word(number)));
}

#[test]
fn racing_checks_do_not_overshoot() {
    let served = serve("rules: [{name: hourly, limit: 40/h}]");
    let mut clients: Vec<_> = (0..64).map(|_| served.resp()).collect();
    let checks = |client: usize| if client < 16 { 7 } else { 6 };
    for (number, client) in clients.iter_mut().enumerate() {
        client.send(&RespClient::encode("SG.CHECK 1").repeat(checks(number)));
    }
    let mut allowed = 0;
    for (number, client) in clients.iter_mut().enumerate() {
        allowed += (0..checks(number)).filter(|_| client.reply().starts_with("[1")).count();
    }
    assert_eq!(allowed, 40);
}

#[test]
fn ask_takes_and_gives_the_json_of_an_http_check() {
    let (by_resp, by_http) = (serve(ORDERS), serve(ORDERS));
    let mut client = by_resp.resp();
    let body = r#"{"attributes":{"api":"order","user":7}}"#;
    for status in [200, 200, 429] {
        let expected = by_http.http("POST /v1/check", &[], body);
        assert_eq!(expected.status, status);
        assert_eq!(client.call(&format!("SG.ASK {body}")), expected.body.trim_end());
    }
    for (body, cause) in [
        ("[]", "-ERR the body must be a JSON object"),
        (r#"{"cots":1}"#, "-ERR unknown field `cots`"),
        (r#"{"attributes":{"a":1,"a":2}}"#, r#"-ERR attribute "a" is given twice"#),
    ] {
        let reply = client.call(&format!("SG.ASK {body}"));
        assert!(reply.starts_with(cause), "{reply}");
    }
}

#[test]
fn an_abandoned_ticket_frees_its_slot_and_tells_a_breaker_nothing() {
    let served = serve(
        "rules: [{name: bank, algorithm: concurrency, limit: 1, breaker: {error_ratio: 60%, min_calls: 2}}]",
    );
    let mut client = served.resp();
    for outcome in ["ABANDON", "ABANDON", "ERROR", "ERROR"] {
        let reply = client.call("SG.CHECK 1");
        let ticket = reply.trim_end_matches(']').rsplit(' ').next().unwrap();
        assert_eq!(client.call(&format!("SG.DONE {ticket} {outcome}")), "OK", "{reply}");
    }
    assert!(client.call("SG.ASK {}").contains("breaker-open"));
}

#[test]
fn a_ticket_ends_by_an_http_or_grpc_status() {
    let served = serve(
        "rules:
          - {name: pin, per: [user], limit: 1/day, count: errors}
          - {name: bank, per: [user], breaker: {error_ratio: 50%, min_calls: 1, open_for: 1h}}",
    );
    let mut client = served.resp();
    let (ok, unstated, error) = ((true, true), (false, true), (false, false));
    let ends = [
        ("HTTP 200", ok),
        ("http 204 12.5", ok),
        ("HTTP 0", unstated),
        ("HTTP 302", unstated),
        ("HTTP 401", unstated),
        ("HTTP 501", unstated),
        ("HTTP 500", error),
        ("HTTP 503 12", error),
        ("GRPC 0", ok),
        ("GRPC 16", unstated),
        ("GRPC 14 12", error),
    ];
    for (user, (end, expected)) in ends.into_iter().enumerate() {
        let reply = client.call(&format!("SG.CHECK 1 user {user}"));
        let ticket = reply.trim_end_matches(']').rsplit(' ').next().unwrap();
        for malformed in ["HTTP", "HTTP OK", "GRPC -1", "HTTP 65736", "OK 1 2"] {
            let reply = client.call(&format!("SG.DONE {ticket} {malformed}"));
            assert!(reply.starts_with("-ERR syntax error"), "{malformed}: {reply}");
        }
        assert_eq!(client.call(&format!("SG.DONE {ticket} {end}")), "OK");
        let body = serde_json::json!({"attributes": {"user": user}});
        let explained = served.post("/v1/explain", body).json();
        let fits = |rule: usize| explained["rules"][rule]["allowed"] == true;
        assert_eq!((fits(0), fits(1)), expected, "{end}: {explained}");
    }
}
