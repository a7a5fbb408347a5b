//! `sluicegate analyze`.

use std::fs::File;
use std::io::{self, Read, Write};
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

/// The file that `--html` names, which holds nothing that would be missed.
pub(super) struct Page(PathBuf);

impl Page {
    const TITLES: [&str; 2] =
        ["<title>Traffic report · sluicegate</title>", "<title>sluicegate load test</title>"];

    /// Refuses a file that is not an earlier report: `--html *.log` takes the first log for the page.
    pub fn claim(path: PathBuf) -> anyhow::Result<Self> {
        if path.metadata().is_ok_and(|file| file.is_file() && file.len() > 0) {
            let mut start = Vec::new();
            File::open(&path)
                .and_then(|file| file.take(1024).read_to_end(&mut start))
                .with_context(|| path.display().to_string())?;
            let start = String::from_utf8_lossy(&start);
            ensure!(
                Self::TITLES.iter().any(|title| start.contains(title)),
                "--html would overwrite {}, which is not a sluicegate report",
                path.display()
            );
        }
        Ok(Self(path))
    }

    pub fn write(self, html: &str) -> anyhow::Result<()> {
        std::fs::write(&self.0, html).with_context(|| format!("cannot write {}", self.0.display()))
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let page = args.html.map(Page::claim).transpose()?;
    let analyzer = Analyzer { callers: args.by, suggest: args.suggest };
    let analysis = analyzer.run(&args.logs.inputs(), &args.logs.options())?;
    if let Some(page) = page {
        page.write(&analysis.to_html())?;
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
