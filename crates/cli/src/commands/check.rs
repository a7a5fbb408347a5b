//! `sluicegate check`

use std::process::ExitCode;

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::client;
use crate::values::{attribute, by_name, millis, say};

const DENIED: u8 = 1;

/// Ask a running server about one request; exit 0 if it is allowed and 1 if not
#[derive(clap::Args)]
pub struct Args {
    /// The request's attributes
    #[arg(value_name = "NAME=VALUE", value_parser = attribute)]
    attributes: Vec<(String, String)>,
    /// The request's cost; 0 asks about a cost of 1 and charges nothing
    #[arg(long, value_name = "N", default_value_t = 1)]
    cost: u64,
    /// The request's id, so that a retry is not charged again
    #[arg(long, conflicts_with_all = ["explain", "dry_run"])]
    id: Option<String>,
    /// Show each matching rule with its key and state; this needs the admin token, if there is one
    #[arg(long)]
    explain: bool,
    /// As --explain, but charge nothing
    #[arg(long)]
    dry_run: bool,
    /// Print the server's JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    server: client::Flags,
}

/// What a decision and a rule's part in it have in common.
#[derive(Deserialize)]
struct State {
    allowed: bool,
    reason: Option<String>,
    rule: Option<String>,
    limit: Option<u64>,
    remaining: Option<u64>,
    retry_after_ms: Option<u64>,
    #[serde(default)]
    retry_is_estimate: bool,
    wait_ms: u64,
}

#[derive(Deserialize)]
struct Decision {
    #[serde(flatten)]
    state: State,
    #[serde(default)]
    degraded: bool,
    #[serde(default)]
    replayed: bool,
    #[serde(default)]
    would_deny: Vec<String>,
    ticket: Option<String>,
}

#[derive(Deserialize)]
struct RuleResult {
    #[serde(flatten)]
    state: State,
    key: String,
    quota: String,
    mode: String,
    reset_ms: u64,
    shedding: Option<String>,
}

#[derive(Deserialize)]
struct Explanation {
    decision: Decision,
    rules: Vec<RuleResult>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut body = json!({ "attributes": by_name(args.attributes)?, "cost": args.cost });
    if let Some(id) = args.id {
        body["id"] = id.into();
    }
    let answer: Value;
    let Explanation { mut decision, rules } = if args.explain || args.dry_run {
        answer =
            args.server.admin()?.post(&format!("v1/explain?charge={}", !args.dry_run), &body)?;
        Explanation::deserialize(&answer)?
    } else {
        answer = args.server.caller()?.post("v1/check", &body)?;
        Explanation { decision: Decision::deserialize(&answer)?, rules: Vec::new() }
    };
    let decider = rules.iter().find(|line| line.state.rule == decision.state.rule);
    decision.state.retry_is_estimate = decider.is_some_and(|line| line.state.retry_is_estimate);
    if args.json {
        say(answer.to_string())?;
    } else {
        say(decision.describe() + &rules.iter().map(RuleResult::describe).collect::<String>())?;
    }
    Ok(if decision.state.allowed { ExitCode::SUCCESS } else { ExitCode::from(DENIED) })
}

impl State {
    fn details(&self) -> String {
        let left = match (self.remaining, self.limit) {
            (Some(remaining), Some(limit)) => format!("{remaining} of {limit} left"),
            _ => "no limit".to_owned(),
        };
        match (self.allowed, self.wait_ms, self.retry_after_ms) {
            (true, 0, _) => left,
            (true, wait, _) => format!("{left}, after a wait of {}", millis(wait)),
            (false, _, Some(retry)) if self.retry_is_estimate => {
                format!("{left}, retry in about {} (an estimate)", millis(retry))
            }
            (false, _, Some(retry)) => format!("{left}, retry in {}", millis(retry)),
            (false, _, None) => format!("{left}, and waiting will not help"),
        }
    }
}

impl Decision {
    fn describe(&self) -> String {
        let state = &self.state;
        let mut text = match (&state.reason, &state.rule) {
            (None, None) => "allowed: no rule limits this request\n".to_owned(),
            (None, Some(rule)) => format!("allowed by {rule}: {}\n", state.details()),
            (Some(reason), None) => format!("denied ({reason})\n"),
            (Some(reason), Some(rule)) => {
                format!("denied ({reason}) by {rule}: {}\n", state.details())
            }
        };
        if self.degraded {
            text += "degraded: the store is unreachable, so on_failure decided\n";
        }
        if self.replayed {
            text += "replayed: this id was admitted before, and is not charged again\n";
        }
        if !self.would_deny.is_empty() {
            text += &format!("in shadow, these would deny it: {}\n", self.would_deny.join(", "));
        }
        text.extend(self.ticket.iter().map(|ticket| format!("ticket: {ticket}\n")));
        text
    }
}

impl RuleResult {
    fn describe(&self) -> String {
        let Self { state, key, quota, mode, reset_ms, shedding } = self;
        let verdict = match (&state.reason, mode == "shadow") {
            (None, false) => "fits".to_owned(),
            (None, true) => "fits (shadow)".to_owned(),
            (Some(reason), false) => format!("denies ({reason})"),
            (Some(reason), true) => format!("would deny ({reason}), but is in shadow"),
        };
        let (rule, details) = (state.rule.as_deref().unwrap_or_default(), state.details());
        let reset = millis(*reset_ms);
        let shares = shedding.as_ref().map_or(String::new(), |it| format!("  shares {it}\n"));
        format!(
            "\n{rule}: {verdict}\n  key    {key}\n  quota  {quota}\n  state  {details}\n  reset  in {reset}\n{shares}"
        )
    }
}
