//! What callers post: checks, final costs, the ends of tickets, and load.

use http::{HeaderMap, StatusCode};
use serde::Deserialize;
use sluicegate::{Decision, Outcome, Pending, RequestError, SettleError, TicketError};

use crate::context::{Context, latency, with_ticket};
use crate::json::{CheckBody, DecisionBody, SettleBody, parse};
use crate::response::{Failure, Response, json};

/// A decision as a response: 200 or 429 with its quota headers, or what is wrong with the request.
#[inline]
pub(super) fn decided(decision: &Decision, ticket: Option<&str>) -> Response {
    if let Some(cause) = decision.error() {
        return Failure::from(cause).into();
    }
    let mut response = json(&DecisionBody { decision, ticket });
    if !decision.is_allowed() {
        *response.status_mut() = StatusCode::TOO_MANY_REQUESTS;
    }
    sluicegate::http::insert_headers(decision, response.headers_mut());
    response
}

#[inline]
pub(super) fn check(
    context: &Context,
    headers: &HeaderMap,
    body: &[u8],
) -> Result<Pending<Response>, Failure> {
    let check: CheckBody<'_> = parse(body)?;
    let trace_id = check.trace_id().unwrap_or_else(|| sluicegate::http::traceparent(headers));
    let decision = context.check(&check.attributes(), check.cost, check.id(), trace_id);
    Ok(decision.then(with_ticket).map(|(decision, ticket)| decided(&decision, ticket.as_deref())))
}

pub(super) fn settle(
    context: &Context,
    _: &HeaderMap,
    body: &[u8],
) -> Result<Pending<Response>, Failure> {
    let settle: SettleBody<'_> = parse(body)?;
    if settle.id().is_empty() {
        return Err(Failure::bad_request("the body needs the id of the check"));
    }
    RequestError::check_id(settle.id()).map_err(Failure::bad_request)?;
    Ok(context.limiter.settle(settle.id(), settle.cost).map(|settled| {
        let Err(cause) = settled else { return json(&serde_json::json!({})) };
        let status = match cause {
            SettleError::Unknown => StatusCode::NOT_FOUND,
            SettleError::Conflict => StatusCode::CONFLICT,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        Failure::new(status, cause).into()
    }))
}

pub(super) fn done(
    context: &Context,
    _: &HeaderMap,
    body: &[u8],
) -> Result<Pending<Response>, Failure> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Done {
        ticket: String,
        #[serde(default)]
        outcome: Outcome,
        latency_ms: Option<f64>,
    }
    let Done { ticket, outcome, latency_ms } = parse(body)?;
    let invalid = || Failure::bad_request("latency_ms must be a number of milliseconds, 0 or more");
    let latency = latency_ms.map(|millis| latency(millis).ok_or_else(invalid)).transpose()?;
    Ok(context.limiter.done(ticket.as_bytes(), outcome, latency).map(|ended| {
        let Err(cause) = ended else { return json(&serde_json::json!({})) };
        let status = match cause {
            TicketError::Malformed => StatusCode::BAD_REQUEST,
            TicketError::NotOpen => StatusCode::NOT_FOUND,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        Failure::new(status, cause).into()
    }))
}

pub(super) fn load(
    context: &Context,
    _: &HeaderMap,
    body: &[u8],
) -> Result<Pending<Response>, Failure> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Load {
        load: f64,
        rule: Option<String>,
    }
    let Load { load, rule } = parse(body)?;
    context.limiter.protections().post_load(rule.as_deref(), load).map_err(Failure::bad_request)?;
    Ok(Pending::Ready(json(&serde_json::json!({}))))
}
