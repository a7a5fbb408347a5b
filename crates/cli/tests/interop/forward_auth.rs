//! nginx, Caddy and Traefik asking `/v1/auth`.

use std::process::Command;

use sluicegate_testkit::Sluicegate;

use crate::support::{Gateway, HTTP_RULES, limits_http_requests, sluicegate, tool, write};

fn asks(server: &Sluicegate) -> (u16, u16) {
    (7400, server.address("http").port())
}

#[test]
#[ignore = "needs nginx"]
fn nginx_limits_requests_and_lets_them_through_while_sluicegate_is_down() {
    let mut server = sluicegate(HTTP_RULES).start();
    let gateway = Gateway::nginx("nginx/auth-request.conf", asks(&server), |text| text);
    limits_http_requests(&gateway);
    let allowed = gateway.request("POST /orders", &[("Host", "shop.example")]);
    assert_eq!(allowed.header("ratelimit-policy"), Some(r#""orders";q=2;w=3600"#));
    server.stop();
    let reply = gateway.request("GET /search", &[]);
    assert_eq!((reply.status, reply.body.as_str()), (200, "app"));
}

#[test]
#[ignore = "needs nginx"]
fn nginx_keeps_its_own_403_and_lets_nothing_through_on_a_wrong_token() {
    let server = sluicegate(HTTP_RULES).args(["--token", "secret"]).start();
    let start =
        |edit: fn(String) -> String| Gateway::nginx("nginx/auth-request.conf", asks(&server), edit);
    let status = |gateway: Gateway| gateway.request("GET /", &[]).status;
    assert_eq!(status(start(|text| text)), 401);
    assert_eq!(status(start(|text| text.replace(r#"Token """#, "Token secret"))), 200);
    assert_eq!(status(start(|text| text.replace("location / {", "location / { deny all;"))), 403);
}

#[test]
#[ignore = "needs nginx"]
fn nginx_charges_once_across_an_internal_redirect() {
    let server = sluicegate("rules: [{name: all, match: {path: /fail}, limit: 2/h}]").start();
    let gateway = Gateway::nginx("nginx/auth-request.conf", asks(&server), |text| {
        text.replace(
            "location / {",
            "location / { proxy_intercept_errors on; error_page 500 = /sorry;",
        )
    });
    let first = gateway.request("GET /fail", &[]);
    assert_eq!(
        (first.status, first.header("ratelimit-policy")),
        (200, Some(r#""all";q=2;w=3600"#))
    );
    assert_eq!(gateway.statuses(2, "GET /fail", &[]), [200, 429]);
}

#[test]
#[ignore = "needs caddy"]
fn caddy_limits_requests() {
    let mut server = sluicegate(HTTP_RULES).start();
    let gateway = Gateway::start("caddy/Caddyfile", asks(&server), |text, _, directory| {
        let mut caddy = Command::new("caddy");
        caddy.args([
            "run",
            "--config",
            write(directory, "Caddyfile", &format!("{{\nadmin off\n}}\n{text}")),
        ]);
        caddy.env("XDG_CONFIG_HOME", directory).env("XDG_DATA_HOME", directory);
        caddy
    });
    limits_http_requests(&gateway);
    server.stop();
    assert_eq!(gateway.request("GET /", &[]).status, 502);
}

#[test]
#[ignore = "needs traefik"]
fn traefik_limits_requests() {
    let mut server = sluicegate(HTTP_RULES).start();
    let gateway = Gateway::start("traefik/dynamic.yaml", asks(&server), |text, port, directory| {
        let mut traefik = tool("bin/traefik");
        traefik.args(["--global.checkNewVersion=false", "--global.sendAnonymousUsage=false"]);
        traefik.arg(format!("--entryPoints.web.address=127.0.0.1:{port}"));
        traefik.args(["--providers.file.filename", write(directory, "dynamic.yaml", &text)]);
        traefik
    });
    limits_http_requests(&gateway);
    server.stop();
    assert_eq!(gateway.request("GET /", &[]).status, 500);
}
