//! Holding a request to the role that its path needs.

use std::net::IpAddr;

use http::header::{AUTHORIZATION, HOST, ORIGIN};
use http::uri::Authority;
use http::{HeaderMap, StatusCode};

use super::Caller;
use crate::access::Role;
use crate::response::Failure;

/// The token in the `Authorization` header.
#[inline]
pub(crate) fn bearer(headers: &HeaderMap) -> Option<&[u8]> {
    let (scheme, token) =
        headers.get(AUTHORIZATION)?.as_bytes().split_at_checked("bearer ".len())?;
    scheme.eq_ignore_ascii_case(b"bearer ").then(|| token.trim_ascii())
}

impl Caller<'_> {
    /// Lets a request through if its token, or its lack of one, gives the role.
    #[inline]
    pub(super) fn require(self, needed: Role, headers: &HeaderMap) -> Result<(), Failure> {
        let (access, shown) = (&self.context.access, bearer(headers));
        let identified = shown.and_then(|token| access.identify(token));
        if identified >= Some(needed) {
            return Ok(());
        }
        if access.anonymous(self.peer) >= needed {
            return self.refuse_web_pages(headers);
        }
        let (status, cause) = match (needed, identified) {
            (Role::Admin, _) if !access.has_admin_token() => (
                StatusCode::FORBIDDEN,
                "this needs the admin token, and the server was started without --admin-token",
            ),
            (_, Some(_)) => {
                (StatusCode::FORBIDDEN, "this needs the admin token, not the one for checks")
            }
            (_, None) if shown.is_some() => (StatusCode::UNAUTHORIZED, "the token is wrong"),
            (Role::Admin, None) => (StatusCode::UNAUTHORIZED, "this needs the admin token"),
            (_, None) => (StatusCode::UNAUTHORIZED, "this needs the token"),
        };
        Err(Failure::new(status, cause))
    }

    /// A browser lends its place in the network to any page that it shows. A page of another site
    /// gives itself away by `Origin`, and one whose name was pointed at loopback by `Host`.
    #[inline]
    pub(super) fn refuse_web_pages(self, headers: &HeaderMap) -> Result<(), Failure> {
        let host = headers.get(HOST).map(|host| host.as_bytes());
        let is_on_loopback = self.peer.is_local && self.peer.ip.is_some();
        if is_on_loopback && !host.is_none_or(cannot_be_rebound) {
            let cause = "without a token, Host must be localhost or an IP address";
            return Err(Failure::new(StatusCode::FORBIDDEN, cause));
        }
        match headers.get(ORIGIN) {
            Some(origin) if !host.is_some_and(|host| is_same_origin(origin.as_bytes(), host)) => {
                let cause = "without a token, requests from pages of another Origin are refused";
                Err(Failure::new(StatusCode::FORBIDDEN, cause))
            }
            _ => Ok(()),
        }
    }
}

/// Whether no DNS server has a say in where this host is.
#[inline]
fn cannot_be_rebound(host: &[u8]) -> bool {
    if host.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'.' | b':')) {
        return true;
    }
    Authority::try_from(host).is_ok_and(|authority| {
        let name = authority.host();
        name.eq_ignore_ascii_case("localhost")
            || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    })
}

fn is_same_origin(origin: &[u8], host: &[u8]) -> bool {
    let site = origin.strip_prefix(b"http://").or_else(|| origin.strip_prefix(b"https://"));
    site.is_some_and(|site| site.eq_ignore_ascii_case(host))
}
