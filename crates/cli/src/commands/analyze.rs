//! `sluicegate analyze`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use sluicegate_traffic::Analyzer;

use super::replay::{Logs, finish, tell};

/// Show who calls what and how hard, and suggest limits
#[derive(clap::Args)]
pub struct Args {
    /// Print a rules file, with the evidence for each limit, in place of the report
    #[arg(long)]
    suggest: bool,
    /// Also write the report as one self-contained page with charts
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    /// The attributes that tell callers apart [default: user,merchant,ip]
    #[arg(long, value_name = "NAME,…", value_delimiter = ',')]
    by: Vec<String>,
    #[command(flatten)]
    logs: Logs,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    // `--html *.log` would otherwise take the first log for the page's name, and overwrite it.
    if let Some(page) = &args.html {
        let is_html = page
            .extension()
            .is_some_and(|ending| ending.to_ascii_lowercase().to_string_lossy().contains("htm"));
        let has_data = page.metadata().is_ok_and(|file| file.is_file() && file.len() > 0);
        ensure!(
            is_html || !has_data,
            "--html would overwrite {}, which is not named .html",
            page.display()
        );
    }
    let analyzer = Analyzer { callers: args.by, suggest: args.suggest };
    let analysis = analyzer.run(&args.logs.inputs(), &args.logs.options())?;
    if let Some(page) = &args.html {
        std::fs::write(page, analysis.to_html())
            .with_context(|| format!("cannot write {}", page.display()))?;
    }
    let text = match &analysis.suggested_rules {
        _ if args.json => serde_json::to_string(&analysis)? + "\n",
        Some(rules) => rules.clone(),
        None => analysis.to_string(),
    };
    let written = io::stdout().write_all(text.as_bytes());
    tell(&analysis.reading);
    finish(written)
}
