//! Who may connect, check and administer.

mod file;
mod grant;

use std::collections::HashMap;
use std::sync::Arc;

use arc_swap::{ArcSwap, Guard};
use ipnet::IpNet;
use parking_lot::Mutex;

use self::file::Kind;
pub use self::file::TokenFile;
#[cfg(fuzzing)]
pub use self::file::fuzz_tokens_file;
pub use self::grant::Token;
pub(crate) use self::grant::{Forbidden, Grant, Holder, Role};
use crate::address::Address;
use crate::error::Error;
use crate::front_end::FrontEnd;
use crate::net::Peer;
use crate::watched::Reload;

/// The tokens in force. The map's hash has a secret key, so the time of a look-up tells nothing of
/// how near a guess is.
#[derive(Default)]
pub(crate) struct Tokens(HashMap<Token, Grant>);

impl Tokens {
    fn of<'a>(all: impl Iterator<Item = &'a (Token, Grant)>) -> Result<Self, Error> {
        let mut tokens = Self::default();
        for (token, grant) in all {
            if let Some(other) = tokens.0.insert(token.clone(), grant.clone())
                && other != *grant
            {
                return Err(Error::Setting(format!(
                    "{} and {} are the same, so each holder could act as the other",
                    other.holder, grant.holder
                )));
            }
        }
        Ok(tokens)
    }

    /// What a token allows, if it is one of these.
    #[inline]
    pub(crate) fn identify(&self, shown: &[u8]) -> Option<&Grant> {
        self.0.get(shown)
    }
}

/// Where the tokens come from.
struct Sources {
    fixed: Vec<(Token, Grant)>,
    files: Vec<TokenFile>,
    /// Why the files, each valid alone, cannot be used together.
    conflict: Option<String>,
}

impl Sources {
    fn tokens(&self) -> Result<Tokens, Error> {
        Tokens::of(self.fixed.iter().chain(self.files.iter().flat_map(|file| &file.tokens)))
    }
}

/// The tokens and the allow-list.
pub(crate) struct Access {
    tokens: ArcSwap<Tokens>,
    sources: Mutex<Sources>,
    allow: Vec<IpNet>,
    /// What a peer without a token may do, on another host and on this one. The flags decide it, so
    /// that no edit of a file can open the server.
    anonymous: [Option<Grant>; 2],
    has_admin_tokens: bool,
}

impl Access {
    pub(crate) fn new(
        token: Option<Token>,
        admin_token: Option<Token>,
        files: Vec<TokenFile>,
        allow: Vec<IpNet>,
    ) -> Result<Self, Error> {
        let fixed = [(token, Kind::Checks), (admin_token, Kind::Admin)];
        let fixed: Vec<_> = fixed.into_iter().filter_map(|(it, kind)| Some((it?, kind))).collect();
        let kinds = fixed.iter().map(|&(_, kind)| kind).chain(files.iter().map(|file| file.kind));
        let guards_checks = kinds.clone().any(|kind| kind != Kind::Admin);
        let has_admin_tokens = kinds.clone().any(|kind| kind != Kind::Checks);
        let anonymous = [false, true].map(|is_local| {
            let role = if is_local && !has_admin_tokens { Role::Admin } else { Role::Check };
            (!guards_checks).then(|| Grant::new(Holder::Anonymous, vec![role], None))
        });
        let fixed = fixed.into_iter().map(|(token, kind)| (token, kind.grant())).collect();
        let sources = Sources { fixed, files, conflict: None };
        let tokens = ArcSwap::from_pointee(sources.tokens()?);
        Ok(Self { tokens, sources: Mutex::new(sources), allow, anonymous, has_admin_tokens })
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
            FrontEnd::Http | FrontEnd::Resp | FrontEnd::Grpc => self.anonymous[0].is_none(),
        };
        by_token || address.is_local() || !self.allow.is_empty()
    }

    /// Whether the peer may connect at all.
    pub(crate) fn admits(&self, peer: Peer) -> bool {
        self.allow.is_empty()
            || peer.ip.is_none_or(|ip| self.allow.iter().any(|range| range.contains(&ip)))
    }

    #[inline]
    pub(crate) fn tokens(&self) -> Guard<Arc<Tokens>> {
        self.tokens.load()
    }

    /// What a peer that shows no token may do.
    #[inline]
    pub(crate) fn anonymous(&self, peer: Peer) -> Option<&Grant> {
        self.anonymous[usize::from(peer.is_local)].as_ref()
    }

    /// What a peer that may have shown a token may do. A wrong token counts as none.
    #[inline]
    pub(crate) fn grant<'a>(
        &'a self,
        tokens: &'a Tokens,
        peer: Peer,
        shown: Option<&[u8]>,
    ) -> Option<&'a Grant> {
        shown.and_then(|shown| tokens.identify(shown)).or_else(|| self.anonymous(peer))
    }

    /// Whether a peer that may have shown a token may make checks.
    #[inline]
    pub(crate) fn allows_checks(&self, peer: Peer, shown: Option<&[u8]>) -> bool {
        self.anonymous(peer).is_some()
            || self.grant(&self.tokens(), peer, shown).is_some_and(|grant| grant.has(Role::Check))
    }

    /// Whether any token could allow more than checks.
    pub(crate) fn has_admin_tokens(&self) -> bool {
        self.has_admin_tokens
    }

    /// Reads the files again, and returns what is wrong with them. A faulty file keeps its last
    /// good tokens. It blocks.
    pub(crate) fn reload(&self, when: Reload) -> Vec<String> {
        let mut sources = self.sources.lock();
        let changed = sources.files.iter_mut().map(|file| file.refresh(when));
        if changed.filter(|&has_changed| has_changed).count() > 0 {
            let taken = sources.tokens().map(|tokens| {
                tracing::info!(tokens = tokens.0.len(), "read the token files again");
                self.tokens.store(Arc::new(tokens));
            });
            sources.conflict = taken.err().map(|cause| cause.to_string());
        }
        let faults = sources.files.iter().filter_map(|file| file.fault.clone());
        faults.chain(sources.conflict.clone()).collect()
    }
}
