//! A batch of requests on its way through Redis: their parts are gathered into calls of the script.

use std::time::Instant;

use futures_util::future::{join, join_all};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use sluicegate_core::Op;
use sluicegate_core::store::{Failure, FailureKind, StoreRequest};

use super::client::Refusal;
use super::script::{APPLY, Answers, Arguments, Circumstances, Request, Seen};
use super::settlement::{Part, Settlement};
use super::{NOT_UNDERSTOOD, Redis};
use crate::backend::Answer;

/// Parts for one slot that share a script call.
#[derive(Default)]
struct Call {
    parts: Vec<Part>,
    arguments: Arguments,
}

/// Empties `due` into calls, keeping the order within each slot.
fn gather(due: &mut Vec<Part>, settlements: &[Settlement<'_>], seen: &mut Seen) -> Vec<Call> {
    due.sort_by_key(|part| part.slot);
    let mut calls = Vec::<Call>::new();
    for part in due.drain(..) {
        let request = Request::new(settlements[part.request].lines(&part), seen);
        let has_room = |call: &Call| {
            let other = &call.parts[0];
            other.slot == part.slot
                && !(other.is_alone || part.is_alone)
                && call.arguments.has_room_for(&request)
        };
        if !calls.last().is_some_and(has_room) {
            calls.push(Call::default());
        }
        let call = calls.last_mut().expect("there is one by now");
        call.arguments.push(request);
        call.parts.push(part);
    }
    calls
}

impl Redis {
    pub(super) async fn apply_batch(&self, batch: &[StoreRequest], answer: Answer<'_>) {
        let is_list = |&request: &usize| batch[request][0].charge.op == Op::List;
        let (lists, others): (Vec<_>, Vec<_>) = (0..batch.len()).partition(is_list);
        let list = |request: usize| async move {
            answer(request, self.list_totals(&batch[request][0]).await);
        };
        let others = self.apply_requests(batch, &others, answer);
        join(others, join_all(lists.into_iter().map(list))).await;
    }

    /// Answers the requests at these positions.
    async fn apply_requests(&self, batch: &[StoreRequest], requests: &[usize], answer: Answer<'_>) {
        let deadline = Instant::now() + self.client.call_timeout;
        let mut due = Vec::with_capacity(requests.len());
        let start = |request: usize, due: &mut _| {
            Settlement::start(
                request,
                &batch[requests[request]],
                &self.keys,
                self.client.is_cluster(),
                due,
            )
        };
        let mut settlements: Vec<_> = (0..requests.len()).map(|at| start(at, &mut due)).collect();
        let (mut calls, mut seen) = (FuturesUnordered::new(), Seen::default());
        loop {
            // Replies that have come together are read first, so that what follows them shares calls.
            let answered = match calls.next().now_or_never().flatten() {
                Some(answered) => Some(answered),
                None => {
                    calls.extend(gather(&mut due, &settlements, &mut seen).into_iter().map(
                        |call| async {
                            let Call { parts, arguments } = { call };
                            let reply = self.call(parts[0].slot, &arguments).await;
                            (parts, reply)
                        },
                    ));
                    calls.next().await
                }
            };
            let Some((parts, reply)) = answered else { return };
            let reply = reply.map(|answers| {
                seen.extend(answers.seen);
                answers.requests
            });
            for (index, part) in parts.into_iter().enumerate() {
                let (request, settlement) = (part.request, &mut settlements[part.request]);
                match reply.as_ref().map(|answers| &answers[index]) {
                    Ok(None) => settlement.put_off(part, Instant::now() < deadline, &mut due),
                    Ok(Some(Ok(verdicts))) => settlement.record(&part, verdicts),
                    Err(refusal) if refusal.is_cross_slot && !settlement.is_cluster => {
                        *settlement = start(request, &mut due);
                    }
                    Err(refusal) if refusal.is_migrating && !part.is_alone => {
                        settlement.split(part, &mut due);
                    }
                    Ok(Some(Err(failure))) | Err(Refusal { failure, .. }) => {
                        settlement.fail(failure)
                    }
                }
                if let Some(result) = settlement.advance(&mut due) {
                    answer(requests[request], result);
                }
            }
        }
    }

    /// A call that was written for another time than the server's does nothing, and is written anew.
    async fn call(&self, slot: u16, arguments: &Arguments) -> Result<Answers, Refusal> {
        let mut circumstances =
            Circumstances { timeout: self.client.call_timeout, is_full: self.client.is_full(slot) };
        // One miss may be for a clock that was set, another for a midnight, and one for memory.
        for _ in 0..4 {
            let write = |command: &mut _, now| {
                arguments.write(command, &self.keys, now, circumstances);
            };
            let (reply, session) = match self.client.run(&APPLY, slot, write).await {
                Err(it) if it.failure.kind == FailureKind::Full && !circumstances.is_full => {
                    circumstances.is_full = true;
                    continue;
                }
                reply => reply?,
            };
            let read = arguments.read(&reply, circumstances);
            let (now, answers) = read.ok_or_else(|| Failure::unknown(NOT_UNDERSTOOD))?;
            session.set_clock(now);
            if let Some(answers) = answers {
                return Ok(answers);
            }
        }
        Err(Failure::uncharged("Redis's clock keeps jumping").into())
    }
}
