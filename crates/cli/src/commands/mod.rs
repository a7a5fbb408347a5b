//! One module for each command, with its `Args` and its `run`.

mod analyze;
mod audit;
mod check;
mod completions;
mod denials;
mod emergency;
mod key;
mod load;
mod replay;
mod rules;
mod serve;
mod table;
mod usage;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    Serve(Box<serve::Args>),
    Check(check::Args),
    Rules(rules::Args),
    Key(key::Args),
    Table(table::Args),
    Usage(usage::Args),
    Audit(audit::Args),
    Denials(denials::Args),
    Emergency(emergency::Args),
    Replay(replay::Args),
    Analyze(analyze::Args),
    Load(Box<load::Args>),
    Completions(completions::Args),
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Serve(args) => serve::run(*args),
            Self::Check(args) => check::run(args),
            Self::Rules(args) => rules::run(args),
            Self::Key(args) => key::run(args),
            Self::Table(args) => table::run(args),
            Self::Usage(args) => usage::run(args),
            Self::Audit(args) => audit::run(args),
            Self::Denials(args) => denials::run(args),
            Self::Emergency(args) => emergency::run(args),
            Self::Completions(args) => completions::run(args),
            Self::Replay(args) => replay::run(args),
            Self::Analyze(args) => analyze::run(args),
            Self::Load(args) => load::run(*args),
        }
    }
}
