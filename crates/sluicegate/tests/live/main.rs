//! Rules, the switch and single keys, changed while limiters run.

#[cfg(feature = "config-centres")]
mod centres;
mod file;
#[cfg(all(feature = "redis", feature = "remote"))]
mod fleet;
#[cfg(all(feature = "redis", feature = "remote"))]
mod keys;
mod operator;
mod sets;
#[cfg(all(feature = "redis", feature = "remote"))]
mod stores;
#[cfg(all(feature = "redis", feature = "remote"))]
mod switch;
#[cfg(all(feature = "redis", feature = "remote"))]
mod tables;
#[cfg(all(feature = "redis", feature = "remote"))]
mod upgrade;
#[cfg(all(feature = "redis", feature = "remote"))]
mod visitors;

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use sluicegate::Limiter;
use sluicegate::live::KeyRef;

/// A rules file of one rule, `r`, that allows each user `limit` an hour.
fn hourly(limit: u64) -> String {
    format!("rules:\n  - name: r\n    per: [user]\n    limit: {limit}/h\n")
}

fn user(name: &str) -> KeyRef {
    KeyRef::new("r", [("user", name)])
}

/// The limit of the first rule in force.
fn limit(limiter: &Limiter) -> Option<u64> {
    limiter.rules().list().first()?.quota.limit()
}

/// How many of 20 requests by one user pass.
fn passed(limiter: &Limiter, name: &str) -> usize {
    (0..20).filter(|_| limiter.check(&[("user", name)]).is_allowed()).count()
}

/// Whether any file in a directory holds this text.
fn is_in_files(directory: &Path, text: &str) -> bool {
    let holds = |bytes: Vec<u8>| bytes.windows(text.len()).any(|part| part == text.as_bytes());
    fs::read_dir(directory).unwrap().filter_map(|it| fs::read(it.unwrap().path()).ok()).any(holds)
}

/// Polls until `holds`, with room for a loaded machine.
#[track_caller]
fn eventually(mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(25);
    while !holds() {
        assert!(Instant::now() < deadline, "it never came true");
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[track_caller]
fn await_limit(limiter: &Limiter, expected: u64) {
    eventually(|| limiter.live().status().error.is_none() && limit(limiter) == Some(expected));
}

#[track_caller]
fn await_error(limiter: &Limiter, cause: &str) {
    eventually(|| limiter.live().status().error.is_some_and(|error| error.contains(cause)));
}
