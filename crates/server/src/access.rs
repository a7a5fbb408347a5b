//! Who may connect, check and administer.

use std::fmt;
use std::str::FromStr;

use ipnet::IpNet;
use subtle::ConstantTimeEq;

use crate::address::Address;
use crate::error::Error;
use crate::front_end::FrontEnd;
use crate::net::Peer;

/// A secret that callers show. It is never printed.
#[derive(Clone)]
pub struct Token(Box<[u8]>);

impl Token {
    /// Leaves room for it in what a RESP client may send before it has authenticated.
    const BYTES_MAX: usize = 4096;

    /// Takes as long wherever the two differ, so that timing gives away nothing but the length.
    fn is(&self, shown: &[u8]) -> bool {
        self.0.ct_eq(shown).into()
    }
}

impl FromStr for Token {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let fits = (1..=Self::BYTES_MAX).contains(&text.len());
        if fits && text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Ok(Self(text.as_bytes().into()));
        }
        Err(Error::Setting(format!(
            "a token is 1 to {} printable ASCII characters, without spaces",
            Self::BYTES_MAX
        )))
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token")
    }
}

/// What a caller may do. Each role includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    /// Probes only.
    Stranger,
    /// Checks.
    Caller,
    /// Reading and changing rules and keys.
    Admin,
}

/// The tokens and the allow-list.
pub(crate) struct Access {
    token: Option<Token>,
    admin_token: Option<Token>,
    allow: Vec<IpNet>,
}

impl Access {
    pub(crate) fn new(
        token: Option<Token>,
        admin_token: Option<Token>,
        allow: Vec<IpNet>,
    ) -> Result<Self, Error> {
        let access = Self { token, admin_token, allow };
        if let (Some(token), Some(admin_token)) = (&access.token, &access.admin_token)
            && token.is(&admin_token.0)
        {
            let cause =
                "--token and --admin-token are the same, so every caller could change the rules";
            return Err(Error::Setting(cause.into()));
        }
        Ok(access)
    }

    /// Refuses listeners that other hosts could reach and nothing protects.
    pub(crate) fn require_protection(
        &self,
        listeners: &[(FrontEnd, Address)],
    ) -> Result<(), Error> {
        let exposed = |(front_end, address): &&_| !self.protects(*front_end, address);
        match listeners.iter().find(exposed).cloned() {
            Some((front_end, address)) => Err(Error::Unprotected { front_end, address }),
            None => Ok(()),
        }
    }

    fn protects(&self, front_end: FrontEnd, address: &Address) -> bool {
        let by_token = match front_end {
            FrontEnd::Status => true,
            FrontEnd::Sentinel => false,
            FrontEnd::Http | FrontEnd::Resp | FrontEnd::Grpc => self.token.is_some(),
        };
        by_token || address.is_local() || !self.allow.is_empty()
    }

    /// Whether the peer may connect at all.
    pub(crate) fn admits(&self, peer: Peer) -> bool {
        self.allow.is_empty()
            || peer.ip.is_none_or(|ip| self.allow.iter().any(|range| range.contains(&ip)))
    }

    /// The role of a peer that shows no token.
    pub(crate) fn anonymous(&self, peer: Peer) -> Role {
        match (&self.token, &self.admin_token) {
            (Some(_), _) => Role::Stranger,
            (None, None) if peer.is_local => Role::Admin,
            (None, _) => Role::Caller,
        }
    }

    /// The role that a token gives, if it is one of this server's.
    pub(crate) fn identify(&self, shown: &[u8]) -> Option<Role> {
        let is = |token: &Option<Token>| token.as_ref().is_some_and(|token| token.is(shown));
        match (is(&self.admin_token), is(&self.token)) {
            (true, _) => Some(Role::Admin),
            (false, true) => Some(Role::Caller),
            (false, false) => None,
        }
    }

    /// The role of a peer that may have shown a token. A wrong one counts as none.
    pub(crate) fn role(&self, peer: Peer, shown: Option<&[u8]>) -> Role {
        shown.and_then(|shown| self.identify(shown)).unwrap_or_else(|| self.anonymous(peer))
    }

    /// Whether a peer that may have shown a token may make checks.
    pub(crate) fn allows_checks(&self, peer: Peer, shown: Option<&[u8]>) -> bool {
        self.role(peer, shown) >= Role::Caller
    }

    /// Whether some token gives [`Role::Admin`].
    pub(crate) fn has_admin_token(&self) -> bool {
        self.admin_token.is_some()
    }
}
