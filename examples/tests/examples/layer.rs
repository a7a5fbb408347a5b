//! The tower layer under axum and hyper.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::http::{Response, StatusCode};
use axum::routing::get;
use futures_util::{future, stream};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use sluicegate::Limiter;
use sluicegate::denials::Query;
use sluicegate::tower::{Known, RateLimitLayer};
use sluicegate_examples::axum_layer;
use tower::{Layer, ServiceBuilder, ServiceExt, service_fn};

use crate::support::*;

/// A slot, and a breaker that four calls open if half of them fail.
const GUARDED: &str = "rules: [{name: db, algorithm: concurrency, limit: 1, hold: 1h, \
    breaker: {error_ratio: 50%, min_calls: 4, window: 1h}}]";

async fn panics() {
    std::panic::resume_unwind(Box::new(()))
}

fn app(layer: RateLimitLayer) -> Router {
    let endless = async || Body::from_stream(stream::pending::<io::Result<Bytes>>());
    let broken = async || Body::from_stream(stream::iter([Err::<Bytes, _>(io::Error::other("x"))]));
    Router::new()
        .route("/", get("served"))
        .route("/fails", get(StatusCode::BAD_GATEWAY))
        .route("/panics", get(panics))
        .route("/hangs", get(future::pending::<()>))
        .route("/endless", get(endless))
        .route("/broken", get(broken))
        .layer(layer)
}

async fn served(rules: &str) -> (SocketAddr, Limiter) {
    let limiter = limiter(rules);
    (serve(app(axum_layer(limiter.clone()))).await, limiter)
}

#[tokio::test]
async fn a_denial_is_logged_with_the_trace_of_its_request() {
    const PARENT: &str = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";
    let (server, limiter) = served("rules: [{name: closed, limit: 0/s}]").await;
    assert_eq!(send(server, "GET /", &[("traceparent", PARENT)]).await.status(), 429);
    let found = limiter.denials().search(&Query::default().trace_id(&PARENT[3..35]));
    assert_eq!(found.iter().map(|it| it.rule.as_deref()).collect::<Vec<_>>(), [Some("closed")]);
}

#[tokio::test]
async fn a_denial_is_429_with_the_decision_and_both_carry_the_quota() {
    let (server, _) = served("rules: [{name: all, limit: 1/day}]").await;
    let allowed = send(server, "GET /", &[]).await;
    assert_eq!((allowed.status().as_u16(), allowed.body().as_str()), (200, "served"));
    assert_eq!(allowed.headers()["ratelimit"], r#""all";r=0;t=86400"#);
    assert_eq!(allowed.headers()["ratelimit-policy"], r#""all";q=1;w=86400"#);
    assert_eq!(allowed.headers()["content-length"], "6");
    assert!(!allowed.headers().contains_key("retry-after"));

    let denied = send(server, "GET /", &[]).await;
    assert_eq!(denied.status(), 429);
    let decision: serde_json::Value = serde_json::from_str(denied.body()).unwrap();
    assert_eq!((&decision["reason"], &decision["rule"]), (&"limit".into(), &"all".into()));
    let seconds = decision["retry_after_ms"].as_u64().unwrap().div_ceil(1000);
    assert_eq!(denied.headers()["retry-after"], seconds.to_string());
    assert_eq!(denied.headers()["x-ratelimit-remaining"], "0");

    let quiet = axum_layer(limiter("rules: [{name: all, limit: 1/day}]")).headers_on_denials_only();
    let server = serve(app(quiet)).await;
    assert!(!send(server, "GET /", &[]).await.headers().contains_key("ratelimit"));
    assert!(send(server, "GET /", &[]).await.headers().contains_key("ratelimit"));
}

#[tokio::test]
async fn a_caller_cannot_pick_its_address() {
    // (trusted proxies, how many pass from two clients behind the proxy)
    for (proxies, passes) in [("127.0.0.1", 10), ("10.0.0.0/8", 5)] {
        let layer = axum_layer(limiter("rules: [{name: address, per: [ip], limit: 5/day}]"));
        let server = serve(app(layer.trusted_proxies(proxies.parse().unwrap()))).await;
        let mut passed = 0;
        for number in 0..20 {
            let chain = format!("198.51.100.{number}, 203.0.113.{}", number % 2);
            passed +=
                u32::from(status(server, "GET /", &[("x-forwarded-for", &chain)]).await == 200);
        }
        assert_eq!(passed, passes);
    }
}

#[tokio::test]
async fn attributes_follow_the_rules_and_what_an_earlier_layer_knows_outranks_them() {
    let rules = |place| {
        format!(
            "attributes: {{user: {{{place}: u}}}}\nrules: [{{name: user, per: [user], limit: 2/day}}]"
        )
    };
    let limiter = limiter(&rules("header"));
    let sign_in = |mut request: Request| {
        if request.headers().contains_key("authorization") {
            request.extensions_mut().insert(Known::default().attribute("user", "a").cost(2));
        }
        request
    };
    let app = app(axum_layer(limiter.clone())).layer(ServiceBuilder::new().map_request(sign_in));
    let server = serve(app).await;
    assert_eq!(status(server, "GET /", &[("u", "b"), ("authorization", "a")]).await, 200);
    assert_eq!(status(server, "GET /", &[("u", "a")]).await, 429);
    assert_eq!(status(server, "GET /", &[("u", "b")]).await, 200);
    assert_eq!(status(server, "GET /", &[("u", "c"), ("u", "a")]).await, 400);
    assert_eq!(status(server, "GET /", &[("u", &"x".repeat(16 * 1024 + 1))]).await, 400);

    limiter.set_rules(sluicegate::Rules::parse(&rules("query")).unwrap());
    assert_eq!(status(server, "GET /?u=%61", &[("u", "c")]).await, 429);
}

#[tokio::test]
async fn a_request_waits_for_its_turn_and_the_wait_is_not_the_backend_s_latency() {
    let (server, limiter) = served(
        "rules: [{name: bank, algorithm: leaky-bucket, limit: 1/s, max_wait: 5s, \
         breaker: {slow_call: 900ms, slow_ratio: 1%, min_calls: 1}}]",
    )
    .await;
    let started = Instant::now();
    let statuses = future::join_all([(); 3].map(|()| status(server, "GET /", &[]))).await;
    assert_eq!(statuses, [200; 3]);
    assert!(started.elapsed() >= Duration::from_millis(1990));
    assert_eq!(reasons(&limiter), [""; 0]);
}

#[tokio::test]
async fn server_errors_panics_and_broken_bodies_fail_the_call_and_free_its_slot() {
    for failure in ["GET /fails", "GET /panics", "GET /broken"] {
        let (server, limiter) = served(GUARDED).await;
        for line in ["GET /", "GET /missing", failure, failure] {
            until(|| remaining(&limiter) == Some(1)).await;
            let _ = start(server, line, &[]).await;
        }
        until(|| reasons(&limiter) == ["2 of 4 calls failed"]).await;
        assert!(send(server, "GET /", &[]).await.body().contains("breaker-open"));
    }
}

#[tokio::test]
async fn only_a_response_that_says_it_went_well_hands_an_attempt_back() {
    for (status, kind, grpc_status, left) in [
        (204, "text/plain", None, 9),
        (302, "text/plain", None, 8),
        (401, "text/plain", None, 8),
        (200, "application/grpc", Some("0"), 9),
        (200, "application/grpc", Some("16"), 8),
        (200, "application/grpc", None, 8),
    ] {
        let limiter = limiter("rules: [{name: pin, limit: 9/day, count: errors}]");
        let answer = service_fn(async |_: Request| {
            let head = Response::builder().status(status).header("content-type", kind);
            let head =
                grpc_status.into_iter().fold(head, |it, code| it.header("grpc-status", code));
            head.body(Body::empty())
        });
        drop(axum_layer(limiter.clone()).layer(answer).oneshot(Request::default()).await.unwrap());
        assert_eq!(remaining(&limiter), Some(left), "{status} {grpc_status:?}");
    }
}

#[tokio::test]
async fn a_slot_is_held_until_the_body_ends_or_the_client_hangs_up() {
    let (server, limiter) = served(GUARDED).await;
    let streaming = start(server, "GET /endless", &[]).await.unwrap();
    assert_eq!(status(server, "GET /", &[]).await, 429);
    drop(streaming);
    until(|| remaining(&limiter) == Some(1)).await;

    for _ in 0..5 {
        let hanging = tokio::spawn(start(server, "GET /hangs", &[]));
        until(|| remaining(&limiter) == Some(0)).await;
        hanging.abort();
        until(|| remaining(&limiter) == Some(1)).await;
    }
    assert_eq!(reasons(&limiter), [""; 0], "hanging up is no fault of the backend's");
}

#[tokio::test]
async fn a_hung_backend_opens_the_breaker_although_every_caller_gives_up() {
    let limiter = limiter("rules: [{name: db, breaker: {slow_call: 5ms, window: 1h}}]");
    let hung = service_fn(|_: Request| future::pending::<Result<Response<Body>, Infallible>>());
    let service = axum_layer(limiter.clone()).layer(hung);
    for _ in 0..5 {
        let mut call = Box::pin(service.clone().oneshot(Request::default()));
        assert!(futures_util::FutureExt::now_or_never(&mut call).is_none());
        tokio::time::sleep(Duration::from_millis(6)).await;
    }
    assert_eq!(reasons(&limiter), ["5 of 5 calls were slow"]);
}

#[tokio::test]
async fn under_hyper_the_peer_is_counted_and_a_service_s_error_fails_the_call() {
    let limiter = limiter(
        "rules: [{name: db, match: {ip: 127.0.0.1}, breaker: {error_ratio: 50%, min_calls: 2, window: 1h}}]",
    );
    let layer = RateLimitLayer::new(limiter.clone(), |extensions| extensions.get().copied());
    let (listener, server) = listen().await;
    tokio::spawn(async move {
        while let Ok((stream, peer)) = listener.accept().await {
            let service = ServiceBuilder::new()
                .map_request(move |mut request: hyper::Request<Incoming>| {
                    request.extensions_mut().insert(peer);
                    request
                })
                .layer(layer.clone())
                .service_fn(async |request: hyper::Request<Incoming>| match request.uri().path() {
                    "/" => Ok(Response::new(Full::new(Bytes::from("served")))),
                    _ => Err(io::Error::other("the backend is down")),
                });
            let http = hyper::server::conn::http1::Builder::new();
            tokio::spawn(
                http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(service)),
            );
        }
    });
    assert_eq!(send(server, "GET /", &[]).await.body(), "served");
    assert!(start(server, "GET /down", &[]).await.is_err());
    assert_eq!(status(server, "GET /", &[]).await, 429);
    assert_eq!(reasons(&limiter), ["1 of 2 calls failed"]);
}
