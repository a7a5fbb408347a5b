//! The changes that an operator makes.

use serde_json::{Value, json};

use super::Node;
use crate::control::{Reset, Switch};
use crate::history::{self, History};
use crate::{Change, KeyRef, LiveError, TemporaryLimit, digest, keys};
use sluicegate_core::rules::Rules;
use sluicegate_core::{Emergency, Micros, Timestamp};

/// More keys than this belong in the rules file, as overrides.
const TEMPORARY_LIMITS_MAX: usize = 1000;
/// Far more than can be made between two of a node's looks at the document.
const RESETS_KEPT: usize = 256;

impl Node {
    /// `pick` gives the new version's text and note.
    pub(crate) fn push(
        &mut self,
        seen: Option<u64>,
        by: &str,
        pick: impl Fn(&History) -> Result<(String, String), LiveError>,
    ) -> Result<Change, LiveError> {
        if let Some(edit_at) = self.edit_at() {
            return Err(LiveError::ReadOnly { edit_at });
        }
        let now = self.host.now();
        let (diff, text, note) = self.commit(|control| {
            let history = &mut control.history;
            let (text, note) = pick(history)?;
            Rules::parse(&text)?;
            if let Some(seen) = seen.filter(|&seen| seen != history.version()) {
                return Err(LiveError::Conflict { seen, latest: history.version() });
            }
            let diff = history::diff(history.text().unwrap_or_default(), &text);
            history.add(&text, now, by, &note);
            history.publisher = None;
            Ok((diff, text, note))
        })?;
        let details = json!({ "version": self.control.history.version(), "digest": digest(&text), "note": note });
        Ok(Change { diff, ..self.conclude(by, "push", &details) })
    }

    pub(crate) fn set_emergency(
        &mut self,
        mode: Emergency,
        until: Option<Timestamp>,
        by: &str,
    ) -> Change {
        self.receive();
        let set_at = self.host.now().max(self.applied_switch.set_at + Micros(1));
        let switch = Switch { mode, until: until.filter(|_| mode != Emergency::Off), set_at };
        (self.unsent_switch, self.is_saved) = (Some(switch), false);
        self.apply_control();
        self.save();
        // Made now, it outranks whatever the store holds, even a setting from a clock that is ahead.
        let sent = self.commit(|control| {
            control.switch = Switch { set_at: set_at.max(control.switch.set_at), ..switch };
            Ok(())
        });
        let details = json!({ "mode": mode, "until": switch.until.map(jiff::Timestamp::from) });
        let mut change = self.conclude(by, "emergency", &details);
        change.warnings.extend(
            sent.err().map(|error| format!("in force on this node only, for now: {error}")),
        );
        change
    }

    pub(crate) fn reset(&mut self, key: &KeyRef, by: &str) -> Result<Change, LiveError> {
        keys::reset(&*self.host, key)?;
        let reset = Reset { id: rand::random(), key: key.clone() };
        // Known here already, it is not done twice when it comes back in the document.
        self.control.resets.push(reset.clone());
        let sent = self.commit(|control| {
            control.resets.retain(|known| known.id != reset.id);
            control.resets.push(reset.clone());
            control.resets.drain(..control.resets.len().saturating_sub(RESETS_KEPT));
            Ok(())
        });
        let mut change = self.conclude(by, "reset", &json!(key));
        change
            .warnings
            .extend(sent.err().map(|error| format!("other nodes have not been told: {error}")));
        Ok(change)
    }

    /// Replaces a key's temporary limit with `limit`, or with none.
    pub(crate) fn set_limit(
        &mut self,
        key: &KeyRef,
        limit: Option<TemporaryLimit>,
        by: &str,
    ) -> Result<Change, LiveError> {
        self.receive();
        let rules = self.rules();
        let bucket = key.select(&rules, self.host.now())?.key;
        limit.iter().try_for_each(|limit| limit.apply(&mut Rules::clone(&rules)))?;
        self.commit(|control| {
            let count = control.limits.len();
            control.limits.retain(|other| !other.key.names(&rules, &key.rule, &bucket));
            if limit.is_none() && control.limits.len() == count {
                return Err(LiveError::NotFound(format!(
                    "{bucket} has no temporary limit under {:?}",
                    key.rule
                )));
            }
            control.limits.extend(limit.clone());
            if control.limits.len() > TEMPORARY_LIMITS_MAX {
                let cause = format!(
                    "at most {TEMPORARY_LIMITS_MAX} keys have a temporary limit; use `overrides`"
                );
                return Err(LiveError::BadRequest(cause));
            }
            Ok(())
        })?;
        Ok(match limit {
            Some(limit) => self.conclude(by, "set-limit", &json!(limit)),
            None => self.conclude(by, "clear-limit", &json!(key)),
        })
    }

    /// Saves a change and records it before it is confirmed to its caller.
    fn conclude(&mut self, by: &str, action: &str, details: &Value) -> Change {
        self.next_save = std::time::Instant::now();
        self.save();
        let unsaved =
            self.disk_error.as_ref().map(|error| format!("not saved on this node's disk: {error}"));
        Change {
            warnings: unsaved.into_iter().chain(self.audit(by, action, details)).collect(),
            ..self.change()
        }
    }
}
