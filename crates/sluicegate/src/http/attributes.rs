//! The attributes of an HTTP request.

use std::borrow::Cow;
use std::io::Write;
use std::net::{IpAddr, Ipv6Addr};
use std::ops::Deref;

use percent_encoding::percent_decode;
use sluicegate_core::rules::{Source, canonical};
use smallvec::SmallVec;

use super::Headers;
use crate::{Attribute, Rules};

const BUILT_IN: [&str; 4] = ["method", "path", "host", "ip"];
/// The longest text of an IPv6 address that is not IPv4-mapped.
const ADDRESS_BYTES_MAX: usize = 39;

/// The parts of a request that attributes come from.
#[derive(Debug)]
pub struct Head<'a, H: ?Sized> {
    /// The method.
    pub method: Option<&'a [u8]>,
    /// The path and query, as the client sent them.
    pub target: Option<&'a [u8]>,
    /// The host that the client asked for; `None` for the one in the `Host` header.
    pub host: Option<&'a [u8]>,
    /// The [client's address](super::TrustedProxies::client).
    pub client: Option<IpAddr>,
    /// The headers.
    pub headers: &'a H,
}

impl<'a> Head<'a, http::HeaderMap> {
    /// The head of a request that came from `client`.
    #[inline]
    pub fn of<B>(request: &'a http::Request<B>, client: Option<IpAddr>) -> Self {
        let uri = request.uri();
        Self {
            method: Some(request.method().as_str().as_bytes()),
            target: uri.path_and_query().map(|target| target.as_str().as_bytes()),
            host: uri.host().map(str::as_bytes),
            client,
            headers: request.headers(),
        }
    }
}

/// A request gives one attribute several different values. Servers disagree on which of them counts,
/// so choosing any would let the client be served as one caller and charged as another.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the request repeats the {place} {name:?} with different values; send it once")]
pub struct Ambiguous {
    place: &'static str,
    name: String,
}

/// An attribute's value.
#[derive(Clone, Debug)]
pub struct Value<'a>(Text<'a>);

#[derive(Clone, Debug)]
enum Text<'a> {
    Sent(Cow<'a, [u8]>),
    /// The text of an IPv4 address, and its length.
    V4([u8; 16], usize),
    V6([u8; ADDRESS_BYTES_MAX], usize),
}

impl AsRef<[u8]> for Value<'_> {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        match &self.0 {
            Text::Sent(text) => text,
            Text::V4(text, length) => &text[..*length],
            Text::V6(text, length) => &text[..*length],
        }
    }
}

/// A request's attributes. It dereferences to the pairs that
/// [`Limiter::check`](crate::Limiter::check) takes.
#[derive(Clone, Debug, Default)]
pub struct Attributes<'a>(SmallVec<[(&'a str, Value<'a>); 6]>);

impl<'a> Attributes<'a> {
    /// Reads those that the rules use, of `method`, `path`, `host`, `ip` and the `attributes` block's.
    #[inline]
    pub fn read<H: Headers + ?Sized>(
        rules: &'a Rules,
        head: &Head<'a, H>,
    ) -> Result<Self, Ambiguous> {
        let mut attributes = Self::default();
        attributes.fill(rules, head).map(|()| attributes)
    }

    /// The attributes that a caller knows, followed by those of these that it has no value for.
    #[inline]
    pub fn after<'s>(
        &'s self,
        known: impl IntoIterator<Item = Attribute<'s>>,
    ) -> impl Deref<Target = [Attribute<'s>]> {
        let mut all = SmallVec::<[_; 8]>::from_iter(known);
        let known = all.len();
        for (name, value) in self.iter() {
            if all[..known].iter().all(|(taken, _)| *taken != name.as_bytes()) {
                all.push((name.as_bytes(), value.as_ref()));
            }
        }
        all
    }

    /// Adds those that [`read`](Self::read) gives.
    #[inline(always)]
    pub(crate) fn fill<H: Headers + ?Sized>(
        &mut self,
        rules: &'a Rules,
        head: &Head<'a, H>,
    ) -> Result<(), Ambiguous> {
        for name in rules.used_attributes() {
            if let Some(text) = head.attribute(rules, name)? {
                self.0.push((name.as_str(), Value(text)));
            }
        }
        Ok(())
    }

    /// Reads them all, whether or not a rule uses them, for a record of traffic. The path is canonical,
    /// so it has no query, and an ambiguous attribute is left out.
    pub fn read_all<H: Headers + ?Sized>(rules: &'a Rules, head: &Head<'a, H>) -> Self {
        let declared = || rules.attributes().iter().map(|(name, _)| name.as_str());
        let built_in = BUILT_IN.into_iter().filter(|name| !declared().any(|other| other == *name));
        let read = |name: &'a str| {
            let text = match head.attribute(rules, name).ok()?? {
                Text::Sent(sent) => Text::Sent(canonical(name.as_bytes(), &sent).to_vec().into()),
                address => address,
            };
            Some((name, Value(text)))
        };
        Self(built_in.chain(declared()).filter_map(read).collect())
    }

    /// The pairs that an [`Item`](crate::Item) takes.
    #[inline]
    pub fn pairs(&self) -> impl Deref<Target = [Attribute<'_>]> {
        self.after([])
    }
}

impl<'a> Deref for Attributes<'a> {
    type Target = [(&'a str, Value<'a>)];

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

type Found<'a> = Result<Option<Cow<'a, [u8]>>, Ambiguous>;

impl<'a, H: Headers + ?Sized> Head<'a, H> {
    #[inline]
    fn attribute(&self, rules: &Rules, name: &str) -> Result<Option<Text<'a>>, Ambiguous> {
        match rules.attributes().iter().find(|(declared, _)| declared == name) {
            Some((_, source)) => Ok(self.declared(source)?.map(Text::Sent)),
            None => self.built_in(name),
        }
    }

    /// The rules make `path`, `host` and `ip` canonical themselves.
    #[inline]
    fn built_in(&self, name: &str) -> Result<Option<Text<'a>>, Ambiguous> {
        let sent = match name {
            "ip" => return Ok(self.client.map(address)),
            "method" => self.method.map(upper_case),
            "path" => self.target.map(Cow::from),
            "host" if self.host.is_some() => self.host.map(Cow::from),
            "host" => self.header("Host")?,
            _ => None,
        };
        Ok(sent.map(Text::Sent))
    }

    #[inline]
    fn declared(&self, source: &Source) -> Found<'a> {
        match source {
            Source::Header(name) => self.header(name),
            Source::Query(name) => self.query(name),
            Source::Cookie(name) => self.cookie(name),
            Source::PathSegment(number) => Ok(self.target.and_then(|path| segment(path, *number))),
        }
    }

    #[inline]
    fn header(&self, name: &str) -> Found<'a> {
        sole("header", name, self.headers.values(name).map(|value| value.trim_ascii().into()))
    }

    fn query(&self, name: &str) -> Found<'a> {
        let (_, query) = split(split(self.target.unwrap_or_default(), b'#').0, b'?');
        let values = query
            .split(|&byte| byte == b'&')
            .map(|pair| split(pair, b'='))
            .filter(|(found, _)| *form_decode(found) == *name.as_bytes())
            .map(|(_, value)| form_decode(value));
        sole("query parameter", name, values)
    }

    /// Many frameworks unquote and percent-decode a cookie, so those spellings are one value.
    fn cookie(&self, name: &str) -> Found<'a> {
        let values = self
            .headers
            .values("cookie")
            .flat_map(|line| line.split(|&byte| byte == b';'))
            .map(|pair| split(pair, b'='))
            .filter(|(found, _)| percent_decode(found.trim_ascii()).eq(name.bytes()))
            .map(|(_, value)| match value.trim_ascii() {
                [b'"', value @ .., b'"'] | value => percent_decode(value).into(),
            });
        sole("cookie", name, values)
    }
}

/// The one value that all the repeats agree on.
#[inline]
fn sole<'a>(
    place: &'static str,
    name: &str,
    mut values: impl Iterator<Item = Cow<'a, [u8]>>,
) -> Found<'a> {
    let Some(first) = values.next() else { return Ok(None) };
    if values.all(|value| value == first) {
        Ok(Some(first))
    } else {
        Err(Ambiguous { place, name: name.to_owned() })
    }
}

/// What comes before and after the first `separator`.
fn split(text: &[u8], separator: u8) -> (&[u8], &[u8]) {
    let mut parts = text.splitn(2, |&byte| byte == separator);
    (parts.next().unwrap_or_default(), parts.next().unwrap_or_default())
}

fn form_decode(text: &[u8]) -> Cow<'_, [u8]> {
    if !text.contains(&b'+') {
        return percent_decode(text).into();
    }
    let spaced: Vec<_> = text.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }).collect();
    percent_decode(&spaced).collect()
}

fn segment(target: &[u8], number: usize) -> Option<Cow<'_, [u8]>> {
    fn nth(path: &[u8], number: usize) -> Option<&[u8]> {
        path.split(|&byte| byte == b'/').nth(number).filter(|segment| !segment.is_empty())
    }
    match canonical(b"path", target) {
        Cow::Borrowed(path) => nth(path, number).map(Cow::from),
        Cow::Owned(path) => nth(&path, number).map(|segment| segment.to_vec().into()),
    }
}

/// Some frameworks route `post` as `POST`.
#[inline]
fn upper_case(method: &[u8]) -> Cow<'_, [u8]> {
    if method.iter().any(u8::is_ascii_lowercase) {
        method.to_ascii_uppercase().into()
    } else {
        method.into()
    }
}

/// Each octet's digits and a dot, and how many bits those are.
static OCTETS: [(u32, u32); 256] = {
    let (mut octets, mut octet) = ([(0, 0); 256], 0);
    while octet < 256 {
        let (number, zeros) = (octet as u8, (octet < 100) as u32 + (octet < 10) as u32);
        let dotted = [b'0' + number / 100, b'0' + number / 10 % 10, b'0' + number % 10, b'.'];
        octets[octet] = (u32::from_le_bytes(dotted) >> (8 * zeros), 32 - 8 * zeros);
        octet += 1;
    }
    octets
};

/// IPv4 is written by hand: `Display` takes longer than the rest of a check.
#[inline(always)]
fn address(address: IpAddr) -> Text<'static> {
    match address.to_canonical() {
        IpAddr::V4(address) => {
            let [a, b, c, d] = address.octets().map(|octet| OCTETS[usize::from(octet)]);
            let pair =
                |(one, bits): (u32, u32), (other, _)| u64::from(one) | u64::from(other) << bits;
            let text = u128::from(pair(a, b)) | u128::from(pair(c, d)) << (a.1 + b.1);
            Text::V4(text.to_le_bytes(), (a.1 + b.1 + c.1 + d.1) as usize / 8 - 1)
        }
        IpAddr::V6(address) => address_v6(address),
    }
}

#[inline(never)]
fn address_v6(address: Ipv6Addr) -> Text<'static> {
    let mut text = [0; ADDRESS_BYTES_MAX];
    let mut rest = &mut text[..];
    write!(rest, "{address}").expect("the buffer holds any address");
    let length = ADDRESS_BYTES_MAX - rest.len();
    Text::V6(text, length)
}
