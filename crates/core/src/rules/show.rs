//! The one way by which a key or an attribute's value leaves the process.

use std::borrow::Cow;

use super::attributes::Source;
use super::{Rules, secrecy};
use crate::key::Contents;
use crate::text::Printable;
use crate::{Digest, FleetSecret, Key};

pub(super) const HASH_MARK: &str = "hash:";
pub(super) const HASH_DIGITS: usize = 12;
const TAIL_CHARS: usize = 4;
/// A value must be longer than this for its tail to be shown.
const SHORT_CHARS_MAX: usize = 10;

impl Rules {
    /// What keys the digests.
    pub fn secret(&self) -> &FleetSecret {
        self.tables.secret()
    }

    /// Whether any of this value of an attribute must stay in the process.
    pub fn is_secret(&self, name: &[u8], value: &[u8]) -> bool {
        let value = self.canonical(name, value);
        self.hide(name, &value).is_some()
    }

    /// An attribute's canonical value, with a short hash in place of whatever is secret. It is fit to
    /// be stored or sent, and concealing it again changes nothing.
    pub fn conceal<'v>(&self, name: &[u8], value: &'v [u8]) -> Cow<'v, [u8]> {
        let value = self.canonical(name, value);
        self.hide(name, &value).map_or(value, Cow::Owned)
    }

    /// As [`conceal`](Self::conceal), with control characters escaped, for people to read. Rules that
    /// no limiter has taken have no key to hash with, and number the values instead.
    ///
    /// ```
    /// let rules = sluicegate_core::rules::Rules::default();
    /// assert_eq!(rules.show_value("merchant", "m-1"), "m-1");
    /// assert_eq!(rules.show_value("account", "4111111111111111"), "hash:000000000001:1111");
    /// ```
    pub fn show_value(&self, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> String {
        Printable(&self.conceal(name.as_ref(), value.as_ref())).to_string()
    }

    /// A key of the rule at `index`, for people to read.
    ///
    /// # Panics
    /// If there is no rule at `index`.
    pub fn show_key(&self, index: usize, key: &Key<'_>) -> String {
        self.show_key_per(&self.list[index].per, key)
    }

    /// As [`show_key`](Self::show_key), by the rule's name. If there is no such rule, every value is
    /// taken for a secret.
    pub fn show_key_of(&self, rule: &str, key: &Key<'_>) -> String {
        self.show_key_per(self.index_of(rule).map_or(&[], |index| &self.list[index].per), key)
    }

    /// Each `per` attribute of the rule at `index`, with its value in `key` for people to read. There
    /// are none for a key that is shared, missing or too long to hold its values.
    ///
    /// # Panics
    /// If there is no rule at `index`.
    pub fn show_key_values(&self, index: usize, key: &Key<'_>) -> Vec<(&str, String)> {
        let per = &self.list[index].per;
        let Contents::Values(values) = key.contents() else { return Vec::new() };
        per.iter().map(String::as_str).zip(self.show_values(per, &values)).collect()
    }

    /// The key of a table's row, for people to read. If no attribute comes from the table, the key is
    /// taken for a secret.
    pub fn show_row_key(&self, table: &str, key: &[u8]) -> String {
        match self.table_columns(table) {
            Some((by, _)) => self.show_value(by, key),
            None => Printable(&self.hash(key)).to_string(),
        }
    }

    /// Names a key of the rule at `index` without its values, alike on every node with the same
    /// secret. Equal values of other `per` attributes have another digest.
    ///
    /// # Panics
    /// If there is no rule at `index`.
    pub fn key_digest(&self, index: usize, key: &Key<'_>) -> Digest {
        self.selectors.items()[index].key_digest(key, self.secret())
    }

    fn canonical<'v>(&self, name: &[u8], value: &'v [u8]) -> Cow<'v, [u8]> {
        if is_hash(value) {
            return value.into();
        }
        self.declarations.form(name).apply(value, &mut None).into()
    }

    fn show_key_per(&self, per: &[String], key: &Key<'_>) -> String {
        match key.contents() {
            Contents::Shared => "(all)".to_owned(),
            Contents::Missing => "(missing)".to_owned(),
            Contents::Digest => self.short_hash(key.as_bytes()),
            Contents::Values(values) => self.show_values(per, &values).join(", "),
        }
    }

    /// A key that another version of the rule made may hold any attributes.
    fn show_values(&self, per: &[String], values: &[&[u8]]) -> Vec<String> {
        if per.len() == values.len() {
            per.iter().zip(values).map(|(name, value)| self.show_value(name, value)).collect()
        } else {
            values.iter().map(|value| Printable(&self.hash(value)).to_string()).collect()
        }
    }

    /// Whether all values of an attribute are secret, or none; `None` if it depends on the value.
    pub(super) fn secrecy(&self, name: &[u8]) -> Option<bool> {
        let declared = self.declarations.get(name);
        let source = declared.and_then(|declared| declared.source.as_ref());
        declared.and_then(|declared| declared.secret).or_else(|| {
            (secrecy::is_secret_name(name) || source.is_some_and(secrecy::is_secret_source))
                .then_some(true)
        })
    }

    /// `None` if nothing in a canonical value is secret.
    fn hide(&self, name: &[u8], value: &[u8]) -> Option<Vec<u8>> {
        match self.secrecy(name) {
            Some(is_secret) => is_secret.then(|| self.hash(value)),
            None if is_hash(value) => None,
            None if name == b"path" => self.hide_in_path(value),
            None => self.hide_cards(value),
        }
    }

    /// A segment that is an attribute is as secret as that attribute.
    fn hide_in_path(&self, path: &[u8]) -> Option<Vec<u8>> {
        let segments = || path.split(|&byte| byte == b'/').enumerate();
        let hide = |(number, segment): (usize, &[u8])| {
            let mut sources = self.sources.iter();
            let named = sources.find(|(_, source)| *source == Source::PathSegment(number));
            match named.and_then(|(name, _)| self.secrecy(name.as_bytes())) {
                Some(is_secret) => is_secret.then(|| self.hash(segment)),
                None if is_hash(segment) => None,
                None => self.hide_cards(segment),
            }
        };
        segments().find_map(hide)?;
        let shown = segments().map(|segment| hide(segment).unwrap_or_else(|| segment.1.to_vec()));
        Some(shown.collect::<Vec<_>>().join(&b'/'))
    }

    pub(super) fn hide_cards(&self, mut value: &[u8]) -> Option<Vec<u8>> {
        let mut shown = Vec::new();
        while let Some(card) = secrecy::find_card(value) {
            shown.extend_from_slice(&value[..card.start]);
            shown.extend(self.hash(&value[card.clone()]));
            value = &value[card.end..];
        }
        (!shown.is_empty()).then(|| [&shown, value].concat())
    }

    fn hash(&self, value: &[u8]) -> Vec<u8> {
        if is_hash(value) {
            return value.to_vec();
        }
        let mut shown = self.short_hash(value);
        shown.extend(tail(&String::from_utf8_lossy(value)).map(|tail| format!(":{tail}")));
        shown.into_bytes()
    }

    fn short_hash(&self, value: &[u8]) -> String {
        format!("{HASH_MARK}{:0HASH_DIGITS$x}", self.tables.label(value))
    }
}

/// The end of a secret value that may be shown.
pub(super) fn tail(value: &str) -> Option<&str> {
    let (start, _) = value.char_indices().nth_back(TAIL_CHARS - 1)?;
    (value.chars().count() > SHORT_CHARS_MAX).then(|| &value[start..])
}

/// Whether a value has been concealed already, as those in a record of traffic have.
pub(super) fn is_hash(value: &[u8]) -> bool {
    let rest = value.strip_prefix(HASH_MARK.as_bytes());
    let Some((digits, tail)) = rest.and_then(|rest| rest.split_at_checked(HASH_DIGITS)) else {
        return false;
    };
    let is_tail = |tail| str::from_utf8(tail).is_ok_and(|tail| tail.chars().count() == TAIL_CHARS);
    digits.iter().all(u8::is_ascii_hexdigit)
        && (tail.is_empty() || tail.strip_prefix(b":").is_some_and(is_tail))
}
