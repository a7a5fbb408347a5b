//! A limiter that can be closed, and that survives a panic and a fork.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use sluicegate::http::traceparent;
use sluicegate::{Attribute, Decision, Pending};

use crate::fork::PerProcess;
use crate::{Error, ErrorKind, HttpHead, Options, Status, Ticket, catch};

/// What is to be decided.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Request<'a> {
    /// Names and values, in UTF-8.
    pub attributes: &'a [Attribute<'a>],
    /// The tokens to charge.
    pub cost: u64,
    /// The caller's name for it, by which a repeat is not charged and its cost is [settled](Limiter::settle).
    pub id: Option<&'a [u8]>,
    /// The trace to name in the denial log. Without one, the `traceparent` header in `http` counts.
    pub trace_id: Option<&'a str>,
    /// An HTTP request to read more attributes from. Those in `attributes` outrank them.
    pub http: Option<HttpHead<'a>>,
    /// Whether it is a call [inside a request](sluicegate::Request::nested) that has been checked.
    pub is_nested: bool,
}

impl<'a> Request<'a> {
    /// A request of cost 1.
    #[inline]
    pub fn new(attributes: &'a [Attribute<'a>]) -> Self {
        Self { attributes, cost: 1, id: None, trace_id: None, http: None, is_nested: false }
    }
}

/// A decision, with its ticket taken out.
#[derive(Debug)]
pub struct Answer {
    /// The decision.
    pub decision: Decision,
    /// Its ticket, under a rule that wants to know how the call ends.
    pub ticket: Option<Ticket>,
}

impl Answer {
    /// The answer that a decision of the [engine](Limiter::engine) stands for.
    #[inline(always)]
    pub fn of(mut decision: Decision) -> Result<Self, Error> {
        if let Some(error) = decision.error() {
            return Err(Error::of_request(error));
        }
        let ticket = decision.take_ticket().map(Ticket::new);
        Ok(Self { decision, ticket })
    }
}

/// The result of a check, which may still be on its way.
pub type Checking = Pending<Result<Answer, Error>>;

/// A limiter for a binding's object to own. Dropping it closes it.
pub struct Limiter {
    engine: PerProcess<sluicegate::Limiter>,
    /// What the child of a `fork` makes its engine from.
    options: Options,
    is_closed: AtomicBool,
}

impl Limiter {
    /// Starts a limiter. It blocks for up to three seconds if its rules have to come over the network.
    pub fn open(options: Options) -> Result<Self, Error> {
        let engine = PerProcess::new();
        catch(|| engine.get_or_make(|| options.clone().build()))?;
        Ok(Self { engine, options, is_closed: AtomicBool::new(false) })
    }

    /// Decides a request. It blocks only as [`engine`](Self::engine) does.
    #[inline]
    pub fn check(&self, request: &Request<'_>) -> Checking {
        self.pending(|engine| Ok(self.ask(engine, request)?.map(Answer::of)))
    }

    /// As [`check`](Self::check), but an ordinary decision is shown to `read` where it lies, with its ticket:
    /// one that is ready and that no shadow rule would deny. Returning it would copy it several times.
    #[inline(always)]
    pub fn check_in_place<T>(
        &self,
        request: &Request<'_>,
        read: impl FnOnce(&Decision, Option<Ticket>) -> T,
    ) -> Result<T, Box<Checking>> {
        let checked = catch(
            #[inline(always)]
            || match self.ask(self.engine()?, request)? {
                Pending::Ready(mut decision)
                    if decision.error().is_none() && decision.would_deny().is_empty() =>
                {
                    let ticket = decision.take_ticket().map(Ticket::new);
                    Ok(Ok(read(&decision, ticket)))
                }
                other => Ok(Err(Box::new(other.map(Answer::of)))),
            },
        );
        checked.unwrap_or_else(|error| Err(Box::new(Pending::Ready(Err(error)))))
    }

    #[inline(always)]
    fn ask(
        &self,
        engine: &sluicegate::Limiter,
        request: &Request<'_>,
    ) -> Result<Pending<Decision>, Error> {
        match &request.http {
            None => Ok(decide(engine, request.attributes, request)),
            Some(head) => self.decide_http(engine, head, request),
        }
    }

    #[inline(never)]
    fn decide_http(
        &self,
        engine: &sluicegate::Limiter,
        head: &HttpHead<'_>,
        request: &Request<'_>,
    ) -> Result<Pending<Decision>, Error> {
        let (rules, proxies) = (engine.rules(), &self.options.trusted_proxies);
        head.with_attributes(&rules, proxies, request.attributes, |all| {
            decide(engine, all, request)
        })
    }

    /// Sets the final cost of the admitted request with this id: 0 refunds it.
    pub fn settle(&self, id: &[u8], cost: u64) -> Pending<Result<(), Error>> {
        self.pending(|engine| Ok(engine.settle(id, cost).map(|settled| Ok(settled?))))
    }

    /// Its health and counts.
    pub fn status(&self) -> Result<Status, Error> {
        catch(|| self.engine().map(Status::of))
    }

    /// Hands leases back or saves usage, which may block or fail. Later calls fail as [`ErrorKind::Closed`],
    /// but closing again does nothing.
    pub fn close(&self) -> Result<(), Error> {
        if self.is_closed.swap(true, Relaxed) {
            return Ok(());
        }
        catch(|| Ok(self.engine.get().map_or(Ok(()), sluicegate::Limiter::try_close)?))
    }

    /// Whether this process has its engine, so that no call will block to start one.
    #[inline]
    pub fn is_started(&self) -> bool {
        self.engine.get().is_some()
    }

    /// This process's engine. The first call in the child of a `fork` starts it, as
    /// [`open`](Self::open) does, but without the data directory, which stays its parent's.
    #[inline(always)]
    pub fn engine(&self) -> Result<&sluicegate::Limiter, Error> {
        if self.is_closed.load(Relaxed) {
            return Err(Error::new(ErrorKind::Closed, "the limiter has been closed"));
        }
        self.engine.get_or_make(|| {
            let mut options = self.options.clone();
            if let Some(directory) = options.data_dir.take() {
                tracing::warn!("a forked process keeps nothing in {}", directory.display());
            }
            catch(|| options.build())
        })
    }

    /// Starts some work on the engine, with every failure as part of its result.
    #[inline(always)]
    pub fn pending<T>(
        &self,
        start: impl FnOnce(&sluicegate::Limiter) -> Result<Pending<Result<T, Error>>, Error>,
    ) -> Pending<Result<T, Error>> {
        catch(|| start(self.engine()?)).unwrap_or_else(|error| Pending::Ready(Err(error)))
    }
}

#[inline(always)]
fn decide(
    engine: &sluicegate::Limiter,
    attributes: &[Attribute<'_>],
    request: &Request<'_>,
) -> Pending<Decision> {
    let trace = match (request.trace_id, &request.http) {
        (Some(trace), _) => trace.as_bytes(),
        (None, Some(head)) => traceparent(head.headers),
        (None, None) => &[],
    };
    let asked = sluicegate::Request::new(attributes).cost(request.cost).trace_id(trace);
    let asked = if request.is_nested { asked.nested() } else { asked };
    engine.ask(asked.id(request.id.unwrap_or_default()))
}
