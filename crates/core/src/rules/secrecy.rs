//! What is taken for a secret when the rules do not say.

use std::ops::Range;

use super::attributes::Source;

const WORDS: [&str; 11] = [
    "card",
    "pan",
    "key",
    "token",
    "secret",
    "password",
    "session",
    "cookie",
    "phone",
    "email",
    "authorization",
];
/// What people join to one of the words without a separator, as in `apikey` and `cardno`.
const PREFIXES: [&str; 6] = ["", "api", "access", "auth", "credit", "tele"];
const SUFFIXES: [&str; 5] = ["", "s", "id", "no", "number"];

/// Whether one of a name's words marks a secret: `api_key` and `cardNo` do, `company` does not.
pub(super) fn is_secret_name(name: &[u8]) -> bool {
    let is_one_word = |a: &u8, b: &u8| {
        a.is_ascii_alphabetic() && b.is_ascii_lowercase()
            || a.is_ascii_uppercase() && b.is_ascii_uppercase()
    };
    name.chunk_by(is_one_word).any(|word| {
        let rests = PREFIXES.iter().filter_map(|prefix| after(word, prefix));
        let mut ends = rests.flat_map(|rest| WORDS.iter().filter_map(|known| after(rest, known)));
        ends.any(|end| SUFFIXES.iter().any(|suffix| end.eq_ignore_ascii_case(suffix.as_bytes())))
    })
}

fn after<'w>(word: &'w [u8], start: &str) -> Option<&'w [u8]> {
    let (first, rest) = word.split_at_checked(start.len())?;
    first.eq_ignore_ascii_case(start.as_bytes()).then_some(rest)
}

pub(super) fn is_secret_source(source: &Source) -> bool {
    match source {
        Source::Cookie(_) => true,
        Source::Header(name) | Source::Query(name) => is_secret_name(name.as_bytes()),
        Source::PathSegment(_) => false,
    }
}

const CARD_DIGITS: std::ops::RangeInclusive<usize> = 13..=19;

/// Where the first card number in `value` is. Its digits may be in groups, with a space or a dash
/// between two, and no other digit touches it.
pub(super) fn find_card(value: &[u8]) -> Option<Range<usize>> {
    let is_digit = |at: usize| value.get(at).is_some_and(u8::is_ascii_digit);
    let starts = 0..(value.len() + 1).saturating_sub(*CARD_DIGITS.start());
    starts.filter(|&at| is_digit(at) && (at == 0 || !is_digit(at - 1))).find_map(|start| {
        let (mut digits, mut count, mut end) = ([0; *CARD_DIGITS.end()], 0, start);
        let mut longest = None;
        while count < digits.len() && is_digit(end) {
            digits[count] = value[end] - b'0';
            (count, end) = (count + 1, end + 1);
            if !is_digit(end) && is_card(&digits[..count]) {
                longest = Some(start..end);
            }
            end += usize::from(matches!(value.get(end), Some(b' ' | b'-')));
        }
        longest
    })
}

/// A tenth of all numbers pass Luhn's check, so the first digits must be an issuer's too. That spares
/// timestamps and most long ids.
fn is_card(digits: &[u8]) -> bool {
    let is_issued = match digits {
        [1, ..] => digits.len() == 15,
        [2, second, ..] => (2..=7).contains(second),
        [first, ..] => matches!(first, 3..=6 | 8 | 9),
        [] => false,
    };
    let weigh = |(place, &digit): (usize, &u8)| {
        u32::from(if place % 2 == 0 { digit } else { digit * 2 % 10 + digit / 5 })
    };
    CARD_DIGITS.contains(&digits.len())
        && is_issued
        && digits.iter().rev().enumerate().map(weigh).sum::<u32>().is_multiple_of(10)
}
