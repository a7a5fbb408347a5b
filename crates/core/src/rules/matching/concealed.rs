//! A whole value in a condition, named by its digest.

use std::fmt;

use crate::rules::canonical::Form;
use crate::rules::show::{HASH_DIGITS, HASH_MARK, tail};
use crate::{Digest, FleetSecret};

const DIGEST_DIGITS: usize = 32;
const TAG_DIGITS: usize = 4;

/// Written `hash:DIGEST-TAG[:TAIL]`.
///
/// Only the value fits it. Were the text itself to fit, whoever read the rules could pass for the key.
#[derive(Clone, Debug)]
pub(in crate::rules) struct Concealed {
    pub(super) digest: Digest,
    /// What requests' values are digested with.
    pub(super) secret: FleetSecret,
    tag: String,
    /// With its colon, or empty.
    tail: String,
}

impl Concealed {
    /// How a canonical value is written. It needs no quotes in YAML, and no escapes.
    pub fn spell(value: &[u8], secret: &FleetSecret) -> String {
        let text = String::from_utf8_lossy(value);
        let tag = tag(secret, text.chars().any(|c| c.to_lowercase().ne([c])));
        let tail = tail(&text).filter(|tail| tail.bytes().all(|byte| byte.is_ascii_alphanumeric()));
        let tail = tail.map(|tail| format!(":{tail}")).unwrap_or_default();
        format!("{HASH_MARK}{}-{tag}{tail}", secret.digest(value))
    }

    pub(super) fn parse(text: &str, secret: FleetSecret) -> Option<Self> {
        let (digest, rest) = text.strip_prefix(HASH_MARK)?.split_at_checked(DIGEST_DIGITS)?;
        let (tag, tail) = rest.strip_prefix('-')?.split_at_checked(TAG_DIGITS)?;
        let digest = digest.parse().ok().filter(|_| tail.is_empty() || tail.starts_with(':'))?;
        Some(Self { digest, secret, tag: tag.to_owned(), tail: tail.to_owned() })
    }

    /// Whether it was made under this secret, of a value that an attribute of this form can have.
    pub fn can_fit(&self, form: Form) -> bool {
        self.tag == tag(&self.secret, false)
            || !matches!(form, Form::LowerText | Form::LowerPath)
                && self.tag == tag(&self.secret, true)
    }
}

fn tag(secret: &FleetSecret, has_capitals: bool) -> String {
    let subject: &[u8] = if has_capitals { b"\xFFcapitals" } else { b"\xFFno capitals" };
    secret.digest(subject).to_string()[..TAG_DIGITS].to_owned()
}

/// The start and the end of its text.
impl fmt::Display for Concealed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = &self.digest.to_string()[..HASH_DIGITS];
        write!(f, "{HASH_MARK}{digits}{}", crate::text::Printable(self.tail.as_bytes()))
    }
}
