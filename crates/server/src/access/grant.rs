//! Tokens, and what each of them allows.

use std::borrow::Borrow;
use std::fmt;
use std::str::FromStr;

use crate::error::Error;

/// A secret that callers show. It is never printed.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Token(Box<[u8]>);

impl Token {
    /// Leaves room for it in what a RESP client may send before it has authenticated.
    const BYTES_MAX: usize = 4096;
}

impl Borrow<[u8]> for Token {
    fn borrow(&self) -> &[u8] {
        &self.0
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

/// One kind of thing that a token may be allowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// Making checks, ending tickets and settling.
    Check,
    /// Reading rules, keys, usage and status.
    Read,
    /// Reading and changing rules.
    Rules,
    /// Reading and changing keys and tables.
    Keys,
    /// All of the others, and the emergency switch.
    Admin,
}

impl Role {
    pub(crate) const ALL: [Self; 5] =
        [Self::Check, Self::Read, Self::Rules, Self::Keys, Self::Admin];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Check => "check",
            Self::Read => "read",
            Self::Rules => "rules",
            Self::Keys => "keys",
            Self::Admin => "admin",
        }
    }
}

/// Where a [`Grant`] comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Holder {
    /// A peer that shows no token.
    Anonymous,
    /// `--token`, or a line of its file.
    CheckToken,
    /// `--admin-token`, or a line of its file.
    AdminToken,
    /// An entry of `--tokens-file`.
    Named(String),
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Anonymous => f.write_str("a caller without a token"),
            Self::CheckToken => f.write_str("--token"),
            Self::AdminToken => f.write_str("--admin-token"),
            Self::Named(name) => write!(f, "token {name:?}"),
        }
    }
}

/// What a caller may do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Grant {
    pub(crate) holder: Holder,
    roles: Vec<Role>,
    /// The only rule sets whose rules and keys it may change; `None` for all.
    sets: Option<Vec<String>>,
}

/// Why a caller that is known may not do something.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Forbidden {
    #[error("this needs the admin token")]
    NoAdminToken,
    #[error("this needs the admin token, not the one for checks")]
    NotAdminToken,
    #[error("{0} lacks the role {name}", name = .1.name())]
    Role(Holder, Role),
    #[error("{0} is not for the rule set {1:?}")]
    Set(Holder, String),
}

impl Grant {
    pub(super) fn new(holder: Holder, roles: Vec<Role>, sets: Option<Vec<String>>) -> Self {
        Self { holder, roles, sets }
    }

    #[inline]
    pub(crate) fn has(&self, role: Role) -> bool {
        self.roles.iter().any(|&held| held == role || held == Role::Admin)
    }

    /// Requires one of `roles`. The error names the first.
    #[inline]
    pub(crate) fn require(&self, roles: &[Role]) -> Result<(), Forbidden> {
        match &self.holder {
            _ if roles.iter().any(|&role| self.has(role)) => Ok(()),
            Holder::Anonymous => Err(Forbidden::NoAdminToken),
            Holder::CheckToken => Err(Forbidden::NotAdminToken),
            holder => Err(Forbidden::Role(holder.clone(), roles[0])),
        }
    }

    /// Whether it is only for some rule sets.
    pub(crate) fn is_confined(&self) -> bool {
        self.sets.is_some()
    }

    /// The name, roles and sets, as `GET /v1/whoami` shows them.
    pub(crate) fn describe(&self) -> serde_json::Value {
        let name = match &self.holder {
            Holder::Named(name) => Some(name),
            _ => None,
        };
        let roles = Role::ALL.into_iter().filter(|&role| self.has(role)).map(Role::name);
        serde_json::json!({ "name": name, "roles": roles.collect::<Vec<_>>(), "sets": self.sets })
    }

    pub(crate) fn require_set(&self, set: &str) -> Result<(), Forbidden> {
        match &self.sets {
            Some(sets) if !sets.iter().any(|own| own == set) => {
                Err(Forbidden::Set(self.holder.clone(), set.into()))
            }
            _ => Ok(()),
        }
    }
}
