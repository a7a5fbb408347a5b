//! `sluicegate rules test`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use sluicegate_traffic::Cases;

use crate::commands::replay::Tables;
use crate::values::{read_rules, read_text, say, warn};

/// Try rules on requests whose decisions are known
///
/// Exits with 1 if a decision differs from the one expected.
#[derive(clap::Args)]
pub struct Args {
    /// The rules to test
    #[arg(long, value_name = "FILE")]
    rules: PathBuf,
    /// A YAML file such as `cases: [{name: one, requests: [{at: 1s, attributes: {user: ann}, expect: allowed}]}]`
    cases: PathBuf,
    #[command(flatten)]
    tables: Tables,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        let rules = read_rules(&self.rules)?;
        let cases = Cases::parse(&read_text(&self.cases)?)
            .with_context(|| self.cases.display().to_string())?;
        let report = cases.run(&rules, &self.tables.read()?)?;
        warn(&report.warnings);
        say(report.to_string())?;
        Ok(if report.passed() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}
