//! What each rule makes of a request.

use serde::Serialize;
use sluicegate::core::{Fit, Mode};
use sluicegate::store::Line;
use sluicegate::{Action, Item, Reason, Report, RuleName};

use crate::context::{Context, validate, with_ticket};
use crate::json::{CheckBody, DecisionBody};
use crate::response::{Failure, Response, json};

#[derive(Serialize)]
struct Explanation<'a> {
    decision: DecisionBody<'a>,
    rules: Vec<RuleResult>,
}

/// One matching rule's part.
#[derive(Serialize)]
struct RuleResult {
    rule: RuleName,
    key: String,
    quota: String,
    mode: Mode,
    allowed: bool,
    reason: Option<Reason>,
    limit: Option<u64>,
    remaining: Option<u64>,
    retry_after_ms: Option<u64>,
    reset_ms: u64,
    wait_ms: u64,
}

/// Explains a check that is really made.
pub(super) fn charged(context: &Context, check: &CheckBody<'_>) -> Result<Response, Failure> {
    let attributes = check.attributes();
    context.accept(&attributes, check.cost)?;
    Ok(explain(context, Item::new(&attributes, check.cost)))
}

/// Explains what a check would come to.
pub(super) fn uncharged(context: &Context, check: &CheckBody<'_>) -> Result<Response, Failure> {
    let attributes = check.attributes();
    validate(&attributes, check.cost)?;
    Ok(explain(context, Item::new(&attributes, check.cost).action(Action::Peek)))
}

fn explain(context: &Context, item: Item<'_>) -> Response {
    let Report { decision, lines } = context.limiter.submit(&[item]).wait();
    let (decision, ticket) = with_ticket(decision).wait();
    let decision = DecisionBody { decision: &decision, ticket: ticket.as_deref() };
    json(&Explanation { decision, rules: lines.iter().map(RuleResult::of).collect() })
}

impl RuleResult {
    fn of(line: &Line<'_>) -> Self {
        let (reason, retry_after_ms, wait_ms) = match line.fit() {
            Fit::After(wait) => (None, Some(0), wait.millis_up()),
            Fit::RetryIn(wait) => (Some(line.cause), Some(wait.millis_up()), 0),
            Fit::TooLarge => (Some(Reason::TooLarge), None, 0),
            Fit::Blocked => (Some(Reason::Blocked), None, 0),
        };
        Self {
            rule: line.rule,
            key: line.key.to_string(),
            quota: line.charge.quota.to_string(),
            mode: line.charge.mode,
            allowed: reason.is_none(),
            reason,
            limit: line.charge.quota.limit(),
            remaining: line.remaining(),
            retry_after_ms,
            reset_ms: line.verdict.level.reset.millis_up(),
            wait_ms,
        }
    }
}
