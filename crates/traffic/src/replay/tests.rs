use serde_json::{Value, json};

use super::*;
use crate::TimeUnit;

fn rules(list: &str) -> Rules {
    Rules::parse(&format!("rules: [{list}]")).unwrap()
}

fn in_seconds() -> ReadOptions {
    ReadOptions { time_unit: Some(TimeUnit::Seconds), ..ReadOptions::default() }
}

fn replay(list: &str, log: &str) -> ReplayReport {
    Replay::new(rules(list)).run(&[Input::bytes("log", log)], &in_seconds()).unwrap()
}

fn decisions(list: &str, logs: &[Input]) -> Vec<Value> {
    let mut out = Vec::new();
    Replay::new(rules(list)).decisions(&mut out).run(logs, &in_seconds()).unwrap();
    str::from_utf8(&out).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// `+` for each request that is admitted and `-` for each that is denied.
fn fates(list: &str, log: &str) -> String {
    let decisions = decisions(list, &[Input::bytes("log", log)]);
    decisions.iter().map(|decision| if decision["allowed"] == true { '+' } else { '-' }).collect()
}

#[test]
fn a_shuffled_access_log_is_denied_what_a_sorted_model_denies() {
    let mut random = fastrand::Rng::with_seed(3);
    let mut requests: Vec<(u64, u8)> =
        (0..3000).map(|index| (index / 5 + random.u64(..60), random.u8(..20))).collect();
    let line = |&(second, client): &(u64, u8)| {
        format!(
            "192.0.2.{client} - - [17/May/2015:10:{:02}:{:02} +0000] \"GET / HTTP/1.1\" 200 1\n",
            second / 60,
            second % 60
        )
    };
    let log: String = requests.iter().map(line).collect();
    let report = replay("{name: ip, per: [ip], algorithm: sliding-window, limit: 12/min}", &log);

    requests.sort_by_key(|&(second, _)| second);
    let mut admitted = Vec::<(u64, u8)>::new();
    for (second, client) in requests {
        if admitted.iter().filter(|&&(at, who)| who == client && at + 60 > second).count() < 12 {
            admitted.push((second, client));
        }
    }
    assert_eq!(
        (report.allowed, report.denied),
        (admitted.len() as u64, 3000 - admitted.len() as u64)
    );
}

#[test]
fn each_rule_reports_what_it_matched_and_whom_it_denied() {
    let list = "{name: user, match: {api: pay}, per: [user], limit: 1/min}, {name: trial, limit: 1/min, mode: shadow}";
    let report = replay(
        list,
        "time,api,user\n0,pay,a\n1,pay,a\n2,pay,a\n3,pay,\x1b[2J\n4,pay,\x1b[2J\n5,look,a\nsoon,pay,a\n",
    );
    let json = serde_json::to_value(&report).unwrap();
    assert_eq!(
        ["requests", "allowed", "denied", "skipped"].map(|field| &json[field]),
        [6, 3, 3, 1]
    );
    assert_eq!(
        ["matched", "denied", "keys_denied"].map(|field| &json["rules"][0][field]),
        [5, 3, 2]
    );
    let expected = r"6 requests from 1970-01-01 00:00:00 to 1970-01-01 00:00:05 UTC
3 allowed, 3 denied (50.0%), 1 line skipped

  Rule            Matched  Denied  Share  Keys denied
  user                  5       3  60.0%            2
  trial (shadow)        6       5  83.3%            1

Hit hardest
  Key        Denied  Rule
  a               2  user
  \u{1b}[2J       1  user
  (all)           5  trial
";
    assert_eq!(report.to_string(), expected);
}

#[test]
fn decisions_come_in_replay_order_with_their_lines() {
    let (list, log) = ("{name: all, limit: 2/s}", Input::bytes("a", "time,cost\n0.25,2\n0,1\n"));
    let expected = [
        json!({"line": 3, "allowed": true, "rule": "all", "limit": 2, "remaining": 1,
               "retry_after_ms": 0, "reset_ms": 500, "wait_ms": 0}),
        json!({"line": 2, "allowed": false, "reason": "limit", "rule": "all", "limit": 2, "remaining": 1,
               "retry_after_ms": 250, "reset_ms": 250, "wait_ms": 0}),
    ];
    assert_eq!(decisions(list, std::slice::from_ref(&log)), expected);
    assert_eq!(decisions(list, &[log, Input::bytes("b", "time\n9\n")])[2]["log"], "b");
}

#[test]
fn a_rule_on_an_attribute_that_the_log_lacks_is_warned_of() {
    let report =
        replay("{name: m, per: [merchant], algorithm: concurrency, limit: 1}", "time,shop\n0,a\n");
    assert_eq!(report.reading.warnings[0], "the rules use `merchant`, which no request has");
    assert!(report.reading.warnings[1].starts_with("no request has a latency"));
}

#[test]
fn a_change_of_rules_shows_who_is_newly_denied_and_admitted() {
    let log =
        Input::bytes("log", "time,user,ip\n0,a,::1\n1,a,::1\n2,a,::1\n3,b,::1\n4,c,10.0.0.1\n");
    let replay = Replay::new(rules("{name: ip, per: [ip], limit: 3/h}"))
        .against(rules("{name: user, per: [user], limit: 1/h}"));
    let changes = replay.run(&[log], &in_seconds()).unwrap().against.unwrap();
    let count = |rule: &str, key: &str, requests| {
        vec![KeyCount { rule: rule.into(), key: key.into(), requests }]
    };
    assert_eq!(changes.denied_before, 2);
    assert_eq!(changes.newly_denied.top, count("ip", "::/64", 1));
    assert_eq!(changes.newly_admitted.top, count("user", "a", 2));
}

#[test]
fn a_call_holds_its_slot_for_its_latency() {
    let list = "{name: db, algorithm: concurrency, limit: 1}";
    assert_eq!(
        fates(list, "time,latency_ms\n0,1500\n1.499,1\n1.5,0\n1.5,-\n1.5,60000\n31,1\n31.5,1\n"),
        "+-+++-+"
    );
    assert_eq!(fates(list, "time,duration\n0,2s\n1,5ms\n2,1us\n"), "+-+");
    let access = |second: u8| {
        format!(
            "::1 - - [29/Jan/2025:00:00:0{second} +0000] \"GET / HTTP/1.1\" 200 1 \"-\" \"a\" \"-\" 1.500\n"
        )
    };
    assert_eq!(fates(list, &[0, 1, 2].map(access).concat()), "+-+");

    let unclear = [Input::bytes("log", "time,latency\n0,2\n1,2\n")];
    let error = Replay::new(rules(list)).run(&unclear, &in_seconds()).unwrap_err();
    assert!(error.to_string().starts_with("log:2: the unit of `latency` (`2`) is unclear"));
    let options = ReadOptions { latency_unit: Some(TimeUnit::Seconds), ..in_seconds() };
    assert_eq!(Replay::new(rules(list)).run(&unclear, &options).unwrap().denied, 1);
}

#[test]
fn server_errors_and_slow_calls_open_a_breaker() {
    let list = "{name: bank, breaker: {slow_call: 100ms, error_ratio: 50%, min_calls: 3, window: 1s, open_for: 10s}}";
    let log = |status: u16, latency: u16| {
        let rows =
            [0.0, 0.1, 0.2, 1.0, 9.0].map(|time| format!("{time},{status},{latency}\n")).concat();
        format!("time,status,latency_ms\n{rows}11,200,1\n")
    };
    assert_eq!(fates(list, &log(503, 1)), "+++--+");
    assert_eq!(fates(list, &log(200, 300)), "+++--+");
    assert_eq!(fates(list, &log(404, 1)), "++++++");
}

#[test]
fn only_a_logged_success_hands_an_attempt_back() {
    let log = "time,status\n0,200\n1,200\n2,401\n3,500\n4,302\n5,200\n";
    assert_eq!(fates("{name: pin, limit: 3/day, count: errors}", log), "+++++-");
}

#[test]
fn slow_calls_lower_an_adaptive_limit() {
    let list = "{name: db, limit: 100/s, adaptive: {min: 10/s, max: 100/s, target_latency: 100ms}}";
    let denied = |latency: u32| {
        let rows: String =
            (0..1600).map(|index| format!("{},{latency}\n", f64::from(index) / 80.0)).collect();
        replay(list, &format!("time,latency_ms\n{rows}")).denied
    };
    assert_eq!(denied(10), 0);
    assert!(denied(900) > 800, "{}", denied(900));
}

#[test]
fn no_report_or_message_shows_a_secret() {
    let log = "time,user,token,api\n".to_owned()
        + &"0,4111111111111111,tok-abcdefgh-wxyz,4111111111111111\n".repeat(99)
        + "card 4111111111111111,,,\n";
    let report = replay("{name: r, per: [user, token], limit: 1/min}", &log);
    let analyzer = crate::Analyzer { callers: vec!["user".into(), "token".into()], suggest: true };
    let analysis = analyzer.run(&[Input::bytes("log", &log)], &in_seconds()).unwrap();
    for text in [
        serde_json::to_string(&report).unwrap(),
        serde_json::to_string(&analysis).unwrap(),
        analysis.to_html(),
    ] {
        assert!(text.contains(":1111") && text.contains(":wxyz"), "{text}");
        assert!(!text.contains("41111111") && !text.contains("abcdefgh"), "{text}");
    }
}
