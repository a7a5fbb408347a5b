//! One connection's requests: frames in, replies out, and no socket.

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use sluicegate::Pending;

use super::State;
use super::census::Member;
use super::frame::{self, Head, Reply, Request, Status};
use super::tokens::{self, Answer};
use crate::context::Context;

/// The most replies that one connection is owed. A client has one for each thread that is waiting.
pub(super) const AWAITED_MAX: usize = 1024;

/// A frame too short to answer. The peer does not speak this protocol.
pub(super) struct Garbled;

pub(super) struct Session<'a> {
    context: &'a Context,
    state: &'a State,
    member: Option<Member<'a>>,
    /// The replies to send now.
    pub output: Vec<u8>,
    /// Those that wait for the store or for their turn. The client takes replies in any order.
    pub awaited: FuturesUnordered<BoxFuture<'static, (Head, Reply)>>,
}

impl<'a> Session<'a> {
    pub fn new(context: &'a Context, state: &'a State) -> Self {
        Self { context, state, member: None, output: Vec::new(), awaited: FuturesUnordered::new() }
    }

    pub fn has_room(&self) -> bool {
        self.awaited.len() < AWAITED_MAX
    }

    /// Runs the requests at the start of `input` while there is room, and moves it past them.
    pub fn run(&mut self, input: &mut &[u8]) -> Result<(), Garbled> {
        while self.has_room()
            && let Some(frame) = frame::split(input)
        {
            let (head, request) = frame::parse(frame).ok_or(Garbled)?;
            let answer = match request {
                None => tokens::at_once(Reply::of(Status::BadRequest)),
                Some(Request::Ping { namespace }) => tokens::at_once(self.ping(namespace)),
                Some(Request::Flow { id, count, is_prioritized }) => {
                    tokens::flow(self.context, self.state, id, count, is_prioritized)
                }
                Some(Request::ParamFlow { id, count, values }) => {
                    tokens::param_flow(self.context, self.state, id, count, &values)
                }
            };
            self.reply(head, answer);
        }
        Ok(())
    }

    fn ping(&mut self, namespace: &[u8]) -> Reply {
        self.leave();
        let Some((member, clients)) = self.state.census.join(&self.context.limiter, namespace)
        else {
            return Reply::of(Status::Fail);
        };
        self.member = Some(member);
        Reply { count: tokens::clamp(clients), ..Reply::of(Status::Ok) }
    }

    /// Stops counting as a client.
    pub fn leave(&mut self) {
        self.member = None;
    }

    fn reply(&mut self, head: Head, answer: Pending<Answer>) {
        match answer {
            Pending::Ready((reply, hold)) if hold.is_zero() => reply.write(head, &mut self.output),
            later => self.awaited.push(
                async move {
                    let (reply, hold) = later.await;
                    if !hold.is_zero() {
                        tokio::time::sleep(hold).await;
                    }
                    (head, reply)
                }
                .boxed(),
            ),
        }
    }
}
