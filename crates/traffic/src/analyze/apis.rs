//! What is called: the `api` attribute, or else the path with its ids starred.

use serde::Serialize;
use sluicegate::Rules;
use sluicegate_core::rules::canonical;

use super::pace::{Percentiles, Profile};
use crate::keys::{Keys, Weighed};

/// Far more than any service has; the rest are scanners' guesses.
const APIS_MAX: usize = 10_000;
const NAME_BYTES_MAX: usize = 512;
const SHOWN_APIS: usize = 20;

/// One API's traffic.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Api {
    /// The value of `api`, or a path such as `/orders/*`, with control characters escaped.
    pub name: String,
    /// Which of the two it is: `api` or `path`.
    pub attribute: &'static str,
    /// How many requests it had.
    pub requests: u64,
    /// Its requests a second, over the seconds that had any.
    pub per_second: Percentiles,
    /// Its requests a minute, over the minutes that had any.
    pub per_minute: Percentiles,
}

/// The traffic of everything, or of one API.
#[derive(Default)]
pub(super) struct Volume {
    pub requests: u64,
    pub seconds: Profile,
    pub minutes: Profile,
}

impl Volume {
    #[inline]
    pub fn add(&mut self, second: u64, requests: u64) {
        self.requests += requests;
        self.seconds.add(second, requests);
        self.minutes.add(second / 60, requests);
    }
}

impl Weighed for Volume {
    fn weight(&self) -> u64 {
        self.requests
    }
}

pub(super) struct Apis {
    /// Each name follows a byte that says whether it is a path.
    volumes: Keys<Volume>,
    name: Vec<u8>,
}

impl Apis {
    pub fn new() -> Self {
        Self { volumes: Keys::with_room_for(APIS_MAX), name: Vec::new() }
    }

    #[inline]
    pub fn add(&mut self, api: Option<&[u8]>, path: Option<&[u8]>, second: u64, requests: u64) {
        self.name.clear();
        self.name.push(api.is_none().into());
        match (api, path) {
            (Some(api), _) => self.name.extend_from_slice(api),
            (None, Some(path)) => star_ids(&canonical(b"path", path), &mut self.name),
            (None, None) => return,
        }
        self.name.truncate(NAME_BYTES_MAX);
        self.volumes.entry(&self.name, drop).add(second, requests);
    }

    /// How many there were, and the busiest.
    pub fn finish(self, rules: &Rules) -> (u64, Vec<Api>) {
        let distinct = self.volumes.distinct();
        let api = |(name, volume): (Box<[u8]>, Volume)| {
            let attribute = if name[0] == 0 { "api" } else { "path" };
            Api {
                name: rules.show_value(attribute, &name[1..]),
                attribute,
                requests: volume.requests,
                per_second: volume.seconds.finish(),
                per_minute: volume.minutes.finish(),
            }
        };
        let busiest = self.volumes.into_ranking().into_iter().take(SHOWN_APIS).map(api);
        (distinct, busiest.collect())
    }
}

fn star_ids(path: &[u8], starred: &mut Vec<u8>) {
    for piece in path.split_inclusive(|&byte| byte == b'/') {
        let segment = piece.strip_suffix(b"/").unwrap_or(piece);
        let stem = match memchr::memrchr(b'.', segment) {
            Some(dot)
                if segment[dot + 1..].iter().all(u8::is_ascii_alphabetic)
                    && !segment.contains(&b'@') =>
            {
                &segment[..dot]
            }
            _ => segment,
        };
        starred.extend_from_slice(if is_id(stem) { b"*" } else { stem });
        starred.extend_from_slice(&piece[stem.len()..]);
    }
}

/// Numbers, hashes, UUIDs, addresses and codes such as `ord_8f3K2`, but not `v2`, `oauth2` or `report-2024`.
fn is_id(segment: &[u8]) -> bool {
    let count = |test: fn(&u8) -> bool| segment.iter().filter(|byte| test(byte)).count();
    let (length, digits) = (segment.len(), count(u8::is_ascii_digit));
    if digits == 0 {
        return segment.contains(&b'@');
    }
    let is_version =
        matches!(segment, [b'v' | b'V', rest @ ..] if rest.len() <= 3 && rest[0].is_ascii_digit());
    let is_hex = length >= 8 && count(|byte| byte.is_ascii_hexdigit() || *byte == b'-') == length;
    let runs_of_digits =
        segment.split(|byte| !byte.is_ascii_digit()).filter(|run| !run.is_empty()).count();
    let is_token = runs_of_digits >= 2
        && count(|byte| byte.is_ascii_alphanumeric() || *byte == b'_') == length;
    let ends_in_number =
        segment.rsplit(|byte| matches!(byte, b'-' | b'_')).next().is_some_and(|last| {
            last.iter().all(u8::is_ascii_digit) && !last.is_empty() && length - last.len() <= 6
        });
    let is_mostly_digits = digits >= 2 && 2 * digits >= length;
    !is_version
        && (ends_in_number || is_mostly_digits || is_hex || is_token || segment.contains(&b'@'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_starred_and_words_are_kept() {
        let starred = |path: &str| {
            let mut starred = Vec::new();
            star_ids(path.as_bytes(), &mut starred);
            String::from_utf8(starred).unwrap()
        };
        let ids = [
            "7",
            "ord-12",
            "ord_8f3K2",
            "A1042",
            "9f86d081",
            "ann@example.com",
            "6f9619ff-8b86-d011-b42d-cfcf",
        ];
        for id in ids {
            assert_eq!(starred(&format!("/v1/orders/{id}/items")), "/v1/orders/*/items");
        }
        assert_eq!(starred("/orders/42.json"), "/orders/*.json");
        for path in [
            "/",
            "/v10/oauth2/s3",
            "/blog/report-2024",
            "/html5.js",
            "/style2.css",
            "/.env",
            "/v2.1/pay",
        ] {
            assert_eq!(starred(path), path);
        }
    }
}
