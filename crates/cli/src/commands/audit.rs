//! `sluicegate audit`

use std::process::ExitCode;

use reqwest::Method;
use serde::Deserialize;
use sluicegate::live::AuditEntry;

use crate::client;
use crate::values::{columns, say};

/// List the changes made on any node, the latest first
#[derive(clap::Args)]
pub struct Args {
    /// The most to list [default: 100]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    #[command(flatten)]
    server: client::Flags,
}

#[derive(Deserialize)]
struct Trail {
    entries: Vec<AuditEntry>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let client = args.server.admin()?;
    let request = client.request(Method::GET, "v1/audit").query(&[("limit", args.limit)]);
    let rows = client.ask::<Trail>(request)?.entries.into_iter().map(|entry| {
        let AuditEntry { at, by, node, action, details, .. } = entry;
        vec![format!("{at:.0}"), by, node, action, details.to_string()]
    });
    say(columns(&["TIME", "BY", "NODE", "ACTION", "DETAILS"], rows))?;
    Ok(ExitCode::SUCCESS)
}
