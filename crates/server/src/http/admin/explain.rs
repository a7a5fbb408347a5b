//! What each rule makes of a request.

use serde::{Deserialize, Serialize};
use sluicegate::protect::Shedding;
use sluicegate::{Action, Item, Reason, Report, RuleName};
use sluicegate_core::Mode;

use super::Call;
use crate::access::Role;
use crate::context::{Context, with_ticket};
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
    /// Whether that time is an estimate, as it is for a request that is shed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    retry_is_estimate: bool,
    reset_ms: u64,
    wait_ms: u64,
    /// Which priority its bucket sheds, and the fair level, in words.
    #[serde(skip_serializing_if = "Option::is_none")]
    shedding: Option<String>,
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
    if !check.id().is_empty() {
        return Err(Failure::bad_request("explain takes no id; send it to /v1/check"));
    }
    let attributes = check.attributes();
    let item = Item::new(&attributes, check.cost);
    if call.query::<Query>()?.charge {
        call.grant.require(&[Role::Check])?;
        call.context.record(&attributes, check.cost);
        decide(call.context, item)
    } else {
        look(call.context, item)
    }
}

/// The decision obeys the emergency switch, and the rules' parts are what they would say without it.
fn look(context: &Context, item: Item<'_>) -> Result<Response, Failure> {
    let decision = submit(context, item.clone().action(Action::Peek))?.decision;
    let rules = parts(context, &submit(context, item.ignoring_switch())?);
    Ok(json(&Explanation { decision: DecisionBody { decision: &decision, ticket: None }, rules }))
}

fn submit(context: &Context, item: Item<'_>) -> Result<Report, Failure> {
    let report = context.limiter.submit(&[item]).wait();
    match report.decision.error() {
        Some(cause) => Err(cause.into()),
        None => Ok(report),
    }
}

fn decide(context: &Context, item: Item<'_>) -> Result<Response, Failure> {
    let report = submit(context, item)?;
    let rules = parts(context, &report);
    let (decision, ticket) = with_ticket(report.decision).wait();
    let decision = DecisionBody { decision: &decision, ticket: ticket.as_deref() };
    Ok(json(&Explanation { decision, rules }))
}

fn parts(context: &Context, report: &Report) -> Vec<RuleResult> {
    let shedding = context.limiter.protections().shedding();
    report.rules().map(|result| RuleResult::of(result, &shedding)).collect()
}

impl RuleResult {
    fn of(
        sluicegate::RuleResult { rule, key, shadow, decision, .. }: sluicegate::RuleResult,
        shedding: &[Shedding],
    ) -> Self {
        let is_its =
            |it: &&Shedding| it.rule == rule && it.key.as_ref().is_none_or(|it| *it == key);
        let shedding = shedding.iter().find(is_its);
        Self {
            retry_is_estimate: shedding.is_some() && decision.reason() == Some(Reason::Limit),
            shedding: shedding.map(Shedding::to_string),
            rule,
            key,
            quota: decision.quota().to_string(),
            mode: if shadow { Mode::Shadow } else { Mode::Enforce },
            allowed: decision.is_allowed(),
            reason: decision.reason(),
            limit: decision.limit(),
            remaining: decision.remaining(),
            retry_after_ms: decision.retry_after_ms(),
            reset_ms: decision.reset_ms(),
            wait_ms: decision.wait_ms(),
        }
    }
}
