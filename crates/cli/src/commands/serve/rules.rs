//! The flags that say where the rules come from.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use sluicegate::Builder;
use sluicegate::live::{DEFAULT_SET, RuleSource};

use crate::values::secret;

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Rules")]
pub struct Flags {
    /// A file, nacos://host:port/GROUP/DATA_ID or apollo://host:port/APP/CLUSTER/NAMESPACE, which is
    /// followed as it changes; repeat it for several rule sets [default: the store's rules]
    #[arg(
        long,
        env = "SLUICEGATE_RULES",
        value_name = "[SET=]SOURCE",
        hide_env_values = true,
        value_delimiter = '\n'
    )]
    rules: Vec<String>,
    /// Nacos's password, or Apollo's access key
    #[arg(
        long,
        env = "SLUICEGATE_RULES_SECRET",
        value_name = "SECRET",
        hide_env_values = true,
        allow_hyphen_values = true,
        requires = "rules"
    )]
    rules_secret: Option<String>,
    /// Read --rules-secret from a file
    #[arg(
        long,
        env = "SLUICEGATE_RULES_SECRET_FILE",
        value_name = "FILE",
        conflicts_with = "rules_secret",
        requires = "rules"
    )]
    rules_secret_file: Option<PathBuf>,
}

impl Flags {
    pub fn apply(self, mut builder: Builder) -> Result<Builder> {
        let secret = secret(self.rules_secret, self.rules_secret_file.as_deref())?;
        ensure!(self.rules.is_empty() || !sets(&self.rules).is_empty(), "--rules names no source");
        for (set, source) in sets(&self.rules) {
            let mut source: RuleSource = source.parse()?;
            if let Some(secret) = &secret {
                source = source.with_secret(secret.clone());
            }
            builder = builder.rule_set_from(set, source);
        }
        Ok(builder.share_rules())
    }
}

/// Each set's name and source. The first source without a name is the default set, and a later one
/// is named after its file or document.
fn sets(arguments: &[String]) -> Vec<(&str, &str)> {
    let arguments = arguments.iter().filter(|argument| !argument.is_empty());
    let given: Vec<_> = arguments.map(|argument| split(argument)).collect();
    let has_default = given.iter().any(|&(name, _)| name == Some(DEFAULT_SET));
    let mut default = (!has_default).then_some(DEFAULT_SET);
    let named = given.into_iter().map(|(name, source)| {
        (name.or_else(|| default.take()).unwrap_or_else(|| stem(source)), source)
    });
    named.collect()
}

fn split(argument: &str) -> (Option<&str>, &str) {
    match argument.split_once('=') {
        Some((name, source)) if !name.contains('/') && !Path::new(argument).exists() => {
            (Some(name), source)
        }
        _ => (None, argument),
    }
}

fn stem(source: &str) -> &str {
    let path = source.split('?').next().unwrap_or(source);
    Path::new(path).file_stem().and_then(|stem| stem.to_str()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    #[test]
    fn sets_are_named_by_the_flag_or_after_their_source() {
        let arguments =
            ["pay=p.yaml", "a.yaml", "teams/shop.yaml", "nacos://h/G/flow.json?format=sentinel"]
                .map(String::from);
        let names: Vec<_> = super::sets(&arguments).into_iter().map(|(name, _)| name).collect();
        assert_eq!(names, ["pay", "default", "shop", "flow"]);
    }
}
