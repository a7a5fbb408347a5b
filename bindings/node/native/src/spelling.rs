//! One spelling for a path that its framework routes whatever its case, as Express does. Otherwise a
//! client would escape a rule for `/pay` by asking for `/PAY`.

use std::sync::Arc;

use sluicegate_core::rules::{Rules, canonical};

/// The rules' patterns for `path` that have capitals, kept until the rules change.
#[derive(Default)]
pub(crate) struct Spelling(Option<(Arc<Rules>, Vec<String>)>);

impl Spelling {
    /// The target's path in lower case, but for the parts that a rule writes otherwise.
    pub(crate) fn path(&mut self, rules: Arc<Rules>, target: &[u8]) -> String {
        self.0.take_if(|(known, _)| !Arc::ptr_eq(known, &rules));
        let (_, patterns) = self.0.get_or_insert_with(|| {
            let mut patterns = rules.path_patterns();
            patterns.retain(|pattern| pattern.bytes().any(|byte| byte.is_ascii_uppercase()));
            (rules, patterns)
        });
        let lower = String::from_utf8_lossy(&canonical(b"path", target)).to_ascii_lowercase();
        let mut path = lower.clone();
        for (start, text) in patterns.iter().filter_map(|it| places(it, &lower)).flatten() {
            path.replace_range(start..start + text.len(), text);
        }
        path
    }
}

/// Where each text between a pattern's stars stands in a lower-case path, if they all do.
fn places<'p>(pattern: &'p str, path: &str) -> Option<Vec<(usize, &'p str)>> {
    let (mut end, last) = (0, pattern.matches('*').count());
    let place = |(index, text): (usize, &'p str)| {
        let (lower, rest) = (text.to_ascii_lowercase(), &path[end..]);
        let start =
            end + if index == last { rest.strip_suffix(&lower)?.len() } else { rest.find(&lower)? };
        end = start + text.len();
        (index > 0 || start == 0).then_some((start, text))
    };
    pattern.split('*').enumerate().map(place).collect()
}
