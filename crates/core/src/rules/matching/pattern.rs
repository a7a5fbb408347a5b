//! One value in a condition: a text or its digest, a `*` pattern or an address range.

use std::fmt;
use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net};
use memchr::memmem::Finder;

use super::literal::{Ends, Literal};
use super::lookup::Anchor;
use super::{Attribute, Clause, Concealed, Filter, Request};
use crate::FleetSecret;
use crate::rules::canonical::Form;
use crate::rules::error::Quoted;
use crate::text::Printable;

/// Stands for a wildcard among bytes. No UTF-8 text holds it.
const WILDCARD: u8 = 0xFF;

#[derive(Clone, Debug)]
pub(in crate::rules) struct Pattern {
    pub(super) attribute: u32,
    shape: Shape,
}

/// An explicit tag is cheaper to test than one hidden in a field.
#[derive(Clone, Debug)]
#[repr(u8)]
enum Shape {
    Any,
    Exact(Literal),
    /// The texts around and between the wildcards.
    Glob {
        first: Vec<u8>,
        middle: Vec<Finder<'static>>,
        last: Vec<u8>,
    },
    Range(IpNet),
    Concealed(Box<Concealed>),
}

impl Pattern {
    /// `*` stands for any text, and `\*` for a star.
    pub fn parse(attribute: Attribute, text: &str, secret: FleetSecret) -> Result<Self, String> {
        if let Some(concealed) = Concealed::parse(text, secret) {
            return Ok(Self { attribute: attribute.id, shape: Shape::Concealed(concealed.into()) });
        }
        let shape = match attribute.form {
            Form::Ip if text.contains('*') => Shape::of(text.to_ascii_lowercase().as_bytes()),
            Form::Ip => Shape::of_address(text).ok_or_else(|| {
                format!(
                    "{} is not an address, a range such as 10.0.0.0/8 or a * pattern",
                    Quoted(text)
                )
            })?,
            Form::Path | Form::LowerPath if text.contains(['?', '#']) => {
                return Err(format!(
                    "{} cannot fit: a path has no query; read it through `attributes`",
                    Quoted(text)
                ));
            }
            Form::Path | Form::LowerPath => {
                let text = text.replace("%2A", r"\*").replace("%2a", r"\*");
                let path = attribute.form.apply(text.as_bytes(), &mut None);
                // A leading wildcard covers the leading slash.
                Shape::of(
                    path.strip_prefix(b"/").filter(|_| text.starts_with('*')).unwrap_or(&path),
                )
            }
            form => Shape::of(&form.apply(text.as_bytes(), &mut None)),
        };
        Ok(Self { attribute: attribute.id, shape })
    }

    /// The one value that fits, unless it is empty.
    pub fn exact(&self) -> Option<&[u8]> {
        let Shape::Exact(text) = &self.shape else { return None };
        Some(text.bytes()).filter(|text| !text.is_empty())
    }

    pub fn concealed(&self) -> Option<&Concealed> {
        if let Shape::Concealed(concealed) = &self.shape { Some(concealed) } else { None }
    }

    /// The text of a `*` pattern.
    pub fn glob(&self) -> Option<String> {
        matches!(self.shape, Shape::Glob { .. }).then(|| self.text())
    }

    /// Whether this is `other`, or the digest of its value.
    pub fn stands_for(&self, other: &Self) -> bool {
        match self.concealed().zip(other.exact()) {
            Some((own, value)) => own.secret.digest(value) == own.digest,
            None => self.identity() == other.identity(),
        }
    }

    pub(super) fn is_range(&self) -> bool {
        matches!(self.shape, Shape::Range(_))
    }

    pub(super) fn covers_range(&self, other: &Self) -> bool {
        match (&self.shape, &other.shape) {
            (Shape::Range(own), Shape::Range(other)) => own.contains(other),
            (own, _) => matches!(own, Shape::Any),
        }
    }

    /// A value that fits. Its wildcards are filled with what no pattern spells, so but for a range,
    /// a pattern that fits this value fits all that this one does.
    pub(super) fn sample(&self) -> Vec<u8> {
        match &self.shape {
            Shape::Range(range) => range.network().to_string().into_bytes(),
            Shape::Concealed(_) => vec![WILDCARD],
            _ => self.identity(),
        }
    }

    /// The canonical text, with `*` for a wildcard.
    pub(super) fn text(&self) -> String {
        let starred = |byte| if byte == WILDCARD { b'*' } else { byte };
        String::from_utf8_lossy(&self.identity().into_iter().map(starred).collect::<Vec<_>>())
            .into()
    }

    pub(super) fn identity(&self) -> Vec<u8> {
        match &self.shape {
            Shape::Any => vec![WILDCARD],
            Shape::Exact(text) => text.bytes().to_vec(),
            Shape::Range(range) => range.to_string().into_bytes(),
            Shape::Concealed(concealed) => concealed.digest.to_string().into_bytes(),
            Shape::Glob { first, middle, last } => {
                let parts = [&first[..]].into_iter().chain(middle.iter().map(Finder::needle));
                parts.chain([&last[..]]).collect::<Vec<_>>().join(&WILDCARD)
            }
        }
    }

    /// Things of which every fitting value has all; at least one.
    pub(super) fn anchors(&self) -> Vec<Anchor<'_>> {
        match &self.shape {
            Shape::Any => vec![Anchor::Present],
            Shape::Exact(text) => vec![Anchor::Exact(text.bytes())],
            Shape::Range(range) => vec![Anchor::Range(*range)],
            Shape::Concealed(concealed) => {
                vec![Anchor::Digest(&concealed.digest, &concealed.secret)]
            }
            Shape::Glob { first, middle, last } => {
                let prefix = (!first.is_empty()).then(|| Anchor::Prefix(first));
                let suffix = (!last.is_empty()).then(|| Anchor::Suffix(last));
                let infixes = middle.iter().map(|part| Anchor::Infix(part.needle()));
                prefix.into_iter().chain(suffix).chain(infixes).collect()
            }
        }
    }
}

impl Shape {
    #[inline(never)]
    fn fits(&self, value: &[u8], request: &Request<'_>) -> bool {
        match self {
            Self::Any => true,
            Self::Exact(text) => text.bytes() == value,
            Self::Glob { first, middle, last } => glob_fits(first, middle, last, value),
            Self::Concealed(concealed) => concealed.secret.digest(value) == concealed.digest,
            Self::Range(range) => {
                request.address(value).is_some_and(|address| range.contains(&address))
            }
        }
    }

    fn of(mut text: &[u8]) -> Self {
        let (mut parts, mut part) = (Vec::new(), Vec::new());
        while let [byte, rest @ ..] = text {
            text = rest;
            match (byte, rest) {
                (b'\\', [b'*', after @ ..]) => {
                    part.push(b'*');
                    text = after;
                }
                (b'*', _) => parts.push(std::mem::take(&mut part)),
                _ => part.push(*byte),
            }
        }
        let mut parts = parts.into_iter();
        let Some(first) = parts.next() else { return Self::Exact(Literal::new(&part)) };
        let middle: Vec<_> = parts
            .filter(|part| !part.is_empty())
            .map(|part| Finder::new(&part).into_owned())
            .collect();
        if first.is_empty() && middle.is_empty() && part.is_empty() {
            Self::Any
        } else {
            Self::Glob { first, middle, last: part }
        }
    }

    fn of_address(text: &str) -> Option<Self> {
        let mut address = None;
        let canonical = Form::Ip.apply(text.as_bytes(), &mut address);
        if address.is_some() {
            return Some(Self::Exact(Literal::new(&canonical)));
        }
        let range = text.trim().parse::<IpNet>().ok()?.trunc();
        Some(Self::Range(match (range, range.addr().to_canonical()) {
            (IpNet::V6(mapped), IpAddr::V4(start)) => {
                Ipv4Net::new(start, mapped.prefix_len() - 96).ok()?.into()
            }
            _ => range,
        }))
    }
}

fn glob_fits(first: &[u8], middle: &[Finder<'_>], last: &[u8], value: &[u8]) -> bool {
    let Some(inside_length) = value.len().checked_sub(first.len() + last.len()) else {
        return false;
    };
    let (start, rest) = value.split_at(first.len());
    let (inside, end) = rest.split_at(inside_length);
    // Comparing with an empty `Vec` hands `memcmp` a dangling pointer, which is slow on some processors.
    let after =
        |rest, part: &Finder<'_>| part.find(rest).map(|at| &rest[at + part.needle().len()..]);
    (first.is_empty() || first == start)
        && (last.is_empty() || last == end)
        && middle.iter().try_fold(inside, after).is_some()
}

impl Filter for Pattern {
    #[inline(always)]
    fn fits(&self, request: &Request<'_>) -> bool {
        let Some(value) = request.value(self.attribute) else { return false };
        match &self.shape {
            Shape::Exact(text) => text.is(value, Ends::of(value)),
            Shape::Any => true,
            shape => shape.fits(value, request),
        }
    }

    fn clauses(&self) -> Vec<Clause<'_>> {
        Clause::for_any_of(std::slice::from_ref(self))
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.shape {
            Shape::Any => f.write_str("present"),
            Shape::Exact(text) if text.bytes().is_empty() => f.write_str("empty"),
            Shape::Exact(text) => Printable(text.bytes()).fmt(f),
            Shape::Range(range) => write!(f, "in {range}"),
            Shape::Concealed(concealed) => concealed.fmt(f),
            Shape::Glob { first, middle, last } => {
                write!(f, "like {}", Printable(first))?;
                middle
                    .iter()
                    .map(Finder::needle)
                    .chain([&last[..]])
                    .try_for_each(|part| write!(f, "*{}", Printable(part)))
            }
        }
    }
}
