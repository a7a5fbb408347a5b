//! A rule's algorithm and its settings, which turn any limit into a quota.

use super::section::Section;
use crate::rules::error::{Quoted, RulesError};
use crate::rules::units::{self, Duration, Limit, Period};
use crate::{
    Concurrency, FixedWindow, LeakyBucket, Micros, Quota, RuleName, SlidingWindow, Span,
    TOKENS_MAX, TokenBucket, Zone,
};

const MAX_WAIT_DEFAULT: Micros = Micros::from_millis(500);
const SUB_WINDOWS_DEFAULT: u64 = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    TokenBucket,
    LeakyBucket,
    SlidingWindow,
    FixedWindow,
    Concurrency,
}

#[derive(Clone, Debug)]
pub(in crate::rules) struct Shape {
    pub(super) algorithm: Algorithm,
    max_wait: Micros,
    sub_windows: u32,
    pub(super) zone: Zone,
    hold: Micros,
    /// The period of the rule's own limit.
    period: Option<Period>,
}

impl Shape {
    pub fn is_concurrency(&self) -> bool {
        self.algorithm == Algorithm::Concurrency
    }

    pub(super) fn read(rule: Section<'_>, limit: &Limit, hold: Micros) -> Result<Self, RulesError> {
        let algorithm = rule.word("algorithm")?.unwrap_or(Algorithm::TokenBucket);
        for (field, owner, cause) in [
            ("max_wait", Algorithm::LeakyBucket, "needs `algorithm: leaky-bucket`"),
            ("sub_windows", Algorithm::SlidingWindow, "needs `algorithm: sliding-window`"),
            ("time_zone", Algorithm::FixedWindow, "needs `algorithm: fixed-window`"),
        ] {
            if algorithm != owner {
                rule.forbid(field, cause)?;
            }
        }
        let period = limit.period();
        let is_zero = matches!(limit, Limit::Count(count, _) if count.is_zero());
        let is_calendar = period.is_none_or(|period| period.days().or(period.months()).is_some());
        if !is_calendar && !is_zero && !rule.has("overrides") {
            rule.forbid("time_zone", "aligns only days and months, such as 1000/day")?;
        }
        let sub_windows =
            |text: &str| units::whole(text, 1..=SlidingWindow::SUB_WINDOWS_MAX.into());
        Ok(Self {
            algorithm,
            max_wait: rule.parse("max_wait", units::parse_duration)?.unwrap_or(MAX_WAIT_DEFAULT),
            sub_windows: rule.parse("sub_windows", sub_windows)?.unwrap_or(SUB_WINDOWS_DEFAULT)
                as u32,
            zone: rule.parse("time_zone", zone)?.unwrap_or(Zone::UTC),
            hold,
            period,
        })
    }

    /// The quota for `limit` and the `burst` beside it, in a rule or an override.
    pub(super) fn read_quota(
        &self,
        section: Section<'_>,
        limit: &Limit,
    ) -> Result<Quota, RulesError> {
        let quota = self.quota(limit, None).map_err(|cause| section.error("limit", cause))?;
        let least = u64::from(quota != Quota::Blocked);
        let with_burst =
            |text: &str| self.quota(limit, Some(units::whole(text, least..=TOKENS_MAX)?));
        Ok(section.parse("burst", with_burst)?.unwrap_or(quota))
    }

    pub fn quota(&self, limit: &Limit, burst: Option<u64>) -> Result<Quota, String> {
        let (count, period) = match *limit {
            Limit::Count(count, _) if count.is_zero() => return Ok(Quota::Blocked),
            _ if burst.is_some() && self.algorithm != Algorithm::TokenBucket => {
                return Err("only a token bucket has a burst".to_owned());
            }
            Limit::Unlimited => return Ok(Quota::Unlimited),
            Limit::Count(count, period) => (count, period),
        };
        let rate = || count.per(period.ok_or(NEEDS_PERIOD)?);
        let whole = || count.whole().ok_or("this algorithm needs a whole N");
        Ok(match self.algorithm {
            Algorithm::TokenBucket => {
                let burst = burst.unwrap_or(count.floor().max(1));
                if !(1..=TOKENS_MAX).contains(&burst) {
                    return Err(format!("a burst is from 1 to {TOKENS_MAX}"));
                }
                Quota::TokenBucket(TokenBucket { rate: rate()?, burst })
            }
            Algorithm::LeakyBucket => {
                Quota::LeakyBucket(LeakyBucket { rate: rate()?, max_wait: self.max_wait })
            }
            Algorithm::SlidingWindow => {
                let period = self.window(period)?.length;
                Quota::SlidingWindow(SlidingWindow {
                    limit: whole()?,
                    period,
                    sub_windows: self.sub_windows,
                })
            }
            Algorithm::FixedWindow => Quota::FixedWindow(FixedWindow {
                limit: whole()?,
                span: self.span(self.window(period)?),
            }),
            Algorithm::Concurrency if period.is_some() => {
                return Err("a concurrency limit is a plain number, without a period".to_owned());
            }
            Algorithm::Concurrency => {
                Quota::Concurrency(Concurrency { limit: whole()?, hold: self.hold })
            }
        })
    }

    /// The bucket that a limit counts in under the rule `name`. Usage cannot move between periods
    /// without being handed back or lost, so each period has a bucket, which its tiers share. So has
    /// each `route`: the digest of a condition that picks some of a key's requests.
    pub fn bucket(&self, name: RuleName, limit: &Limit, route: Option<u64>) -> RuleName {
        if !matches!(limit, Limit::Count(count, _) if !count.is_zero()) {
            return name;
        }
        let length = limit.period().map(|period| period.length);
        match (route, length.map(|length| Duration(length).as_period())) {
            (Some(route), Some(period)) => name.variant(&format!("{route:016x}-{period}")),
            (Some(route), None) => name.variant(&format!("{route:016x}")),
            (None, Some(period)) if length != self.period.map(|own| own.length) => {
                name.variant(&period)
            }
            (None, _) => name,
        }
    }

    /// The windows of the rule's own limit, if they are fixed.
    pub(super) fn own_span(&self) -> Option<Span> {
        self.period.filter(|_| self.algorithm == Algorithm::FixedWindow).map(|own| self.span(own))
    }

    /// Limits that share the rule's bucket share its windows too: `24h` under `day` is that day.
    fn window(&self, period: Option<Period>) -> Result<Period, String> {
        let period = period.ok_or(NEEDS_PERIOD)?;
        Ok(self.period.filter(|own| own.length == period.length).unwrap_or(period))
    }

    fn span(&self, period: Period) -> Span {
        match (period.days(), period.months()) {
            (Some(days), _) => Span::Days(days, self.zone),
            (_, Some(months)) => Span::Months(months, self.zone),
            _ => Span::Every(period.length),
        }
    }
}

pub(super) fn zone(name: &str) -> Result<Zone, String> {
    Zone::named(name)
        .ok_or_else(|| format!("{} is not an IANA zone such as Asia/Shanghai", Quoted(name)))
}

const NEEDS_PERIOD: &str =
    "needs a period, as in 100/s; only `algorithm: concurrency` takes a plain number";
