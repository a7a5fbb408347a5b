//! `sluicegate key`

use std::process::ExitCode;

use anyhow::Result;
use serde_json::{Value, json};
use sluicegate::Reason;
use sluicegate::live::{Change, KeyState};

use crate::client::{self, Client};
use crate::values::{attribute, by_name, millis, say, warn};

/// Look at one key, reset it, or give it a temporary limit
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    server: client::Flags,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show how a key stands, charging nothing
    Show(Key),
    /// Forget a key's usage
    Reset(Key),
    /// Give a key a limit of its own for a while
    Limit {
        #[command(flatten)]
        key: Key,
        /// The limit, as a rules file writes it, such as 5000/s
        #[arg(long)]
        limit: String,
        /// The token bucket's size [default: the limit's N]
        #[arg(long, value_name = "N")]
        burst: Option<u64>,
        /// How long it lasts, such as 2h
        #[arg(long = "for", value_name = "TIME", required_unless_present = "until")]
        lasts: Option<String>,
        /// When it ends, such as 2030-11-11T02:00:00+08:00
        #[arg(long, value_name = "TIME", conflicts_with = "lasts")]
        until: Option<String>,
    },
    /// End a key's temporary limit early
    Unlimit(Key),
}

#[derive(clap::Args)]
struct Key {
    /// The rule's name
    rule: String,
    /// A value for each attribute that the rule counts per, and any that its overrides look at
    #[arg(value_name = "NAME=VALUE", value_parser = attribute)]
    attributes: Vec<(String, String)>,
}

impl Key {
    fn to_json(&self) -> Result<Value> {
        Ok(json!({ "rule": self.rule, "attributes": by_name(self.attributes.clone())? }))
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let client = args.server.admin()?;
    let change =
        |path, body: Value| client.post(path, &body).map(|change: Change| warn(&change.warnings));
    let (Action::Show(key) | Action::Reset(key) | Action::Limit { key, .. } | Action::Unlimit(key)) =
        &args.action;
    let key = key.to_json()?;
    match args.action {
        Action::Show(_) => {}
        Action::Reset(_) => change("v1/keys/reset", key.clone())?,
        Action::Unlimit(_) => change("v1/keys/unlimit", key.clone())?,
        Action::Limit { limit, burst, lasts, until, .. } => {
            let mut body = key.clone();
            (body["limit"], body["burst"], body["for"], body["until"]) =
                (limit.into(), burst.into(), lasts.into(), until.into());
            change("v1/keys/limit", body)?;
        }
    }
    show(&client, &key)?;
    Ok(ExitCode::SUCCESS)
}

fn show(client: &Client, key: &Value) -> Result<()> {
    let state: KeyState = client.post("v1/keys/inspect", key)?;
    let mut text = format!("rule   {}\nkey    {}\nquota  {}", state.rule, state.key, state.quota);
    text.extend(state.temporary_until.map(|until| format!(", until {until:.0}")));
    if state.reason == Some(Reason::Locked) {
        text += "\nlocked until `key reset`";
        text.extend(
            state.retry_after_ms.map(|left| format!(", or else denied for {}", millis(left))),
        );
    }
    if let (Some(remaining), Some(limit)) = (state.remaining, state.limit) {
        text +=
            &format!("\nstate  {remaining} of {limit} left\nreset  in {}", millis(state.reset_ms));
    }
    text.extend(state.used.map(|used| format!("\nused   {used}")));
    text.extend(state.looked_up.iter().map(|(name, value)| format!("\ntable  {name} is {value}")));
    if state.degraded {
        warn(&["the store is unreachable, so this is only one node's view".into()]);
    }
    say(text)
}
