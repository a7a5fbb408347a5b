//! What each call does. The numbers are those in `Call.java`.

use std::time::Duration;

use sluicegate_bindings::{
    Answer, Decision, Error, ErrorKind, HttpHead, HttpReply, Limiter, ManualClock, Options,
    Pending, Request, Status, Ticket, Timestamp, catch,
};

use crate::frame::{Later, Pairs, Reader, Short, Writer};
use crate::{into_pointer, sentinel};

const CHECK: i32 = 0;
const CHECK_HTTP: i32 = 1;
const OPEN: i32 = 2;
const CLOSE: i32 = 3;
const STATUS: i32 = 4;
const SET_CLOCK: i32 = 5;
const SETTLE: i32 = 6;
const SENTINEL_JOIN: i32 = 7;
const SENTINEL_RULES: i32 = 8;
const SENTINEL_FLOW: i32 = 9;
const SENTINEL_PARAM_FLOW: i32 = 10;
const CHECK_ATTRIBUTES: i32 = 11;

/// What a Java `Engine` points to.
pub(crate) struct Engine {
    limiter: Limiter,
    clock: ManualClock,
}

/// The reply to a call, unless it has been written into the frame.
pub(crate) type Replied = Option<Box<Later>>;

fn later(reply: Later) -> Result<Replied, Error> {
    Ok(Some(Box::new(reply)))
}

#[inline(always)]
pub(crate) fn start(engine: Option<&Engine>, mut call: Reader<'_>, short: &mut Short) -> Replied {
    let started = catch(
        #[inline(always)]
        || match (call.int(), engine) {
            (CHECK_ATTRIBUTES, Some(engine)) => {
                let mut attributes = Pairs::new();
                call.attributes(&mut attributes);
                Ok(check(&engine.limiter, &Request::new(&attributes), short))
            }
            (number, engine) => start_other(number, engine, call, short),
        },
    );
    started.unwrap_or_else(|error| Some(Box::new(Pending::Ready(Err(error)))))
}

#[inline(never)]
fn start_other(
    number: i32,
    engine: Option<&Engine>,
    mut call: Reader<'_>,
    short: &mut Short,
) -> Result<Replied, Error> {
    let ready = |reply| later(Pending::Ready(Ok(reply)));
    if number == OPEN {
        return ready(Writer::ok().long(into_pointer(open(call)?)));
    }
    let Engine { limiter, clock } = engine.expect("only opening needs no engine");
    match number {
        CHECK => return Ok(with_request(call, |request| check(limiter, request, short))),
        CHECK_HTTP => {
            return later(with_request(call, |request| limiter.check(request)).map(http_decision));
        }
        SETTLE => {
            let settled = limiter.settle(call.bytes(), call.long());
            return later(settled.map(|settled| settled.map(|()| Writer::ok())));
        }
        STATUS => return ready(status(&limiter.status()?)),
        SENTINEL_FLOW => return Ok(sentinel::flow(limiter.engine()?, call, short)),
        SENTINEL_PARAM_FLOW => return Ok(sentinel::param_flow(limiter.engine()?, call, short)),
        SENTINEL_JOIN => sentinel::join(limiter.engine()?, call)?,
        SENTINEL_RULES => sentinel::set_rules(limiter.engine()?, call)?,
        SET_CLOCK => clock.set(Timestamp(call.long())),
        CLOSE => limiter.close()?,
        _ => unreachable!("no call has the number {number}"),
    }
    ready(Writer::ok())
}

pub(crate) fn text(bytes: &[u8]) -> Result<&str, Error> {
    str::from_utf8(bytes)
        .map_err(|_| Error::new(ErrorKind::Config, "text has half a surrogate pair"))
}

fn open(mut call: Reader<'_>) -> Result<Engine, Error> {
    let (mut options, mut pairs) = (Options::default(), Pairs::new());
    call.pairs(&mut pairs);
    for (name, value) in pairs {
        options.set(text(name)?, text(value)?)?;
    }
    let (is_manual, clock) = (call.flag(), ManualClock::at(Timestamp(call.long())));
    if is_manual {
        options.set_clock(clock.clone());
    }
    Ok(Engine { limiter: Limiter::open(options)?, clock })
}

fn with_request<T>(mut call: Reader<'_>, decide: impl FnOnce(&Request<'_>) -> T) -> T {
    let (mut attributes, mut headers) = (Pairs::new(), Pairs::new());
    call.attributes(&mut attributes);
    let mut request = Request::new(&attributes);
    (request.cost, request.id) = (call.long(), call.nullable());
    request.trace_id = call.nullable().and_then(|trace| str::from_utf8(trace).ok());
    request.is_nested = call.flag();
    let has_head = call.flag();
    if has_head {
        let (method, target) = (call.bytes(), call.bytes());
        let (host, peer) = (call.nullable(), call.nullable());
        call.pairs(&mut headers);
        request.http = Some(HttpHead { method, target, host, peer, headers: &headers });
    }
    decide(&request)
}

#[inline(always)]
fn check(limiter: &Limiter, request: &Request<'_>, short: &mut Short) -> Replied {
    let checked = limiter.check_in_place(
        request,
        #[inline(always)]
        |decision, ticket| *short = fields(decision, ticket),
    );
    checked.err().map(|checking| Box::new(checking.map(|answer| answer.map(whole_decision))))
}

/// The fields in the order that `Decision.java` reads them, with -1 for a number that is absent.
#[inline(always)]
fn fields(decision: &Decision, ticket: Option<Ticket>) -> Short {
    let micros =
        |time: Duration| (time.as_secs() * 1_000_000) as i64 + i64::from(time.subsec_micros());
    let place = |text: Option<&'static str>| {
        text.map_or((0, 0), |text| (text.as_ptr() as i64, text.len() as i64))
    };
    let (rule, rule_length) = place(decision.rule());
    let (reason, reason_length) = place(decision.reason().map(|reason| reason.as_str()));
    let flags = i64::from(decision.is_allowed())
        | i64::from(decision.is_degraded()) << 1
        | i64::from(!decision.would_deny().is_empty()) << 2
        | i64::from(decision.is_replayed()) << 3;
    [
        flags | reason_length << 16 | rule_length << 32,
        rule,
        reason,
        decision.limit().map_or(-1, |limit| limit as i64),
        decision.remaining().map_or(-1, |remaining| remaining as i64),
        decision.retry_after().map_or(-1, micros),
        micros(decision.reset()),
        micros(decision.wait()),
        ticket.map_or(0, into_pointer),
    ]
    .map(i64::to_le_bytes)
}

fn whole_decision(Answer { decision, ticket }: Answer) -> Writer {
    let (reply, shadows) = (Writer::of_short(fields(&decision, ticket)), decision.would_deny());
    if shadows.is_empty() {
        reply
    } else {
        reply.list(shadows, |reply, rule| reply.text(rule.as_str()))
    }
}

fn http_decision(result: Result<Answer, Error>) -> Result<Writer, Error> {
    let HttpReply { status, headers, body } = HttpReply::of(&result);
    Ok(Writer::ok()
        .int(status.into())
        .list(&headers, |reply, (name, value)| reply.text(name).text(value))
        .text(&body)
        .nested(result.map(whole_decision)))
}

fn status(status: &Status) -> Writer {
    Writer::ok()
        .int(status.ready.into())
        .int(status.degraded.into())
        .int(status.fleet_size as i32)
        .text(&status.rules_source)
        .nullable(status.rules_error.as_deref())
        .text(&status.store)
        .nullable(status.store_error.as_deref())
        .long(status.round_trips as i64)
        .long(status.allowed as i64)
        .long(status.denied as i64)
        .list(&status.rules, |reply, rule| {
            let counts = [rule.allowed, rule.denied, rule.shadow_denied].map(|count| count as i64);
            counts.into_iter().fold(reply.text(&rule.name), Writer::long)
        })
}
