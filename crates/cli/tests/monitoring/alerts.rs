//! Alerts, from traffic to the log, the status API and a webhook on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use sluicegate_testkit::proxy::Proxy;
use sluicegate_testkit::redis::{Form, Redis};
use sluicegate_testkit::{free_port, wait_for, wait_until};

use super::*;

const SECRET: &str = "T0KEN-in-the-path";
const MARKUP: &str = "<!channel> <at user_id=all>x</at> [a](b)";

struct Hook(TcpListener);

/// A request that the hook has read and not yet answered.
struct Call {
    target: String,
    body: Value,
    stream: TcpStream,
}

impl Hook {
    fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        Self(listener)
    }

    fn launch(&self, alerts: &str) -> Launch {
        let url = format!("http://{}/{SECRET}", self.0.local_addr().unwrap());
        let quick = "fire-after=0,resolve-after=1s,all=off";
        launch().args(["--alert-webhook", &url, "--alert", quick, "--alert", alerts])
    }

    fn call(&self) -> Call {
        let (stream, _) = wait_for("a call to the webhook", || self.0.accept().ok());
        stream.set_nonblocking(false).unwrap();
        let mut reader = BufReader::new(&stream);
        let lines = reader.by_ref().lines().map(Result::unwrap);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
        let body = serde_json::from_reader(reader.take(length.parse().unwrap())).unwrap();
        Call { target: head[0].clone(), body, stream }
    }
}

impl Call {
    fn answer(mut self, status: u16, reply: &str) -> Value {
        write!(self.stream, "HTTP/1.1 {status} X\r\nconnection: close\r\n\r\n{reply}").unwrap();
        self.body
    }
}

fn switch(server: &Sluicegate, mode: &str) {
    let body = json!({ "mode": mode }).to_string();
    assert_eq!(http(server.address("http"), "PUT /v1/emergency", &[], &body).status, 200);
}

fn firing(server: &Sluicegate) -> Vec<String> {
    let status = get(server, "/v1/status");
    let alerts = status["alerts"].as_array().unwrap().iter();
    alerts.map(|alert| alert["alert"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn the_alerts_on_traffic_are_on_by_default() {
    let rules =
        "rules: [{name: total, limit: 2/h, mode: shadow}, {name: user, per: [user], limit: 2/h}]";
    let server = launch().rules(rules).start();
    let _traffic = Traffic::start(&server, "greedy");
    let expected = ["denied", "rule-use", "key-use"].map(String::from);
    wait_until("three alerts", || firing(&server).ends_with(&expected));
    assert_eq!(sum(&scrape(&server), &["alerts_firing", "key-use"]), 1.0);
}

#[test]
fn an_alert_fires_and_resolves_once_and_names_its_key() {
    let hook = Hook::new();
    let mut server =
        hook.launch("key-use=on").rules("rules: [{name: user, per: [user], limit: 2/s}]").start();
    let traffic = Traffic::start(&server, MARKUP);
    let fired = &hook.call().answer(200, "")["alerts"][0];
    let told = ["alert", "status", "rule", "key"].map(|field| fired[field].as_str().unwrap());
    assert_eq!(told, ["key-use", "firing", "user", MARKUP]);

    drop(traffic);
    let resolved = &hook.call().answer(200, "")["alerts"][0];
    assert_eq!((&resolved["status"], &resolved["since"]), (&json!("resolved"), &fired["since"]));
    assert_eq!(get(&server, "/v1/status")["resolved"], json!([resolved]));
    server.process.wait_for_log("alert key-use is resolved");
    assert_eq!(server.process.log().matches("alert key-use is firing").count(), 1);
}

#[test]
fn each_chat_service_gets_its_form_with_markup_defused() {
    let forms = [
        ("slack", "/text", "&lt;!channel&gt; &lt;at user_id=all&gt;x&lt;/at&gt; [a](b)"),
        ("dingtalk", "/text/content", MARKUP),
        ("feishu", "/content/text", "＜!channel＞ ＜at user_id=all＞x＜/at＞ [a]（b)"),
    ];
    for (format, field, key) in forms {
        let hook = Hook::new();
        let signing = ["--alert-secret", "SEC"].into_iter().filter(|_| format != "slack");
        let launch = hook.launch("key-use=on").args(["--alert-format", format]).args(signing);
        let server = launch.rules("rules: [{name: user, per: [user], limit: 1/h}]").start();
        check(server.address("http"), MARKUP);
        let call = hook.call();
        let text = call.body.pointer(field).and_then(Value::as_str).unwrap();
        assert!(text.contains(&format!("[FIRING] key-use: Key \"{key}\" is at 100%")), "{text}");
        assert_eq!(call.target.contains("&sign="), format == "dingtalk");
        assert_eq!(call.body["sign"].is_string(), format == "feishu");
    }
}

#[test]
fn a_stalled_webhook_holds_up_nothing_and_is_tried_again() {
    let hook = Hook::new();
    let server = hook.launch("emergency=on").start();
    switch(&server, "deny-all");
    let stalled = hook.call();
    assert_eq!(check(server.address("http"), "a"), 429);
    switch(&server, "off");
    wait_until("the alert to resolve", || firing(&server).is_empty());

    drop(stalled);
    let status = |call: Call, code| call.answer(code, "")["alerts"][0]["status"].clone();
    assert_eq!(status(hook.call(), 200), "firing");
    assert_eq!(status(hook.call(), 500), "resolved");
    assert_eq!(status(hook.call(), 200), "resolved");
    wait_until("both to be counted", || get(&server, "/v1/status")["webhook"]["sent"] == 2);
}

#[test]
fn of_several_servers_one_tells_the_webhook_what_all_see() {
    let hook = Hook::new();
    let server = hook.launch("emergency=on").start();
    let store = format!("sluicegate://{}", server.address("resp"));
    let sidecars = [(); 2].map(|()| hook.launch("emergency=on").args(["--store", &store]).start());
    let all = || sidecars.iter().chain([&server]);
    wait_until("all to meet", || all().all(|it| sum(&scrape(it), &["sluicegate_nodes"]) == 3.0));
    for (mode, alerts, status) in [("allow-all", 1, "firing"), ("off", 0, "resolved")] {
        switch(&server, mode);
        assert_eq!(hook.call().answer(200, "")["alerts"][0]["status"], status);
        wait_until("all to see it", || all().all(|it| firing(it).len() == alerts));
    }
}

#[test]
fn the_webhooks_address_is_shown_nowhere() {
    let url = format!("http://127.0.0.1:{}/{SECRET}?key={SECRET}", free_port());
    let mut server = launch().env("SLUICEGATE_ALERT_WEBHOOK", &url).start();
    switch(&server, "allow-all");
    server.process.wait_for_log("the alert webhook failed");
    let run = |arguments: &[&str]| {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_sluicegate"));
        command.args(arguments).env("SLUICEGATE_ALERT_WEBHOOK", format!("ftp:{SECRET}"));
        format!("{:?}", command.current_dir(server.directory()).output().unwrap())
    };
    let refusal = run(&["serve", "--ephemeral"]);
    assert!(refusal.contains("--alert-webhook must be"), "{refusal}");
    let status = get(&server, "/v1/status").to_string();
    for shown in [server.process.log(), scrape(&server), status, run(&["serve", "--help"]), refusal]
    {
        assert!(!shown.contains(SECRET), "{shown}");
    }
}

#[test]
fn a_lost_store_and_rejected_rules_raise_alerts() {
    let mut store = launch().start();
    let address = format!("sluicegate://{}", store.address("resp"));
    let arguments = ["--store", &address, "--alert", "resolve-after=1s,latency=off"];
    let server = launch().rules("rules: [{name: all, limit: 900/s}]").args(arguments).start();
    let _traffic = Traffic::start(&server, "a");
    store.process.kill();
    std::fs::write(server.rules_file(), "rules: [{name: all, limit: lots}]").unwrap();
    wait_until("both alerts", || firing(&server) == ["degraded", "rules-rejected"]);
    let metrics = scrape(&server);
    assert_eq!(sum(&metrics, &["sluicegate_degraded "]) + sum(&metrics, &["rules_rejected "]), 2.0);
    assert!(sum(&metrics, &["store_errors_total"]) > 0.0);

    store.restart();
    std::fs::write(server.rules_file(), "rules: [{name: all, limit: 800/s}]").unwrap();
    wait_until("both to resolve", || firing(&server).is_empty());
}

#[test]
fn a_slow_store_raises_an_alert() {
    let store = launch().start();
    let proxy = Proxy::to(store.address("resp").port());
    let address = format!("sluicegate://{}", proxy.address());
    let server = launch().args(["--store", &address, "--alert", "fire-after=0"]).start();
    proxy.delay(Duration::from_millis(120));
    wait_until("the alert", || firing(&server).contains(&"store-latency".into()));
}

#[test]
fn a_full_memory_store_raises_an_alert() {
    let server = launch()
        .rules("rules: [{name: user, per: [user], limit: 9/h}]")
        .args(["--max-keys", "10"])
        .start();
    (0..100).for_each(|user| _ = check(server.address("http"), &user.to_string()));
    wait_until("the alert", || firing(&server).contains(&"memory-full".into()));
    assert!(sum(&scrape(&server), &["overflow_charges_total"]) > 0.0);
}

#[test]
#[ignore = "needs redis-server"]
fn a_redis_that_is_flushed_or_full_raises_an_alert() {
    let redis = Redis::start(Form::Standalone);
    let rules = "rules: [{name: user, per: [user], limit: 9/h}]";
    let server = launch().rules(rules).args(["--store", &redis.url()]).start();
    wait_until("some heartbeats", || {
        sum(&scrape(&server), &["store_duration_seconds_count"]) > 3.0
    });
    redis.servers()[0].order(&["FLUSHALL"]);
    wait_until("the loss", || firing(&server).contains(&"store-data-lost".into()));
    redis.servers()[0].order(&["CONFIG", "SET", "maxmemory", "1"]);
    wait_until("it to be full", || firing(&server).contains(&"store-full".into()));
}
