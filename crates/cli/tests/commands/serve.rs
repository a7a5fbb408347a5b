use std::fs;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use sluicegate_testkit::{Process, RespClient, free_port, wait_until};

use crate::{BINARY, ORDERS, Ran, ask, launch, refusal, resp, run};

#[test]
fn every_flag_is_also_an_environment_variable_and_is_documented() {
    let help = run(&std::env::temp_dir(), "serve --help").out;
    let flags: Vec<_> =
        help.lines().filter_map(|line| line.strip_prefix("      --")?.split(' ').next()).collect();
    assert!(flags.len() > 30, "{help}");
    let manual = include_str!("../../../../docs/operations.md");
    for flag in flags {
        let variable = format!("[env: SLUICEGATE_{}", flag.to_uppercase().replace('-', "_"));
        assert!(
            help.contains(&format!("{variable}=")) || help.contains(&format!("{variable}]")),
            "--{flag}"
        );
        assert!(manual.contains(&format!("`--{flag}")), "--{flag} is not in docs/operations.md");
    }
    let server = launch().env("SLUICEGATE_EPHEMERAL", "1").start();
    assert_eq!(fs::read_dir(server.directory()).unwrap().count(), 0);
}

#[test]
fn it_says_why_it_cannot_start() {
    let server = launch().rules(ORDERS).start();
    fs::write(server.directory().join("bad.yaml"), "rules:\n  - nme: a\n").unwrap();
    let taken = server.address("http");
    for (flags, causes) in [
        ("--http 127.0.0.1:0", &["in use by another", "--data-dir", "--ephemeral"][..]),
        (
            "--http 127.0.0.1:0 --data-dir rules.yaml/data",
            &["rules.yaml/data", "--data-dir", "--ephemeral"],
        ),
        ("--http 127.0.0.1:0 --ephemeral --rules bad.yaml", &["bad.yaml", "line 2"]),
        ("--http 0.0.0.0:0", &["open to other hosts", "--token", "--allow"]),
        ("--http 7400", &["not an address"]),
        ("--http off", &["every listener is off"]),
        ("--http 127.0.0.1:0 --token=", &["--token"]),
        (&format!("--ephemeral --http {taken}"), &["cannot listen for http", "in use"]),
    ] {
        let said = refusal(server.directory(), flags);
        assert!(causes.iter().all(|cause| said.contains(cause)), "{flags}: {said}");
    }
}

#[test]
fn secrets_come_from_files_or_the_environment_and_are_never_shown() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "\u{feff}hush-admin\r\n").unwrap();
    let launch =
        launch().rules(ORDERS).env("SLUICEGATE_TOKEN", "hush-check").args(["--log", "debug"]);
    let mut server = launch.args(["--admin-token-file".as_ref(), file.path()]).start();
    ask(&server, "check").fails("this needs the token");
    ask(&server, "check --token hush-wrong").fails("the token is wrong");
    ask(&server, "check --token hush-check").says(0, "allowed");
    ask(&server, "emergency off --token hush-check").fails("admin token");
    ask(&server, "emergency deny-all --admin-token hush-admin").says(0, "deny-all");
    assert!(resp(&server).call("AUTH hush-wrong").starts_with("-WRONGPASS"));
    server.stop();

    let mut help = Command::new(BINARY);
    for secret in ["TOKEN", "ADMIN_TOKEN", "STORE", "STORE_TOKEN", "RULES", "RULES_SECRET"] {
        help.env(format!("SLUICEGATE_{secret}"), "hush");
    }
    let help = Ran::of(help.args(["serve", "--help"])).out;
    let invalid = refusal(server.directory(), "--http 127.0.0.1:0 --token hush\u{e9}");
    for shown in [server.process.log(), help, invalid] {
        assert!(!shown.contains("hush"), "{shown}");
    }
}

#[test]
fn sighup_reads_the_tokens_again_and_the_audit_log_names_them() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let write = |token: &str| {
        let entry = format!("{{ name: on-call, token: {token}, roles: [admin] }}");
        fs::write(&file, format!("\u{feff}tokens:\r\n  - {entry}\r\n")).unwrap();
    };
    write("hush-1");
    let mut server = launch().args(["--tokens-file".as_ref(), file.path()]).start();
    write("hush-2");
    let pid = Pid::from_raw(server.process.id().cast_signed()).unwrap();
    kill_process(pid, Signal::HUP).unwrap();
    server.process.wait_for_log("read the token files again");
    ask(&server, "emergency --token hush-1").fails("the token is wrong");
    ask(&server, "emergency deny-all --token hush-2").says(0, "deny-all");
    server.stop();
    let audit = fs::read_to_string(server.directory().join("sluicegate-data/audit.log")).unwrap();
    assert!(audit.contains("on-call at 127.0.0.1") && !audit.contains("ops"), "{audit}");
    assert!(!server.process.log().contains("hush"));
}

#[test]
fn a_sidecar_follows_the_rotation_of_its_store_token() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "old").unwrap();
    let mut server = launch().rules(ORDERS).args(["--token-file".as_ref(), file.path()]).start();
    let url = format!("sluicegate://{}", server.address("resp"));
    let sidecar = launch().args(["--store", &url, "--store-timeout", "10s"]);
    let sidecar = sidecar.args(["--store-token-file".as_ref(), file.path()]).start();
    wait_until("the rules", || ask(&sidecar, "check --cost 0").out.contains("orders"));

    fs::write(&file, "new").unwrap();
    server.process.wait_for_log("read the token files again");
    ask(&server, "check user=u1 --token new").says(0, "1 of 2 left");
    wait_until("the server's usage", || {
        ask(&sidecar, "check user=u1 --cost 0").out == "allowed by orders: 1 of 2 left\n"
    });
}

#[test]
fn a_sidecar_on_a_unix_socket_shares_the_token_servers_limit() {
    let server = launch().rules(ORDERS).start();
    let flags = format!(
        "serve --ephemeral --resp off --http unix:gate --store-timeout 10s --store sluicegate://{}",
        server.address("resp")
    );
    let mut sidecar = Process::spawn(&mut crate::command(server.directory(), &flags));
    sidecar.wait_for_log(" is serving");
    let check = |cost: u8| {
        run(server.directory(), &format!("check user=u1 --cost {cost} --server unix:gate"))
    };
    wait_until("the rules", || check(0).out.contains("orders"));
    ask(&server, "check user=u1").says(0, "1 of 2 left");
    check(1).says(0, "0 of 2 left");
    ask(&server, "check user=u1").says(1, "denied");
}

#[test]
fn a_pipeline_that_waits_for_a_store_keeps_its_order() {
    let store = launch().rules("rules: [{name: all, match: {api: pay}, limit: 600/month}]").start();
    let url = format!("sluicegate://{}", store.address("resp"));
    let sidecar = launch().args(["--store", &url, "--store-timeout", "10s", "--no-leases"]).start();
    let mut client = resp(&sidecar);
    wait_until("the rules", || client.call("SG.CHECK 0 api pay").contains("all"));
    let pair = ["SG.CHECK 1 api pay", "PING"].map(RespClient::encode).concat();
    client.send(&[&pair.repeat(300)[..], b"MULTI\r\n", &pair.repeat(300), b"EXEC\r\n"].concat());
    let expected =
        |left: std::ops::Range<u32>| left.rev().map(|left| format!("[1 {left} 0 0 all nil] PONG"));
    for expected in expected(300..600) {
        assert_eq!(format!("{} {}", client.reply(), client.reply()), expected);
    }
    assert_eq!(client.reply(), "OK");
    assert!((0..600).all(|_| client.reply() == "QUEUED"));
    assert_eq!(client.reply(), format!("[{}]", expected(0..300).collect::<Vec<_>>().join(" ")));
}

#[test]
fn running_out_of_descriptors_harms_no_connected_client() {
    let port = free_port();
    let serve = format!(
        "serve --ephemeral --http off --resp 127.0.0.1:{port} --threads 1 --max-connections 1000"
    );
    let script = format!("ulimit -n 48 && exec \"$0\" {serve}");
    let mut server = Process::spawn(Command::new("sh").args(["-c", &script, BINARY]));
    server.wait_for_log(" is serving");
    let connect = || {
        let mut client = RespClient::connect(([127, 0, 0, 1], port).into());
        (client.call("PING"), client)
    };
    let mut clients: Vec<_> = (0..48).map(|_| connect()).collect();
    assert_eq!(clients[47].0, "-ERR out of file descriptors");
    assert_eq!(clients[0].1.call("SG.CHECK 1"), "[1 -1 0 0 nil nil]");
    drop(clients);
    wait_until("room for a client", || connect().0 == "PONG");
}

#[test]
fn traffic_is_recorded_without_any_rules() {
    let mut server = launch().args(["--record", "record"]).start();
    assert!(server.process.log().contains("no rules are in force"));
    resp(&server).call("SG.CHECK 1 api pay user u1");
    let headers = [("X-Forwarded-For", "203.0.113.7"), ("X-Forwarded-Uri", "/")];
    sluicegate_testkit::http(server.address("http"), "GET /v1/auth", &headers, "");
    server.stop();
    run(server.directory(), "analyze record").says(0, "pay").says(0, "203.0.113.7");
}
