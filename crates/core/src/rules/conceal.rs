//! Takes the secret values out of a rules file, and leaves rules that decide the same.

use std::collections::BTreeMap;

use super::error::{Place, Quoted};
use super::matching::{Concealed, Pattern};
use super::show::is_hash;
use super::yaml::{self, Entry, Node};
use super::{Rules, RulesError, read, secrecy};
use crate::FleetSecret;

/// A value as the parser gave it, and what takes its place, by line and column.
type Edits<'n> = BTreeMap<(usize, usize), (&'n str, String)>;

impl Rules {
    /// The same rules, with a digest under `secret` in place of each secret value in a condition and a
    /// short hash in place of each card number in a comment. Their [`text`](Self::text) is fit to be
    /// stored and shown. `None` if that of these is.
    ///
    /// ```
    /// use sluicegate_core::{FleetSecret, rules::Rules};
    ///
    /// let rules = Rules::parse("rules: [{ name: ban, match: { api_key: k-1 }, limit: 0/s }]")?;
    /// let concealed = rules.concealed(&FleetSecret::default())?.unwrap();
    /// assert!(concealed.text().contains("{ api_key: hash:"));
    /// # Ok::<(), sluicegate_core::rules::RulesError>(())
    /// ```
    ///
    /// # Errors
    /// If a secret is written so that no digest can stand for it. The cause says what to write.
    pub fn concealed(&self, secret: &FleetSecret) -> Result<Option<Self>, RulesError> {
        let has_card = |text: &str| secrecy::find_card(text.as_bytes()).is_some();
        self.refuse_value(|name, pattern| {
            let is_public = self.secrecy(name.as_bytes()) == Some(false);
            (pattern.glob().is_some_and(|glob| has_card(&glob)) && !is_public).then_some(
                "has a card number in a * pattern, which cannot be concealed; read the number into \
                 an attribute of its own and give it whole, or set `secret: false`",
            )
        })?;
        let mut comments = self.text.lines().filter_map(|line| Some(&line[comment_at(line)?..]));
        if !self.has_plain_secrets() && !comments.any(has_card) {
            return Ok(None);
        }
        let text = yaml::as_parsed(&self.text);
        let document = yaml::parse(&text)?.expect("rules are not empty");
        let digested = read::rules(&edited(&text, self.edits(&document, secret))?, *secret)?;
        let concealed = read::rules(&digested.text_without_cards_in_comments(), *secret)?;
        let mut new_values = concealed.values().map(|(.., pattern)| pattern);
        self.refuse_value(|name, old| {
            let new = new_values.next().filter(|new| new.stands_for(old));
            new.is_none_or(|new| concealed.plain_secret(name, new).is_some())
                .then_some("has a value that cannot be concealed as it is written; give it in quotes, on one line")
        })?;
        drop(new_values);
        Ok(Some(concealed))
    }

    /// Refuses a concealed value that no request can fit under the rules' [`secret`](Self::secret).
    pub fn check_concealed(&self) -> Result<(), RulesError> {
        self.refuse_value(|name, pattern| {
            (!pattern.concealed()?.can_fit(self.declarations.form(name.as_bytes()))).then_some(
                "has a value that was concealed under another fleet secret, or without `ignore_case`, \
                 so it fits nothing; write the value itself again",
            )
        })
    }

    /// Refuses a value that these rules leave as it is, but which `all`, of which they are a part, would
    /// conceal or spell otherwise.
    pub(super) fn check_concealed_among(&self, all: &Self) -> Result<(), RulesError> {
        self.refuse_value(|name, pattern| {
            let [own, common] = [self, all].map(|rules| rules.declarations.form(name.as_bytes()));
            let is_exposed = all.plain_secret(name, pattern).is_some()
                && self.plain_secret(name, pattern).is_none();
            let is_respelled = pattern.concealed().is_some() && own != common;
            (is_exposed || is_respelled).then_some(
                "is secret, and another set declares it; declare it alike in this set, so that its \
                 values can be concealed",
            )
        })
    }

    pub(super) fn has_concealed_values(&self) -> bool {
        self.values().any(|(.., pattern)| pattern.concealed().is_some())
    }

    fn has_plain_secrets(&self) -> bool {
        self.values().any(|(_, name, pattern)| self.plain_secret(name, pattern).is_some())
    }

    /// Each value in a condition, with its rule's index and its attribute.
    pub(super) fn values(&self) -> impl Iterator<Item = (usize, &str, &Pattern)> {
        self.selectors.items().iter().enumerate().flat_map(move |(index, selector)| {
            let values = selector.conditions().flat_map(|condition| condition.values(&self.names));
            values.map(move |(name, pattern)| (index, name, pattern))
        })
    }

    /// `fault` says what is wrong with a value, as the end of a sentence about its attribute.
    fn refuse_value(
        &self,
        mut fault: impl FnMut(&str, &Pattern) -> Option<&'static str>,
    ) -> Result<(), RulesError> {
        self.values().try_for_each(|(index, name, pattern)| {
            let Some(fault) = fault(name, pattern) else { return Ok(()) };
            let (rule, name) = (Quoted(&self.list[index].name), Quoted(name));
            Err(self.places[index].error(format_args!("rule {rule}: {name} {fault}")))
        })
    }

    fn plain_secret<'p>(&self, name: &str, pattern: &'p Pattern) -> Option<&'p [u8]> {
        pattern.exact().filter(|value| !is_hash(value) && self.is_secret(name.as_bytes(), value))
    }

    fn edits<'n>(&self, document: &'n Node, secret: &FleetSecret) -> Edits<'n> {
        let edit = |name: &str, node: &'n Node| {
            let (attribute, text) = (self.names.find(name.as_bytes())?, node.text().ok()?);
            let pattern = Pattern::parse(attribute, text, *secret).ok()?;
            let digest = Concealed::spell(self.plain_secret(name, &pattern)?, secret);
            Some(((node.place.line, node.place.column), (text, digest)))
        };
        let edits = |test: &'n Entry| {
            test.node.one_or_many().iter().filter_map(move |node| edit(&test.name, node))
        };
        let conditions = field(document, "rules").flat_map(conditions);
        conditions
            .flat_map(|condition| condition.map().unwrap_or_default())
            .flat_map(edits)
            .collect()
    }

    fn text_without_cards_in_comments(&self) -> String {
        let conceal = |line: &str| {
            let (code, comment) = line.split_at(comment_at(line).unwrap_or(line.len()));
            let hidden = self.hide_cards(comment.as_bytes());
            code.to_owned() + &hidden.as_deref().map_or(comment.into(), String::from_utf8_lossy)
        };
        self.text.split_inclusive('\n').map(conceal).collect()
    }
}

fn comment_at(line: &str) -> Option<usize> {
    let mut marks = line.match_indices('#').map(|(at, _)| at);
    marks.find(|&at| at == 0 || line[..at].ends_with([' ', '\t']))
}

/// The items of a field that may be a list.
fn field<'n>(node: &'n Node, name: &str) -> std::slice::Iter<'n, Node> {
    node.get(name).map_or(&[][..], Node::one_or_many).iter()
}

fn conditions(rule: &Node) -> impl Iterator<Item = &Node> {
    let weights = field(rule, "fair").flat_map(|fair| field(fair, "weights"));
    let whens = field(rule, "overrides").chain(weights).flat_map(|node| field(node, "when"));
    ["match", "unless", "priorities"].into_iter().flat_map(|name| field(rule, name)).chain(whens)
}

/// Changes nothing but the values, so that the file keeps its comments and its lines.
fn edited(text: &str, edits: Edits<'_>) -> Result<String, RulesError> {
    let (mut edited, mut copied, mut place) = (String::new(), 0, Place::START);
    for (at, character) in text.char_indices() {
        if let Some((value, digest)) = edits.get(&(place.line, place.column)) {
            let at = text.len() - without_properties(&text[at..]).len();
            let written = written(&text[at..], value).filter(|_| at >= copied).ok_or_else(|| {
                place.error("a secret value cannot be concealed as it is written; give it in quotes, on one line")
            })?;
            let quote = if written.starts_with(['"', '\'']) { &written[..1] } else { "" };
            edited.extend([&text[copied..at], quote, digest, quote]);
            copied = at + written.len();
        }
        place = if character == '\n' || character == '\r' && !text[at..].starts_with("\r\n") {
            Place { line: place.line + 1, column: 1 }
        } else {
            Place { column: place.column + 1, ..place }
        };
    }
    Ok(edited + &text[copied..])
}

/// A node's text without the anchor, the tag and the block header that it may start with.
fn without_properties(mut text: &str) -> &str {
    while text.starts_with(['&', '!', '>', '|']) {
        text = text.trim_start_matches(|c: char| !c.is_whitespace()).trim_start();
    }
    text
}

/// The scalar or alias that `text` starts with, and which the parser has read as `value`.
fn written<'t>(text: &'t str, value: &str) -> Option<&'t str> {
    let closed_by = |quote: u8, escape: u8| {
        let mut at = 1;
        loop {
            match text.as_bytes().get(at..)? {
                [first, second, ..] if *first == escape && [quote, escape].contains(second) => {
                    at += 2
                }
                [first, ..] if *first == quote => return Some(at + 1),
                _ => at += 1,
            }
        }
    };
    let length = match text.as_bytes().first()? {
        b'"' => closed_by(b'"', b'\\')?,
        b'\'' => closed_by(b'\'', b'\'')?,
        b'*' => text.find([' ', '\t', '\r', '\n', ',', ']', '}']).unwrap_or(text.len()),
        _ => text.starts_with(value).then_some(value.len())?,
    };
    Some(&text[..length])
}
