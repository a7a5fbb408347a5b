//! JSON Lines: one object a line.
//!
//! Only wanted values are kept. A nested object is entered only for a dotted name such as
//! `request.host`; any other is passed over without recursion, however deep it goes.

use std::borrow::Cow;
use std::fmt;

use foldhash::HashMap;
use serde::de::{Deserializer as _, IgnoredAny, MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use super::LogFormat;
use super::access::RequestLine;
use super::format::builtin::JsonFormat;
use super::reading::{Cause, Fault};
use super::schema::{Row, Schema, Targets};

/// Bounds the memory of a log whose field names never repeat.
const KNOWN_FIELDS_MAX: usize = 1024;

/// A gateway's first request is within so many lines of its log's start.
const HEAD_LINES_MAX: usize = 100;

pub(super) struct JsonLines {
    pub gateway: Option<&'static JsonFormat>,
    schema: Schema,
    request: RequestLine,
    known: HashMap<String, Field>,
    /// Whether the current line has had the gateway's mark of a request.
    is_marked: bool,
    /// Whether it has named a logger other than that of requests.
    is_other_message: bool,
}

#[derive(Clone)]
struct Field {
    targets: Targets,
    holds_wanted: bool,
    is_request_mark: bool,
    is_request_line: bool,
    /// If it names the logger, how the name of the requests' logger starts.
    request_logger: Option<&'static str>,
}

/// The gateway whose fields some line at the start of a log has.
pub(super) fn gateway(head: &[u8], format: &LogFormat) -> Option<&'static JsonFormat> {
    let lines = head.split(|byte| matches!(byte, b'\n' | b'\r')).take(2 * HEAD_LINES_MAX);
    let found =
        lines.filter_map(|line| serde_json::from_slice(line).ok()).find_map(|line: Value| {
            let has =
                |name: &&str| name.split('.').try_fold(&line, |at, key| at.get(key)).is_some();
            format.json_formats().find(|format| format.signature.iter().all(has))
        });
    found.or_else(|| format.json_formats().next().filter(|_| format.is_given()))
}

impl JsonLines {
    pub fn new(gateway: Option<&'static JsonFormat>, schema: &Schema) -> Self {
        let schema = gateway.map_or_else(
            || schema.clone(),
            |it| schema.with_aliases(it.aliases).ignoring_own_names(it.false_friends),
        );
        let request = RequestLine::new(&schema);
        Self {
            gateway,
            schema,
            request,
            known: HashMap::default(),
            is_marked: false,
            is_other_message: false,
        }
    }

    pub fn parse(&mut self, line: &[u8], row: &mut Row) -> Result<(), Fault> {
        let text = str::from_utf8(line).map_err(|_| Cause::NotUtf8)?;
        self.is_marked = self.gateway.is_none_or(|gateway| gateway.request_mark.is_none());
        self.is_other_message = false;
        Object { log: self, row, path: "" }.read(text).map_err(|error| {
            let detail = if error.is_eof() {
                "cut short".into()
            } else {
                format!("at column {}", error.column())
            };
            Fault::Skip(Cause::NotJson, Some(detail))
        })?;
        if self.is_marked && !self.is_other_message {
            Ok(())
        } else {
            Err(Cause::NotRequest.into())
        }
    }

    fn field(&mut self, name: &str) -> Field {
        if let Some(field) = self.known.get(name) {
            return field.clone();
        }
        let field = Field {
            targets: self.schema.targets(name.as_bytes()),
            holds_wanted: self.schema.reaches_into(name.as_bytes()),
            is_request_mark: self.gateway.is_some_and(|it| it.request_mark == Some(name)),
            is_request_line: self.gateway.is_some_and(|it| it.request_line == Some(name)),
            request_logger: self
                .gateway
                .and_then(|it| it.logger)
                .and_then(|(field, start)| (field == name).then_some(start)),
        };
        if self.known.len() < KNOWN_FIELDS_MAX && name.len() < 256 {
            self.known.insert(name.to_owned(), field.clone());
        }
        field
    }
}

struct Object<'a> {
    log: &'a mut JsonLines,
    row: &'a mut Row,
    /// The names of the objects around this one, each followed by a dot.
    path: &'a str,
}

/// A string that is copied only if it has escapes.
#[derive(serde::Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl Object<'_> {
    fn read(self, text: &str) -> serde_json::Result<()> {
        let mut json = serde_json::Deserializer::from_str(text);
        json.deserialize_map(self)?;
        json.end()
    }

    fn keep(&mut self, name: &str, field: &Field, raw: &str) -> serde_json::Result<()> {
        match raw.as_bytes() {
            b"null" => {}
            [b'"', plain @ .., b'"'] if !plain.contains(&b'\\') => self.set(field, plain),
            [b'"', ..] => self.set(field, serde_json::from_str::<Text<'_>>(raw)?.0.as_bytes()),
            [b'{', ..] if field.holds_wanted => {
                Object { log: self.log, row: self.row, path: &format!("{name}.") }.read(raw)?;
            }
            // Gateways write a header as a list of its values, of which there is usually one.
            [b'[', ..] if self.log.gateway.is_some() => {
                match serde_json::from_str::<[Text<'_>; 1]>(raw) {
                    Ok([Text(only)]) => self.set(field, only.as_bytes()),
                    Err(_) => self.set(field, raw.as_bytes()),
                }
            }
            // A number stays as it is written, since values compare as text.
            other => self.row.set(&field.targets, other),
        }
        Ok(())
    }

    fn set(&mut self, field: &Field, text: &[u8]) {
        self.row.set(&field.targets, text);
        if let Some(start) = field.request_logger {
            self.log.is_other_message = !text.starts_with(start.as_bytes());
        }
        if field.is_request_line {
            self.log.request.set(self.row, text);
        }
    }
}

impl<'de> Visitor<'de> for Object<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<(), A::Error> {
        while let Some(Text(key)) = map.next_key()? {
            let name = if self.path.is_empty() { key } else { [self.path, &key].concat().into() };
            let field = self.log.field(&name);
            self.log.is_marked |= field.is_request_mark;
            let is_read = field.is_request_line || field.request_logger.is_some();
            if field.targets.is_empty() && !field.holds_wanted && !is_read {
                map.next_value::<IgnoredAny>()?;
            } else {
                self.keep(&name, &field, map.next_value::<&RawValue>()?.get())
                    .map_err(serde::de::Error::custom)?;
            }
        }
        Ok(())
    }
}
