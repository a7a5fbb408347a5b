//! HTTP requests and replies.

use sluicegate::denials::Query;
use sluicegate_bindings::{Attribute, HttpHead, HttpReply, Limiter, Request, wait};

const RULES: &str = "
attributes: {merchant: {header: X-Merchant}}
rules: [{name: orders, match: {path: /orders}, per: [merchant, ip], limit: 1/min}]";

fn get(limiter: &Limiter, peer: &str, headers: &[(&str, &str)], known: &[Attribute]) -> HttpReply {
    let headers: Vec<_> = headers.iter().map(|(n, v)| (n.as_bytes(), v.as_bytes())).collect();
    let (target, peer) = (b"/a/../%6Frders?page=2", Some(peer.as_bytes()));
    let mut request = Request::new(known);
    request.http = Some(HttpHead { method: b"GET", target, host: None, peer, headers: &headers });
    HttpReply::of(&wait(limiter.check(&request)))
}

#[test]
fn a_denial_is_a_429_with_headers_and_the_decision() {
    let limiter = crate::limiter(RULES);
    let first = get(&limiter, "192.0.2.1", &[("x-merchant", "m1")], &[]);
    assert_eq!((first.status, first.body.as_str()), (200, ""));
    assert!(first.headers.contains(&("x-ratelimit-remaining".into(), "0".into())));
    let second = get(&limiter, "192.0.2.1:80", &[("X-Merchant", "m1")], &[]);
    assert_eq!(second.status, 429);
    assert!(second.headers.iter().any(|(name, _)| name == "retry-after"));
    assert!(second.body.starts_with(r#"{"allowed":false,"reason":"limit","rule":"orders""#));
}

#[test]
fn only_a_trusted_proxy_names_the_client() {
    let limiter = crate::limiter(RULES);
    let status = |peer, client| {
        get(&limiter, peer, &[("X-Forwarded-For", client)], &[(b"merchant", b"m1")]).status
    };
    assert_eq!([status("::1", "192.0.2.1"), status("::1", "192.0.2.2")], [200, 200]);
    assert_eq!(status("192.0.2.1", "192.0.2.3"), 429);
}

#[test]
fn a_known_attribute_outranks_the_header() {
    let limiter = crate::limiter(RULES);
    let status =
        |sent| get(&limiter, "::1", &[("X-Merchant", sent)], &[(b"merchant", b"m1")]).status;
    assert_eq!([status("m2"), status("m3")], [200, 429]);
}

#[test]
fn a_header_with_two_values_is_a_400() {
    let headers = [("X-Merchant", "m1"), ("X-Merchant", "m2")];
    let reply = get(&crate::limiter(RULES), "::1", &headers, &[]);
    assert_eq!(reply.status, 400);
    assert!(reply.body.contains("X-Merchant"), "{}", reply.body);
}

#[test]
fn a_denial_is_logged_with_the_requests_trace() {
    const TRACE: &str = "0123456789abcdef0123456789abcdef";
    let (limiter, parent) = (crate::limiter(RULES), format!("00-{TRACE}-0123456789abcdef-01"));
    let status = || get(&limiter, "::1", &[("Traceparent", &parent)], &[]).status;
    assert_eq!([status(), status()], [200, 429]);
    let found = limiter.engine().unwrap().denials().search(&Query::default().trace_id(TRACE));
    assert_eq!(found.len(), 1);
}
