//! Encoding replies, in the order of their commands.

use std::fmt::Display;
use std::ops::{Deref, DerefMut};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use serde::Serialize;
use sluicegate::{Pending, RequestError};

/// The most of a client's word that an error repeats.
const ECHO_BYTES_MAX: usize = 64;
/// Holds a decision without growing.
const JSON_BYTES: usize = 256;

/// Writes RESP values.
#[derive(Default)]
pub(super) struct Encoder {
    pub(super) bytes: Vec<u8>,
    /// Whether the client has said `HELLO 3`.
    pub(super) is_resp3: bool,
}

impl Encoder {
    pub(super) fn ok(&mut self) {
        self.simple("OK");
    }

    pub(super) fn simple(&mut self, text: &'static str) {
        self.line(b'+', text.as_bytes());
    }

    /// An error, whose text starts with a code such as `ERR`.
    #[cold]
    pub(super) fn error(&mut self, text: impl Display) {
        self.line(b'-', text.to_string().replace(char::is_control, " ").as_bytes());
    }

    /// Says what is wrong with a request.
    #[cold]
    pub(super) fn invalid(&mut self, cause: &RequestError) {
        let code = if *cause == RequestError::IdConflict { "CONFLICT" } else { "ERR" };
        self.error(format_args!("{code} {cause}"));
    }

    /// The arguments are not repeated, since one may be a password.
    pub(super) fn unknown_command(&mut self, name: &[u8]) {
        self.error(format_args!("ERR unknown command '{}'", echo(name)));
    }

    #[inline]
    pub(super) fn integer(&mut self, number: i64) {
        self.number(b':', number);
    }

    #[inline]
    pub(super) fn bulk(&mut self, bytes: &[u8]) {
        self.blob(b'$', bytes);
    }

    #[inline]
    pub(super) fn bulk_or_null(&mut self, text: Option<&str>) {
        match text {
            Some(text) => self.bulk(text.as_bytes()),
            None => self.null(),
        }
    }

    #[inline]
    pub(super) fn null(&mut self) {
        if self.is_resp3 {
            self.bytes.extend_from_slice(b"_\r\n");
        } else {
            self.bytes.extend_from_slice(b"$-1\r\n");
        }
    }

    /// A value as JSON in a bulk string.
    #[inline]
    pub(super) fn json(&mut self, value: &impl Serialize) {
        let mut text = Vec::with_capacity(JSON_BYTES);
        serde_json::to_writer(&mut text, value).expect("replies are plain data");
        self.bulk(&text);
    }

    /// Text for people to read.
    pub(super) fn verbatim(&mut self, text: &str) {
        if self.is_resp3 {
            self.blob(b'=', format!("txt:{text}").as_bytes());
        } else {
            self.bulk(text.as_bytes());
        }
    }

    /// The head of an array; its items follow.
    #[inline]
    pub(super) fn array(&mut self, items: usize) {
        self.number(b'*', items as i64);
    }

    /// The head of a map; its keys and values follow in turn.
    pub(super) fn map(&mut self, pairs: usize) {
        if self.is_resp3 { self.number(b'%', pairs as i64) } else { self.array(pairs * 2) }
    }

    #[inline]
    fn blob(&mut self, kind: u8, bytes: &[u8]) {
        self.number(kind, bytes.len() as i64);
        self.bytes.extend_from_slice(bytes);
        self.bytes.extend_from_slice(b"\r\n");
    }

    #[inline]
    fn number(&mut self, kind: u8, number: i64) {
        match number {
            0..=9 => self.bytes.extend_from_slice(&[kind, b'0' + number as u8, b'\r', b'\n']),
            _ => self.line(kind, itoa::Buffer::new().format(number).as_bytes()),
        }
    }

    #[inline]
    fn line(&mut self, kind: u8, text: &[u8]) {
        self.bytes.push(kind);
        self.bytes.extend_from_slice(text);
        self.bytes.extend_from_slice(b"\r\n");
    }
}

/// The start of a client's word, fit to be shown in an error.
pub(super) fn echo(word: &[u8]) -> impl Display {
    word[..word.len().min(ECHO_BYTES_MAX)].escape_ascii()
}

/// A connection's replies, some of which may be waiting for a shared store.
#[derive(Default)]
pub(super) struct Replies {
    encoder: Encoder,
    /// Each reply still to come, with its place in the bytes.
    awaited: Vec<(usize, BoxFuture<'static, Vec<u8>>)>,
}

impl Replies {
    /// Encodes a reply now or, keeping its place, once its answer is there.
    #[inline]
    pub(super) fn when<T: Send + 'static>(
        &mut self,
        answer: Pending<T>,
        encode: impl FnOnce(T, &mut Encoder) + Send + 'static,
    ) {
        match answer {
            Pending::Ready(answer) => encode(answer, &mut self.encoder),
            Pending::Later(answer) => {
                let mut out = Encoder { bytes: Vec::new(), is_resp3: self.is_resp3 };
                let reply = answer.map(move |answer| {
                    encode(answer, &mut out);
                    out.bytes
                });
                self.awaited.push((self.encoder.bytes.len(), reply.boxed()));
            }
        }
    }

    /// How many replies are still to come. The bytes may be sent only when none is.
    pub(super) fn awaited(&self) -> usize {
        self.awaited.len()
    }

    /// Waits for all of them together, and puts each in its place.
    pub(super) async fn complete(&mut self) {
        let Some(&(first, _)) = self.awaited.first() else { return };
        let (places, replies): (Vec<_>, Vec<_>) = self.awaited.drain(..).unzip();
        let (ready, mut copied) = (self.bytes.split_off(first), 0);
        for (place, reply) in places.into_iter().zip(join_all(replies).await) {
            self.bytes.extend_from_slice(&ready[copied..place - first]);
            self.bytes.extend_from_slice(&reply);
            copied = place - first;
        }
        self.bytes.extend_from_slice(&ready[copied..]);
    }
}

impl Deref for Replies {
    type Target = Encoder;

    fn deref(&self) -> &Encoder {
        &self.encoder
    }
}

impl DerefMut for Replies {
    fn deref_mut(&mut self) -> &mut Encoder {
        &mut self.encoder
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn replies_keep_their_order_whenever_their_answers_come() {
        let (tell, told) = tokio::sync::oneshot::channel();
        let encode = |number, out: &mut Encoder| out.integer(number);
        let mut out = Replies::default();
        out.integer(0);
        out.when(Pending::Later(told.map(Result::unwrap).boxed()), encode);
        out.when(Pending::Ready(2), encode);
        out.when(Pending::Later(async { tell.send(1).map_or(-1, |()| 3) }.boxed()), encode);
        out.integer(4);
        out.complete().await;
        assert_eq!(out.bytes, b":0\r\n:1\r\n:2\r\n:3\r\n:4\r\n");
    }
}
