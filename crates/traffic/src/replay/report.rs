//! What a replay found.

use std::fmt;

use serde::Serialize;
use sluicegate::Timestamp;
use sluicegate_core::Mode;

use crate::Reading;
use crate::text::{Table, clipped, counted, escaped, grouped, moment, share};

/// How many of a rule's keys the table shows.
const SHOWN_KEYS: usize = 5;

/// What a replay found. It serializes as `replay --json` and displays as `replay`'s tables.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ReplayReport {
    /// How many requests were replayed.
    pub requests: u64,
    /// How many were admitted.
    pub allowed: u64,
    /// How many were denied.
    pub denied: u64,
    /// The lines that were skipped, and any warnings.
    #[serde(flatten)]
    pub reading: Reading,
    /// Each rule's part, in file order.
    pub rules: Vec<RuleReport>,
    /// The difference from the old rules, if there were any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub against: Option<Changes>,
    #[serde(skip)]
    pub(super) span: Option<(Timestamp, Timestamp)>,
}

/// One rule's part in a replay.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RuleReport {
    /// The rule's name.
    pub name: String,
    /// In shadow mode, `denied` is what it would have denied.
    pub mode: Mode,
    /// How many requests it applied to.
    pub matched: u64,
    /// How many did not fit it. A request that fits neither of two rules counts for both.
    pub denied: u64,
    /// How many keys had such a request.
    pub keys_denied: u64,
    /// The most matched requests that were admitted in one second.
    pub admitted_peak_per_second: u64,
    /// The keys hit hardest.
    pub top_denied: Vec<KeyCount>,
}

/// So many requests of one rule's key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct KeyCount {
    /// The rule's name.
    pub rule: String,
    /// The key, with secrets hashed and control characters escaped.
    pub key: String,
    /// How many requests.
    pub requests: u64,
}

/// How the rules' decisions differ from the old rules'.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Changes {
    /// How many requests the old rules denied.
    pub denied_before: u64,
    /// Admitted by the old rules, by the new rule and key that deny them.
    pub newly_denied: Change,
    /// Admitted by the new rules, by the old rule and key that denied them.
    pub newly_admitted: Change,
}

/// The requests whose decision changes one way.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Change {
    /// How many requests.
    pub requests: u64,
    /// How many keys they have.
    pub keys: u64,
    /// The keys with the most.
    pub top: Vec<KeyCount>,
}

impl fmt::Display for ReplayReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", counted(self.requests, "request"))?;
        if let Some((first, last)) = self.span {
            write!(f, " from {} to {} UTC", moment(first), moment(last))?;
        }
        let (allowed, denied) = (grouped(self.allowed), grouped(self.denied));
        let (share_denied, skipped) =
            (share(self.denied, self.requests), counted(self.reading.skipped, "line"));
        writeln!(f, "\n{allowed} allowed, {denied} denied ({share_denied}), {skipped} skipped\n")?;

        let rows = self.rules.iter().map(|rule| {
            let name = escaped(rule.name.as_bytes())
                + if rule.mode == Mode::Shadow { " (shadow)" } else { "" };
            let (denied, keys) = (grouped(rule.denied), grouped(rule.keys_denied));
            vec![name, grouped(rule.matched), denied, share(rule.denied, rule.matched), keys]
        });
        write!(f, "{}", Table::new("Rule", &["Matched", "Denied", "Share", "Keys denied"], rows))?;
        if self.rules.iter().any(|rule| rule.denied > 0) {
            let keys = self.rules.iter().flat_map(|rule| rule.top_denied.iter().take(SHOWN_KEYS));
            write!(f, "\nHit hardest\n{}", key_table("Denied", keys))?;
        }
        if let Some(changes) = &self.against {
            writeln!(f, "\nThe old rules denied {}.", grouped(changes.denied_before))?;
            for (title, change) in [
                ("Newly denied", &changes.newly_denied),
                ("Newly admitted", &changes.newly_admitted),
            ] {
                writeln!(
                    f,
                    "\n{title}: {} of {}",
                    counted(change.requests, "request"),
                    counted(change.keys, "key")
                )?;
                if change.requests > 0 {
                    write!(f, "{}", key_table("Requests", change.top.iter()))?;
                }
            }
        }
        Ok(())
    }
}

fn key_table<'a>(heading: &str, keys: impl Iterator<Item = &'a KeyCount>) -> Table {
    let rows = keys.map(|count| {
        vec![clipped(&count.key), grouped(count.requests), escaped(count.rule.as_bytes())]
    });
    Table::new("Key", &[heading], rows).then_words("Rule")
}
