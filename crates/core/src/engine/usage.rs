//! Reading the totals of a rule with `usage`, and giving notice of the keys that near their limit.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::sequel::Sequel;
use super::{Begun, Decided, Engine};
use crate::op::{BucketId, BucketOp, Place};
use crate::policy::Policy;
use crate::record::{Totals, from_payload};
use crate::rules::OnFailure;
use crate::stage::{Label, Meter, PERIODS_KEPT};
use crate::{
    Charge, Key, Micros, Now, Op, Operation, Quota, RuleName, SlidingWindow, Span, Window, Zone,
};

/// The most notices kept for a node's owner to take. Older ones are only in the log.
const NOTICES_MAX: usize = 10_000;
/// Tells what this node knows of a notice from what its store does.
const ASKED_SALT: BucketId = 0x5be0_cd19_137e_2179_1f83_d9ab_fb41_bd6b;

/// Some of the keys that a rule has admitted anything for in one period.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UsagePage {
    /// The period, such as `2030-11`, `2030-11-11` or `2030-11-11T09:00Z`.
    pub period: String,
    /// In no order. There may be none although more follow.
    pub keys: Vec<KeyUsage>,
    /// The cursor of the next page, if there is one.
    pub next: Option<String>,
}

/// What one key has used in one period.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyUsage {
    /// The key, with secret values hidden.
    pub attributes: BTreeMap<String, String>,
    /// The cost of its admitted requests, less what was handed back.
    pub used: u64,
    /// Its limit when it was last charged; `None` if it was unlimited.
    pub limit: Option<u64>,
}

/// Says that a key has reached one of its rule's `notify_at`. One node gives each.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UsageNotice {
    /// The rule.
    pub rule: String,
    /// The key, with secret values hidden.
    pub attributes: BTreeMap<String, String>,
    /// The period, as in a [`UsagePage`].
    pub period: String,
    /// The threshold: 80 for 80%.
    pub percent: f64,
    /// The key's total by then.
    pub used: u64,
    /// Its limit.
    pub limit: u64,
}

/// Why there is no page of usage.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum UsageError {
    /// No rule has the name.
    #[error("no rule has that name")]
    UnknownRule,
    /// The rule keeps no usage, or the period or the cursor is not one of its own.
    #[error("{0}")]
    Invalid(String),
    /// The store could not be asked, or is a token server that wants its admin token.
    #[error("the store is unreachable, or is a token server that needs its admin token for this")]
    StoreUnavailable,
}

fn bad_cursor() -> UsageError {
    UsageError::Invalid("the cursor is not the `next` of an earlier page".into())
}

/// A period by its start: a month or a day in its zone, or else a time in UTC.
fn period_name(span: Span, window: Window) -> String {
    let (zone, format) = match span {
        Span::Months(_, zone) => (zone, "%Y-%m"),
        Span::Days(_, zone) => (zone, "%Y-%m-%d"),
        Span::Every(_) => (Zone::UTC, "%Y-%m-%dT%H:%MZ"),
    };
    let start = jiff::Timestamp::from(window.start).in_tz(zone.name());
    start.map_or_else(|_| window.start.0.to_string(), |start| start.strftime(format).to_string())
}

fn attributes(label: &[u8]) -> BTreeMap<String, String> {
    from_payload::<Label>(label).into_iter().flatten().collect()
}

impl Engine {
    /// Reads a page of a rule's usage in the named period, or the current one.
    pub fn usage<T>(
        &self,
        policy: &Arc<Policy>,
        rule: &str,
        (period, cursor): (Option<&str>, Option<&str>),
        now: Now,
        done: impl FnOnce(Decided<'_>) -> T,
    ) -> Result<(String, Begun<T>), UsageError> {
        let rule = RuleName::known(rule)
            .and_then(|name| policy.find(name))
            .ok_or(UsageError::UnknownRule)?;
        let meter = rule.stages.as_ref().and_then(|stages| stages.meter.as_ref());
        let meter = meter.ok_or_else(|| {
            UsageError::Invalid("the rule keeps no usage: give it `usage: true`".into())
        })?;
        let earlier = |window: &Window| Some(meter.span.window_at(window.start - Micros(1)));
        let windows =
            std::iter::successors(Some(meter.span.window_at(now.wall)), earlier).take(PERIODS_KEPT);
        let kept: Vec<_> =
            windows.map(|window| (period_name(meter.span, window), window)).collect();
        let Some((name, window)) =
            kept.iter().find(|(name, _)| period.is_none_or(|period| period == name))
        else {
            let (first, last) = (&kept[PERIODS_KEPT - 1].0, &kept[0].0);
            return Err(UsageError::Invalid(format!(
                "the period must be one of those from {first} to {last}"
            )));
        };
        let period = meter.period(*window);
        let mut list = BucketOp::new(
            period.bucket,
            Key::SHARED,
            0,
            Charge::new(period.tally(None), 0, Op::List),
        );
        list.payload =
            cursor.map(hex::decode).transpose().map_err(|_| bad_cursor())?.map(Into::into);
        (list.scope, list.on_failure, list.needs_store) = (rule.scope, OnFailure::Deny, true);
        Ok((name.clone(), self.run_named(policy, &mut [list], now, done)))
    }

    /// Takes the notices that this node is to give.
    pub fn take_usage_notices(&self) -> Vec<UsageNotice> {
        self.sequel.notices.lock().drain(..).collect()
    }
}

impl UsagePage {
    /// The page that [`Engine::usage`] has read, but for its `period`.
    pub fn of(decided: &Decided<'_>) -> Result<Self, UsageError> {
        let list = decided
            .ops
            .first()
            .filter(|op| !op.is_degraded())
            .ok_or(UsageError::StoreUnavailable)?;
        let totals =
            list.payload().filter(|_| list.verdict.fit.fits()).and_then(from_payload::<Totals>);
        let Totals { page, next } = totals.ok_or_else(bad_cursor)?;
        let keys = page.iter().map(|it| KeyUsage {
            attributes: attributes(&it.label),
            used: it.used,
            limit: it.limit,
        });
        Ok(Self { period: String::new(), keys: keys.collect(), next: next.map(hex::encode) })
    }
}

impl Sequel {
    /// Gives notice of each threshold that a key's total has reached, unless some node has. The store lets
    /// one node through, and each node asks it once.
    pub(super) fn give_notice(
        &self,
        policy: &Arc<Policy>,
        meter: &Meter,
        total: &BucketOp<'_>,
        now: Now,
    ) {
        let (Quota::Tally(tally), false) =
            (total.charge.quota, matches!(total.place, Place::Outage | Place::Answered))
        else {
            return;
        };
        let (Some(limit @ 1..), true) = (tally.limit, total.takes) else { return };
        let (used, period) = (total.verdict.level.total(), meter.period_at(now.wall));
        let lasts = Micros(meter.span.length().0.saturating_mul(2).min(Micros::MAX.0));
        let once = Quota::SlidingWindow(SlidingWindow { limit: 1, period: lasts, sub_windows: 1 });
        let reached =
            meter.notify_at.iter().zip(&period.notices).take_while(|(it, _)| used >= it.of(limit));
        for (threshold, &bucket) in reached {
            let mut claim = total.secondary(bucket, Charge::new(once, 1, Op::Take)).to_owned();
            (claim.rule, claim.on_failure, claim.needs_store) = (None, OnFailure::Deny, true);
            if !self
                .memory
                .apply_one(bucket, claim.id ^ ASKED_SALT, claim.charge, now.wall)
                .fit
                .fits()
            {
                continue;
            }
            let notice = UsageNotice {
                rule: total.rule_name().to_string(),
                attributes: attributes(total.payload().unwrap_or_default()),
                period: period_name(meter.span, period.window),
                percent: threshold.percent(),
                used,
                limit,
            };
            let (memory, notices) = (Arc::clone(&self.memory), Arc::clone(&self.notices));
            self.send(policy, claim, now, move |claim| {
                if claim.is_degraded() {
                    memory.apply_one(bucket, claim.id ^ ASKED_SALT, Charge::new(once, 0, Op::Reset), now.wall);
                } else if claim.verdict.fit.fits() {
                    let UsageNotice { rule, attributes, period, percent, .. } = &notice;
                    tracing::info!(rule, key = ?attributes, period, percent, "a key has reached a share of its limit");
                    let mut notices = notices.lock();
                    let excess = (notices.len() + 1).saturating_sub(NOTICES_MAX);
                    notices.drain(..excess);
                    notices.push_back(notice);
                }
            });
        }
    }
}
