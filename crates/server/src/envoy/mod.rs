//! Envoy's rate limit service, and gRPC health.
//!
//! Each descriptor is checked with the attributes `domain`, `descriptor` (its entries' keys joined by
//! `.`) and one for each entry.

mod grpc;
mod health;
mod messages;
mod request;
mod response;
#[cfg(test)]
mod tests;

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use http::HeaderValue;
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::time::{sleep, timeout};

use self::grpc::{Refusal, Reply, Status};
use self::request::{Call, Request};
use crate::context::Context;
use crate::net::{Connection, Drain, Peer};

const SERVICE: &str = "envoy.service.ratelimit.v3.RateLimitService";
const SHOULD_RATE_LIMIT: &str = "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";
const HEALTH_CHECK: &str = "/grpc.health.v1.Health/Check";
const HEALTH_WATCH: &str = "/grpc.health.v1.Health/Watch";

/// The most calls at once on one connection. Envoy opens another for more.
const CALLS_MAX: u32 = 1024;

/// One connection, as its calls see it.
struct Caller {
    context: Arc<Context>,
    peer: Peer,
    drain: Drain,
    has_called: AtomicBool,
}

/// Serves one connection until it ends or the server drains.
pub(crate) async fn serve(connection: Connection, context: Arc<Context>) {
    let Connection { stream, peer, mut drain } = connection;
    let patience = context.client_timeout;
    let caller = Arc::new(Caller { context, peer, drain: drain.clone(), has_called: false.into() });
    let service = service_fn(|request| {
        let caller = Arc::clone(&caller);
        async move {
            Ok::<_, Infallible>(caller.call(request).await.unwrap_or_else(Refusal::into_reply))
        }
    });
    let mut served = pin!(
        http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(patience)
            .keep_alive_timeout(patience)
            .auto_date_header(false)
            .max_concurrent_streams(CALLS_MAX)
            // Envoy cancels every call that times out, which must not cost it the connection.
            .max_pending_accept_reset_streams(CALLS_MAX as usize)
            .serve_connection(TokioIo::new(stream), service)
    );
    let never_calls = async {
        sleep(patience).await;
        if caller.has_called.load(Relaxed) {
            std::future::pending::<()>().await;
        }
    };
    let ended = tokio::select! {
        biased;
        ended = &mut served => ended,
        () = never_calls => return,
        () = &mut drain => {
            served.as_mut().graceful_shutdown();
            served.await
        }
    };
    if let Err(cause) = ended {
        tracing::debug!("grpc: lost {peer}: {cause}");
    }
}

impl Caller {
    async fn call(&self, request: http::Request<Incoming>) -> Result<Reply, Refusal> {
        self.has_called.store(true, Relaxed);
        let (head, body) = request.into_parts();
        let metadata = |name| head.headers.get(name).map(HeaderValue::as_bytes);
        let (context, drain) = (&self.context, &self.drain);
        match head.uri.path() {
            SHOULD_RATE_LIMIT => {
                if !context.access.allows_checks(self.peer, crate::http::bearer(&head.headers)) {
                    let cause = "send the token as the metadata `authorization: Bearer TOKEN`";
                    return Err(Refusal::new(Status::Unauthenticated, cause));
                }
                let call = Call::named(metadata(Call::METADATA))?;
                let timeout = metadata("grpc-timeout").and_then(grpc::timeout);
                let request =
                    Request::decode(self.receive(body, request::BYTES_MAX).await?, timeout)?;
                Ok(grpc::unary(
                    &request
                        .answer(context, call, sluicegate::http::traceparent(&head.headers))
                        .await?,
                ))
            }
            HEALTH_CHECK => health::check(context, self.receive(body, health::BYTES_MAX).await?),
            HEALTH_WATCH => {
                health::watch(context, drain, self.receive(body, health::BYTES_MAX).await?)
            }
            _ => Err(Refusal::new(
                Status::Unimplemented,
                format!("this server offers {SERVICE} and gRPC health"),
            )),
        }
    }

    async fn receive(&self, body: Incoming, bytes_max: usize) -> Result<Bytes, Refusal> {
        let late = || Refusal::new(Status::DeadlineExceeded, "timed out waiting for the message");
        timeout(self.context.client_timeout, grpc::receive(body, bytes_max))
            .await
            .map_err(|_| late())?
    }
}

/// Reads any bytes as a call's timeout and as its message, and answers it. Each descriptor gets a status.
#[cfg(fuzzing)]
pub(crate) fn fuzz_call(message: &[u8], context: &Context) {
    use futures_util::FutureExt;
    use prost::Message;

    grpc::timeout(message);
    let encoded = Bytes::copy_from_slice(message);
    drop(health::check(context, encoded.clone()));
    let Ok(request) = Request::decode(encoded.clone(), Some(sluicegate::Micros::ZERO)) else {
        return;
    };
    let plain = messages::RateLimitRequest::decode(encoded).expect("it has been decoded before");
    assert!(plain.descriptors.len() <= request::DESCRIPTORS_MAX);
    for call in [Call::Check, Call::Report, Call::Unnamed] {
        let answer = request.answer(context, call, &[]).now_or_never();
        if let Ok(response) = answer.expect("a call with no time to wait is not held") {
            assert_eq!(response.statuses.len(), plain.descriptors.len());
            drop(grpc::unary(&response));
        }
    }
}
