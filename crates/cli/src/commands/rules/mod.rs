//! `sluicegate rules`

mod import;
mod remote;
mod test;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};

use crate::values::{parse_rules, print, say, warn};

/// Check, import, push and roll back rules
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Check a rules file, and print each rule in plain words
    Check {
        /// The rules file, or - for standard input
        file: PathBuf,
    },
    /// Print the JSON Schema of rules files, for an editor
    Schema,
    Test(test::Args),
    Import(import::Args),
    Pull(remote::Pull),
    Push(remote::Push),
    History(remote::History),
    Rollback(remote::Rollback),
    Undo(remote::Undo),
    HandOver(remote::HandOver),
}

pub fn run(args: Args) -> Result<ExitCode> {
    match args.action {
        Action::Check { file } => check(&file),
        Action::Schema => print(&format!("{:#}\n", sluicegate_core::rules::schema())),
        Action::Test(args) => return args.run(),
        Action::Import(args) => args.run(),
        Action::Pull(args) => args.run(),
        Action::Push(args) => args.run(),
        Action::History(args) => args.run(),
        Action::Rollback(args) => args.run(),
        Action::Undo(args) => args.run(),
        Action::HandOver(args) => args.run(),
    }?;
    Ok(ExitCode::SUCCESS)
}

fn check(file: &Path) -> Result<()> {
    let rules = parse_rules(file)?;
    // A server would refuse what it cannot conceal.
    rules.concealed(rules.secret()).with_context(|| file.display().to_string())?;
    let warnings = rules.warnings(jiff::Timestamp::now().into());
    warn(&warnings.iter().map(|it| format!("{}: {it}", file.display())).collect::<Vec<_>>());
    let count = rules.list().len();
    let mut described = String::new();
    for (index, rule) in rules.list().iter().enumerate() {
        described += &format!("{}: {}\n", rule.name, rules.describe(index));
    }
    let plural = if count == 1 { "" } else { "s" };
    say(format!("{described}{}: {count} valid rule{plural}", file.display()))
}
