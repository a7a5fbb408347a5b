//! `sluicegate rules import`

use std::path::PathBuf;

use anyhow::{Result, ensure};
use sluicegate_control::import::{self, Domains, File};

use crate::values::{print, read_text, warn};

/// Turn Sentinel's or envoyproxy/ratelimit's rules into a rules file, on standard output
#[derive(clap::Args)]
pub struct Args {
    /// Whose files they are
    #[arg(long, value_enum, ignore_case = true)]
    from: Tool,
    /// The files, or - for standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The Sentinel namespace whose clients a per-client threshold counts
    #[arg(long, value_name = "NAME")]
    namespace: Option<String>,
    /// Let several of Envoy's files share a domain, as its MERGE_DOMAIN_CONFIG does
    #[arg(long)]
    merge_domains: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Tool {
    Sentinel,
    Envoy,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let read = |path: &PathBuf| Ok((path.display().to_string(), read_text(path)?));
        let texts: Vec<_> = self.files.iter().map(read).collect::<Result<_>>()?;
        let files: Vec<_> = texts.iter().map(|(name, text)| File { name, text }).collect();
        let imported = match self.from {
            Tool::Sentinel => {
                ensure!(!self.merge_domains, "--merge-domains is for --from envoy");
                import::sentinel(&files, self.namespace.as_deref())?
            }
            Tool::Envoy => {
                ensure!(self.namespace.is_none(), "--namespace is for --from sentinel");
                import::envoy(
                    &files,
                    if self.merge_domains { Domains::Merged } else { Domains::Unique },
                )?
            }
        };
        warn(&imported.omissions);
        print(&imported.yaml)
    }
}
