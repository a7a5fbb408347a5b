//! What each rule makes of a request.

use serde::{Deserialize, Serialize};
use sluicegate::core::{Fit, Mode};
use sluicegate::store::Line;
use sluicegate::{Action, Item, Reason, Report, RuleName};

use super::Call;
use crate::access::Role;
use crate::context::{Context, validate, with_ticket};
use crate::json::{CheckBody, DecisionBody, parse};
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

/// Explains what a check would come to or, with `?charge=true`, one that is really made.
pub(super) fn explain(call: &Call<'_>) -> Result<Response, Failure> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Query {
        #[serde(default)]
        charge: bool,
    }
    let check: CheckBody<'_> = parse(call.body)?;
    let attributes = check.attributes();
    let item = Item::new(&attributes, check.cost);
    if call.query::<Query>()?.charge {
        call.grant.require(&[Role::Check])?;
        call.context.accept(&attributes, check.cost)?;
        Ok(decide(call.context, item))
    } else {
        validate(&attributes, check.cost)?;
        Ok(decide(call.context, item.action(Action::Peek)))
    }
}

fn decide(context: &Context, item: Item<'_>) -> Response {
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
