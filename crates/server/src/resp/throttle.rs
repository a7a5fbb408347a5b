//! `CL.THROTTLE`, as the redis-cell module answers it.

use std::sync::LazyLock;
use std::time::Duration;

use sluicegate::internal::Internal;
use sluicegate::{Action, Decision, Item, Micros, RequestError, RuleName};
use sluicegate_core::{Key, Quota, Rate, TOKENS_MAX, TokenBucket};

use super::parse::integer;
use super::reply::echo;
use super::{Encoder, Replies};
use crate::context::Context;

/// The name that its buckets are kept under, which no rule can have.
static NAME: LazyLock<RuleName> = LazyLock::new(|| RuleName::new("sluicegate:throttle"));

#[derive(Debug, thiserror::Error)]
enum Invalid {
    #[error("Usage: cl.throttle <key> <max_burst> <count per period> <period> [<quantity>]")]
    Usage,
    #[error("Couldn't parse as integer: {0}")]
    NotInteger(String),
    #[error("Zero rates are not supported")]
    ZeroRate,
    #[error("{0} is out of range")]
    OutOfRange(&'static str),
}

/// `CL.THROTTLE key max_burst count period [quantity]`
#[inline]
pub(super) fn throttle(context: &Context, arguments: &[&[u8]], out: &mut Replies) {
    match item(arguments) {
        Ok((item, limit)) => out.when(context.limiter.decide(&[item]), move |decision, out| {
            encode(&decision, limit, out);
        }),
        Err(cause) => out.error(format_args!("Cell error: Store error: {cause}")),
    }
}

/// What to charge, and the bucket's size.
#[inline]
fn item<'a>(arguments: &[&'a [u8]]) -> Result<(Item<'a>, u64), Invalid> {
    let [key, max_burst, count, period, quantity @ ..] = arguments else {
        return Err(Invalid::Usage);
    };
    let number = |word| integer(word).ok_or_else(|| Invalid::NotInteger(echo(word).to_string()));
    let (max_burst, count, period) = (number(max_burst)?, number(count)?, number(period)?);
    let quantity = match quantity {
        [] => 1,
        [quantity] => number(quantity)?,
        _ => return Err(Invalid::Usage),
    };
    if key.len() > RequestError::VALUE_BYTES_MAX {
        return Err(Invalid::OutOfRange("The key's length"));
    }
    let burst =
        u64::try_from(max_burst.saturating_add(1)).ok().filter(|&burst| burst <= TOKENS_MAX);
    let burst = burst.ok_or(Invalid::OutOfRange("max_burst"))?;
    let quota = Quota::Throttle(TokenBucket { rate: rate(count, period)?, burst });
    let action = if quantity < 0 { Action::Refund } else { Action::Take };
    Ok((
        Item::for_bucket(*NAME, Key::of(key), quota, quantity.unsigned_abs().min(TOKENS_MAX))
            .action(action),
        burst,
    ))
}

/// redis-cell cuts the time that a token takes to whole nanoseconds, dividing as doubles.
#[inline]
fn rate(count: i64, period_secs: i64) -> Result<Rate, Invalid> {
    if count < 0 || period_secs < 0 {
        return Err(Invalid::OutOfRange("The rate"));
    }
    let token_nanos = if count == 0 { 0 } else { (period_secs as f64 * 1e9 / count as f64) as u64 };
    if token_nanos == 0 {
        return Err(Invalid::ZeroRate);
    }
    // A thousand tokens take as many microseconds as one takes nanoseconds.
    Rate::new(1000, Micros(token_nanos))
        .or_else(|| Rate::new(1, Micros(token_nanos.div_ceil(1000))))
        .ok_or(Invalid::OutOfRange("The rate"))
}

#[inline]
fn encode(decision: &Decision, limit: u64, out: &mut Encoder) {
    let retry_after = decision.retry_after().filter(|_| !decision.is_allowed());
    // The emergency switch decides without a bucket.
    let remaining = decision.remaining().unwrap_or(if decision.is_allowed() { limit } else { 0 });
    out.array(5);
    out.integer((!decision.is_allowed()).into());
    out.integer(limit.cast_signed());
    out.integer(remaining.cast_signed());
    out.integer(retry_after.map_or(-1, seconds));
    out.integer(seconds(decision.reset()));
}

/// Rounded up, but only from a whole millisecond.
#[inline]
fn seconds(time: Duration) -> i64 {
    time.as_secs().cast_signed() + i64::from(time.subsec_millis() > 0)
}
