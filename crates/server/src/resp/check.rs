//! `SG.CHECK`, `SG.ASK`, `SG.SETTLE` and `SG.DONE`.

use std::str::FromStr;
use std::time::Duration;

use sluicegate::http::{grpc_outcome, outcome};
use sluicegate::internal::Internal;
use sluicegate::{Attribute, Decision, Outcome, Pending, RequestError, SettleError};
use smallvec::SmallVec;

use super::command::is;
use super::parse::{self, Frame, Words};
use super::{Encoder, Replies};
use crate::context::{Context, latency, with_ticket};
use crate::json::{self, CheckBody, DecisionBody};

/// `SG.CHECK cost [attribute value]…`
#[inline]
pub(super) fn check(context: &Context, cost: &[u8], pairs: &[&[u8]], out: &mut Replies) {
    let (pairs, []) = pairs.as_chunks() else {
        return out.error(
            "ERR wrong number of arguments for 'sg.check' command: an attribute has no value",
        );
    };
    let mut attributes = SmallVec::<[Attribute<'_>; 8]>::new();
    for &[name, value] in pairs {
        attributes.push((name, value));
    }
    let Some(cost) = parse::cost(cost) else { return out.invalid(&RequestError::Cost) };
    match context.check(&attributes, cost, b"", b"") {
        Pending::Ready(mut decision) => match decision.take_ticket() {
            None => encode(&decision, None, out),
            Some(ticket) => {
                out.when(ticket.detach(), move |ticket, out| encode(&decision, Some(&ticket), out))
            }
        },
        later => out.when(later.then(with_ticket), |(decision, ticket), out| {
            encode(&decision, ticket.as_deref(), out);
        }),
    }
}

/// `SG.ASK json`, with the body and the answer of `POST /v1/check`.
#[inline]
pub(super) fn ask(context: &Context, body: &[u8], out: &mut Replies) {
    let check: CheckBody<'_> = match json::parse(body) {
        Ok(check) => check,
        Err(cause) => return out.error(format_args!("ERR {cause}")),
    };
    let trace_id = check.trace_id().unwrap_or_default();
    let decided =
        context.check(&check.attributes(), check.cost, check.id(), trace_id).then(with_ticket);
    out.when(decided, |(decision, ticket), out| match decision.error() {
        None => out.json(&DecisionBody { decision: &decision, ticket: ticket.as_deref() }),
        Some(cause) => out.invalid(cause),
    });
}

/// `SG.SETTLE id cost`
pub(super) fn settle(context: &Context, id: &[u8], cost: &[u8], out: &mut Replies) {
    let cost = match RequestError::check_id(id).and(parse::cost(cost).ok_or(RequestError::Cost)) {
        Ok(cost) => cost,
        Err(cause) => return out.invalid(&cause),
    };
    out.when(context.limiter.settle(id, cost), |settled, out| match settled {
        Ok(()) => out.ok(),
        Err(cause @ SettleError::Unknown) => out.error(format_args!("NOTFOUND {cause}")),
        Err(cause @ SettleError::Conflict) => out.error(format_args!("CONFLICT {cause}")),
        Err(cause) => out.error(format_args!("UNAVAILABLE {cause}")),
    });
}

/// Starts loading the buckets of the command at the start of `input`, while the one before it runs.
#[inline]
pub(super) fn prefetch(context: &Context, input: &[u8]) {
    /// An ordinary check is far shorter.
    const BYTES_MAX: usize = 1024;
    let words = &mut Words::new();
    context.limiter.prefetch(move || {
        let parsed = input.starts_with(b"*").then(|| parse::frame(input, words, |_| BYTES_MAX));
        match (parsed, &words[..]) {
            (Some(Ok(Frame::Array(_))), [name, _cost, pairs @ ..]) if is(name, "sg.check") => {
                Some(pairs.as_chunks().0.iter().map(|&[name, value]| (name, value)))
            }
            _ => None,
        }
    });
}

#[inline]
fn encode(decision: &Decision, ticket: Option<&str>, out: &mut Encoder) {
    if let Some(cause) = decision.error() {
        return out.invalid(cause);
    }
    let or_minus_one = |number: Option<u64>| number.map_or(-1, u64::cast_signed);
    out.array(6);
    out.integer(decision.is_allowed().into());
    out.integer(or_minus_one(decision.remaining()));
    out.integer(or_minus_one(decision.retry_after_ms()));
    out.integer(decision.wait_ms().cast_signed());
    out.bulk_or_null(decision.rule());
    out.bulk_or_null(ticket);
}

/// `SG.DONE ticket [OK|ERROR|ABANDON|UNSTATED|HTTP status|GRPC code] [latency_ms]`
pub(super) fn done(context: &Context, ticket: &[u8], rest: &[&[u8]], out: &mut Replies) {
    let Some((outcome, latency)) = ending(rest) else {
        return out.error(
            "ERR syntax error: SG.DONE ticket [OK|ERROR|ABANDON|UNSTATED|HTTP status|GRPC code] \
             [latency_ms, 0 or more]",
        );
    };
    out.when(context.limiter.done(ticket, outcome, latency), |ended, out| match ended {
        Ok(()) => out.ok(),
        Err(cause) => out.error(format_args!("ERR {cause}")),
    });
}

/// The outcome and the latency in the words after a ticket.
fn ending(words: &[&[u8]]) -> Option<(Outcome, Option<Duration>)> {
    let (outcome, rest) = match words {
        [word, rest @ ..] if is(word, "ok") => (Outcome::Ok, rest),
        [word, rest @ ..] if is(word, "error") => (Outcome::Error, rest),
        [word, rest @ ..] if is(word, "abandon") => (Outcome::Abandoned, rest),
        [word, rest @ ..] if is(word, "unstated") => (Outcome::Unstated, rest),
        [word, status, rest @ ..] if is(word, "http") => (outcome(number(status)?), rest),
        [word, code, rest @ ..] if is(word, "grpc") => (grpc_outcome(number(code)?), rest),
        rest => (Outcome::Ok, rest),
    };
    match rest {
        [] => Some((outcome, None)),
        [millis] => Some((outcome, Some(latency(number(millis)?)?))),
        _ => None,
    }
}

fn number<T: FromStr>(word: &[u8]) -> Option<T> {
    str::from_utf8(word).ok()?.parse().ok()
}
