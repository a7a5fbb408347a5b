//! One spelling for each address, host and path, so that respelling one never buys a fresh bucket.

use std::borrow::Cow;
use std::io::Write;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::Deref;

use smallvec::SmallVec;

/// The form in which rules see an attribute's value. It changes only `ip`, `host` and `path`, and
/// leaves a canonical value as it is.
///
/// ```
/// use sluicegate_core::rules::canonical;
///
/// assert_eq!(*canonical(b"path", b"/shop/..//%6Frders;v=1/?page=2"), *b"/orders");
/// assert_eq!(*canonical(b"host", b"Shop.Example.:443"), *b"shop.example");
/// assert_eq!(*canonical(b"ip", b"[::ffff:192.0.2.1]:80"), *b"192.0.2.1");
/// ```
pub fn canonical<'v>(name: &[u8], value: &'v [u8]) -> Cow<'v, [u8]> {
    Form::of(name).apply(value, &mut None).into()
}

/// The address that rules see in a value of `ip`, if it is one.
#[inline]
pub fn canonical_address(value: &[u8]) -> Option<IpAddr> {
    let mut address = None;
    ip(value, &mut address);
    address
}

/// Holds all but the longest paths without allocating.
type Buffer = SmallVec<[u8; 192]>;

/// A canonical value: a part of the one that was given, where that is enough.
pub(super) enum Text<'v> {
    Borrowed(&'v [u8]),
    Rewritten(Buffer),
}

impl<'v> From<&'v [u8]> for Text<'v> {
    fn from(text: &'v [u8]) -> Self {
        Self::Borrowed(text)
    }
}

impl From<Buffer> for Text<'_> {
    fn from(text: Buffer) -> Self {
        Self::Rewritten(text)
    }
}

impl<'v> From<Text<'v>> for Cow<'v, [u8]> {
    fn from(text: Text<'v>) -> Self {
        match text {
            Text::Borrowed(text) => text.into(),
            Text::Rewritten(text) => text.into_vec().into(),
        }
    }
}

impl Deref for Text<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Borrowed(text) => text,
            Self::Rewritten(text) => text,
        }
    }
}

/// How an attribute's values are made canonical.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    Text,
    Ip,
    Host,
    Path,
    LowerText,
    LowerPath,
}

impl Form {
    pub fn of(name: &[u8]) -> Self {
        match name {
            b"ip" => Self::Ip,
            b"host" => Self::Host,
            b"path" => Self::Path,
            _ => Self::Text,
        }
    }

    /// This form under `ignore_case`. Addresses and hosts have no case as it is.
    pub fn lower_case(self) -> Self {
        match self {
            Self::Text => Self::LowerText,
            Self::Path => Self::LowerPath,
            form => form,
        }
    }

    /// Also sets `address`, for an `ip`.
    #[inline]
    pub fn apply<'v>(self, value: &'v [u8], address: &mut Option<IpAddr>) -> Text<'v> {
        match self {
            Self::Text => value.into(),
            Self::Ip => ip(value, address),
            Self::Host => host(value),
            Self::Path => path(value),
            Self::LowerText => lower_case(value.into()),
            Self::LowerPath => lower_case(path(value)),
        }
    }
}

/// Each letter is lowered alone, so a pattern's parts come out as they do inside a value. Greek has
/// two small sigmas for one capital, and they become one.
fn lower_case(text: Text<'_>) -> Text<'_> {
    if text.iter().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase()) {
        return text;
    }
    let mut lowered = Buffer::new();
    for chunk in text.utf8_chunks() {
        for c in chunk.valid().chars().flat_map(char::to_lowercase) {
            let c = if c == 'ς' { 'σ' } else { c };
            lowered.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes());
        }
        lowered.extend_from_slice(chunk.invalid());
    }
    lowered.into()
}

/// Writes what stands for an IPv6 client in a key. One subscriber holds a whole /64, but behind a
/// translator (RFC 6052 and 8215) each address is another IPv4 client.
pub(super) fn write_client(buffer: &mut AddressText, address: Ipv6Addr) -> &[u8] {
    match address.segments() {
        [0x64, 0xff9b, 0, 0, 0, 0, ..] => {
            write_address(buffer, format_args!("{}", Ipv4Addr::from_bits(address.to_bits() as u32)))
        }
        [0x64, 0xff9b, 1, ..] => write_address(buffer, format_args!("{address}")),
        _ => {
            let subnet = Ipv6Addr::from_bits(address.to_bits() >> 64 << 64);
            write_address(buffer, format_args!("{subnet}/64"))
        }
    }
}

/// Holds any address or /64 network as text.
pub(super) type AddressText = [u8; 48];

fn write_address<'b>(buffer: &'b mut AddressText, address: std::fmt::Arguments<'_>) -> &'b [u8] {
    let mut rest = &mut buffer[..];
    rest.write_fmt(address).expect("an address is at most 45 bytes");
    let unused = rest.len();
    &buffer[..buffer.len() - unused]
}

/// Whether this is digits and dots of an IPv4 address's length, with no number that has a leading
/// zero. Such a value is canonical whether or not it is an address, so it need not be read.
#[inline(always)]
pub(super) fn is_plain_ipv4(value: &[u8]) -> bool {
    const ONES: u128 = u128::MAX / 0xFF;
    let (Some(first), Some(last), ..=15) = (value.first_chunk(), value.last_chunk(), value.len())
    else {
        return false;
    };
    // All bytes are tested at once, in a number that holds the value and then dots.
    let bits = 8 * value.len() as u32;
    let bytes = u128::from(u64::from_le_bytes(*first))
        | u128::from(u64::from_le_bytes(*last)) << (bits - 64)
        | (ONES * u128::from(b'.')) << bits;
    let at_least = |least: u8| bytes.wrapping_add(ONES * u128::from(0x80 - least)) & (ONES * 0x80);
    let (digits, zeros) = (at_least(b'0'), at_least(b'0') & !at_least(b'1'));
    let strangers = (bytes | at_least(b':') | !at_least(b'.')) & (ONES * 0x80);
    let leading_zeros = zeros & !(digits << 8) & (digits >> 8);
    strangers | leading_zeros == 0
}

/// The address in a canonical value, if it is one of IPv4.
#[inline]
pub(super) fn ipv4(value: &[u8]) -> Option<IpAddr> {
    dotted(value).map(|(address, _)| address.into())
}

/// A value that is no address stays as it is.
#[inline]
fn ip<'v>(value: &'v [u8], found: &mut Option<IpAddr>) -> Text<'v> {
    let Some((address, Padding::None)) = dotted(value) else { return respelled_ip(value, found) };
    *found = Some(address.into());
    value.into()
}

fn respelled_ip<'v>(value: &'v [u8], found: &mut Option<IpAddr>) -> Text<'v> {
    let bare = without_port(value.trim_ascii());
    let bare = bare.strip_prefix(b"[").and_then(|rest| rest.strip_suffix(b"]")).unwrap_or(bare);
    let bare = before(bare, b'%');
    let v6 = || Some(str::from_utf8(bare).ok()?.parse::<Ipv6Addr>().ok()?.to_canonical());
    let Some(address) = dotted(bare).map(|(address, _)| address.into()).or_else(v6) else {
        return value.into();
    };
    *found = Some(address);
    let mut buffer = [0; _];
    let text = write_address(&mut buffer, format_args!("{address}"));
    if bare.ends_with(text) {
        bare[bare.len() - text.len()..].into()
    } else {
        Buffer::from_slice(text).into()
    }
}

enum Padding {
    None,
    Zeros,
}

/// Reads an IPv4 address. Unlike the standard parser it accepts `010.0.0.1`, as decimal.
#[inline(always)]
fn dotted(text: &[u8]) -> Option<(Ipv4Addr, Padding)> {
    let (mut octets, mut padding, mut rest) = ([0; 4], Padding::None, text);
    for (index, octet) in octets.iter_mut().enumerate() {
        if index > 0 {
            rest = rest.strip_prefix(b".")?;
        }
        let digit = |byte: &u8| u32::from(byte - b'0');
        let (number, least, after) = match rest {
            [a @ b'0'..=b'9', b @ b'0'..=b'9', c @ b'0'..=b'9', after @ ..] => {
                (digit(a) * 100 + digit(b) * 10 + digit(c), 100, after)
            }
            [a @ b'0'..=b'9', b @ b'0'..=b'9', after @ ..] => (digit(a) * 10 + digit(b), 10, after),
            [a @ b'0'..=b'9', after @ ..] => (digit(a), 0, after),
            _ => return None,
        };
        if number < least {
            padding = Padding::Zeros;
        }
        (*octet, rest) = (number.try_into().ok()?, after);
    }
    rest.is_empty().then_some((octets.into(), padding))
}

fn host(value: &[u8]) -> Text<'_> {
    let mut name = without_port(value.trim_ascii());
    while let [rest @ .., b'.' | b' ' | b'\t' | b'\r' | b'\n' | b'\x0c'] = name {
        name = rest;
    }
    if name.iter().any(u8::is_ascii_uppercase) {
        name.iter().map(u8::to_ascii_lowercase).collect::<Buffer>().into()
    } else {
        name.into()
    }
}

/// Several colons outside brackets are an IPv6 address, which then has no port.
fn without_port(authority: &[u8]) -> &[u8] {
    if authority.starts_with(b"[") {
        return memchr::memchr(b']', authority).map_or(authority, |end| &authority[..=end]);
    }
    let name = before(authority, b':');
    if authority[name.len()..].iter().skip(1).any(|&byte| byte == b':') { authority } else { name }
}

fn before(text: &[u8], end: u8) -> &[u8] {
    &text[..memchr::memchr(end, text).unwrap_or(text.len())]
}

/// Whether a path of nine bytes or more is sure to be canonical. It is read in steps of a fixed
/// width, the last of which may overlap, so that each step is a few vector instructions.
#[inline(always)]
pub(super) fn is_plain_path(path: &[u8]) -> bool {
    #[inline(always)]
    fn is_plain<const WIDTH: usize>(path: &[u8]) -> bool {
        let (last, mut start) = (path.len() - WIDTH - 1, 0);
        loop {
            let (before, bytes) = (&path[start..][..WIDTH], &path[start + 1..][..WIDTH]);
            let is_special =
                before.iter().zip(bytes).fold(false, |is_special, (&before, &byte)| {
                    let is_mark = (byte == b'?') | (byte == b'#') | (byte == b'%') | (byte == b';');
                    is_special | is_mark | ((before == b'/') & ((byte == b'/') | (byte == b'.')))
                });
            if is_special || start == last {
                return !is_special;
            }
            start = last.min(start + WIDTH);
        }
    }
    match path {
        [.., b'/'] => false,
        [b'/', rest @ ..] if rest.len() >= 16 => is_plain::<16>(path),
        [b'/', rest @ ..] if rest.len() >= 8 => is_plain::<8>(path),
        _ => false,
    }
}

fn path(target: &[u8]) -> Text<'_> {
    let mut is_plain = target.starts_with(b"/");
    let (mut end, mut previous) = (target.len(), 0);
    for (index, &byte) in target.iter().enumerate() {
        match byte {
            b'?' | b'#' => {
                end = index;
                break;
            }
            b'%' | b';' => is_plain = false,
            b'/' | b'.' if previous == b'/' => is_plain = false,
            _ => {}
        }
        previous = byte;
    }
    match &target[..end] {
        [resource @ .., b'/'] if is_plain && !resource.is_empty() => resource.into(),
        resource if is_plain || resource == b"*" => resource.into(),
        resource => resolve(without_origin(resource)).into(),
    }
}

/// The path of an absolute-form target such as `http://shop.example/orders`.
fn without_origin(target: &[u8]) -> &[u8] {
    let scheme = before(target, b':');
    let is_scheme = !scheme.is_empty() && scheme.iter().all(u8::is_ascii_alphabetic);
    match target[scheme.len()..].strip_prefix(b"://") {
        Some(rest) if is_scheme => &rest[before(rest, b'/').len()..],
        _ => target,
    }
}

/// Drops parameters, then decodes, then resolves dot segments: the order in which servers do it.
fn resolve(path: &[u8]) -> Buffer {
    let mut decoded = Buffer::new();
    for segment in path.split(|&byte| byte == b'/') {
        decode(before(segment, b';'), &mut decoded);
        decoded.push(b'/');
    }
    let mut resolved = Buffer::new();
    for segment in decoded.split(|&byte| byte == b'/') {
        match segment {
            b"" | b"." => {}
            b".." => resolved.truncate(memchr::memrchr(b'/', &resolved).unwrap_or(0)),
            _ => {
                resolved.push(b'/');
                resolved.extend_from_slice(segment);
            }
        }
    }
    if resolved.is_empty() {
        resolved.push(b'/');
    }
    resolved
}

/// The four bytes that would mean something else on a second reading stay encoded.
fn decode(mut text: &[u8], decoded: &mut Buffer) {
    let hex = |digit: &u8| char::from(*digit).to_digit(16).map(|value| value as u8);
    while let [first, rest @ ..] = text {
        let escape = match text {
            [b'%', high, low, rest @ ..] => {
                hex(high).zip(hex(low)).map(|(high, low)| (high << 4 | low, rest))
            }
            _ => None,
        };
        let byte;
        (byte, text) = escape.unwrap_or((*first, rest));
        match byte {
            b'%' => decoded.extend_from_slice(b"%25"),
            b'?' => decoded.extend_from_slice(b"%3F"),
            b'#' => decoded.extend_from_slice(b"%23"),
            b';' => decoded.extend_from_slice(b"%3B"),
            _ => decoded.push(byte),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Mostly `usual` bytes, with now and then any other.
    fn texts(usual: &[u8], longest: usize) -> impl Iterator<Item = Vec<u8>> {
        let mut random = fastrand::Rng::with_seed(1);
        (0..20_000).map(move |_| {
            let length = random.usize(..longest);
            let mut byte = || match random.u8(..40) {
                0 => random.u8(..),
                1 => b"?#%;:/ "[random.usize(..7)],
                _ => usual[random.usize(..usual.len())],
            };
            (0..length).map(|_| byte()).collect()
        })
    }

    #[test]
    fn the_quick_test_of_an_address_is_the_slow_one() {
        let mut plain = 0;
        for text in texts(b"0019..", 18) {
            let mut numbers = text.split(|byte| !byte.is_ascii_digit());
            let expected = (8..=15).contains(&text.len())
                && text.iter().all(|byte| (b'.'..=b'9').contains(byte))
                && !numbers.any(|number| matches!(number, [b'0', _, ..]));
            assert_eq!(is_plain_ipv4(&text), expected, "{}", text.escape_ascii());
            assert!(!expected || *ip(&text, &mut None) == *text);
            plain += usize::from(expected);
        }
        assert!(plain > 1000);
    }

    #[test]
    fn a_path_that_passes_the_quick_test_is_canonical() {
        let paths = texts(b"abcdefgh/.", 50).map(|text| [b"/", &text[..]].concat());
        let plain = paths.filter(|path| is_plain_path(path));
        assert!(plain.inspect(|plain| assert_eq!(*path(plain), **plain)).count() > 1000);
    }
}
