//! A rule on its way to the output, and the limits that every kind of rule may get.

use sluicegate_core::Micros;
use sluicegate_core::rules::RuleBuilder;
use sluicegate_core::rules::units::Duration;

use crate::import::output::HttpAttribute;

/// Counts that are finer than a thousandth are rounded down.
const DIVISOR_MAX: u32 = 1000;
/// Keeps a product such as 1.1 × 10 from landing just under a whole number.
const NUDGE: f64 = 1e-9;

pub struct Draft {
    pub name: String,
    pub rule: RuleBuilder,
    /// In cluster mode: the attribute that carries the flow id, and the id.
    pub id: Option<(&'static str, i64)>,
    /// Whether its counts are for each connected client.
    pub is_per_client: bool,
    pub attribute: Option<HttpAttribute>,
    pub remarks: Vec<String>,
    pub omissions: Vec<String>,
}

impl Draft {
    pub fn new(name: String, rule: RuleBuilder) -> Self {
        let (remarks, omissions) = (Vec::new(), Vec::new());
        Self { name, rule, id: None, is_per_client: false, attribute: None, remarks, omissions }
    }

    pub fn with(self, change: impl FnOnce(RuleBuilder) -> RuleBuilder) -> Self {
        Self { rule: change(self.rule), ..self }
    }

    pub fn noting(mut self, omission: impl ToString) -> Self {
        self.omissions.push(omission.to_string());
        self
    }

    /// What to multiply the rule's counts by so that `count` is whole. Sentinel's token server
    /// multiplies by the clients before it rounds, and the rule divides by this after them.
    pub fn dividing(self, count: f64) -> (Self, f64) {
        let divisor = (1..DIVISOR_MAX).map(f64::from).find(|divisor| is_whole(count * divisor));
        let divisor = if self.is_per_client { divisor.unwrap_or(DIVISOR_MAX.into()) } else { 1.0 };
        if divisor == 1.0 {
            return (self, divisor);
        }
        (self.with(|rule| rule.set("per_client_divisor", divisor)), divisor)
    }

    /// Sets the limit to `count` rounded down, followed by `period` if it is a rate. Every limit that
    /// blocks or that loses a fraction is named here.
    pub fn limit(self, algorithm: &str, count: f64, period: Option<Micros>) -> Self {
        let is_exact = is_whole(count) || algorithm == "leaky-bucket";
        let kept = if algorithm == "leaky-bucket" { count } else { whole(count) };
        let limit = limit_text(kept, period);
        let draft = self.with(|rule| rule.algorithm(algorithm).set("limit", &limit));
        if kept == 0.0 {
            let cause = if count == 0.0 { "is 0 or missing" } else { "is below 1" };
            draft.noting(format_args!("its count {cause}, so it blocks everything that it fits"))
        } else if is_exact {
            draft
        } else {
            draft.noting(format_args!(
                "its count of {count} becomes {limit}, since requests are whole"
            ))
        }
    }

    /// A token bucket that holds `extra` beyond its count.
    pub fn bucket(self, count: f64, period: Micros, extra: f64) -> Self {
        let draft = self.limit("token-bucket", count, Some(period));
        burst(count, extra)
            .into_iter()
            .fold(draft, |draft, burst| draft.with(|rule| rule.set("burst", burst)))
    }

    pub fn queue(self, count: f64, period: Micros, max_wait_ms: i64) -> Self {
        self.limit("leaky-bucket", count, Some(period))
            .with(|rule| rule.set("max_wait", format!("{max_wait_ms}ms")))
    }

    pub fn warm_up(self, seconds: i64, cold_factor: i64) -> Self {
        let settings =
            [("period", format!("{seconds}s")), ("cold_factor", cold_factor.to_string())];
        self.with(|rule| rule.section("warm_up", settings))
    }
}

pub fn limit_text(count: f64, period: Option<Micros>) -> String {
    period.map_or_else(
        || count.to_string(),
        |period| format!("{count}/{}", Duration(period).as_period()),
    )
}

/// A bucket's size, where it is not its count. A count of 0 blocks whatever the extra.
pub fn burst(count: f64, extra: f64) -> Option<f64> {
    (extra > 0.0 && whole(count) > 0.0).then(|| whole(count) + extra)
}

pub fn whole(count: f64) -> f64 {
    (count + NUDGE).floor()
}

fn is_whole(count: f64) -> bool {
    count - whole(count) < NUDGE
}
