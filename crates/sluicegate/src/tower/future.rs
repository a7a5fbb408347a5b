//! The future of a response.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Request, Response};
use pin_project_lite::pin_project;
use tower_service::Service;

use super::call::Call;
use super::{ResponseBody, refusal};
use crate::http::insert_headers;
use crate::{Decision, Pending};

pin_project! {
    /// The response of a [`RateLimit`](super::RateLimit). If it is dropped, what was charged stays
    /// charged and concurrency slots are freed.
    pub struct ResponseFuture<S, R> where S: Service<R> {
        #[pin]
        state: State<S::Future, S, R>,
    }
}

pin_project! {
    #[project = Projected]
    enum State<F, S, R> {
        Called { #[pin] response: F, report: Option<Decision>, call: Option<Call> },
        Waiting { turn: BoxFuture<'static, (Decision, Option<Call>)>, held: Option<Box<(S, R)>>, reports: bool },
        Refused { response: Option<Response<Bytes>> },
    }
}

impl<S: Service<Request<B>>, B> ResponseFuture<S, Request<B>> {
    /// Calls the service or refuses the request, by a decision that leaves nothing to wait for.
    #[inline(always)]
    pub(super) fn decided(
        mut decision: Decision,
        service: &mut S,
        request: Request<B>,
        reports: bool,
    ) -> Self {
        let call = decision.take_ticket().map(Call::new);
        Self::started((decision, call), service, request, reports)
    }

    #[inline(always)]
    fn started(
        (decision, mut call): (Decision, Option<Call>),
        service: &mut S,
        request: Request<B>,
        reports: bool,
    ) -> Self {
        if !decision.is_allowed() {
            return Self::denied(decision, request);
        }
        if let Some(call) = &mut call {
            call.start();
        }
        let (response, report) = (service.call(request), reports.then_some(decision));
        Self { state: State::Called { response, report, call } }
    }

    #[inline(never)]
    fn denied(decision: Decision, request: Request<B>) -> Self {
        Self::refused(refusal::denied(&decision, request.headers()))
    }

    /// Waits for a shared store's answer, and then for the request's turn.
    #[inline(never)]
    pub(super) fn waiting(
        pending: Pending<Decision>,
        service: S,
        request: Request<B>,
        reports: bool,
    ) -> Self {
        // Wrapped before any wait: a bare ticket that is dropped would count as a success.
        let decided = pending.map(|mut decision| {
            let call = decision.take_ticket().map(Call::new);
            (decision, call)
        });
        let turn = Box::pin(async {
            let (decision, call) = decided.await;
            if !decision.wait().is_zero() {
                futures_timer::Delay::new(decision.wait()).await;
            }
            (decision, call)
        });
        Self { state: State::Waiting { turn, held: Some(Box::new((service, request))), reports } }
    }

    pub(super) fn refused(response: Response<Bytes>) -> Self {
        Self { state: State::Refused { response: Some(response) } }
    }
}

impl<S, In, Out> Future for ResponseFuture<S, Request<In>>
where
    S: Service<Request<In>, Response = Response<Out>>,
{
    type Output = Result<Response<ResponseBody<Out>>, S::Error>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        const FINISHED: &str = "a future is not polled after it has finished";
        loop {
            match self.as_mut().project().state.project() {
                Projected::Called { response, report, call: kept } => {
                    // On the stack while the service runs, so that a panic there ends it as an error.
                    let call = kept.take();
                    return match response.poll(context) {
                        Poll::Pending => {
                            *kept = call;
                            Poll::Pending
                        }
                        Poll::Ready(Ok(mut response)) => {
                            if let Some(decision) = report {
                                insert_headers(decision, response.headers_mut());
                            }
                            let call = call.map(|call| call.answered(&response));
                            Poll::Ready(Ok(response.map(|body| ResponseBody::served(body, call))))
                        }
                        Poll::Ready(Err(error)) => {
                            if let Some(mut call) = call {
                                call.fail();
                            }
                            Poll::Ready(Err(error))
                        }
                    };
                }
                Projected::Waiting { turn, held, reports } => {
                    let decided = ready!(turn.as_mut().poll(context));
                    let (mut service, request) = *held.take().expect(FINISHED);
                    let next = Self::started(decided, &mut service, request, *reports);
                    self.set(next);
                }
                Projected::Refused { response } => {
                    let response = response.take().expect(FINISHED);
                    return Poll::Ready(Ok(response.map(ResponseBody::refused)));
                }
            }
        }
    }
}
