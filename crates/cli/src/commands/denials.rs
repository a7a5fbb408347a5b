//! `sluicegate denials`

use std::process::ExitCode;

use reqwest::Method;
use serde::Deserialize;
use sluicegate::denials::Denial;

use crate::client;
use crate::values::{attribute, columns, say, warn};

/// List the requests that any node has denied, the latest first
#[derive(clap::Args)]
pub struct Args {
    /// Only those whose key has these values
    #[arg(value_name = "NAME=VALUE", value_parser = attribute)]
    attributes: Vec<(String, String)>,
    /// Only those of the request with this id
    #[arg(long)]
    id: Option<String>,
    /// Only those in this trace
    #[arg(long, value_name = "ID")]
    trace_id: Option<String>,
    /// Only those by this rule
    #[arg(long, value_name = "NAME")]
    rule: Option<String>,
    /// The most to list [default: 100]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    #[command(flatten)]
    server: client::Flags,
}

#[derive(Deserialize)]
struct Found {
    denials: Vec<Denial>,
    unlisted: u64,
}

pub fn run(
    Args { attributes, id, trace_id, rule, limit, server }: Args,
) -> anyhow::Result<ExitCode> {
    let client = server.admin()?;
    let request = client.request(Method::GET, "v1/denials").query(&attributes);
    let request = request.query(&[("id", id), ("trace_id", trace_id), ("rule", rule)]);
    let Found { denials, unlisted } = client.ask(request.query(&[("limit", limit)]))?;
    let headings = ["TIME", "COUNT", "RULE", "KEY", "REASON", "ID", "TRACE", "NODE"];
    say(columns(&headings, denials.into_iter().map(row)))?;
    if unlisted > 0 {
        warn(&[format!("{unlisted} denials came too fast to be listed")]);
    }
    Ok(ExitCode::SUCCESS)
}

fn row(
    Denial { time, count, rule, key, reason, shadow, id, trace_id, node, .. }: Denial,
) -> Vec<String> {
    let [rule, key, id, trace_id] =
        [rule, key, id, trace_id].map(|text| text.unwrap_or_else(|| "-".into()));
    let reason = format!("{}{}", reason.as_str(), if shadow { " (would deny)" } else { "" });
    vec![format!("{time:.3}"), count.to_string(), rule, key, reason, id, trace_id, node]
}
