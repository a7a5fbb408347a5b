//! `SG.CHECK`, `SG.ASK` and `SG.DONE`.

use std::time::Duration;

use sluicegate::internal::Internal;
use sluicegate::{Attribute, Decision, Outcome};
use smallvec::SmallVec;

use super::command::is;
use super::parse::{self, Frame, Words, integer};
use super::{Encoder, Replies};
use crate::context::{BadRequest, Context, with_ticket};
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
    let cost = integer(cost).and_then(|cost| u64::try_from(cost).ok()).ok_or(BadRequest::Cost);
    match cost.and_then(|cost| context.check(&attributes, cost, &[])) {
        Ok(sluicegate::Pending::Ready(mut decision)) => match decision.take_ticket() {
            None => encode(&decision, None, out),
            Some(ticket) => {
                out.when(ticket.detach(), move |ticket, out| encode(&decision, Some(&ticket), out))
            }
        },
        Ok(later) => out.when(later.then(with_ticket), |(decision, ticket), out| {
            encode(&decision, ticket.as_deref(), out);
        }),
        Err(cause) => out.error(format_args!("ERR {cause}")),
    }
}

/// `SG.ASK json`, with the body and the answer of `POST /v1/check`.
#[inline]
pub(super) fn ask(context: &Context, body: &[u8], out: &mut Replies) {
    let check: CheckBody<'_> = match json::parse(body) {
        Ok(check) => check,
        Err(cause) => return out.error(format_args!("ERR {cause}")),
    };
    match context.check(&check.attributes(), check.cost, check.trace_id().unwrap_or_default()) {
        Ok(decided) => out.when(decided.then(with_ticket), |(decision, ticket), out| {
            out.json(&DecisionBody { decision: &decision, ticket: ticket.as_deref() });
        }),
        Err(cause) => out.error(format_args!("ERR {cause}")),
    }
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
    let or_minus_one = |number: Option<u64>| number.map_or(-1, u64::cast_signed);
    out.array(6);
    out.integer(decision.is_allowed().into());
    out.integer(or_minus_one(decision.remaining()));
    out.integer(or_minus_one(decision.retry_after_ms()));
    out.integer(decision.wait_ms().cast_signed());
    out.bulk_or_null(decision.rule());
    out.bulk_or_null(ticket);
}

/// `SG.DONE ticket [OK|ERROR] [latency_ms]`
pub(super) fn done(context: &Context, ticket: &[u8], rest: &[&[u8]], out: &mut Replies) {
    let (outcome, rest) = match rest {
        [word, rest @ ..] if is(word, "ok") => (Outcome::Ok, rest),
        [word, rest @ ..] if is(word, "error") => (Outcome::Error, rest),
        rest => (Outcome::Ok, rest),
    };
    let latency = match rest {
        [] => None,
        [word] if let Some(latency) = milliseconds(word) => Some(latency),
        _ => {
            return out
                .error("ERR syntax error: SG.DONE ticket [OK|ERROR] [latency_ms, 0 or more]");
        }
    };
    out.when(context.limiter.done(ticket, outcome, latency), |ended, out| match ended {
        Ok(()) => out.ok(),
        Err(cause) => out.error(format_args!("ERR {cause}")),
    });
}

fn milliseconds(word: &[u8]) -> Option<Duration> {
    crate::context::latency(str::from_utf8(word).ok()?.parse().ok()?)
}
