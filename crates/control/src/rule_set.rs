//! Pushing rules, and their history.

use std::sync::Arc;

use serde_json::json;
use sluicegate_core::rules::Rules;

use crate::history::{History, diff, digest};
use crate::merge::merge;
use crate::node::{Node, fit_to_store};
use crate::plane::Plane;
use crate::report::{Change, LiveError, Version};
use crate::settings::check_set_name;

const NOTE_CHARS_MAX: usize = 500;

/// One rules file with its own source and history. All sets apply, and a rule's name is unique among them.
#[derive(Clone)]
pub struct RuleSet {
    plane: Arc<Plane>,
    name: String,
}

impl RuleSet {
    pub(crate) fn new(plane: &Arc<Plane>, name: &str) -> Result<Self, LiveError> {
        check_set_name(name).map_err(LiveError::BadRequest)?;
        Ok(Self { plane: Arc::clone(plane), name: name.to_owned() })
    }

    /// The set's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The version that is in force on this node, and its text. The version is 0 if there is none, or
    /// if the node has rules that the store has not.
    pub fn current(&self) -> (u64, String) {
        let (version, rules) = self.plane.with_node(|node| node.current(&self.name));
        (version, rules.text().to_owned())
    }

    /// The versions that are kept, the latest first.
    pub fn history(&self) -> Vec<Version> {
        self.plane.with_node(|node| self.with_history(node, History::versions))
    }

    /// The rules file of a version in the [`history`](Self::history).
    pub fn text_of(&self, version: u64) -> Result<String, LiveError> {
        self.plane.with_node(|node| self.with_history(node, |history| history.text_of(version)))
    }

    /// How one version differs from another, as a unified diff. Version 0 is the empty file.
    pub fn diff(&self, from: u64, to: u64) -> Result<String, LiveError> {
        let text = |version| if version == 0 { Ok(String::new()) } else { self.text_of(version) };
        Ok(diff(&text(from)?, &text(to)?))
    }

    /// Checks a rules file and shows how it differs from the rules in force, changing nothing. The
    /// version is the one to give [`push`](Self::push) as `seen`.
    ///
    /// `base` is the version that `text` is an edit of. If there are later ones, the edit is made to
    /// the latest. Then, and if the text has secret values, [`Change::merged`] is the text to push.
    pub fn preview(&self, text: &str, base: Option<u64>) -> Result<Change, LiveError> {
        let rules = self.read(text)?;
        let concealed = (rules.text() != text).then(|| rules.text().to_owned());
        let text = rules.text();
        self.preview_merged(text, |history| {
            match base.filter(|&base| base != history.version()) {
                None => Ok(concealed),
                // Two files that were written from nothing have nothing to be merged by.
                Some(0) => Err(LiveError::Conflict { seen: 0, latest: history.version() }),
                Some(base) => {
                    let latest = history.text().unwrap_or_default();
                    merge(&history.text_of(base)?, latest, text).map(Some)
                }
            }
        })
    }

    /// Shows what [`undo`](Self::undo) would do. [`Change::merged`] is the text that it would push.
    pub fn preview_undo(&self, version: u64) -> Result<Change, LiveError> {
        self.preview_merged("", |history| without(history, version).map(Some))
    }

    /// Replaces the set on every node that follows the store. With `seen`, it does so only if that is
    /// still the latest version; 0 stands for none. The same text again makes no new version.
    pub fn push(
        &self,
        text: &str,
        seen: Option<u64>,
        by: &str,
        note: Option<&str>,
    ) -> Result<Change, LiveError> {
        let note = note.map(str::trim).filter(|note| !note.is_empty()).unwrap_or("pushed");
        if note.chars().count() > NOTE_CHARS_MAX || note.contains(char::is_control) {
            let cause = format!("a note is one line of at most {NOTE_CHARS_MAX} characters");
            return Err(LiveError::BadRequest(cause));
        }
        // No attribute has an empty name, so only card numbers are concealed.
        let note = self.plane.host.rules().show_value("", note);
        self.add(seen, by, |_| Ok((text.to_owned(), note.clone())))
    }

    /// Pushes the text of version `to`, or of the one before the latest, as a new version.
    pub fn rollback(
        &self,
        to: Option<u64>,
        seen: Option<u64>,
        by: &str,
    ) -> Result<Change, LiveError> {
        self.add(seen, by, |history| {
            let to = to.unwrap_or(history.version().saturating_sub(1));
            Ok((history.text_of(to)?, format!("rolled back to version {to}")))
        })
    }

    /// Takes back what one version changed and keeps what later ones did, as a new version.
    pub fn undo(&self, version: u64, seen: Option<u64>, by: &str) -> Result<Change, LiveError> {
        self.add(seen, by, |history| {
            Ok((without(history, version)?, format!("undid version {version}")))
        })
    }

    /// Makes this server's own rules the ones that the fleet follows, in place of pushed rules or of
    /// those that most servers have. That holds for as long as a server with these rules runs.
    pub fn hand_over(&self, by: &str) -> Result<Change, LiveError> {
        self.plane.with_node(|node| {
            let before = node.hand_over(&self.name, by)?;
            let (version, rules) = node.current(&self.name);
            let details =
                json!({ "set": self.name, "version": version, "digest": digest(rules.text()) });
            let change = self.plane.conclude(node, &self.name, by, "hand-over", &details);
            Ok(self.describe(change, &before, &rules))
        })
    }

    fn read(&self, text: &str) -> Result<Arc<Rules>, LiveError> {
        Ok(fit_to_store(Rules::parse(text)?.into(), self.plane.logs.tables.secret())?)
    }

    fn with_history<T>(&self, node: &Node, read: impl FnOnce(&History) -> T) -> T {
        read(node.control.sets.get(&self.name).map_or(&History::default(), |set| &set.history))
    }

    fn preview_merged(
        &self,
        text: &str,
        merged: impl FnOnce(&History) -> Result<Option<String>, LiveError>,
    ) -> Result<Change, LiveError> {
        self.plane.with_node(|node| {
            self.plane.sync(node);
            let merged = self.with_history(node, merged)?;
            let rules = self.read(merged.as_deref().unwrap_or(text))?;
            node.check_beside_others(&self.name, &rules)?;
            let change = Change { version: node.version(&self.name), merged, ..Change::default() };
            Ok(self.describe(change, node.current(&self.name).1.text(), &rules))
        })
    }

    /// `pick` gives the new version's text and note.
    fn add(
        &self,
        seen: Option<u64>,
        by: &str,
        pick: impl Fn(&History) -> Result<(String, String), LiveError>,
    ) -> Result<Change, LiveError> {
        self.plane.with_node(|node| {
            node.receive();
            if let Some(edit_at) = node.edit_at(&self.name) {
                return Err(LiveError::ReadOnly { edit_at });
            }
            // The node's own sets may be in no document.
            let (text, _) = self.with_history(node, &pick)?;
            node.check_beside_others(&self.name, &self.read(&text)?)?;

            let now = self.plane.logs.store.clock.now();
            let (before, rules, note) = node.commit(|control| {
                let old = control.sets.get(&self.name).cloned().unwrap_or_default();
                let ((text, note), latest) = (pick(&old.history)?, old.history.version());
                let rules = self.read(&text)?;
                if let Some(seen) = seen.filter(|&seen| seen != latest) {
                    return Err(LiveError::Conflict { seen, latest });
                }
                let set = control.add_version(&self.name, rules.text(), now, by, &note);
                if set.publisher.take().is_some() {
                    (set.displaced, set.is_pinned) = (Some((old.digest, now)), false);
                }
                set.choose(now);
                control.check_sets()?;
                Ok((old.history.text().unwrap_or_default().to_owned(), rules, note))
            })?;
            let (version, digest) = (node.version(&self.name), digest(rules.text()));
            let details =
                json!({ "set": self.name, "version": version, "digest": digest, "note": note });
            let change = self.plane.conclude(node, &self.name, by, "push", &details);
            Ok(self.describe(change, &before, &rules))
        })
    }

    /// Adds the difference and the new rules' warnings.
    fn describe(&self, mut change: Change, before: &str, rules: &Rules) -> Change {
        let warnings = rules.warnings(self.plane.logs.store.clock.now());
        change.warnings.extend(warnings.iter().map(ToString::to_string));
        Change { diff: diff(before, rules.text()), ..change }
    }
}

/// The latest text without the changes of one version.
fn without(history: &History, version: u64) -> Result<String, LiveError> {
    let changed = history.text_of(version)?;
    if version == 1 {
        return Err(LiveError::BadRequest(
            "version 1 has none before it; push `rules: []`".to_owned(),
        ));
    }
    merge(&changed, history.text().unwrap_or_default(), &history.text_of(version - 1)?)
}

impl std::fmt::Debug for RuleSet {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "RuleSet({:?})", self.name)
    }
}
