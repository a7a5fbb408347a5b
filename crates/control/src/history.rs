//! The rules file and its earlier versions, each kept as its difference from the next.

use std::collections::VecDeque;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use similar::{DiffTag, TextDiff};

use crate::report::{LiveError, Version};
use sluicegate_core::Timestamp;

const EARLIER_VERSIONS_MAX: usize = 99;
/// Every node fetches the history with each change. One earlier version is kept whatever its size.
const EARLIER_BYTES_MAX: usize = 1 << 20;
/// After this long a difference is still right, but no longer the smallest.
const DIFF_TIME_MAX: Duration = Duration::from_millis(200);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct History {
    latest: Option<Version>,
    text: String,
    /// The newest first.
    earlier: VecDeque<(Version, Vec<Piece>)>,
}

/// A part of an earlier version.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Piece {
    /// These bytes of the next version.
    Kept(usize, usize),
    Text(String),
}

impl History {
    /// 0 before the first.
    pub(crate) fn version(&self) -> u64 {
        self.latest.as_ref().map_or(0, |latest| latest.version)
    }

    pub(crate) fn text(&self) -> Option<&str> {
        self.latest.as_ref().map(|_| self.text.as_str())
    }

    pub(crate) fn versions(&self) -> Vec<Version> {
        self.latest.iter().chain(self.earlier.iter().map(|(version, _)| version)).cloned().collect()
    }

    /// Makes `text` the latest version, unless it is that already.
    pub(crate) fn add(&mut self, text: &str, now: Timestamp, by: &str, note: &str) {
        if self.text() == Some(text) {
            return;
        }
        let next = Version {
            version: self.version().saturating_add(1),
            at: now.into(),
            by: by.to_owned(),
            note: note.to_owned(),
        };
        self.put(next, text);

        let mut bytes = 0;
        let fitting = self.earlier.iter().take_while(|(_, pieces)| {
            bytes += pieces.iter().map(Piece::bytes).sum::<usize>();
            bytes <= EARLIER_BYTES_MAX
        });
        self.earlier.truncate(fitting.count().clamp(1, EARLIER_VERSIONS_MAX));
    }

    fn put(&mut self, next: Version, text: &str) {
        if let Some(previous) = self.latest.replace(next) {
            self.earlier.push_front((previous, pieces(text, &self.text)));
        }
        text.clone_into(&mut self.text);
    }

    /// The same versions, each with the text that `change` gives for it, if it gives one.
    pub(crate) fn rewritten(&self, change: impl Fn(&str) -> Option<String>) -> Self {
        let mut new = Self::default();
        for version in self.versions().into_iter().rev() {
            let text = self.text_of(version.version).unwrap_or_default();
            new.put(version, &change(&text).unwrap_or(text));
        }
        new
    }

    pub(crate) fn text_of(&self, version: u64) -> Result<String, LiveError> {
        let steps = self.versions().iter().position(|kept| kept.version == version);
        let step_back = |next: String, (_, pieces): &(Version, Vec<Piece>)| {
            pieces.iter().map(|piece| piece.text(&next)).collect::<Option<String>>()
        };
        steps
            .and_then(|steps| {
                self.earlier.iter().take(steps).try_fold(self.text.clone(), step_back)
            })
            .ok_or_else(|| {
                LiveError::NotFound(match self.earlier.back() {
                    Some((oldest, _)) => {
                        format!(
                            "no version {version}: the history holds {} to {}",
                            oldest.version,
                            self.version()
                        )
                    }
                    None => "the history holds no earlier version".to_owned(),
                })
            })
    }
}

impl Piece {
    fn bytes(&self) -> usize {
        size_of::<Self>() + self.text("").map_or(0, str::len)
    }

    fn text<'a>(&'a self, next: &'a str) -> Option<&'a str> {
        match self {
            Self::Kept(start, end) => next.get(*start..*end),
            Self::Text(text) => Some(text),
        }
    }
}

pub(crate) fn compare<'a>(old: &'a str, new: &'a str) -> TextDiff<'a, 'a, 'a, str> {
    TextDiff::configure().timeout(DIFF_TIME_MAX).diff_lines(old, new)
}

/// Spells `earlier` with the lines of `next`.
fn pieces(next: &str, earlier: &str) -> Vec<Piece> {
    let diff = compare(next, earlier);
    let mut starts = vec![0];
    for line in diff.old_slices() {
        starts.push(starts[starts.len() - 1] + line.len());
    }
    let piece =
        |(tag, kept, own): (DiffTag, std::ops::Range<usize>, std::ops::Range<usize>)| match tag {
            DiffTag::Equal => Some(Piece::Kept(starts[kept.start], starts[kept.end])),
            DiffTag::Delete => None,
            DiffTag::Insert | DiffTag::Replace => {
                Some(Piece::Text(diff.new_slices()[own].concat()))
            }
        };
    diff.ops().iter().filter_map(|op| piece(op.as_tag_tuple())).collect()
}

/// A short name for a text: the start of its SHA-256.
pub(crate) fn digest(text: &str) -> String {
    Sha256::digest(text)[..6].iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A unified diff, without file names.
pub(crate) fn diff(old: &str, new: &str) -> String {
    compare(old, new).unified_diff().missing_newline_hint(false).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_version_with_the_highest_number_can_be_replaced() {
        let mut history = History::default();
        history.add("old", Timestamp::EPOCH, "", "");
        history.latest.as_mut().unwrap().version = u64::MAX;
        history.add("new", Timestamp::EPOCH, "", "");
        assert_eq!(history.text_of(u64::MAX).as_deref(), Ok("new"));
    }

    #[test]
    fn every_kept_version_comes_back_exactly() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut history, mut texts) = (History::default(), Vec::new());
        for number in 0..150 {
            let lines = (0..random.usize(..30))
                .map(|_| random.choice(["a\n", "b\r\n", "商\n", "\n", "c\r"]).unwrap());
            texts.push(format!("{}{number}", lines.collect::<String>()));
            history.add(&texts[number], Timestamp::EPOCH, "", "");
        }
        for version in 51..=150 {
            assert_eq!(history.text_of(version).as_ref(), Ok(&texts[version as usize - 1]));
        }
        assert_eq!(
            history.text_of(50).unwrap_err().to_string(),
            "no version 50: the history holds 51 to 150"
        );
    }

    #[test]
    fn large_versions_leave_sooner_but_one_always_stays() {
        let mut history = History::default();
        for letter in ["a", "b", "c"] {
            history.add(&letter.repeat(EARLIER_BYTES_MAX), Timestamp::EPOCH, "", "");
        }
        assert_eq!(history.versions().iter().map(|kept| kept.version).collect::<Vec<_>>(), [3, 2]);
    }
}
