//! The limiter behind JavaScript's `Limiter`.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::{Arc, OnceLock};

use napi::Env;
use napi::bindgen_prelude::{Buffer, Either3, Function, Object};
use napi_derive::napi;
use sluicegate_bindings::{
    Answer, Attribute, Checking, Error, HttpHead, HttpReply, Limiter, Options, Pending, Request,
    complete,
};
use smallvec::SmallVec;

use crate::clock::ManualClock;
use crate::exchange::{Decisions, Texts};
use crate::later::{Finished, Parcel, in_background, promise};
use crate::spelling::Spelling;
use crate::ticket::Ticket;
use crate::{Result, internal, logs, thrown};

const NOT_OPEN: &str = "the limiter is not open yet";

/// A check's ticket, the reply to an HTTP request, or a promise of one of those.
type Returned<'env> = Option<Either3<Ticket, Reply, Object<'env>>>;

#[napi(object, object_from_js = false)]
pub struct Reply {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub body: String,
    pub ticket: Option<Ticket>,
}

#[napi]
pub struct Engine {
    options: Options,
    limiter: Arc<OnceLock<Limiter>>,
    exchange: Rc<Exchange>,
    spelling: RefCell<Spelling>,
}

/// What an engine shares with its [checker](Engine::checker). Nothing calls JavaScript under a borrow.
struct Exchange {
    request: Buffer,
    decisions: RefCell<Decisions>,
    rest: Cell<Option<Rest>>,
}

/// What the buffer could not say of the latest check.
enum Rest {
    Ticket(Box<Ticket>),
    Checking(Box<Checking>),
}

impl Exchange {
    /// The request is its attributes, and then its id if it has one.
    #[inline(always)]
    fn check(&self, limiter: &Limiter) {
        let decisions = &mut *self.decisions.borrow_mut();
        let (length, cost) = decisions.asked();
        let (mut texts, mut id) = (Texts::new(&self.request, length), None);
        let mut attributes = SmallVec::<[Attribute<'_>; 8]>::new();
        while let Some(text) = texts.next() {
            match texts.next() {
                Some(value) => attributes.push((text, value)),
                None => id = Some(text),
            }
        }
        let mut request = Request::new(&attributes);
        (request.cost, request.id) = (cost, id);
        let checked = limiter.check_in_place(
            &request,
            #[inline(always)]
            |decision, ticket| {
                decisions.write(decision);
                ticket.map(|ticket| Rest::Ticket(Box::new(ticket.into())))
            },
        );
        let rest = checked.unwrap_or_else(|checking| Some(Rest::Checking(checking)));
        decisions.set_has_more(rest.is_some());
        self.rest.set(rest);
    }
}

#[napi]
impl Engine {
    #[napi(constructor)]
    pub fn new(
        settings: Vec<(String, String)>,
        clock: Option<&ManualClock>,
        request: Buffer,
        decision: Buffer,
    ) -> Result<Self> {
        logs::start();
        let mut options = Options::default();
        settings.iter().try_for_each(|(name, text)| options.set(name, text)).map_err(thrown)?;
        if let Some(clock) = clock {
            options.set_clock(clock.inner.clone());
        }
        let decisions = RefCell::new(Decisions::new(decision));
        let exchange = Rc::new(Exchange { request, decisions, rest: Cell::new(None) });
        Ok(Self { options, limiter: Arc::default(), exchange, spelling: RefCell::default() })
    }

    #[napi]
    pub fn open<'env>(&self, env: &'env Env) -> Result<Object<'env>> {
        let (options, place) = (self.options.clone(), Arc::clone(&self.limiter));
        in_background(env, move || Limiter::open(options).map(|opened| _ = place.set(opened)))
    }

    /// A function that makes the check in the buffers, once the limiter is open. It has no receiver and
    /// no arguments, since finding those behind JavaScript's values costs more than the check.
    #[napi]
    pub fn checker<'env>(&self, env: &'env Env) -> Result<Function<'env, (), ()>> {
        let (exchange, limiter) = (Rc::clone(&self.exchange), Arc::clone(&self.limiter));
        let checker = env.create_function_from_closure("check", move |_| {
            exchange.check(limiter.get().ok_or_else(|| napi::Error::from_reason(NOT_OPEN))?);
            Ok(())
        });
        checker.map_err(internal)
    }

    /// The rest of a check that has more to say.
    #[napi]
    pub fn rest<'env>(&self, env: &'env Env) -> Result<Returned<'env>> {
        match self.exchange.rest.take() {
            Some(Rest::Ticket(ticket)) => Ok(Some(Either3::A(*ticket))),
            Some(Rest::Checking(checking)) => self.deliver(env, *checking, Finished::Check),
            None => Err(internal("the check has no more to say")),
        }
    }

    /// The request is its method, target and peer, `headers` names and values, and its attributes.
    #[napi]
    pub fn check_http<'env>(
        &self,
        env: &'env Env,
        length: u32,
        headers: u32,
        ignores_case: bool,
        cost: f64,
    ) -> Result<Returned<'env>> {
        let mut texts = Texts::new(&self.exchange.request, length);
        let [method, target, peer] = [(); 3].map(|()| texts.next().unwrap_or_default());
        let headers: Vec<_> = texts.pairs(headers as usize).collect();
        let mut attributes: Vec<_> = texts.pairs(usize::MAX).collect();
        let is_respelled = ignores_case && attributes.iter().all(|(name, _)| name != b"path");
        let engine = self.limiter()?.engine().ok().filter(|_| is_respelled);
        let path = engine.map(|engine| self.spelling.borrow_mut().path(engine.rules(), target));
        attributes.extend(path.iter().map(|path| (&b"path"[..], path.as_bytes())));
        let mut request = Request::new(&attributes);
        request.cost = cost as u64;
        request.http =
            Some(HttpHead { method, target, host: None, peer: Some(peer), headers: &headers });
        let pending = self.limiter()?.check(&request);
        self.deliver(env, pending, Finished::Http)
    }

    #[napi]
    pub fn settle<'env>(&self, env: &'env Env, id: String, cost: f64) -> Result<Returned<'env>> {
        let pending = self.limiter()?.settle(id.as_bytes(), cost as u64);
        self.deliver(env, pending, Finished::Other)
    }

    /// Gives what the call would have given, had it been able to answer at once.
    #[napi]
    pub fn unpack<'env>(&self, parcel: &mut Parcel) -> Result<Returned<'env>> {
        self.finish(parcel.take().ok_or_else(|| internal("a result was unpacked twice"))?)
    }

    #[napi]
    pub fn name(&self, index: u32) -> Option<&'static str> {
        self.exchange.decisions.borrow().names.get(index as usize).copied()
    }

    #[napi]
    pub fn would_deny(&self) -> Vec<&'static str> {
        self.exchange.decisions.borrow().would_deny.clone()
    }

    #[napi]
    pub fn status(&self) -> Result<String> {
        serde_json::to_string(&self.limiter()?.status().map_err(thrown)?).map_err(internal)
    }

    #[napi]
    pub fn close<'env>(&self, env: &'env Env) -> Result<Object<'env>> {
        let limiter = Arc::clone(&self.limiter);
        in_background(env, move || limiter.get().map_or(Ok(()), Limiter::close))
    }

    /// For a process that is exiting, where no promise would resolve.
    #[napi]
    pub fn close_now(&self) -> Result<()> {
        self.limiter.get().map_or(Ok(()), Limiter::close).map_err(thrown)
    }
}

impl Engine {
    fn limiter(&self) -> Result<&Limiter> {
        self.limiter.get().ok_or_else(|| internal(NOT_OPEN))
    }

    fn deliver<'env, T: Send + 'static>(
        &self,
        env: &'env Env,
        pending: Pending<std::result::Result<T, Error>>,
        finished: fn(std::result::Result<T, Error>) -> Finished,
    ) -> Result<Returned<'env>> {
        if let Pending::Ready(result) = pending {
            return self.finish(finished(result));
        }
        let (promise, resolve) = promise(env)?;
        complete(pending, move |result| resolve(finished(result)));
        Ok(Some(Either3::C(promise)))
    }

    fn finish<'env>(&self, finished: Finished) -> Result<Returned<'env>> {
        let write = |answer: Answer| {
            self.exchange.decisions.borrow_mut().write(&answer.decision);
            answer.ticket.map(Ticket::from)
        };
        match finished {
            Finished::Check(result) => Ok(write(result.map_err(thrown)?).map(Either3::A)),
            Finished::Http(result) => {
                let HttpReply { status, headers, body } = HttpReply::of(&result);
                let ticket = result.ok().and_then(write);
                Ok(Some(Either3::B(Reply { status, headers, body, ticket })))
            }
            Finished::Other(result) => result.map(|()| None).map_err(thrown),
        }
    }
}
