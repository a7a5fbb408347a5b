//! YAML as a tree whose scalars stay text and whose nodes know their place.

mod parse;
mod write;

use std::sync::Arc;

pub(super) use parse::as_parsed;
pub use parse::{TEXT_BYTES_MAX, parse, parse_all};
pub use write::scalar;
pub(super) use write::write_attributes;
pub use write::{write_document, write_rule};

use super::error::{Place, Quoted, RulesError};

/// Cloning is cheap, so an alias costs nothing until it is read.
#[derive(Clone, Debug)]
pub struct Node {
    pub place: Place,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub enum Value {
    /// A scalar. Only a `bare` one, written without quotes, can stand for null.
    Text {
        text: Arc<str>,
        bare: bool,
    },
    List(Arc<[Node]>),
    Map(Arc<[Entry]>),
}

/// One field of a mapping.
#[derive(Clone, Debug)]
pub struct Entry {
    pub place: Place,
    pub name: Arc<str>,
    pub node: Node,
}

impl Node {
    pub fn of_text(text: impl ToString) -> Self {
        Self {
            place: Place::START,
            value: Value::Text { text: text.to_string().into(), bare: false },
        }
    }

    pub fn of_list(items: impl IntoIterator<Item = Self>) -> Self {
        Self { place: Place::START, value: Value::List(items.into_iter().collect()) }
    }

    pub fn of_map<N: AsRef<str>>(fields: impl IntoIterator<Item = (N, Self)>) -> Self {
        let entry = |(name, node): (N, Self)| Entry {
            place: Place::START,
            name: name.as_ref().into(),
            node,
        };
        Self { place: Place::START, value: Value::Map(fields.into_iter().map(entry).collect()) }
    }

    pub fn is_null(&self) -> bool {
        matches!(&self.value, Value::Text { text, bare: true } if matches!(&**text, "" | "~" | "null" | "Null" | "NULL"))
    }

    /// The scalar as it was written: `007` and `null` are text like any other.
    pub fn text(&self) -> Result<&str, RulesError> {
        match &self.value {
            Value::Text { text, bare } if !(*bare && text.is_empty()) => Ok(text),
            _ => Err(self.unexpected("one value")),
        }
    }

    pub fn list(&self) -> Result<&[Self], RulesError> {
        match &self.value {
            Value::List(items) => Ok(items),
            _ => Err(self.unexpected("a list")),
        }
    }

    /// The items of a list, or else this node alone.
    pub fn one_or_many(&self) -> &[Self] {
        if let Value::List(items) = &self.value { items } else { std::slice::from_ref(self) }
    }

    pub fn map(&self) -> Result<&[Entry], RulesError> {
        match &self.value {
            Value::Map(entries) => Ok(entries),
            _ => Err(self.unexpected("a mapping (`name: value`)")),
        }
    }

    /// A mapping's field, unless it is absent or null.
    pub fn get(&self, name: &str) -> Option<&Self> {
        let Value::Map(entries) = &self.value else { return None };
        entries
            .iter()
            .find(|entry| &*entry.name == name)
            .map(|entry| &entry.node)
            .filter(|node| !node.is_null())
    }

    /// Reads a scalar with `read`, whose error is the cause.
    pub fn parse<T>(&self, read: impl FnOnce(&str) -> Result<T, String>) -> Result<T, RulesError> {
        read(self.text()?).map_err(|cause| self.place.error(cause))
    }

    fn unexpected(&self, expected: &str) -> RulesError {
        let found = match &self.value {
            Value::Text { text, bare: true } if text.is_empty() => "nothing".to_owned(),
            Value::Text { text, .. } => Quoted(text).to_string(),
            Value::List(_) => "a list".to_owned(),
            Value::Map(_) => "a mapping".to_owned(),
        };
        self.place.error(format_args!("expected {expected}, found {found}"))
    }
}
