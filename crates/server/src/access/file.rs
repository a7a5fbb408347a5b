//! Files of tokens. No error quotes a file, since any word of it may be a secret.

use std::path::Path;

use serde::Deserialize;

use super::grant::{Grant, Holder, Role, Token};
use crate::error::Error;
use crate::watched::{Reload, WatchedFile};

const NAME_BYTES_MAX: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Checks,
    Admin,
    Named,
}

/// A file of tokens, which a [`Server`](crate::Server) reads again whenever it changes.
#[derive(Clone)]
pub struct TokenFile {
    pub(super) kind: Kind,
    file: WatchedFile,
    /// From the last contents that were valid.
    pub(super) tokens: Vec<(Token, Grant)>,
    /// What is wrong with the present contents.
    pub(super) fault: Option<String>,
}

impl TokenFile {
    /// Reads tokens for checks, one on each line.
    pub fn for_checks(path: &Path) -> Result<Self, Error> {
        Self::open(Kind::Checks, path)
    }

    /// Reads admin tokens, one on each line.
    pub fn for_admin(path: &Path) -> Result<Self, Error> {
        Self::open(Kind::Admin, path)
    }

    /// Reads YAML that gives each token a name, roles and rule sets:
    ///
    /// ```yaml
    /// tokens:
    ///   - { name: pay-ci, token: "…", roles: [check, read, rules], sets: [pay] }
    /// ```
    pub fn named(path: &Path) -> Result<Self, Error> {
        Self::open(Kind::Named, path)
    }

    /// The tokens in the text of a file that has one on each line. Among several lines, one that
    /// starts with `#` is a comment.
    pub fn lines(text: &str) -> impl Iterator<Item = &str> {
        let lines = text.trim_start_matches('\u{feff}').split(['\r', '\n']).map(str::trim);
        let lines = lines.filter(|line| !line.is_empty());
        let has_several = lines.clone().nth(1).is_some();
        lines.filter(move |line| !(has_several && line.starts_with('#')))
    }

    fn open(kind: Kind, path: &Path) -> Result<Self, Error> {
        let file = WatchedFile::open(path);
        Ok(Self { kind, tokens: parse(kind, &file)?, file, fault: None })
    }

    /// Looks at the file, and says whether it has new tokens.
    pub(super) fn refresh(&mut self, when: Reload) -> bool {
        if !self.file.refresh(when) {
            return false;
        }
        let parsed = parse(self.kind, &self.file).map(|tokens| self.tokens = tokens);
        self.fault = parsed.err().map(|cause| cause.to_string());
        self.fault.is_none()
    }
}

impl Kind {
    /// The grant of a token that has no name.
    pub(super) fn grant(self) -> Grant {
        match self {
            Self::Admin => Grant::new(Holder::AdminToken, vec![Role::Admin], None),
            _ => Grant::new(Holder::CheckToken, vec![Role::Check], None),
        }
    }
}

fn parse(kind: Kind, file: &WatchedFile) -> Result<Vec<(Token, Grant)>, Error> {
    let text = str::from_utf8(file.contents()?)
        .map_err(|_| file.invalid("not UTF-8 text; save it as UTF-8"))?;
    if TokenFile::lines(text).next().is_none() {
        return Err(file.invalid("holds no token"));
    }
    let unnamed = |line: &str| Ok((token(line)?, kind.grant()));
    match kind {
        Kind::Named => parse_named(text.trim_start_matches('\u{feff}')),
        _ => TokenFile::lines(text).map(unnamed).collect(),
    }
    .map_err(|cause| file.invalid(cause))
}

fn token(text: &str) -> Result<Token, String> {
    text.parse().map_err(|cause: Error| cause.to_string())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    tokens: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    name: String,
    token: String,
    roles: Vec<String>,
    /// `sets:` with nothing after it is an error, and does not stand for every set.
    #[serde(default, deserialize_with = "present")]
    sets: Option<Vec<String>>,
}

fn present<'de, D: serde::Deserializer<'de>>(list: D) -> Result<Option<Vec<String>>, D::Error> {
    Vec::deserialize(list).map(Some)
}

fn parse_named(text: &str) -> Result<Vec<(Token, Grant)>, String> {
    let Document { tokens } = serde_saphyr::from_str(text).map_err(|cause| {
        let place =
            cause.location().map(|at| format!("line {}, column {}: ", at.line(), at.column()));
        format!(
            "{}expected `tokens:` with a list of {{ name, token, roles: […] }}, each of which may \
             also have `sets: […]`",
            place.unwrap_or_default()
        )
    })?;
    let numbered = |(index, entry): (usize, Entry)| {
        entry.validate().map_err(|cause| format!("entry {}: {cause}", index + 1))
    };
    tokens.into_iter().enumerate().map(numbered).collect()
}

impl Entry {
    fn validate(self) -> Result<(Token, Grant), String> {
        let Self { name, token: secret, roles, sets } = self;
        if name.trim().is_empty() || name.len() > NAME_BYTES_MAX || name.contains(char::is_control)
        {
            return Err(format!("a name is 1 to {NAME_BYTES_MAX} bytes on one line"));
        }
        let role =
            |text: &String| Role::ALL.into_iter().find(|it| it.name().eq_ignore_ascii_case(text));
        let roles: Option<Vec<_>> = roles.iter().map(role).collect();
        let roles = roles.filter(|roles| !roles.is_empty()).ok_or_else(|| {
            format!("roles must be one or more of {}", Role::ALL.map(Role::name).join(", "))
        })?;
        Ok((token(&secret)?, Grant::new(Holder::Named(name), roles, sets)))
    }
}

/// Reads any text as each kind of file, for the fuzzer.
#[cfg(fuzzing)]
pub fn fuzz_tokens_file(text: &str) {
    let unnamed = TokenFile::lines(text).map(token).filter_map(Result::err);
    for cause in unnamed.chain(parse_named(text).err()) {
        assert!(!cause.contains("s3cret"), "an error quotes the file: {cause}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_tokens_but_for_blanks_and_comments() {
        let lines = |text| TokenFile::lines(text).collect::<Vec<_>>();
        assert_eq!(lines("\u{feff}# in use\r\n new \r\n\r\n#revoked\r\nold"), ["new", "old"]);
        assert_eq!(lines("#alone\n"), ["#alone"]);
    }

    #[test]
    fn a_token_of_digits_keeps_its_spelling() {
        let tokens = parse_named("tokens: [{name: a, token: 007e1, roles: [Check]}]").unwrap();
        assert_eq!(tokens[0].0, "007e1".parse().unwrap());
    }

    #[test]
    fn sets_left_blank_are_refused() {
        let text = "tokens:\n- name: a\n  token: b\n  roles: [rules]\n  sets:\n";
        assert!(parse_named(text).unwrap_err().starts_with("line 5"));
    }

    #[test]
    fn a_fault_is_placed_and_never_quoted() {
        for (entry, cause) in [
            ("{name: a, hush: b, roles: [check]}", "line 2"),
            ("{name: a, token: b, roles: hush}", "line 2"),
            ("{name: a, token: \"hush, roles: [check]}", "line 2"),
            ("{name: a, token: b, roles: [hush]}", "entry 1: roles must be"),
            ("{name: a, token: hush, roles: []}", "entry 1: roles must be"),
            ("{name: a, token: hush hush, roles: [read]}", "entry 1: a token is"),
            ("{name: '', token: hush, roles: [read]}", "entry 1: a name is"),
        ] {
            let said = parse_named(&format!("tokens:\n  - {entry}")).unwrap_err();
            assert!(said.contains(cause) && !said.contains("hush"), "{entry}: {said}");
        }
    }
}
