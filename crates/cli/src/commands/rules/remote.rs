//! The commands that read and change a running server's rules.

use std::path::PathBuf;

use anyhow::{Context, Result};
use reqwest::Method;
use reqwest::blocking::RequestBuilder;
use reqwest::header::{ETAG, IF_MATCH};
use serde::Deserialize;
use serde_json::{Value, json};
use sluicegate::Rules;
use sluicegate::live::{Change, DEFAULT_SET, Version};

use crate::client::{self, Client};
use crate::values::{columns, print, read_text, say, warn};

/// The first line of a pulled file, from which a push knows what its author has seen.
const PULLED: &str = "# sluicegate: pulled from version ";

/// A rule set on a server.
#[derive(clap::Args)]
#[group(skip)]
struct Target {
    /// The rule set
    #[arg(long, value_name = "NAME", default_value = DEFAULT_SET)]
    set: String,
    #[command(flatten)]
    server: client::Flags,
}

/// A client for one rule set.
struct SetClient {
    client: Client,
    set: String,
}

impl Target {
    fn connect(self) -> Result<SetClient> {
        Ok(SetClient { client: self.server.admin()?, set: self.set })
    }
}

impl SetClient {
    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        // A server of 0.1 knows no sets.
        let set = Some(&self.set).filter(|set| *set != DEFAULT_SET);
        self.client.request(method, path).query(&[("set", set)])
    }

    /// Posts a change, and shows what came of it.
    fn change(&self, path: &str, body: &Value) -> Result<()> {
        let change: Change = self.client.ask(self.request(Method::POST, path).json(body))?;
        print_diff(&change.diff)?;
        report(&change)
    }
}

/// Print a server's rules, marked with their version
#[derive(clap::Args)]
pub struct Pull {
    /// An earlier version, which is printed without the mark
    version: Option<u64>,
    #[command(flatten)]
    target: Target,
}

/// Replace the rules on every node, and show the difference
#[derive(clap::Args)]
pub struct Push {
    /// The rules file, or - for standard input
    file: PathBuf,
    /// Refuse unless this is still the latest version [default: the one that the file was pulled
    /// from, else the one that the difference is shown against]
    #[arg(long, value_name = "VERSION")]
    seen: Option<u64>,
    /// Why, for the history
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
    /// Only show the difference
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    target: Target,
}

/// List the versions of a server's rules
#[derive(clap::Args)]
pub struct History {
    #[command(flatten)]
    target: Target,
}

/// Put an earlier version of the rules back, as a new version
#[derive(clap::Args)]
pub struct Rollback {
    /// The version to go back to [default: the one before the latest]
    version: Option<u64>,
    /// Refuse unless this is still the latest version
    #[arg(long, value_name = "VERSION")]
    seen: Option<u64>,
    #[command(flatten)]
    target: Target,
}

/// Take back what one version changed, and keep the later changes
#[derive(clap::Args)]
pub struct Undo {
    /// The version to take back
    version: u64,
    /// Refuse unless this is still the latest version
    #[arg(long, value_name = "VERSION")]
    seen: Option<u64>,
    #[command(flatten)]
    target: Target,
}

/// Make the fleet follow this server's --rules, in place of pushed rules or other servers'
#[derive(clap::Args)]
pub struct HandOver {
    #[command(flatten)]
    target: Target,
}

impl Pull {
    pub fn run(self) -> Result<()> {
        let set = self.target.connect()?;
        let response = set
            .client
            .send(set.request(Method::GET, "v1/rules").query(&[("version", self.version)]))?;
        let tag = response.headers().get(ETAG).and_then(|tag| tag.to_str().ok());
        let version =
            tag.context("the server gave no version")?.replace(|c: char| !c.is_ascii_digit(), "");
        let mark =
            if self.version.is_none() { format!("{PULLED}{version}\n") } else { String::new() };
        print(&(mark + response.text()?.trim_start_matches('\u{feff}')))
    }
}

impl Push {
    pub fn run(self) -> Result<()> {
        let text = read_text(&self.file)?;
        Rules::parse(&text).with_context(|| self.file.display().to_string())?;
        let (pulled, text) =
            unmark(&text).map_or((None, &*text), |(version, text)| (Some(version), text));
        let set = self.target.connect()?;
        let put = |path| set.request(Method::PUT, path).body(text.to_owned());
        let Change { version, diff, warnings, .. } =
            set.client.ask(put("v1/rules?dry_run=true"))?;
        print_diff(&diff)?;
        if self.dry_run {
            warn(&warnings);
            return say(format!("not pushed; the latest version is {version}"));
        }
        let seen = self.seen.or(pulled).unwrap_or(version);
        let change: Change = set
            .client
            .ask(
                put("v1/rules")
                    .query(&[("note", &self.note)])
                    .header(IF_MATCH, format!("\"{seen}\"")),
            )
            .with_context(|| match seen == version {
                true => "not pushed".to_owned(),
                false => format!(
                    "not pushed (to push the difference above anyway, add --seen {version})"
                ),
            })?;
        report(&change)
    }
}

/// The version that a file was pulled from, and the file without that line.
fn unmark(text: &str) -> Option<(u64, &str)> {
    let (version, rest) =
        text.trim_start_matches('\u{feff}').strip_prefix(PULLED)?.split_once('\n')?;
    Some((version.trim().parse().ok()?, rest))
}

impl History {
    pub fn run(self) -> Result<()> {
        #[derive(Deserialize)]
        struct Versions {
            versions: Vec<Version>,
        }
        let set = self.target.connect()?;
        let Versions { versions } = set.client.ask(set.request(Method::GET, "v1/rules/history"))?;
        let row =
            |it: Version| vec![it.version.to_string(), format!("{:.0}", it.at), it.by, it.note];
        say(columns(&["VERSION", "TIME", "BY", "NOTE"], versions.into_iter().map(row)))
    }
}

impl Rollback {
    pub fn run(self) -> Result<()> {
        let body = json!({ "to": self.version, "seen": self.seen });
        self.target.connect()?.change("v1/rules/rollback", &body)
    }
}

impl Undo {
    pub fn run(self) -> Result<()> {
        let body = json!({ "version": self.version, "seen": self.seen });
        self.target.connect()?.change("v1/rules/undo", &body)
    }
}

impl HandOver {
    pub fn run(self) -> Result<()> {
        self.target.connect()?.change("v1/rules/hand-over", &json!({}))
    }
}

fn print_diff(diff: &str) -> Result<()> {
    say(if diff.is_empty() { "no difference" } else { diff })
}

fn report(change: &Change) -> Result<()> {
    warn(&change.warnings);
    say(format!("version {} is in force", change.version))
}
