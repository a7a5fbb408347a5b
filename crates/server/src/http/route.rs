//! Which path is answered by what, and for whom.

use std::sync::Arc;

use http::request::Parts;
use http::{Method, StatusCode};
use hyper::body::Incoming;

use super::admin::{self, Call, Operation};
use super::body::{self, JSON_BYTES_MAX};
use super::forward::{self, Gateway};
use super::{Caller, Request, check};
use crate::access::Role;
use crate::context::Context;
use crate::front_end::FrontEnd;
use crate::response::{Failure, Response, typed};

const TEXT: &str = "text/plain; charset=utf-8";

/// Checks are answered here; all else is boxed, so that they carry none of its state.
#[inline]
pub(super) async fn respond(caller: Caller<'_>, request: Request) -> Result<Response, Failure> {
    let answer = match (caller.front_end, request.uri().path()) {
        (FrontEnd::Http, "/v1/check") => check::check,
        (FrontEnd::Http, "/v1/done") => check::done,
        (FrontEnd::Http, "/v1/load") => check::load,
        (FrontEnd::Http, path @ ("/v1/auth" | "/v1/auth/nginx")) => {
            let gateway = if path == "/v1/auth" { Gateway::Relaying } else { Gateway::Nginx };
            return forward::auth(caller, gateway, request.into_parts().0.headers).await;
        }
        _ => return Box::pin(respond_slowly(caller, request)).await,
    };
    if request.method() != Method::POST {
        return Err(Failure::wrong_method("POST"));
    }
    caller.require(Role::Caller, request.headers())?;
    let body = body::read(caller.context, request.into_body(), JSON_BYTES_MAX).await?;
    Ok(answer(caller.context, &body)?.await)
}

async fn respond_slowly(caller: Caller<'_>, request: Request) -> Result<Response, Failure> {
    let (head, body) = request.into_parts();
    match (caller.front_end, head.uri.path()) {
        (_, "/healthz") => return only_reads(&head).map(|()| typed(TEXT, "ok\n")),
        (_, "/readyz") => return only_reads(&head).and_then(|()| readiness(caller.context)),
        (FrontEnd::Status, "/metrics") => caller.refuse_web_pages(&head.headers)?,
        (FrontEnd::Status, _) => return Err(Failure::not_found()),
        (_, "/metrics") => caller.require(Role::Caller, &head.headers)?,
        // The dashboard's files hold no data, and it must load before it can ask for a token.
        (_, path) if path == "/" || path.starts_with("/assets/") => {}
        (_, path) if path.starts_with("/v1/status") => {
            caller.require(Role::Admin, &head.headers)?
        }
        _ => return administer(caller, head, body).await,
    }
    only_reads(&head)?;
    blocking(caller.context, move |context| {
        context.observer.respond(&context.limiter, &head).ok_or_else(Failure::not_found)
    })
    .await
}

async fn administer(caller: Caller<'_>, head: Parts, body: Incoming) -> Result<Response, Failure> {
    let Caller { context, peer, .. } = caller;
    let operation = admin::find(&head).ok_or_else(Failure::not_found)?;
    caller.require(Role::Admin, &head.headers)?;
    let Operation { run, body_bytes_max } = operation?;
    let body = body::read(context, body, body_bytes_max).await?;
    blocking(context, move |context| run(&Call { context, peer, head: &head, body: &body })).await
}

fn only_reads(head: &Parts) -> Result<(), Failure> {
    match head.method {
        Method::GET | Method::HEAD => Ok(()),
        _ => Err(Failure::wrong_method("GET, HEAD")),
    }
}

fn readiness(context: &Context) -> Result<Response, Failure> {
    if context.is_ready() {
        return Ok(typed(TEXT, "ready\n"));
    }
    Err(Failure::new(StatusCode::SERVICE_UNAVAILABLE, "waiting for the rules or the store"))
}

/// Runs work that may take long on a thread apart from the checks.
async fn blocking(
    context: &Arc<Context>,
    work: impl FnOnce(&Context) -> Result<Response, Failure> + Send + 'static,
) -> Result<Response, Failure> {
    let context = Arc::clone(context);
    let done = tokio::task::spawn_blocking(move || work(&context)).await;
    done.map_err(|cause| Failure::new(StatusCode::INTERNAL_SERVER_ERROR, cause))?
}
