//! One field of an access line: where it ends, and what it may hold.

use memchr::{memchr, memchr2, memrchr};

use crate::log::format::template::Variable;
use crate::log::schema::{Row, Schema, Targets};

/// What a variable holds, as far as that helps to find its end or to tell formats apart.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Client,
    /// identd's answer, which is `-` almost everywhere.
    Ident,
    Host,
    Request,
    Number,
    /// A number for which `-` means 0.
    Size,
    /// W3C's `time-taken`: seconds if it has a fraction or is Tomcat's, and otherwise IIS's milliseconds.
    TimeTaken,
    /// Values joined by `, `, or by ` : ` across redirects.
    List,
    Word,
    /// It may have spaces.
    Text,
}

impl Kind {
    pub fn of(name: &str) -> Self {
        match name {
            "remote_addr" => Self::Client,
            "ident" => Self::Ident,
            "host" | "http_host" | "server_name" => Self::Host,
            "request" => Self::Request,
            "body_bytes_sent" | "bytes_sent" => Self::Size,
            "time-taken" => Self::TimeTaken,
            "status"
            | "request_time"
            | "request_length"
            | "request_count"
            | "bytes_received"
            | "duration_ms"
            | "latency_ms"
            | "latency_us"
            | "target_processing_time" => Self::Number,
            "time_local" | "time_iso8601" | "msec" | "req_id" | "route_name" => Self::Word,
            _ if name.starts_with("upstream_") || name.ends_with("forwarded_for") => Self::List,
            _ => Self::Text,
        }
    }
}

/// Where a field ends.
#[derive(Clone, Copy)]
pub(super) enum End {
    /// At a quote that is not escaped.
    Quote,
    Byte(u8),
    /// At the next blank after so many.
    Blank(usize),
    /// At a blank that is not inside a list.
    List,
    /// At the last colon of the word, since an IPv6 address has others.
    Port,
    /// At a blank, or after the closing quote if it starts with one, as in W3C's format.
    Cell,
    /// Where the text that follows it in the template next appears.
    Text,
    Line,
}

impl End {
    pub fn of(variable: &Variable, kind: Kind, is_last: bool) -> Self {
        match (variable.after.as_bytes(), kind) {
            ([], _) if !is_last => Self::Byte(b'/'),
            ([b'"', ..], _) => Self::Quote,
            ([b']', ..], _) => Self::Byte(b']'),
            ([b':', ..], Kind::Client) => Self::Port,
            ([] | [b' ', ..], Kind::Client | Kind::List) => Self::List,
            ([], Kind::Text) => Self::Line,
            ([b' ', _, ..], Kind::Text) => Self::Text,
            ([] | [b' ', ..], _) | ([b'\t', ..], Kind::Word) => Self::Blank(variable.spaces),
            _ => Self::Text,
        }
    }

    /// The length of the field that starts `text`, which is all of it if the line is cut short.
    #[inline]
    pub fn find(self, text: &[u8], after: &[u8]) -> usize {
        match self {
            Self::Quote => quoted_length(text, after.get(1).copied().unwrap_or(b' ')),
            Self::Byte(byte) => memchr(byte, text).unwrap_or(text.len()),
            Self::Blank(inner) => (0..inner).fold(word_length(text), |end, _| next_word(text, end)),
            Self::List => {
                let mut end = word_length(text);
                while end < text.len() {
                    if text[..end].ends_with(b",") {
                        end = next_word(text, end);
                    } else if text[end..].starts_with(b" : ") {
                        end = next_word(text, end + 2);
                    } else {
                        break;
                    }
                }
                end
            }
            Self::Port => {
                let word = word_length(text);
                memrchr(b':', &text[..word]).unwrap_or(word)
            }
            Self::Cell => w3c_cell_length(text),
            Self::Text => {
                let is_end = |&at: &usize| text[at] == after[0] && starts_with(&text[at..], after);
                (0..text.len()).find(is_end).unwrap_or(text.len())
            }
            Self::Line => text.len(),
        }
    }
}

/// For the byte or three between fields, a loop is quicker than a call to `memcmp`.
#[inline]
pub(super) fn starts_with(text: &[u8], start: &[u8]) -> bool {
    text.len() >= start.len() && text.iter().zip(start).all(|(a, b)| a == b)
}

#[inline]
pub(super) fn word_length(text: &[u8]) -> usize {
    text.iter().position(|byte| matches!(byte, b' ' | b'\t')).unwrap_or(text.len())
}

/// The end of the word after the blanks at `blank`. A day of the month may be padded with one.
fn next_word(text: &[u8], blank: usize) -> usize {
    let rest = text[blank..].trim_ascii_start();
    text.len() - rest.len() + word_length(rest)
}

/// Some servers escape no quotes, so one closes a field only before `next`, a blank or the line's end.
#[inline]
fn quoted_length(text: &[u8], next: u8) -> usize {
    let mut from = 0;
    while let Some(found) = text.get(from..).and_then(|rest| memchr2(b'"', b'\\', rest)) {
        let at = from + found;
        match text[at..] {
            [b'\\', ..] => from = at + 2,
            [_, byte, ..] if byte != next && !(next == b' ' && byte == b'\t') => from = at + 1,
            _ => return at,
        }
    }
    text.len()
}

/// The length of a word, or of a quoted string with its quotes.
pub(super) fn cell_length(text: &[u8]) -> usize {
    match text {
        [b'"', body @ ..] => text.len().min(quoted_length(body, b' ') + 2),
        _ => word_length(text),
    }
}

/// As [`cell_length`], where a quote inside a string is doubled and a backslash is only text.
fn w3c_cell_length(text: &[u8]) -> usize {
    let mut end = 0;
    while text.get(end) == Some(&b'"') {
        end = memchr(b'"', &text[end + 1..]).map_or(text.len(), |at| end + at + 2);
    }
    end + word_length(&text[end..])
}

/// A cell's value. The last of a line may have lost its closing quote.
pub(super) fn unquoted(cell: &[u8]) -> &[u8] {
    match cell {
        [b'"', body @ .., b'"'] | [b'"', body @ ..] => body,
        _ => cell,
    }
}

#[inline]
pub(super) fn set_unless_absent(row: &mut Row, targets: &Targets, value: &[u8]) {
    if !targets.is_empty() && !matches!(value, b"" | b"-" | b"\"\"") {
        row.set_escaped(targets, value);
    }
}

/// Where the parts of `GET /path HTTP/1.1` go.
#[derive(Default)]
pub(in crate::log) struct RequestLine {
    method: Targets,
    target: Targets,
    /// From a target such as `https://shop.example/pay`.
    host: Targets,
}

impl RequestLine {
    pub fn new(schema: &Schema) -> Self {
        Self {
            method: schema.targets(b"request_method"),
            target: schema.targets(b"request_target"),
            host: schema.targets(b"request_host"),
        }
    }

    pub fn slots(&self) -> impl Iterator<Item = usize> {
        self.method.iter().chain(&self.target).chain(&self.host).map(|target| target.slot)
    }

    #[inline]
    pub fn set(&self, row: &mut Row, line: &[u8]) {
        let (method, rest) = line.split_at(word_length(line));
        let rest = rest.trim_ascii_start();
        // Anything else is a TLS handshake or a probe, which names no resource.
        if rest.is_empty() || !method.iter().all(u8::is_ascii_alphabetic) {
            return;
        }
        row.set(&self.method, method);
        let version = memrchr(b' ', rest).filter(|&at| rest[at..].starts_with(b" HTTP/"));
        let target = &rest[..version.unwrap_or(rest.len())];
        row.set_escaped(&self.target, target);
        if !self.host.is_empty() && !target.starts_with(b"/") {
            let host = target.split(|byte| matches!(byte, b'/' | b'?')).nth(2);
            set_unless_absent(row, &self.host, host.unwrap_or_default());
        }
    }
}
