//! Cutting a client's bytes into commands, without copying them.

use sluicegate_core::TOKENS_MAX;
use smallvec::SmallVec;

/// The most words in a command.
const WORDS_MAX: usize = 1024;
/// The longest inline command.
const INLINE_BYTES_MAX: usize = 64 * 1024;
/// More digits than this make no length that is allowed.
const LENGTH_DIGITS_MAX: usize = 10;

/// A command's name and arguments.
pub(super) type Words<'a> = SmallVec<[&'a [u8]; 16]>;

/// Why a connection cannot go on, in Redis's words where it has some.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum ProtocolError {
    #[error("invalid multibulk length")]
    Count,
    #[error("invalid multibulk length: a command may have at most {WORDS_MAX} words")]
    TooManyWords,
    #[error("invalid bulk length")]
    Length,
    #[error("invalid bulk length: this command may have at most {0} bytes")]
    TooLong(usize),
    #[error("expected '$', got '{}'", .0.escape_ascii())]
    NotBulk(u8),
    #[error("expected CRLF after a bulk string")]
    Unterminated,
    #[error("unbalanced quotes in request")]
    Quotes,
    #[error("too big inline request")]
    LongLine,
}

/// What the input starts with.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Frame {
    /// Not yet a whole command.
    Partial,
    /// An array of this many bytes, whose words have been filled in.
    Array(usize),
    /// A line of this many bytes, with these words.
    Inline(usize, Vec<Vec<u8>>),
}

/// Reads one command. An array is refused as soon as it declares more bytes than `bytes_max` gives
/// for the words read so far.
#[inline]
pub(super) fn frame<'a>(
    input: &'a [u8],
    words: &mut Words<'a>,
    bytes_max: impl Fn(&[&[u8]]) -> usize,
) -> Result<Frame, ProtocolError> {
    words.clear();
    let rest = match input {
        [] => return Ok(Frame::Partial),
        [b'*', b'-', rest @ ..] => {
            let nothing = |(_, rest): (_, &[u8])| Frame::Array(input.len() - rest.len());
            return Ok(length(rest, ProtocolError::Count)?.map_or(Frame::Partial, nothing));
        }
        [b'*', rest @ ..] => rest,
        _ => return inline(input),
    };
    let Some((count, mut rest)) = length(rest, ProtocolError::Count)? else {
        return Ok(Frame::Partial);
    };
    if count > WORDS_MAX {
        return Err(ProtocolError::TooManyWords);
    }
    let mut allowed = bytes_max(&[]);
    for _ in 0..count {
        let header = match rest {
            [] => return Ok(Frame::Partial),
            [b'$', header @ ..] => header,
            [other, ..] => return Err(ProtocolError::NotBulk(*other)),
        };
        let Some((size, body)) = length(header, ProtocolError::Length)? else {
            return Ok(Frame::Partial);
        };
        let end = (input.len() - body.len()).saturating_add(size);
        if end > allowed {
            allowed = bytes_max(words);
            if end > allowed {
                return Err(ProtocolError::TooLong(allowed));
            }
        }
        match body.split_at_checked(size) {
            Some((word, [b'\r', b'\n', after @ ..])) => {
                words.push(word);
                rest = after;
            }
            None | Some((_, [] | [b'\r'])) => return Ok(Frame::Partial),
            Some(_) => return Err(ProtocolError::Unterminated),
        }
    }
    Ok(Frame::Array(input.len() - rest.len()))
}

/// The number on a header's line, and what follows the line.
#[inline]
fn length(input: &[u8], invalid: ProtocolError) -> Result<Option<(usize, &[u8])>, ProtocolError> {
    let (mut length, mut rest) = (0usize, input);
    for digits in 0..=LENGTH_DIGITS_MAX {
        match rest {
            [digit @ b'0'..=b'9', after @ ..] => {
                length = length.saturating_mul(10).saturating_add(usize::from(digit - b'0'));
                rest = after;
            }
            [b'\r', b'\n', after @ ..] if digits > 0 => return Ok(Some((length, after))),
            [] | [b'\r'] => return Ok(None),
            _ => break,
        }
    }
    Err(invalid)
}

#[cold]
fn inline(input: &[u8]) -> Result<Frame, ProtocolError> {
    let Some(end) = memchr::memchr(b'\n', &input[..input.len().min(INLINE_BYTES_MAX)]) else {
        return if input.len() < INLINE_BYTES_MAX {
            Ok(Frame::Partial)
        } else {
            Err(ProtocolError::LongLine)
        };
    };
    let (mut words, mut rest) = (Vec::new(), input[..end].trim_ascii());
    while !rest.is_empty() {
        if words.len() == WORDS_MAX {
            return Err(ProtocolError::TooManyWords);
        }
        words.push(inline_word(&mut rest)?);
        rest = rest.trim_ascii_start();
    }
    Ok(Frame::Inline(end + 1, words))
}

/// Takes one word off a line. Double quotes know C's escapes, single quotes only `\'`.
fn inline_word(line: &mut &[u8]) -> Result<Vec<u8>, ProtocolError> {
    let (mut word, mut quote) = (Vec::new(), None);
    let hex = |digit: &u8| char::from(*digit).to_digit(16).map(|value| value as u8);
    loop {
        let (byte, taken) = match (quote, *line) {
            (None, []) => return Ok(word),
            (None, [space, ..]) if space.is_ascii_whitespace() => return Ok(word),
            (None, [opening @ (b'"' | b'\''), rest @ ..]) => {
                (quote, *line) = (Some(*opening), rest);
                continue;
            }
            (Some(_), []) => return Err(ProtocolError::Quotes),
            (Some(opening), [closing, rest @ ..]) if opening == *closing => {
                *line = rest;
                let is_last = rest.first().is_none_or(u8::is_ascii_whitespace);
                return if is_last { Ok(word) } else { Err(ProtocolError::Quotes) };
            }
            (Some(b'"'), [b'\\', b'x', high, low, ..])
                if let (Some(high), Some(low)) = (hex(high), hex(low)) =>
            {
                (high << 4 | low, 4)
            }
            (Some(b'"'), [b'\\', escaped, ..]) => (unescape(*escaped), 2),
            (Some(b'\''), [b'\\', b'\'', ..]) => (b'\'', 2),
            (_, [byte, ..]) => (*byte, 1),
        };
        word.push(byte);
        *line = &line[taken..];
    }
}

fn unescape(byte: u8) -> u8 {
    match byte {
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'b' => 0x08,
        b'a' => 0x07,
        other => other,
    }
}

/// A word as a whole number, if it is nothing but digits after an optional minus sign.
#[inline]
pub(super) fn integer(word: &[u8]) -> Option<i64> {
    let (sign, digits) = word.strip_prefix(b"-").map_or((1, word), |digits| (-1, digits));
    let append = |number: i64, digit: &u8| {
        let digit = digit.is_ascii_digit().then(|| i64::from(digit - b'0'))?;
        number.checked_mul(10)?.checked_add(sign * digit)
    };
    digits.iter().try_fold(0, append).filter(|_| !digits.is_empty())
}

/// A whole number from 0 to [`TOKENS_MAX`].
#[inline]
pub(super) fn cost(word: &[u8]) -> Option<u64> {
    u64::try_from(integer(word)?).ok().filter(|&cost| cost <= TOKENS_MAX)
}
