//! Why a document was refused.

use std::fmt;

/// A place in a document, counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub line: usize,
    pub column: usize,
}

impl Place {
    pub const START: Self = Self { line: 1, column: 1 };

    pub fn error(self, cause: impl fmt::Display) -> RulesError {
        RulesError { line: self.line, column: self.column, cause: cause.to_string() }
    }
}

/// Why a document was refused, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}, column {column}: {cause}")]
#[non_exhaustive]
pub struct RulesError {
    /// The line, counted from 1.
    pub line: usize,
    /// The column, counted from 1.
    pub column: usize,
    /// What is wrong, naming the rule, the field and what it accepts.
    pub cause: String,
}

impl RulesError {
    /// Names the part of the document that the error lies in.
    pub fn within(self, part: impl fmt::Display) -> Self {
        Self { cause: format!("{part}: {}", self.cause), ..self }
    }
}

/// Shows text with its control characters escaped.
pub fn printable(text: &str) -> impl fmt::Display {
    crate::text::Printable(text.as_bytes())
}

/// A user's text inside a message: in backticks, short, and without control characters.
pub struct Quoted<'a>(pub &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const CHARS_MAX: usize = 80;
        let shown =
            &self.0[..self.0.char_indices().nth(CHARS_MAX).map_or(self.0.len(), |(end, _)| end)];
        let rest = if shown.len() < self.0.len() { "…" } else { "" };
        write!(f, "`{}{rest}`", printable(shown))
    }
}

/// Ends a message about a word that is not among `known`: the nearest one, or else all of them.
pub fn suggestion<'a>(word: &str, known: impl Iterator<Item = &'a str> + Clone) -> String {
    let word: String = word.chars().take(64).flat_map(char::to_lowercase).collect();
    let nearness = |name: &str| strsim::jaro_winkler(&word, name);
    match known.clone().max_by(|a, b| nearness(a).total_cmp(&nearness(b))) {
        Some(nearest) if nearness(nearest) > 0.75 => format!("did you mean `{nearest}`?"),
        _ => format!("expected one of {}", known.collect::<Vec<_>>().join(", ")),
    }
}
