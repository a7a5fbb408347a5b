//! Holding a request to the role that its path needs.

use std::net::IpAddr;

use http::header::{AUTHORIZATION, HOST, ORIGIN};
use http::request::Parts;
use http::uri::Authority;
use http::{HeaderMap, StatusCode, Version};

use super::Caller;
use crate::access::{Forbidden, Grant, Role};
use crate::response::Failure;

/// The headers by which a proxy gives itself away.
const PROXY_HEADERS: [&str; 6] =
    ["Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto", "X-Real-IP", "Via"];

/// The token in the `Authorization` header.
#[inline]
pub(crate) fn bearer(headers: &HeaderMap) -> Option<&[u8]> {
    let (scheme, token) =
        headers.get(AUTHORIZATION)?.as_bytes().split_at_checked("bearer ".len())?;
    scheme.eq_ignore_ascii_case(b"bearer ").then(|| token.trim_ascii())
}

impl From<Forbidden> for Failure {
    fn from(cause: Forbidden) -> Self {
        Self::new(StatusCode::FORBIDDEN, cause)
    }
}

/// A proxy on this host makes its clients look local, which must not make them admins.
fn refuse_forwarded(Parts { headers, version, .. }: &Parts) -> Result<(), Failure> {
    let sign = match PROXY_HEADERS.into_iter().find(|&name| headers.contains_key(name)) {
        Some(header) => format!("it has {header}"),
        // A bare `proxy_pass` adds no header.
        None if *version == Version::HTTP_10 => "it is HTTP/1.0, as nginx sends".to_owned(),
        None => return Ok(()),
    };
    Err(Failure::new(
        StatusCode::FORBIDDEN,
        format_args!(
            "a proxy forwarded this request ({sign}), so it needs a token; start the \
             server with --admin-token or --tokens-file"
        ),
    ))
}

impl Caller<'_> {
    /// Lets a request through if its token, or its lack of one, has one of the roles.
    #[inline]
    pub(super) fn require(self, roles: &[Role], headers: &HeaderMap) -> Result<(), Failure> {
        self.authorize(roles, headers, || Ok(()), |_| ())
    }

    /// As [`require`](Self::require), for the status and the admin API. Gives the caller's grant.
    pub(super) fn admit(self, roles: &[Role], head: &Parts) -> Result<Grant, Failure> {
        let vet = || if roles.contains(&Role::Check) { Ok(()) } else { refuse_forwarded(head) };
        self.authorize(roles, &head.headers, vet, Grant::clone)
    }

    /// `vet` may refuse a request that has no token.
    #[inline]
    fn authorize<T>(
        self,
        roles: &[Role],
        headers: &HeaderMap,
        vet: impl FnOnce() -> Result<(), Failure>,
        read: impl FnOnce(&Grant) -> T,
    ) -> Result<T, Failure> {
        let (access, shown) = (&self.context.access, bearer(headers));
        let tokens = access.tokens();
        let identified = shown.and_then(|token| tokens.identify(token));
        let is_for_checks = roles.contains(&Role::Check);
        if !is_for_checks && !access.has_admin_tokens() && !self.is_anonymous_admin() {
            let cause = "this needs the admin token, and the server was started without \
                         --admin-token or --tokens-file";
            return Err(Failure::new(StatusCode::FORBIDDEN, cause));
        }
        if let Some(grant) = identified {
            grant.require(roles)?;
            return Ok(read(grant));
        }
        if let Some(grant) = access.anonymous(self.peer).filter(|it| it.require(roles).is_ok()) {
            self.refuse_web_pages(headers)?;
            vet()?;
            return Ok(read(grant));
        }
        let cause = match shown {
            Some(_) => "the token is wrong",
            None if is_for_checks => "this needs the token",
            None => "this needs the admin token",
        };
        Err(Failure::new(StatusCode::UNAUTHORIZED, cause))
    }

    fn is_anonymous_admin(self) -> bool {
        self.context.access.anonymous(self.peer).is_some_and(|grant| grant.has(Role::Admin))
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
