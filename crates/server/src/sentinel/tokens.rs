//! FLOW and PARAM_FLOW requests as attributes, and their decisions as replies.

use std::time::Duration;

use sluicegate::internal::Internal;
use sluicegate::{Action, Attribute, Decision, Emergency, Item, Micros, Pending};
use smallvec::SmallVec;

use super::State;
use super::frame::{Reply, Status, Value};
use crate::context::Context;

/// How far ahead a prioritized request may borrow: the length of Sentinel's default window.
const BORROW_MAX: Micros = Micros::SECOND;

const FLOW_ID: &str = "flow_id";
const PARAM_FLOW_ID: &str = "param_flow_id";

/// A reply, and how long to hold it back.
pub(super) type Answer = (Reply, Duration);

pub(super) fn at_once(reply: Reply) -> Pending<Answer> {
    Pending::Ready((reply, Duration::ZERO))
}

pub(super) fn flow(
    context: &Context,
    state: &State,
    id: u64,
    count: u64,
    is_prioritized: bool,
) -> Pending<Answer> {
    let mut digits = itoa::Buffer::new();
    let attributes = [(FLOW_ID.as_bytes(), digits.format(id).as_bytes())];
    let action = if is_prioritized { Action::Borrow(BORROW_MAX) } else { Action::Take };
    match decide(context, state, (FLOW_ID, id), &[&attributes], count, action) {
        Ok(decided) => decided.map(|decision| {
            let reply = match decision.wait_ms() {
                0 => reply(&decision),
                wait_ms => Reply { wait_ms: clamp(wait_ms), ..Reply::of(Status::ShouldWait) },
            };
            (reply, Duration::ZERO)
        }),
        Err(status) => at_once(Reply::of(status)),
    }
}

pub(super) fn param_flow(
    context: &Context,
    state: &State,
    id: u64,
    count: u64,
    values: &[Value<'_>],
) -> Pending<Answer> {
    if values.is_empty() {
        return at_once(Reply::of(without_values(context, state, id)));
    }
    let mut digits = itoa::Buffer::new();
    let named = (PARAM_FLOW_ID.as_bytes(), digits.format(id).as_bytes());
    let texts: SmallVec<[_; 2]> = values.iter().map(|value| value.describe()).collect();
    let described: SmallVec<[[Attribute<'_>; 3]; 2]> = texts
        .iter()
        .map(|(kind, text)| [named, (b"param", &text.0), (b"param_type", kind.as_bytes())])
        .collect();
    let parts: SmallVec<[_; 2]> = described.iter().map(|attributes| &attributes[..]).collect();
    let are_several = values.len() > 1;
    match decide(context, state, (PARAM_FLOW_ID, id), &parts, count, Action::Take) {
        Ok(decided) => decided.map(move |decision| {
            let mut reply = reply(&decision);
            if are_several && decision.is_allowed() {
                reply.count = -1;
            }
            // Here the client would take SHOULD_WAIT for a failure.
            (reply, decision.wait())
        }),
        Err(status) => at_once(Reply::of(status)),
    }
}

/// The client leaves out a value that is no primitive or string, or is too long. One bucket for all
/// such requests would make a limit for each value into one for all, so the client is sent back to
/// its own copy of the rule, which sees the value.
#[cold]
fn without_values(context: &Context, state: &State, id: u64) -> Status {
    let limiter = &context.limiter;
    match limiter.emergency().0 {
        Emergency::AllowAll => return Status::Ok,
        Emergency::DenyAll => return Status::Blocked,
        _ => {}
    }
    if state.unknown.is_news("param", id, limiter.now()) {
        tracing::warn!(
            "sentinel: a client left out the parameter of {PARAM_FLOW_ID} {id}, so it limits each value \
             alone, or without fallbackToLocalWhenFail not at all; pass a primitive or a short string"
        );
    }
    Status::BadRequest
}

/// Decides one item for each of `parts`, all or nothing.
#[inline]
fn decide(
    context: &Context,
    state: &State,
    (attribute, id): (&'static str, u64),
    parts: &[&[Attribute<'_>]],
    count: u64,
    action: Action,
) -> Result<Pending<Decision>, Status> {
    let mut items = SmallVec::<[_; 2]>::new();
    for attributes in parts {
        context.record(attributes, count);
        items.push(Item::new(attributes, count).action(action).without_ticket());
    }
    let limiter = &context.limiter;
    match limiter.decide(&items) {
        // On BAD_REQUEST the client would let a value through for being too long.
        Pending::Ready(decision) if decision.error().is_some() => Err(Status::Blocked),
        Pending::Ready(decision) if decision.rule().is_none() && limiter.lacks_rule(parts) => {
            if state.unknown.is_news(attribute, id, limiter.now()) {
                tracing::warn!(
                    "sentinel: no rule matches {attribute} {id}, so each client limits it alone or not at all"
                );
            }
            Err(Status::NoRuleExists)
        }
        decided => Ok(decided),
    }
}

fn reply(decision: &Decision) -> Reply {
    if decision.is_allowed() {
        Reply { count: decision.remaining().map_or(i32::MAX, clamp), ..Reply::of(Status::Ok) }
    } else {
        Reply::of(Status::Blocked)
    }
}

pub(super) fn clamp(number: u64) -> i32 {
    number.try_into().unwrap_or(i32::MAX)
}
