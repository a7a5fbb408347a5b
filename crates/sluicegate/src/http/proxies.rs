//! Finding the client behind proxies.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::str::FromStr;

use ipnet::IpNet;
use sluicegate_core::rules::canonical_address;

use super::Headers;

/// The peers whose `X-Forwarded-For` is believed. The default is loopback.
///
/// It parses from addresses and CIDR ranges with commas between them; empty text trusts nobody.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TrustedProxies(Vec<RangeInclusive<(bool, u128)>>);

/// Whether an address is of IPv6, and its number.
#[inline(always)]
fn number(address: IpAddr) -> (bool, u128) {
    match address {
        IpAddr::V4(address) => (false, address.to_bits().into()),
        IpAddr::V6(address) => (true, address.to_bits()),
    }
}

/// Text that is neither an address nor a CIDR range.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not an address or a range such as 10.0.0.0/8")]
pub struct NotARange(String);

impl TrustedProxies {
    /// Whether `address` is a trusted proxy.
    #[inline]
    pub fn contains(&self, address: IpAddr) -> bool {
        let address = number(address.to_canonical());
        self.0.iter().any(|range| range.contains(&address))
    }

    /// The address of the client whose request came from `peer`.
    ///
    /// Each proxy appends its own peer to `X-Forwarded-For`, so the list is read from the right for
    /// as long as its writer is trusted. What the client wrote there is never reached.
    #[inline]
    pub fn client<H: Headers + ?Sized>(&self, peer: IpAddr, headers: &H) -> IpAddr {
        let peer = peer.to_canonical();
        if self.contains(peer) { self.behind(headers).unwrap_or(peer) } else { peer }
    }

    fn behind<H: Headers + ?Sized>(&self, headers: &H) -> Option<IpAddr> {
        let hops = headers
            .values("x-forwarded-for")
            .rev()
            .flat_map(|line| line.rsplit(|&byte| byte == b','))
            .map_while(|hop| canonical_address(hop.trim_ascii()));
        let mut client = None;
        for hop in hops {
            client = Some(hop);
            if !self.contains(hop) {
                break;
            }
        }
        client
    }
}

impl Default for TrustedProxies {
    fn default() -> Self {
        "127.0.0.0/8, ::1".parse().expect("these are ranges")
    }
}

impl FromIterator<IpNet> for TrustedProxies {
    fn from_iter<I: IntoIterator<Item = IpNet>>(ranges: I) -> Self {
        Self(
            ranges
                .into_iter()
                .map(unmapped)
                .map(|it| number(it.network())..=number(it.broadcast()))
                .collect(),
        )
    }
}

impl FromStr for TrustedProxies {
    type Err = NotARange;

    fn from_str(list: &str) -> Result<Self, NotARange> {
        list.split(',').filter(|text| !text.trim().is_empty()).map(parse_range).collect()
    }
}

/// An address or a CIDR range. An IPv4-mapped one is read as IPv4.
pub fn parse_range(text: &str) -> Result<IpNet, NotARange> {
    let text = text.trim();
    let range = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    range.map(unmapped).map_err(|_| NotARange(text.to_owned()))
}

/// Addresses are compared in canonical form, so an IPv4-mapped range must be too.
fn unmapped(range: IpNet) -> IpNet {
    match (range, range.network().to_canonical()) {
        (IpNet::V6(_), network @ IpAddr::V4(_)) => {
            IpNet::new_assert(network, range.prefix_len() - 96)
        }
        _ => range,
    }
}
