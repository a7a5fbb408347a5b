//! The denial log, which answers "why was this request refused?".
//!
//! ```
//! use sluicegate::denials::Query;
//! use sluicegate::{Limiter, Reason, Rules};
//!
//! let limiter = Limiter::new(Rules::parse("rules: [{name: orders, per: [user], limit: 1/h}]")?);
//! for _ in 0..4 {
//!     _ = limiter.check(&[("user", "u1")]);
//! }
//! let found = limiter.denials().search(&Query::default().attribute("user", "u1"));
//! assert_eq!((found[0].reason, found[0].count), (Reason::Limit, 3));
//! # Ok::<(), sluicegate::Error>(())
//! ```
//!
//! A check leaves a note with the `recorder`, which never waits. The background thread moves the notes
//! to the `entries`, and the `exchange` sends those to the nodes that gather the whole fleet's.

mod entries;
mod exchange;
mod recorder;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use sluicegate_control::Host;

use self::entries::Entries;
use self::exchange::Exchange;
use self::recorder::Collector;
pub(crate) use self::recorder::{Label, Recorder, ThreadSlots};
use crate::{Reason, Rules};

/// A request that was denied, or several with the same rule, key and reason.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Denial {
    /// When the last of them was.
    pub time: jiff::Timestamp,
    /// When the first was.
    pub first_time: jiff::Timestamp,
    /// How many they are.
    pub count: u64,
    /// The request's id.
    pub id: Option<String>,
    /// The request's trace.
    pub trace_id: Option<String>,
    /// The rule; `None` for the emergency switch and for a request that is not valid.
    pub rule: Option<String>,
    /// The rule's key, with secret values hidden.
    pub key: Option<String>,
    /// The same by attribute.
    pub attributes: BTreeMap<String, String>,
    /// Why.
    pub reason: Reason,
    /// Whether the rule is in shadow mode, and only would have denied it.
    pub shadow: bool,
    /// The node that decided.
    pub node: String,
}

/// Which denials to find. The default is the latest hundred.
#[derive(Clone, Debug)]
#[must_use]
pub struct Query {
    id: Option<String>,
    trace_id: Option<String>,
    rule: Option<String>,
    attributes: Vec<(String, String)>,
    limit: usize,
}

impl Default for Query {
    fn default() -> Self {
        Self { id: None, trace_id: None, rule: None, attributes: Vec::new(), limit: 100 }
    }
}

impl Query {
    /// Only those of the request with this id.
    pub fn id(self, id: &str) -> Self {
        Self { id: Some(id.to_owned()), ..self }
    }

    /// Only those in this trace.
    pub fn trace_id(self, trace_id: &str) -> Self {
        Self { trace_id: Some(trace_id.to_owned()), ..self }
    }

    /// Only those by this rule.
    pub fn rule(self, rule: &str) -> Self {
        Self { rule: Some(rule.to_owned()), ..self }
    }

    /// Only those whose key has this value, written as in a request or as it is shown.
    pub fn attribute(mut self, name: &str, value: &str) -> Self {
        self.attributes.push((name.to_owned(), value.to_owned()));
        self
    }

    /// At most this many.
    pub fn limit(self, limit: usize) -> Self {
        Self { limit, ..self }
    }

    /// The same query, with its values as denials show them.
    fn shown(&self, rules: &Rules) -> Self {
        let show = |(name, value): &(String, String)| (name.clone(), rules.show_value(name, value));
        Self {
            id: self.id.as_ref().map(|id| show_id(rules, id.as_bytes())),
            trace_id: self.trace_id.as_ref().map(|trace| show_trace_id(rules, trace.as_bytes())),
            attributes: self.attributes.iter().map(show).collect(),
            ..self.clone()
        }
    }

    fn matches(&self, denial: &Denial) -> bool {
        let fields = [
            (&self.id, &denial.id),
            (&self.trace_id, &denial.trace_id),
            (&self.rule, &denial.rule),
        ];
        fields.iter().all(|(wanted, field)| wanted.is_none() || wanted == field)
            && self
                .attributes
                .iter()
                .all(|(name, value)| denial.attributes.get(name) == Some(value))
    }
}

fn show_id(rules: &Rules, id: &[u8]) -> String {
    rules.show_value("id", id)
}

/// The 32 hexadecimal digits of a W3C trace id, alone or in a `traceparent`. Any other text is shown as
/// a value is, since it may hold anything.
fn show_trace_id(rules: &Rules, text: &[u8]) -> String {
    let id = text.split(|&byte| byte == b'-').nth(1).unwrap_or(text);
    match str::from_utf8(id) {
        Ok(id) if id.len() == 32 && id.bytes().all(|byte| byte.is_ascii_hexdigit()) => {
            id.to_ascii_lowercase()
        }
        _ => rules.show_value("trace_id", text),
    }
}

/// A node's denial log.
#[derive(Default)]
pub(crate) struct DenialLog {
    pub(crate) recorder: Recorder,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    collector: Collector,
    entries: Entries,
    exchange: Exchange,
}

impl DenialLog {
    /// Works on the log once it has all that the checks so far have noted.
    fn with_current<T>(&self, host: &dyn Host, work: impl FnOnce(&mut State) -> T) -> T {
        let state = &mut *self.state.lock();
        let mut name = None;
        state.collector.collect(&self.recorder, |mut denial| {
            denial.node.clone_from(name.get_or_insert_with(|| host.name()));
            state.entries.add(denial);
        });
        work(state)
    }

    /// Does what is due every [`TICK`](sluicegate_core::engine::TICK).
    pub(crate) fn tick(&self, host: &dyn Host) {
        self.recorder.refill();
        self.with_current(host, |State { entries, exchange, .. }| {
            exchange.tick(entries, host.membership(), self.recorder.unlisted());
        });
    }

    /// Publishes the last denials, before the node leaves its store.
    pub(crate) fn report_last(&self, host: &dyn Host) {
        self.with_current(host, |State { entries, exchange, .. }| {
            exchange.send_last(entries, host.membership(), self.recorder.unlisted());
        });
    }
}

/// A limiter's denial log.
#[derive(Clone, Copy)]
pub struct Denials<'a> {
    pub(crate) log: &'a DenialLog,
    pub(crate) host: &'a dyn Host,
}

impl Denials<'_> {
    /// The denials that fit, the latest first.
    pub fn search(self, query: &Query) -> Vec<Denial> {
        let query = query.shown(&self.host.rules());
        self.log.with_current(self.host, |state| {
            let found = state.entries.latest().filter(|denial| query.matches(denial));
            found.take(query.limit).cloned().collect()
        })
    }

    /// From now on the log also has the denials of every other node on the store, those that they still
    /// remember included. A server does this.
    pub fn gather_from_fleet(self) {
        self.log.state.lock().exchange.gather(self.host.membership());
    }

    /// What has been added since the last call, the earliest first. Where more have been folded into a
    /// denial, it comes again with only those in its `count`.
    pub fn take_new(self) -> Vec<Denial> {
        self.log.with_current(self.host, |state| state.entries.take_new())
    }

    /// How many denials came too fast to be listed, here and on the live nodes that are gathered from.
    pub fn unlisted(self) -> u64 {
        self.log
            .recorder
            .unlisted()
            .saturating_add(self.log.state.lock().exchange.unlisted_elsewhere())
    }
}
