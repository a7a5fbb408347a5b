//! `sluicegate table`

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use reqwest::Method;
use reqwest::blocking::Body;
use serde::Deserialize;
use serde_json::json;
use sluicegate::live::{Change, Table};

use crate::client::{self, Client};
use crate::values::{say, warn};

/// Read and change the tables from which rules look attributes up, such as each merchant's plan
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    server: client::Flags,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print one row's value
    Get(Row),
    /// Set one row, on every node
    Set {
        #[command(flatten)]
        row: Row,
        /// Its value
        value: String,
    },
    /// Remove one row, on every node
    Remove(Row),
    /// Replace a table, whole or not at all
    Load {
        /// The table's name
        name: String,
        /// CSV with a header, then a key and a value on each line; - for standard input
        file: PathBuf,
    },
}

#[derive(clap::Args)]
struct Row {
    /// The table's name
    name: String,
    /// The row's key
    key: String,
}

#[derive(Deserialize)]
struct Found {
    value: String,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let client = args.server.admin()?;
    let on_row =
        |method, row: &Row| client.request_at(method, &["v1", "tables", &row.name, &row.key]);
    let change = |request| client.ask(request).map(|change: Change| warn(&change.warnings));
    match &args.action {
        Action::Get(row) => say(client.ask::<Found>(on_row(Method::GET, row)?)?.value),
        Action::Set { row, value } => {
            change(on_row(Method::PUT, row)?.json(&json!({ "value": value })))
        }
        Action::Remove(row) => change(on_row(Method::DELETE, row)?),
        Action::Load { name, file } => {
            load(&client, name, file).with_context(|| file.display().to_string())
        }
    }?;
    Ok(ExitCode::SUCCESS)
}

fn load(client: &Client, name: &str, file: &Path) -> Result<()> {
    let body = if file == Path::new("-") {
        Body::new(io::stdin())
    } else {
        let file = File::open(file)?;
        let (about, bytes_max) = (file.metadata()?, Table::CSV_BYTES_MAX as u64);
        ensure!(!about.is_dir(), "is a directory");
        ensure!(about.len() <= bytes_max, "longer than {bytes_max} bytes");
        // A pipe has no length to declare.
        if about.is_file() { Body::sized(file, about.len()) } else { Body::new(file) }
    };
    let request = client.request_at(Method::PUT, &["v1", "tables", name])?;
    let change: Change = client.ask(request.body(body))?;
    warn(&change.warnings);
    let rows = change.rows.unwrap_or_default();
    say(format!("table {name} has {rows} row{}", if rows == 1 { "" } else { "s" }))
}
