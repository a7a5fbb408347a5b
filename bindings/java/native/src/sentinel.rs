//! Sentinel's token requests, with the attributes that a server's `--sentinel` port gives them.

use sluicegate::internal::Internal;
use sluicegate::{Action, Attribute, Decision, Item, Limiter, Micros, Pending, Rules};
use sluicegate_bindings::{Error, ErrorKind};
use sluicegate_control::import::{self, File};
use smallvec::SmallVec;

use crate::calls::{Replied, text};
use crate::frame::{Pairs, Reader, Short, Writer};

/// How far ahead a prioritized request may borrow: the length of Sentinel's default window.
const BORROW_MAX: Micros = Micros::SECOND;
/// Sentinel's `TokenResultStatus`.
const OK: i64 = 0;
const BLOCKED: i64 = 1;
const NO_RULE_EXISTS: i64 = 3;

/// Counts this process as one client of its application, for rules with `per_client`.
pub(crate) fn join(limiter: &Limiter, mut call: Reader<'_>) -> Result<(), Error> {
    for namespace in [text(call.bytes())?, "*"] {
        limiter.set_clients(namespace, 1);
    }
    Ok(())
}

/// Makes an application's own rules, in Sentinel's JSON, the limiter's until its store has some.
pub(crate) fn set_rules(limiter: &Limiter, mut call: Reader<'_>) -> Result<(), Error> {
    let namespace = text(call.bytes())?;
    let files = [
        File { name: "flow rules", text: text(call.bytes())? },
        File { name: "parameter rules", text: text(call.bytes())? },
    ];
    let imported = import::sentinel(&files, Some(namespace))
        .map_err(|cause| Error::new(ErrorKind::Config, cause))?;
    for omission in &imported.omissions {
        tracing::warn!("sentinel: {omission}");
    }
    let rules = Rules::parse(&imported.yaml).map_err(sluicegate::Error::from)?;
    limiter.live().set_stand_in_rules(rules.into());
    Ok(())
}

pub(crate) fn flow(limiter: &Limiter, mut call: Reader<'_>, short: &mut Short) -> Replied {
    let mut digits = itoa::Buffer::new();
    let (id, count, is_prioritized) = (digits.format(call.long()), call.long(), call.flag());
    let action = if is_prioritized { Action::Borrow(BORROW_MAX) } else { Action::Take };
    decide(limiter, &[&[(b"flow_id", id.as_bytes())]], count, action, short)
}

pub(crate) fn param_flow(limiter: &Limiter, mut call: Reader<'_>, short: &mut Short) -> Replied {
    let (mut digits, mut values) = (itoa::Buffer::new(), Pairs::new());
    let (id, count) = (digits.format(call.long()), call.long());
    call.pairs(&mut values);
    let id = (&b"param_flow_id"[..], id.as_bytes());
    let described: SmallVec<[[Attribute<'_>; 3]; 2]> = values
        .iter()
        .map(|&(kind, value)| [id, (b"param", value), (b"param_type", kind)])
        .collect();
    let parts: SmallVec<[_; 2]> = described.iter().map(|attributes| &attributes[..]).collect();
    decide(limiter, &parts, count, Action::Take, short)
}

/// Decides one item for each of `parts`, all or nothing. The reply is a status, what remains and a
/// wait in milliseconds.
fn decide(
    limiter: &Limiter,
    parts: &[&[Attribute<'_>]],
    count: u64,
    action: Action,
    short: &mut Short,
) -> Replied {
    let item = |attributes| Item::new(attributes, count).action(action).without_ticket();
    let items: SmallVec<[_; 2]> = parts.iter().copied().map(item).collect();
    *short = match limiter.decide(&items) {
        Pending::Ready(decision)
            if decision.error().is_none()
                && decision.rule().is_none()
                && limiter.lacks_rule(parts) =>
        {
            fields(NO_RULE_EXISTS, 0, 0)
        }
        Pending::Ready(decision) => reply(&decision),
        later => {
            return Some(Box::new(later.map(|decision| Ok(Writer::of_short(reply(&decision))))));
        }
    };
    None
}

fn reply(decision: &Decision) -> Short {
    let status = if decision.is_allowed() { OK } else { BLOCKED };
    fields(status, decision.remaining().unwrap_or(u64::MAX), decision.wait_ms())
}

fn fields(status: i64, remaining: u64, wait_ms: u64) -> Short {
    let clamp = |number: u64| i64::from(i32::try_from(number).unwrap_or(i32::MAX));
    let mut reply = Short::default();
    reply[..3].copy_from_slice(&[status, clamp(remaining), clamp(wait_ms)].map(i64::to_le_bytes));
    reply
}
