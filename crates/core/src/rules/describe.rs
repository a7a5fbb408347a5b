//! Rules and quotas in plain words.

use std::fmt;

use super::matching::Condition;
use super::selector::Override;
use super::units::Duration;
use super::{Count, OnFailure, Rule, Rules, Scope, Unit};
use crate::protect::Breaker;
use crate::{Micros, Mode, Quota, Rate, RuleName, Span, TokenBucket};

/// More overrides than this are counted and not listed.
const OVERRIDES_SHOWN_MAX: usize = 5;

impl Rules {
    /// What the rule at `index` does, as one line of plain words without its name.
    ///
    /// # Panics
    /// If there is no rule at `index`.
    pub fn describe(&self, index: usize) -> String {
        let (rule, selector) = (&self.list[index], &self.selectors.items()[index]);
        let mut text =
            if selector.shape.is_some() { rule.quota.to_string() } else { "no limit".to_owned() };
        text += &match &rule.per[..] {
            [] => ", shared by".to_owned(),
            per => format!(", for each {}, on", per.join(" and ")),
        };
        text += &match self.describe_condition(&selector.matches) {
            condition if condition.is_empty() => " all requests".to_owned(),
            condition => format!(" requests where {condition}"),
        };
        for (nth, unless) in selector.unless.items().iter().enumerate() {
            text += &format!(
                ", {} {}",
                if nth == 0 { "unless" } else { "or" },
                self.describe_condition(unless)
            );
        }

        let overrides = selector.overrides.items();
        let mut parts = vec![text];
        parts.extend(
            overrides
                .iter()
                .take(OVERRIDES_SHOWN_MAX)
                .map(|shown| self.describe_override(shown, selector.own.bucket)),
        );
        if overrides.len() > OVERRIDES_SHOWN_MAX {
            parts.push(format!("{} overrides in all", overrides.len()));
        }
        parts.extend(settings(rule));
        let weights = selector.flows.iter().flat_map(|flows| flows.weights.items());
        parts.extend(weights.take(OVERRIDES_SHOWN_MAX).map(|shown| {
            format!("weight {} when {}", shown.weight, self.describe_condition(&shown.when))
        }));
        parts.join("; ")
    }

    fn describe_override(&self, shown: &Override, rule: RuleName) -> String {
        let when = Some(self.describe_condition(&shown.when)).filter(|when| !when.is_empty());
        let when = when.map(|when| format!("when {when}"));
        let parts: Vec<_> = when.into_iter().chain(shown.schedule.describe()).collect();
        let when = if parts.is_empty() { "always".to_owned() } else { parts.join(", ") };
        let apart = if shown.allowance.bucket == rule { "" } else { ", counted apart" };
        format!("{when}: {}{apart}", shown.allowance.quota)
    }

    pub(super) fn describe_priorities(&self, index: usize) -> Vec<String> {
        let flows = self.selectors.items()[index].flows.iter();
        let levels = flows.flat_map(|flows| flows.priorities.items());
        levels.map(|level| self.describe_condition(level)).collect()
    }

    fn describe_condition(&self, condition: &Condition) -> String {
        condition.describe(&self.names, &|name, value| self.show_value(name, value))
    }
}

fn settings(rule: &Rule) -> impl Iterator<Item = String> {
    let words = |is_set: bool, words: &str| is_set.then(|| words.to_owned());
    [
        words(rule.unit == Unit::Requests, "counts requests, whatever their cost"),
        words(rule.scope == Scope::Node, "each node counts alone"),
        words(rule.mode == Mode::Shadow, "in shadow: reports and never denies"),
        words(rule.on_failure == OnFailure::Allow, "allows while the store is down"),
        words(rule.on_failure == OnFailure::Deny, "denies while the store is down"),
        (rule.outage_share != Rule::OUTAGE_SHARE_DEFAULT)
            .then(|| format!("admits {} while the store is down", percent(rule.outage_share))),
        words(rule.count == Count::Errors, "counts only errors"),
        words(rule.reset_on_success, "a success clears the key"),
        rule.lock_for.map(|length| format!("locks a key out for {}", Duration(length))),
        rule.usage.as_ref().map(|usage| {
            let shares: Vec<_> =
                usage.notify_at.iter().map(|at| format!("{}%", at.percent())).collect();
            let notifies = if shares.is_empty() { "" } else { " and notifies at " };
            format!("keeps usage{notifies}{}", shares.join(", "))
        }),
        (!rule.priorities.is_empty())
            .then(|| format!("serves first where {}", rule.priorities.join(", then where "))),
        rule.fair
            .as_ref()
            .map(|fair| format!("gives a fair share to each {}", fair.per.join(" and "))),
        rule.per_client
            .as_ref()
            .map(|namespace| format!("times the Sentinel clients in {namespace}")),
        (rule.per_client_divisor > 1).then(|| format!("divided by {}", rule.per_client_divisor)),
        rule.warm_up.map(|warming| {
            let factor = f64::from(warming.cold_factor_permille) / 1000.0;
            format!("starts {factor} times slower and warms up over {}", Duration(warming.period))
        }),
        rule.breaker.as_ref().map(describe_breaker),
        rule.adaptive.map(|adaptive| {
            let (latency, load) =
                (Duration(adaptive.target_latency), percent(adaptive.target_load));
            format!(
                "adapts from {} to {} to stay under {latency} and {load} load",
                adaptive.min, adaptive.max
            )
        }),
        rule.anomaly.map(|anomaly| {
            let verb = if anomaly.mode == Mode::Shadow { "reports" } else { "tightens" };
            format!(
                "{verb} a key at {} times its demand over {}",
                anomaly.factor,
                Duration(anomaly.history)
            )
        }),
    ]
    .into_iter()
    .flatten()
}

fn describe_breaker(breaker: &Breaker) -> String {
    let slow = breaker
        .slow_call
        .map(|slow| format!("{} take over {}", percent(breaker.slow_ratio), Duration(slow)));
    let failed = breaker.error_ratio.map(|ratio| format!("{} fail", percent(ratio)));
    let counted = breaker.error_count.map(|count| format!("{count} fail"));
    let causes = slow.into_iter().chain(failed).chain(counted).collect::<Vec<_>>().join(" or ");
    let (open_for, window) = (Duration(breaker.open_for), Duration(breaker.window));
    format!(
        "stops calls for {open_for} when, of {} or more in {window}, {causes}",
        breaker.min_calls
    )
}

fn percent(share: f64) -> String {
    format!("{}%", (share * 1e6).round() / 1e4)
}

/// A bucket whose burst is its N is shown as it was probably written: 60/min, and not 1/s.
fn describe_rate(TokenBucket { rate, burst }: TokenBucket) -> String {
    let period = rate.time_for(burst);
    let is_usual = [60, 3600, 86_400].map(Micros::from_secs).contains(&period);
    if is_usual && Rate::new(burst, period) == Some(rate) {
        format!("{burst}/{}", Duration(period).as_period())
    } else {
        rate.to_string()
    }
}

/// Such as `5000/s, burst 8000`.
impl fmt::Display for Quota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Unlimited | Self::Record(_) | Self::Tally(_) => f.write_str("unlimited"),
            Self::Blocked => f.write_str("blocked"),
            Self::TokenBucket(q) | Self::Throttle(q) => {
                write!(f, "{}, burst {}", describe_rate(q), q.burst)
            }
            Self::LeakyBucket(q) => {
                write!(f, "{}, queued for up to {}", q.rate, Duration(q.max_wait))
            }
            Self::SlidingWindow(q) => {
                write!(f, "{}/{}, sliding window", q.limit, Duration(q.period).as_period())
            }
            Self::FixedWindow(q) => {
                let (count, unit, zone) = match q.span {
                    Span::Every(length) => {
                        return write!(
                            f,
                            "{}/{}, fixed window",
                            q.limit,
                            Duration(length).as_period()
                        );
                    }
                    Span::Days(days, zone) => (days, "day", zone),
                    Span::Months(months, zone) => (months, "month", zone),
                };
                let count = if count == 1 { String::new() } else { count.to_string() };
                write!(f, "{}/{count}{unit}, fixed window in {}", q.limit, zone.name())
            }
            Self::Concurrency(q) => {
                write!(f, "{} at once, held for up to {}", q.limit, Duration(q.hold))
            }
            Self::WarmUp(q) => write!(f, "warming up to {} over {}", q.rate, Duration(q.period)),
        }
    }
}
