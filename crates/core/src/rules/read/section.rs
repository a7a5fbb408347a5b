//! A mapping whose field names have been checked against the grammar.

use super::grammar::{Field, Word};
use crate::rules::error::{Quoted, RulesError, suggestion};
use crate::rules::yaml::Node;

/// Of a rule, an attribute or a namespace. A rule's name travels in keys, tickets and headers.
const NAME_BYTES_MAX: usize = 255;

pub fn checked_name(text: &str) -> Result<String, String> {
    if text.trim().is_empty() || text.len() > NAME_BYTES_MAX || text.contains(char::is_control) {
        return Err(format!(
            "{} is not a name: 1 to {NAME_BYTES_MAX} bytes without control characters",
            Quoted(text)
        ));
    }
    Ok(text.to_owned())
}

#[derive(Clone, Copy)]
pub struct Section<'n> {
    node: &'n Node,
    fields: &'static [Field],
}

impl<'n> Section<'n> {
    pub fn new(node: &'n Node, fields: &'static [Field]) -> Result<Self, RulesError> {
        let names = fields.iter().map(|field| field.name);
        if let Some(unknown) =
            node.map()?.iter().find(|entry| !names.clone().any(|name| name == &*entry.name))
        {
            let hint = suggestion(&unknown.name, names);
            return Err(unknown
                .place
                .error(format_args!("unknown field {}; {hint}", Quoted(&unknown.name))));
        }
        Ok(Self { node, fields })
    }

    /// A section that may also be `true`, for its defaults, or `false`.
    pub fn switch(node: &'n Node, fields: &'static [Field]) -> Result<Option<Self>, RulesError> {
        match node.text() {
            Ok(word) if word.eq_ignore_ascii_case("true") => Ok(Some(Self { node, fields })),
            Ok(word) if word.eq_ignore_ascii_case("false") => Ok(None),
            _ => Self::new(node, fields).map(Some),
        }
    }

    pub fn has(self, name: &str) -> bool {
        self.get(name).is_some()
    }

    fn get(self, name: &str) -> Option<&'n Node> {
        debug_assert!(
            self.fields.iter().any(|field| field.name == name),
            "`{name}` is not in the grammar"
        );
        self.node.get(name)
    }

    /// Reads a field if it is there, and names it in any error.
    pub fn read<T>(
        self,
        name: &str,
        read: impl FnOnce(&'n Node) -> Result<T, RulesError>,
    ) -> Result<Option<T>, RulesError> {
        self.get(name).map(read).transpose().map_err(|error| error.within(name))
    }

    pub fn parse<T>(
        self,
        name: &str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<Option<T>, RulesError> {
        self.read(name, |node| node.parse(parse))
    }

    pub fn require<T>(
        self,
        name: &str,
        read: impl FnOnce(&'n Node) -> Result<T, RulesError>,
    ) -> Result<T, RulesError> {
        self.read(name, read)?.ok_or_else(|| {
            let field = self.fields.iter().find(|field| field.name == name && field.is_required);
            self.node.place.error(format_args!(
                "`{name}` is missing. {}",
                field.map_or("", |field| field.about)
            ))
        })
    }

    pub fn word<T: Word>(self, name: &str) -> Result<Option<T>, RulesError> {
        self.parse(name, |text| {
            let spelling = text.replace(['_', ' '], "-");
            let found = T::WORDS.iter().find(|(word, _)| word.eq_ignore_ascii_case(&spelling));
            found
                .map(|&(_, value)| value)
                .ok_or_else(|| format!("{} is not one of {}", Quoted(text), T::words().join(", ")))
        })
    }

    /// An error about a field, placed at the field or else at the section.
    pub fn error(self, name: &str, cause: impl std::fmt::Display) -> RulesError {
        self.get(name).unwrap_or(self.node).place.error(cause).within(name)
    }

    /// Refuses a field that would do nothing here.
    pub fn forbid(self, name: &str, cause: &str) -> Result<(), RulesError> {
        if self.has(name) { Err(self.error(name, cause)) } else { Ok(()) }
    }
}
