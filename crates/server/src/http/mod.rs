//! The HTTP front end: checks, forward auth, the admin API and probes.

mod admin;
mod body;
mod check;
mod forward;
mod guard;
mod idle;
mod route;

use std::convert::Infallible;
use std::sync::Arc;

use http::HeaderValue;
use http::header::CONNECTION;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;

#[cfg(fuzzing)]
pub(crate) use self::admin::fuzz_calls as fuzz_admin_calls;
pub(crate) use self::guard::bearer;
use self::idle::Activity;
use crate::context::Context;
use crate::net::{Connection, Peer};
use crate::response::Response;

/// The longest request line with its headers. Forward auth is sent all of the end user's.
const HEAD_BYTES_MAX: usize = 256 * 1024;
/// The most header lines.
const HEADERS_MAX: usize = 1024;

/// Why a connection past `--max-connections` is not served.
pub(crate) const TOO_MANY_CLIENTS: &str = "max number of clients reached (--max-connections)";

/// What a connection may ask for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    All,
    /// One request that is not a check, on a connection past `--max-connections`.
    Reserve,
    /// Probes and metrics.
    Status,
}

type Request = http::Request<hyper::body::Incoming>;

/// What the requests of one connection share.
#[derive(Clone, Copy)]
struct Caller<'a> {
    context: &'a Arc<Context>,
    scope: Scope,
    peer: Peer,
}

/// Serves one connection until it ends or the server drains.
pub(crate) async fn serve(scope: Scope, connection: Connection, context: Arc<Context>) {
    let Connection { stream, peer, mut drain } = connection;
    let caller = Caller { context: &context, scope, peer };
    let activity = &Activity::default();
    let service = service_fn(|request| async move {
        let _busy = activity.begin();
        let mut response = route::respond(caller, request).await.unwrap_or_else(Response::from);
        // A pooled connection should move to another server before this one closes it.
        if scope == Scope::Reserve || caller.context.is_stopping() {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Ok::<_, Infallible>(response)
    });
    let mut serving = http1::Builder::new()
        .header_read_timeout(None)
        .max_buf_size(HEAD_BYTES_MAX)
        .max_headers(HEADERS_MAX)
        .half_close(true)
        .writev(false)
        .serve_connection(TokioIo::new(stream), service);
    let served = tokio::select! {
        biased;
        served = &mut serving => served,
        () = activity.idle(context.client_timeout) => return,
        () = &mut drain => {
            std::pin::Pin::new(&mut serving).graceful_shutdown();
            (&mut serving).await
        }
    };
    if let Err(cause) = served {
        tracing::debug!("http: lost {peer}: {cause}");
    }
    if !drain.has_begun() {
        serving.into_parts().io.into_inner().close().await;
    }
}
