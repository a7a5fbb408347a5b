//! Forward auth: a gateway asks about a request that it has received.

use std::net::Ipv4Addr;

use http::{HeaderMap, HeaderName, StatusCode};
use sluicegate::http::{Head, insert_headers};
use sluicegate::{Decision, Pending};

use super::Caller;
use super::check::decided;
use crate::response::{Failure, Response};

/// Carries the gateway's token, since `Authorization` is the end user's.
static TOKEN: HeaderName = HeaderName::from_static("x-sluicegate-token");
static METHOD: HeaderName = HeaderName::from_static("x-forwarded-method");
static URI: HeaderName = HeaderName::from_static("x-forwarded-uri");
static HOST: HeaderName = HeaderName::from_static("x-forwarded-host");

/// How a gateway wants to be told "no".
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Gateway {
    /// It relays the status.
    Relaying,
    /// It knows only 401 and 403. Any other refusal is an outage to it, in which it may let all through.
    Nginx,
}

/// The gateway cannot wait or end a ticket, so the reply is held for the request's wait.
pub(super) async fn auth(
    caller: Caller<'_>,
    gateway: Gateway,
    headers: HeaderMap,
) -> Result<Response, Failure> {
    let Caller { context, peer, .. } = caller;
    let token = headers.get(&TOKEN).map(|token| token.as_bytes());
    if !context.access.allows_checks(peer, token) {
        return Err(Failure::new(
            StatusCode::UNAUTHORIZED,
            "this needs the token, as X-Sluicegate-Token",
        ));
    }
    if peer.ip.is_some_and(|ip| !context.trusted_proxies.contains(ip)) {
        return Err(Failure::bad_request(format_args!("{peer} is not in --trusted-proxies")));
    }
    let mut refusal = match ask(caller, &headers) {
        Ok(decision) => match decision.await {
            decision if decision.is_allowed() => return Ok(admit(decision).await),
            decision => decided(&decision, None),
        },
        Err(failure) => failure.into(),
    };
    if gateway == Gateway::Nginx {
        *refusal.status_mut() = StatusCode::FORBIDDEN;
    }
    Ok(refusal)
}

fn ask(
    Caller { context, peer, .. }: Caller<'_>,
    headers: &HeaderMap,
) -> Result<Pending<Decision>, Failure> {
    // A gateway that adds a line instead of replacing the client's puts its own last.
    let forwarded = |name| headers.get_all(name).iter().next_back().map(|value| value.as_bytes());
    let gateway = peer.ip.unwrap_or(Ipv4Addr::LOCALHOST.into());
    let head = Head {
        method: forwarded(&METHOD),
        target: forwarded(&URI),
        host: forwarded(&HOST),
        client: Some(context.trusted_proxies.client(gateway, headers)),
        headers,
    };
    context.check_head(&head, &[], 1, |item| item.without_ticket()).map_err(Failure::bad_request)
}

/// The reply has no body: nginx would leave one unread, and so not reuse the connection.
async fn admit(decision: Decision) -> Response {
    if !decision.wait().is_zero() {
        Box::pin(tokio::time::sleep(decision.wait())).await;
    }
    let mut response = Response::default();
    insert_headers(&decision, response.headers_mut());
    response
}
