//! The status API, which the dashboard is drawn from.

use http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sluicegate::Limiter;
use sluicegate::metrics::Latencies;

use super::Observer;
use super::history::{Point, Range};
use super::webhook::Sender;
use crate::response::{self, Failure, Response};

/// The most tripped breakers, tightened keys, shedding buckets or changes that one answer lists.
const LISTED_MAX: usize = 50;

/// `GET /v1/status`
pub(super) fn overview(observer: &Observer, limiter: &Limiter) -> Response {
    let snapshot = limiter.metrics().snapshot();
    let restrictions = &snapshot.restrictions;
    let changes = limiter.protections().changes();
    let changes = changes.iter().rev().take(LISTED_MAX).map(|change| {
        json!({
            "at": jiff::Timestamp::from(change.at),
            "rule": change.rule,
            "key": change.key,
            "event": change.event.to_string(),
            "reason": change.reason,
        })
    });
    let shedding = snapshot.shedding.iter().take(LISTED_MAX).map(|bucket| {
        let mut bucket = json!(bucket);
        bucket["retry_is_estimate"] = true.into();
        bucket
    });
    let recent = observer.recent.lock();
    let p99_ms = |all: Latencies| all.quantile(0.99).map(|it| it.as_secs_f64() * 1000.0);
    response::json(&json!({
        "version": env!("CARGO_PKG_VERSION"),
        "now": jiff::Timestamp::from(snapshot.at),
        "started": jiff::Timestamp::from(observer.started),
        "covers_fleet": snapshot.covers_fleet,
        "nodes": snapshot.nodes,
        "silent_nodes": snapshot.silent_nodes,
        "live": snapshot.live,
        "memory": snapshot.memory,
        "store": snapshot.store,
        "decision_p99_ms": p99_ms(recent.window.decisions()),
        "store_p99_ms": p99_ms(recent.window.store()),
        "rules": snapshot.rules,
        "breakers": restrictions.breakers.iter().take(LISTED_MAX).collect::<Vec<_>>(),
        "tightened": restrictions.tightened.iter().take(LISTED_MAX).collect::<Vec<_>>(),
        "shedding": shedding.collect::<Vec<_>>(),
        "changes": changes.collect::<Vec<_>>(),
        "alerts": recent.alerts.firing().collect::<Vec<_>>(),
        "resolved": recent.alerts.resolved(),
        "webhook": observer.webhook.as_ref().map(Sender::deliveries),
    }))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct KeysQuery {
    rule: String,
}

/// `GET /v1/status/keys`
pub(super) fn keys(limiter: &Limiter, query: &str) -> Result<Response, Failure> {
    let KeysQuery { rule } = parse(query)?;
    limiter
        .metrics()
        .top_keys(&rule)
        .map(|keys| response::json(&keys))
        .ok_or_else(|| unknown(&rule))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct HistoryQuery {
    rule: Option<String>,
    #[serde(default)]
    range: Range,
    /// The size of a chart has no bearing on its points.
    #[serde(rename = "width")]
    _width: Option<u16>,
    #[serde(rename = "height")]
    _height: Option<u16>,
}

#[derive(Serialize)]
struct HistoryReply {
    step: u64,
    /// The length of the range.
    seconds: u64,
    /// Whether the points' `use` says more about the limit than their rates do.
    shows_use: bool,
    points: Vec<Point>,
}

/// `GET /v1/status/history`
pub(super) fn history(
    observer: &Observer,
    limiter: &Limiter,
    query: &str,
) -> Result<Response, Failure> {
    let HistoryQuery { rule, range, .. } = parse(query)?;
    let limit_of = |name: &String| limiter.metrics().limit(name).ok_or_else(|| unknown(name));
    let limit = rule.as_ref().map(limit_of).transpose()?;
    let points = observer.recent.lock().history.points(rule.as_deref(), range);
    let shows_use = limit.is_some_and(|limit| match limit.per_second {
        Some(_) => limit.is_per_key() || limit.is_slow,
        None => limit.at_once.is_some(),
    });
    Ok(response::json(&HistoryReply {
        step: range.step(),
        seconds: range.seconds(),
        shows_use,
        points,
    }))
}

fn parse<'a, T: Deserialize<'a>>(query: &'a str) -> Result<T, Failure> {
    serde_urlencoded::from_str(query)
        .map_err(|cause| Failure::bad_request(format_args!("in the query: {cause}")))
}

fn unknown(rule: &str) -> Failure {
    Failure::new(StatusCode::NOT_FOUND, format!("no rule is named {rule:?}"))
}
