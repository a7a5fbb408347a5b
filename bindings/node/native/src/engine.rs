//! The limiter behind JavaScript's `Limiter`.

use std::cell::RefCell;
use std::sync::{Arc, OnceLock};

use napi::Env;
use napi::bindgen_prelude::{Buffer, Either3, Object};
use napi_derive::napi;
use sluicegate_bindings::{
    Answer, Attribute, Error, HttpHead, HttpReply, Limiter, Options, Pending, Request, complete,
};
use smallvec::SmallVec;

use crate::clock::ManualClock;
use crate::exchange::{Decisions, Texts};
use crate::later::{Finished, Parcel, in_background, promise};
use crate::spelling::Spelling;
use crate::ticket::Ticket;
use crate::{Result, internal, invalid, logs, thrown};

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
    request: Buffer,
    decisions: Decisions,
    spelling: RefCell<Spelling>,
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
        let (decisions, spelling) = (Decisions::new(decision), RefCell::default());
        Ok(Self { options, limiter: Arc::default(), request, decisions, spelling })
    }

    #[napi]
    pub fn open<'env>(&self, env: &'env Env) -> Result<Object<'env>> {
        let (options, place) = (self.options.clone(), Arc::clone(&self.limiter));
        in_background(env, move || Limiter::open(options).map(|opened| _ = place.set(opened)))
    }

    /// The request is the first `length` bytes of its buffer: its attributes, and its id if it has one.
    #[napi]
    pub fn check<'env>(
        &mut self,
        env: &'env Env,
        length: u32,
        cost: f64,
    ) -> Result<Returned<'env>> {
        let (mut texts, mut id) = (self.texts(length)?, None);
        let mut attributes = SmallVec::<[Attribute<'_>; 8]>::new();
        while let Some(text) = texts.next() {
            match texts.next() {
                Some(value) => attributes.push((text, value)),
                None => id = Some(text),
            }
        }
        let mut request = Request::new(&attributes);
        (request.cost, request.id) = (cost as u64, id);
        let pending = self.limiter()?.check(&request);
        drop(attributes);
        self.deliver(env, pending, Finished::Check)
    }

    /// The request is its method, target and peer, `headers` names and values, and its attributes.
    #[napi]
    pub fn check_http<'env>(
        &mut self,
        env: &'env Env,
        length: u32,
        headers: u32,
        ignores_case: bool,
        cost: f64,
    ) -> Result<Returned<'env>> {
        let mut texts = self.texts(length)?;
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
    pub fn settle<'env>(
        &mut self,
        env: &'env Env,
        id: String,
        cost: f64,
    ) -> Result<Returned<'env>> {
        let pending = self.limiter()?.settle(id.as_bytes(), cost as u64);
        self.deliver(env, pending, Finished::Other)
    }

    /// Gives what the call would have given, had it been able to answer at once.
    #[napi]
    pub fn unpack<'env>(&mut self, parcel: &mut Parcel) -> Result<Returned<'env>> {
        self.finish(parcel.take().ok_or_else(|| internal("a result was unpacked twice"))?)
    }

    #[napi]
    pub fn name(&self, index: u32) -> Option<&'static str> {
        self.decisions.names.get(index as usize).copied()
    }

    #[napi]
    pub fn would_deny(&self) -> Vec<&'static str> {
        self.decisions.would_deny.clone()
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
    #[inline(always)]
    fn limiter(&self) -> Result<&Limiter> {
        self.limiter.get().ok_or_else(|| internal("the limiter is not open yet"))
    }

    #[inline(always)]
    fn texts(&self, length: u32) -> Result<Texts<'_>> {
        self.request
            .get(..length as usize)
            .map(Texts)
            .ok_or_else(|| invalid("the request is too long"))
    }

    #[inline(always)]
    fn deliver<'env, T: Send + 'static>(
        &mut self,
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

    #[inline(always)]
    fn finish<'env>(&mut self, finished: Finished) -> Result<Returned<'env>> {
        let mut write = |answer: Answer| {
            self.decisions.write(&answer.decision);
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
