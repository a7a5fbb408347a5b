//! Finds, among many anchors on one attribute, those that a value has.

use std::net::IpAddr;

use foldhash::HashMap;
use ipnet::IpNet;
use smallvec::SmallVec;

use super::Request;
use super::literal::Literals;
use super::substrings::{Affixes, Infixes};
use crate::{Digest, FleetSecret};

pub(super) type Ids = SmallVec<[u32; 32]>;

/// Something about a value that can be looked up. No text but an exact one is empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Anchor<'a> {
    Present,
    Exact(&'a [u8]),
    Prefix(&'a [u8]),
    Suffix(&'a [u8]),
    Infix(&'a [u8]),
    Range(IpNet),
    Digest(&'a Digest, &'a FleetSecret),
}

/// Maps anchors to numbers.
#[derive(Clone, Debug, Default)]
pub(super) struct Lookup {
    /// Found for every value.
    present: Option<u32>,
    exact: Literals,
    patterns: Option<Box<Patterns>>,
}

#[derive(Clone, Debug, Default)]
struct Patterns {
    prefixes: Affixes<true>,
    suffixes: Affixes<false>,
    infixes: Infixes,
    /// For IPv4 and for IPv6: each netmask in use, and the networks that have it.
    ranges: [Vec<(u128, HashMap<u128, u32>)>; 2],
    /// All digests in one file have the same secret.
    digests: Option<(FleetSecret, HashMap<Digest, u32>)>,
}

impl Lookup {
    pub fn new<'a>(anchors: impl IntoIterator<Item = (Anchor<'a>, u32)>) -> Self {
        let (mut lookup, mut infixes) = (Self::default(), Vec::new());
        for (anchor, id) in anchors {
            match anchor {
                Anchor::Present => lookup.present = Some(id),
                Anchor::Exact(text) => lookup.exact.insert(text, id),
                Anchor::Prefix(text) => lookup.patterns().prefixes.add(text, id),
                Anchor::Suffix(text) => lookup.patterns().suffixes.add(text, id),
                Anchor::Infix(text) => infixes.push((text, id)),
                Anchor::Range(range) => lookup.patterns().add_range(range, id),
                Anchor::Digest(digest, secret) => {
                    let digests = &mut lookup.patterns().digests;
                    digests
                        .get_or_insert_with(|| (*secret, HashMap::default()))
                        .1
                        .insert(*digest, id);
                }
            }
        }
        if !infixes.is_empty() {
            lookup.patterns().infixes = Infixes::new(&infixes);
        }
        lookup
    }

    fn patterns(&mut self) -> &mut Patterns {
        self.patterns.get_or_insert_default()
    }

    /// Visits the numbers of the anchors that a value of `request` has, in any order and perhaps
    /// more than once.
    #[inline(always)]
    pub fn find(&self, value: &[u8], request: &Request<'_>, mut visit: impl FnMut(u32)) {
        if let Some(id) = self.present {
            visit(id);
        }
        if let Some(id) = self.exact.get(value) {
            visit(id);
        }
        if let Some(patterns) = &self.patterns {
            patterns.find(value, request, &mut visit);
        }
    }
}

impl Patterns {
    fn add_range(&mut self, range: IpNet, id: u32) {
        let ((family, network), (_, mask)) = (bits(range.network()), bits(range.netmask()));
        let masks = &mut self.ranges[family];
        match masks.iter_mut().find(|(known, _)| *known == mask) {
            Some((_, networks)) => drop(networks.insert(network, id)),
            None => masks.push((mask, HashMap::from_iter([(network, id)]))),
        }
    }

    #[inline(never)]
    fn find(&self, value: &[u8], request: &Request<'_>, visit: &mut dyn FnMut(u32)) {
        self.prefixes.find(value, visit);
        self.suffixes.find(value, visit);
        self.infixes.find(value, visit);
        if let Some((secret, digests)) = &self.digests {
            digests.get(&secret.digest(value)).into_iter().for_each(|&id| visit(id));
        }
        if self.ranges.iter().any(|masks| !masks.is_empty())
            && let Some((family, address)) = request.address(value).map(bits)
        {
            for (mask, networks) in &self.ranges[family] {
                networks.get(&(address & mask)).into_iter().for_each(|&id| visit(id));
            }
        }
    }
}

/// An address's family, 0 or 1, and its number.
#[inline]
fn bits(address: IpAddr) -> (usize, u128) {
    match address {
        IpAddr::V4(address) => (0, address.to_bits().into()),
        IpAddr::V6(address) => (1, address.to_bits()),
    }
}
