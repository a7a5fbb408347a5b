//! A three-way merge of rules files, line by line.

use std::ops::Range;

use similar::DiffTag;

use crate::history::compare;
use crate::report::LiveError;

/// Some lines of the base, and what takes their place.
#[derive(PartialEq)]
struct Edit {
    lines: Range<usize>,
    text: String,
}

impl Edit {
    fn all(base: &str, edited: &str) -> Vec<Self> {
        let diff = compare(base, edited);
        let changes = diff.ops().iter().filter(|op| op.tag() != DiffTag::Equal);
        let text = |lines: Range<usize>| diff.new_slices()[lines].concat();
        changes.map(|op| Self { lines: op.old_range(), text: text(op.new_range()) }).collect()
    }

    /// Lines that are added next to removed ones would belong to another rule than was meant.
    fn collides_with(&self, next: &Self) -> bool {
        let is_orphan =
            |added: &Self, removed: &Self| added.lines.is_empty() && removed.text.is_empty();
        next.lines.start < self.lines.end
            || next.lines.start == self.lines.end
                && (is_orphan(self, next) || is_orphan(next, self))
    }
}

/// `base` with the changes of both `latest` and `own`. Where both add lines, those of `latest` go first.
pub(crate) fn merge(base: &str, latest: &str, own: &str) -> Result<String, LiveError> {
    let ended = |text: &str| text.strip_suffix('\n').unwrap_or(text).to_owned() + "\n";
    let base = &ended(base);
    let mut edits = Edit::all(base, &ended(latest));
    edits.extend(Edit::all(base, &ended(own)));
    edits.sort_by_key(|edit| (edit.lines.start, edit.lines.end));
    edits.dedup();
    if let Some(pair) = edits.windows(2).find(|pair| pair[0].collides_with(&pair[1])) {
        return Err(LiveError::MergeConflict { line: pair[1].lines.start + 1 });
    }
    let unchanged = compare(base, base);
    let (lines, mut merged, mut next) = (unchanged.old_slices(), String::new(), 0);
    for edit in edits {
        merged += &(lines[next..edit.lines.start].concat() + &edit.text);
        next = edit.lines.end;
    }
    Ok(merged + &lines[next..].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each letter is a line.
    fn merged(base: &str, latest: &str, own: &str) -> Result<String, LiveError> {
        let lines = |text: &str| text.chars().flat_map(|c| [c, '\n']).collect::<String>();
        merge(&lines(base), &lines(latest), &lines(own)).map(|text| text.replace('\n', ""))
    }

    #[test]
    fn changes_to_different_lines_are_both_kept() {
        for (latest, own, expected) in [
            ("Abcd", "aBcd", "ABcd"),
            ("acd", "abcD", "acD"),
            ("abcdx", "abcdy", "abcdxy"),
            ("aBcd", "aBcD", "aBcD"),
            ("abcd", "xabc", "xabc"),
        ] {
            assert_eq!(merged("abcd", latest, own).as_deref(), Ok(expected));
        }
        assert_eq!(merge("a\nb", "a\nb\nc", "A\nb").as_deref(), Ok("A\nb\nc\n"));
    }

    #[test]
    fn changes_to_one_line_or_beside_a_removed_one_conflict() {
        for (latest, own, line) in [("aBcd", "aXcd", 2), ("ad", "abCd", 3), ("ad", "abcxd", 4)] {
            assert_eq!(merged("abcd", latest, own), Err(LiveError::MergeConflict { line }));
        }
    }
}
