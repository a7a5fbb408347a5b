//! Which path is answered by what, and for whom.

use std::sync::Arc;

use http::request::Parts;
use http::{Method, StatusCode};
use hyper::body::Incoming;

use super::admin::{self, Call};
use super::body::{self, JSON_BYTES_MAX};
use super::forward::{self, Gateway};
use super::{Caller, Request, Scope, TOO_MANY_CLIENTS, check};
use crate::access::Role;
use crate::context::Context;
use crate::response::{Failure, Response, typed};

const TEXT: &str = "text/plain; charset=utf-8";

/// Checks are answered here; all else is boxed, so that they carry none of its state.
#[inline]
pub(super) async fn respond(caller: Caller<'_>, request: Request) -> Result<Response, Failure> {
    let answer = match (caller.scope, request.uri().path()) {
        (Scope::Reserve, "/v1/check" | "/v1/auth" | "/v1/auth/nginx") => {
            return Err(Failure::new(StatusCode::SERVICE_UNAVAILABLE, TOO_MANY_CLIENTS));
        }
        (Scope::Status, _) => return Box::pin(respond_slowly(caller, request)).await,
        (_, "/v1/check") => check::check,
        (_, "/v1/settle") => check::settle,
        (_, "/v1/done") => check::done,
        (_, "/v1/load") => check::load,
        (_, path @ ("/v1/auth" | "/v1/auth/nginx")) => {
            let gateway = if path == "/v1/auth" { Gateway::Relaying } else { Gateway::Nginx };
            return forward::auth(caller, gateway, request.into_parts().0.headers).await;
        }
        _ => return Box::pin(respond_slowly(caller, request)).await,
    };
    if request.method() != Method::POST {
        return Err(Failure::wrong_method("POST"));
    }
    caller.require(&[Role::Check], request.headers())?;
    let (Parts { headers, .. }, body) = request.into_parts();
    let body = body::read(caller.context, body, JSON_BYTES_MAX).await?;
    Ok(answer(caller.context, &headers, &body)?.await)
}

async fn respond_slowly(caller: Caller<'_>, request: Request) -> Result<Response, Failure> {
    let (head, body) = request.into_parts();
    match (caller.scope, head.uri.path()) {
        (_, "/healthz") => return only_reads(&head).map(|()| typed(TEXT, "ok\n")),
        (_, "/readyz") => return only_reads(&head).and_then(|()| readiness(caller.context)),
        (Scope::Status, "/metrics") => caller.refuse_web_pages(&head.headers)?,
        (Scope::Status, _) => return Err(Failure::not_found()),
        (_, "/metrics") => caller.require(&[Role::Check, Role::Read], &head.headers)?,
        // The dashboard's files hold no data, and it must load before it can ask for a token.
        (_, path) if path == "/" || path.starts_with("/assets/") => {}
        (_, path) if path.starts_with("/v1/status") => _ = caller.admit(&[Role::Read], &head)?,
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
    let operation = admin::find(&head)?;
    let grant = caller.admit(operation.roles, &head)?;
    let body = body::read(context, body, operation.body_bytes_max).await?;
    blocking(context, move |context| {
        (operation.run)(&Call { context, peer, grant: &grant, operation, head: &head, body: &body })
    })
    .await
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
    let cause =
        if context.is_stopping() { "stopping" } else { "waiting for the rules or the store" };
    Err(Failure::new(StatusCode::SERVICE_UNAVAILABLE, cause))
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
