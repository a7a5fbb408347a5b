//! A limiter's settings, given by name as text, so that every language has the same ones.

use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use sluicegate::http::TrustedProxies;
use sluicegate::live::RuleSource;
use sluicegate::store::StoreOptions;
use sluicegate::{ManualClock, Rules};

use crate::{Error, ErrorKind};

/// What a [`Limiter`](crate::Limiter) is made from.
#[derive(Clone, Default)]
pub struct Options {
    source: Option<RuleSource>,
    rules_text: Option<String>,
    rules_secret: Option<String>,
    fleet_secret: Option<String>,
    id_lifetime: Option<Duration>,
    shares_rules: bool,
    store: StoreOptions,
    max_keys: Option<usize>,
    pub(crate) data_dir: Option<PathBuf>,
    pub(crate) trusted_proxies: TrustedProxies,
    clock: Option<ManualClock>,
}

type Setter = fn(&mut Options, &str) -> Result<(), String>;

const SETTERS: &[(&str, Setter)] = &[
    ("rules", |it, text| parse(text).map(|source| it.source = Some(source))),
    ("rules_file", |it, text| put(&mut it.source, Some(RuleSource::file(text)))),
    ("rules_text", |it, text| put(&mut it.rules_text, Some(text.into()))),
    ("rules_secret", |it, text| put(&mut it.rules_secret, Some(text.into()))),
    ("share_rules", |it, text| put(&mut it.shares_rules, flag(text)?)),
    ("store", |it, text| put(&mut it.store.url, text.trim().into())),
    ("store_timeout", |it, text| put(&mut it.store.timeout, duration(text)?)),
    ("store_retries", |it, text| put(&mut it.store.retries, number(text)?)),
    ("store_token", |it, text| put(&mut it.store.token, Some(text.into()))),
    ("store_ca_file", |it, text| put(&mut it.store.ca_file, Some(text.into()))),
    ("key_prefix", |it, text| put(&mut it.store.key_prefix, text.into())),
    ("leases", |it, text| put(&mut it.store.leases, flag(text)?)),
    ("fleet_size", |it, text| put(&mut it.store.fleet_size, number(text)?)),
    ("fleet_secret", |it, text| put(&mut it.fleet_secret, Some(text.into()))),
    ("id_lifetime", |it, text| put(&mut it.id_lifetime, Some(duration(text)?))),
    ("max_keys", |it, text| put(&mut it.max_keys, Some(number(text)?))),
    ("data_dir", |it, text| put(&mut it.data_dir, Some(text.into()))),
    ("trusted_proxies", |it, text| put(&mut it.trusted_proxies, parse(text)?)),
];

impl Options {
    /// Sets one option. `store_timeout`, `storeTimeout` and `store-timeout` are the same name.
    ///
    /// | Name | Value |
    /// |---|---|
    /// | `rules` | a file, or a Nacos or Apollo address, which is followed |
    /// | `rules_file` | a file, whatever its name looks like |
    /// | `rules_text` | the rules themselves; beside `rules`, they stand in until it has given some |
    /// | `rules_secret` | Nacos's password or Apollo's access key |
    /// | `share_rules`, `leases` | `true` or `false` |
    /// | `store`, `store_token`, `store_ca_file`, `key_prefix` | as in [`StoreOptions`] |
    /// | `store_timeout`, `id_lifetime` | a duration, such as `50ms` or `PT0.05S` |
    /// | `store_retries`, `fleet_size`, `max_keys` | a whole number |
    /// | `fleet_secret` | the key with which every node hashes secret attributes |
    /// | `data_dir` | a directory |
    /// | `trusted_proxies` | addresses and ranges, with commas between them |
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), Error> {
        let letters = |name: &str| name.replace(['_', '-'], "").to_ascii_lowercase();
        let Some((_, set)) = SETTERS.iter().find(|(known, _)| letters(known) == letters(name))
        else {
            let known = SETTERS.iter().map(|&(known, _)| known).collect::<Vec<_>>().join(", ");
            return Err(config(format_args!("no option is named {name:?}; there are {known}")));
        };
        set(self, value).map_err(|cause| config(format_args!("{name}: {cause}")))
    }

    /// Takes time from this clock instead of the system's.
    pub fn set_clock(&mut self, clock: ManualClock) {
        self.clock = Some(clock);
    }

    pub(crate) fn build(self) -> Result<sluicegate::Limiter, Error> {
        if self.source.is_none() && self.rules_text.is_none() && self.store.url == "memory" {
            return Err(config("a limiter needs rules, or a shared store that has them"));
        }
        let mut builder = sluicegate::Limiter::builder().store(self.store);
        if let Some(text) = self.rules_text {
            builder = builder.rules(Rules::parse(&text).map_err(config)?);
        }
        if let Some(source) = self.source {
            builder = builder.rules_from(match self.rules_secret {
                Some(secret) => source.with_secret(secret),
                None => source,
            });
        }
        if self.shares_rules {
            builder = builder.share_rules();
        }
        if let Some(secret) = self.fleet_secret {
            builder = builder.fleet_secret(secret.as_bytes());
        }
        if let Some(lifetime) = self.id_lifetime {
            builder = builder.id_lifetime(lifetime);
        }
        if let Some(max_keys) = self.max_keys {
            builder = builder.max_keys(max_keys);
        }
        if let Some(directory) = self.data_dir {
            builder = builder.data_dir(directory);
        }
        if let Some(clock) = self.clock {
            builder = builder.clock(clock);
        }
        Ok(builder.build()?)
    }
}

fn config(cause: impl ToString) -> Error {
    Error::new(ErrorKind::Config, cause)
}

fn put<T>(place: &mut T, value: T) -> Result<(), String> {
    *place = value;
    Ok(())
}

fn parse<T: FromStr<Err: Display>>(text: &str) -> Result<T, String> {
    text.trim().parse().map_err(|cause: T::Err| cause.to_string())
}

fn flag(text: &str) -> Result<bool, String> {
    parse(&text.to_ascii_lowercase()).map_err(|_| format!("{text:?} is not true or false"))
}

fn number<T: FromStr<Err: Display>>(text: &str) -> Result<T, String> {
    parse(text).map_err(|cause| format!("{text:?} is not a count: {cause}"))
}

fn duration(text: &str) -> Result<Duration, String> {
    let duration = parse::<jiff::SignedDuration>(text).ok().and_then(|it| it.try_into().ok());
    duration.ok_or_else(|| format!("{text:?} is not a duration such as 50ms or 10min"))
}
