//! The encoding of calls and replies, which `Frame.java` and `Reply.java` mirror.
//!
//! Numbers are little-endian. Text is an `i32` length, or -1 for null, and then UTF-8. A list is an
//! `i32` count and then its items. A frame starts with room for a [`Short`] reply, and the call follows.
//! Any other reply starts with an `i64`: 0 and then the result, or 1 and then an error's kind and message.

use sluicegate_bindings::{Attribute, Error, Pending};
use smallvec::SmallVec;

/// A reply that is written into the frame: nine `i64`s.
pub(crate) type Short = [[u8; 8]; 9];
/// Any other reply.
pub(crate) type Later = Pending<Result<Writer, Error>>;

/// Reads a call. Java's side of this package wrote it, so a malformed one is a bug, and panics.
pub(crate) struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    #[inline(always)]
    pub(crate) fn new(call: &'a [u8]) -> Self {
        Self(call)
    }

    #[inline(always)]
    fn take<const N: usize>(&mut self) -> [u8; N] {
        let (bytes, rest) = self.0.split_first_chunk().expect("the call is whole");
        self.0 = rest;
        *bytes
    }

    #[inline(always)]
    pub(crate) fn int(&mut self) -> i32 {
        i32::from_le_bytes(self.take())
    }

    #[inline(always)]
    pub(crate) fn flag(&mut self) -> bool {
        self.int() != 0
    }

    #[inline(always)]
    pub(crate) fn long(&mut self) -> u64 {
        u64::from_le_bytes(self.take())
    }

    #[inline(always)]
    pub(crate) fn nullable(&mut self) -> Option<&'a [u8]> {
        let length = usize::try_from(self.int()).ok()?;
        Some(self.0.split_off(..length).expect("the call is whole"))
    }

    #[inline(always)]
    pub(crate) fn bytes(&mut self) -> &'a [u8] {
        self.nullable().unwrap_or_default()
    }

    /// Reads a request's attributes, leaving out those whose value is null. All the names come first, as
    /// one text, so that Java need not write them again for the next request.
    #[inline(always)]
    pub(crate) fn attributes(&mut self, attributes: &mut Pairs<'a>) {
        let mut names = Self(self.bytes());
        while !names.0.is_empty() {
            if let (name, Some(value)) = (names.bytes(), self.nullable()) {
                attributes.push((name, value));
            }
        }
    }

    /// Reads names and values into `pairs`, leaving out those whose value is null.
    pub(crate) fn pairs(&mut self, pairs: &mut Pairs<'a>) {
        for _ in 0..self.int() {
            if let (name, Some(value)) = (self.bytes(), self.nullable()) {
                pairs.push((name, value));
            }
        }
    }
}

pub(crate) type Pairs<'a> = SmallVec<[Attribute<'a>; 8]>;

/// Writes a reply.
pub(crate) struct Writer(Vec<u8>);

impl Writer {
    /// A reply that has a result.
    pub(crate) fn ok() -> Self {
        Self(Vec::new()).long(0)
    }

    pub(crate) fn of_short(reply: Short) -> Self {
        reply.map(i64::from_le_bytes).into_iter().fold(Self::ok(), Self::long)
    }

    pub(crate) fn long(mut self, number: i64) -> Self {
        self.0.extend(number.to_le_bytes());
        self
    }

    pub(crate) fn int(mut self, number: i32) -> Self {
        self.0.extend(number.to_le_bytes());
        self
    }

    pub(crate) fn text(self, text: &str) -> Self {
        let mut writer = self.int(text.len() as i32);
        writer.0.extend(text.as_bytes());
        writer
    }

    pub(crate) fn nullable(self, text: Option<&str>) -> Self {
        match text {
            Some(text) => self.text(text),
            None => self.int(-1),
        }
    }

    pub(crate) fn list<T>(self, items: &[T], write: impl Fn(Self, &T) -> Self) -> Self {
        items.iter().fold(self.int(items.len() as i32), write)
    }

    /// Adds a whole reply to this one.
    pub(crate) fn nested(mut self, reply: Result<Self, Error>) -> Self {
        self.0.extend(Self::finish(reply));
        self
    }

    pub(crate) fn finish(reply: Result<Self, Error>) -> Vec<u8> {
        let failed = |error: Error| {
            Self(Vec::new()).long(1).text(error.kind().as_str()).text(&error.to_string())
        };
        reply.unwrap_or_else(failed).0
    }
}
