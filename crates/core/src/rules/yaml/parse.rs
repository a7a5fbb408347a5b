//! Builds the tree from the YAML parser's events, within bounds.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use saphyr_parser::{Event, Marker, Parser, ScalarStyle, ScanError, StrInput};

use super::{Entry, Node, Value};
use crate::rules::error::{Place, Quoted, RulesError, printable};

/// Holds about 200,000 overrides. It bounds the text with its aliases expanded, too.
pub const TEXT_BYTES_MAX: usize = 16 << 20;
/// Scalars, lists and mappings, with aliases expanded.
const NODES_MAX: usize = 2_000_000;
/// A rules file needs 7; an Envoy file, two for each level of descriptors.
const DEPTH_MAX: usize = 64;

/// The one document in `text`; `None` if there is nothing but blanks and comments.
pub fn parse(text: &str) -> Result<Option<Node>, RulesError> {
    let mut documents = parse_all(text)?.into_iter();
    match (documents.next(), documents.next()) {
        (_, Some(second)) => {
            Err(second.place.error("a second document begins here; a file holds one"))
        }
        (only, None) => Ok(only),
    }
}

/// Every document in `text` that holds anything.
pub fn parse_all(text: &str) -> Result<Vec<Node>, RulesError> {
    if text.len() > TEXT_BYTES_MAX {
        return Err(too_large(Place::START));
    }
    // The parser takes a NUL for the end of the text, which would drop the rest in silence.
    if let Some((before, _)) = text.split_once('\0') {
        let place = Place { line: before.split('\n').count(), column: 1 };
        return Err(place.error("the text holds a NUL byte; save it as UTF-8"));
    }
    let text = &*as_parsed(text);
    let events = Parser::new_from_str(text);
    let mut tree =
        Tree { text, events, anchors: HashMap::new(), size: Size::default(), deepest: 0 };
    let mut documents = Vec::new();
    loop {
        match tree.next()? {
            (Event::StreamEnd, _) => return Ok(documents),
            (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _) => {}
            (event, place) => {
                documents.extend(Some(tree.node(event, place, 0)?).filter(|node| !node.is_null()));
            }
        }
    }
}

/// The text that the nodes' places refer to. It means the same.
pub(in crate::rules) fn as_parsed(text: &str) -> Cow<'_, str> {
    join_surrogates(text.trim_start_matches('\u{feff}'))
}

/// JSON may spell an emoji as two `\u` escapes, which the YAML parser refuses. In a JSON document,
/// each such pair becomes its character.
fn join_surrogates(text: &str) -> Cow<'_, str> {
    const PAIR_BYTES: usize = r"\ud83c\udf75".len();
    if !text.contains(r"\u") || serde_json::from_str::<serde::de::IgnoredAny>(text).is_err() {
        return text.into();
    }
    let (mut joined, mut rest) = (String::new(), text);
    while let Some(at) = rest.find('\\') {
        let pair = rest.get(at..at + PAIR_BYTES);
        let character = pair.and_then(|pair| serde_json::from_str(&format!("\"{pair}\"")).ok());
        if let Some(character) = character.filter(|character: &char| character.len_utf16() == 2) {
            joined.push_str(&rest[..at]);
            joined.push(character);
            rest = &rest[at + PAIR_BYTES..];
        } else {
            // In valid JSON a backslash is followed by one ASCII byte, which may be another.
            joined.push_str(&rest[..at + 2]);
            rest = &rest[at + 2..];
        }
    }
    (joined + rest).into()
}

#[derive(Clone, Copy, Default)]
struct Size {
    nodes: usize,
    bytes: usize,
}

struct Anchored {
    node: Node,
    size: Size,
    height: usize,
}

struct Tree<'a> {
    text: &'a str,
    events: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Anchored>,
    /// Of everything read so far, with aliases expanded.
    size: Size,
    /// The greatest depth within the node being read.
    deepest: usize,
}

impl<'a> Tree<'a> {
    fn next(&mut self) -> Result<(Event<'a>, Place), RulesError> {
        let next = self
            .events
            .next_event()
            .transpose()
            .map_err(|error| syntax_error(&error, self.text))?;
        Ok(next.map_or((Event::StreamEnd, Place::START), |(event, span)| {
            (event, place_of(&span.start))
        }))
    }

    fn node(&mut self, event: Event<'a>, place: Place, depth: usize) -> Result<Node, RulesError> {
        let (size_before, deepest_before) = (self.size, std::mem::take(&mut self.deepest));
        self.grow(Size { nodes: 1, bytes: 0 }, depth, place)?;
        let (value, anchor) = match event {
            Event::Scalar(_, _, _, Some(tag)) if !tag.is_yaml_core_schema() => {
                let tag = tag.to_string();
                return Err(place.error(format_args!(
                    "{} is a YAML tag; put the value in quotes",
                    Quoted(&tag)
                )));
            }
            Event::Scalar(text, style, anchor, tag) => {
                self.grow(Size { nodes: 0, bytes: text.len() }, depth, place)?;
                (
                    Value::Text {
                        text: text.into(),
                        bare: style == ScalarStyle::Plain && tag.is_none(),
                    },
                    anchor,
                )
            }
            Event::SequenceStart(anchor, _) => (Value::List(self.children(depth)?.into()), anchor),
            Event::MappingStart(anchor, _) => {
                (Value::Map(entries(&self.children(depth)?)?.into()), anchor)
            }
            Event::Alias(anchor) => {
                let anchored = self
                    .anchors
                    .get(&anchor)
                    .ok_or_else(|| place.error("an alias refers to itself"))?;
                let value = anchored.node.value.clone();
                self.grow(anchored.size, depth + anchored.height, place)?;
                (value, 0)
            }
            _ => return Err(place.error("the document ends too soon")),
        };
        let node = Node { place, value };
        if anchor != 0 {
            let size = Size {
                nodes: self.size.nodes - size_before.nodes,
                bytes: self.size.bytes - size_before.bytes,
            };
            self.anchors.insert(
                anchor,
                Anchored { node: node.clone(), size, height: self.deepest - depth },
            );
        }
        self.deepest = self.deepest.max(deepest_before);
        Ok(node)
    }

    fn children(&mut self, depth: usize) -> Result<Vec<Node>, RulesError> {
        let mut children = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd | Event::MappingEnd, _) => return Ok(children),
                (event, place) => children.push(self.node(event, place, depth + 1)?),
            }
        }
    }

    fn grow(&mut self, by: Size, depth: usize, place: Place) -> Result<(), RulesError> {
        self.size = Size { nodes: self.size.nodes + by.nodes, bytes: self.size.bytes + by.bytes };
        self.deepest = self.deepest.max(depth);
        if depth > DEPTH_MAX {
            Err(place.error(format_args!("the document is nested more than {DEPTH_MAX} deep")))
        } else if self.size.nodes > NODES_MAX || self.size.bytes > TEXT_BYTES_MAX {
            Err(too_large(place))
        } else {
            Ok(())
        }
    }
}

/// Pairs a mapping's children, and adds the fields of `<<` that it does not set itself.
fn entries(children: &[Node]) -> Result<Vec<Entry>, RulesError> {
    let (mut entries, mut merged, mut names) = (Vec::new(), Vec::new(), HashSet::new());
    for [key, node] in children.as_chunks().0 {
        let Value::Text { text: name, bare } = &key.value else {
            return Err(key.place.error("a field's name must be text"));
        };
        if *bare && &**name == "<<" {
            for source in node.one_or_many() {
                merged.extend(source.map()?);
            }
        } else if names.insert(name) {
            entries.push(Entry { place: key.place, name: name.clone(), node: node.clone() });
        } else {
            return Err(key.place.error(format_args!("{} is given twice", Quoted(name))));
        }
    }
    entries.extend(merged.into_iter().filter(|entry| names.insert(&entry.name)).cloned());
    Ok(entries)
}

fn too_large(place: Place) -> RulesError {
    let mebibytes = TEXT_BYTES_MAX >> 20;
    place.error(format_args!("the document is too large: at most {mebibytes} MiB and {NODES_MAX} values, aliases included"))
}

fn syntax_error(error: &ScanError, text: &str) -> RulesError {
    // The parser often notices such a character only on the next line.
    let mut lines = text.lines().skip(error.marker().line().saturating_sub(2)).take(2);
    let hint = if error.info().contains("alias") || error.info().contains("anchor") {
        " (a value that starts with * needs quotes)"
    } else if lines.any(|line| line.contains(['\u{a0}', '\u{3000}', '：', '，'])) {
        " (this line or the one before has a non-breaking space or full-width punctuation)"
    } else {
        ""
    };
    place_of(error.marker())
        .error(format_args!("not valid YAML: {}{hint}", printable(error.info())))
}

fn place_of(marker: &Marker) -> Place {
    Place { line: marker.line(), column: marker.col() + 1 }
}
