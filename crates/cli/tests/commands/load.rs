//! `sluicegate load` against a real server.

use serde_json::Value;

use super::*;

const RULES: &str = "
attributes: { user: { header: user } }
rules:
  - { name: user, match: { user: '*' }, per: [user], limit: 5/day }
  - { name: flow, match: { flow_id: 7 }, limit: 15/day }
  - { name: parameter, match: { param_flow_id: 8 }, per: [param], limit: 5/day }
";

fn load(server: &Sluicegate, arguments: &str) -> (i32, Value) {
    let ran =
        run(server.directory(), &format!("load --json --duration 500ms --timeout 20s {arguments}"));
    (ran.code, serde_json::from_str(&ran.out).unwrap_or_else(|_| panic!("{ran:?}")))
}

fn totals(report: &Value) -> [u64; 4] {
    ["offered", "admitted", "denied", "errors"]
        .map(|count| report["total"][count].as_u64().unwrap())
}

#[test]
fn every_protocol_offers_its_rate_and_counts_the_answers() {
    let server =
        launch().rules(RULES).listen("grpc").listen("sentinel").args(["--token", "secret"]).start();
    for (scheme, front_end, attributes) in [
        ("http", "http", "user=a{key}"),
        ("auth", "http", "user=b{key}"),
        ("resp", "resp", "user=c{key}"),
        ("grpc", "grpc", "domain=shop user=d{key}"),
        ("sentinel", "sentinel", "flow_id=7"),
        ("sentinel", "sentinel", "param_flow_id=8 param=e{key}"),
    ] {
        let target = format!("--target {scheme}://{}", server.address(front_end));
        let (code, report) = load(
            &server,
            &format!("{attributes} {target} --token secret --rate 400 --keys uniform:3 --depth 4"),
        );
        assert_eq!((code, totals(&report)), (0, [200, 15, 185, 0]), "{scheme}: {report}");
    }
}

#[test]
fn targets_share_the_load_by_weight() {
    let server = launch().rules(RULES).start();
    let targets = format!("resp://{}=3,http://{}", server.address("resp"), server.address("http"));
    let (_, report) = load(&server, &format!("--target {targets} --rate 2000"));
    let offered = report["targets"][0][1]["offered"].as_u64().unwrap();
    assert!((700..800).contains(&offered), "{report}");
}

#[test]
fn a_stall_counts_against_every_request_that_fell_due_in_it() {
    let mut server = launch().rules(RULES).start();
    let arguments = format!(
        "load --json --duration 1s --timeout 20s --rate 200 --connections 1 --target resp://{}",
        server.address("resp")
    );
    server.process.freeze();
    let directory = server.directory().to_owned();
    let ran = std::thread::scope(|scope| {
        let running = scope.spawn(|| run(&directory, &arguments));
        std::thread::sleep(std::time::Duration::from_secs(3));
        server.process.thaw();
        running.join().unwrap()
    });
    // A generator that waited for each answer would have seen one slow request, and a quick median.
    let report: Value = serde_json::from_str(&ran.out).unwrap();
    assert!(
        totals(&report)[0] == 200 && report["latency"]["p50_ms"].as_f64().unwrap() > 500.0,
        "{report}"
    );
}

#[test]
fn a_broken_bound_fails_the_test_and_is_named() {
    let server = launch().rules(RULES).start();
    let target = format!("--target resp://{}", server.address("resp"));
    let (code, report) = load(
        &server,
        &format!("{target} --rate 1000 --limit 1 --burst 1 --min-admitted 2000 --html report.html"),
    );
    assert_eq!((code, report["broken"].as_array().unwrap().len()), (1, 2), "{report}");
    let page = std::fs::read_to_string(server.directory().join("report.html")).unwrap();
    assert!(page.contains("tokens over the limit in seconds 1 to 1"));

    let (code, report) =
        load(&server, &format!("{target} --rate 10 --limit 100 --html report.html"));
    assert_eq!((code, &report["burst"]), (0, &100.0.into()), "{report}");
    let page = std::fs::read_to_string(server.directory().join("report.html")).unwrap();
    assert!(page.contains("<h2>Passed</h2>") && page.contains(report["started"].as_str().unwrap()));

    std::fs::write(server.directory().join("notes.html"), "mine").unwrap();
    run(server.directory(), &format!("load {target} --html notes.html")).fails("would overwrite");
}

#[test]
fn a_run_with_no_decision_fails_and_says_why() {
    let server = launch().rules(RULES).args(["--token", "secret"]).start();
    let arguments = format!("load --duration 200ms --target http://{}", server.address("http"));
    run(server.directory(), &arguments).says(1, "HTTP 401").says(1, "no request got a decision");
    let nobody = format!("load --target resp://127.0.0.1:{}", sluicegate_testkit::free_port());
    run(server.directory(), &nobody).fails("refused");
}
