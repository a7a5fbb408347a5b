//! The flags that make the limiter: where usage is kept, and under what bounds.

use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use clap::builder::BoolishValueParser;
use sluicegate::store::StoreOptions;
use sluicegate::{Builder, Error, Limiter};

use crate::machine;
use crate::values::{duration, secret, token};

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Store")]
pub struct Flags {
    /// memory, redis://, rediss://, redis+sentinel://h1,h2/MASTER, redis+cluster://h1,h2,
    /// sluicegate://h1,h2, sluicegates://h1,h2 or sluicegate+unix:///path [default: memory]
    #[arg(long, env = "SLUICEGATE_STORE", value_name = "URL", hide_env_values = true)]
    store: Option<String>,
    /// Read --store from a file, for an address with a password in it
    #[arg(long, env = "SLUICEGATE_STORE_FILE", value_name = "FILE", conflicts_with = "store")]
    store_file: Option<PathBuf>,
    /// The token to show a sluicegate:// store
    #[arg(
        long,
        env = "SLUICEGATE_STORE_TOKEN",
        value_name = "TOKEN",
        hide_env_values = true,
        allow_hyphen_values = true
    )]
    store_token: Option<String>,
    /// Read --store-token from a file, again for each connection
    #[arg(
        long,
        env = "SLUICEGATE_STORE_TOKEN_FILE",
        value_name = "FILE",
        conflicts_with = "store_token"
    )]
    store_token_file: Option<PathBuf>,
    /// The PEM certificate authorities to trust for the store, in place of the system's
    #[arg(long, env = "SLUICEGATE_STORE_CA", value_name = "FILE")]
    store_ca: Option<PathBuf>,
    /// How long a check waits for a silent store [default: 50ms]
    #[arg(long, env = "SLUICEGATE_STORE_TIMEOUT", value_name = "TIME", value_parser = duration)]
    store_timeout: Option<Duration>,
    /// How often a call that cannot have been charged is sent again [default: 2]
    #[arg(long, env = "SLUICEGATE_STORE_RETRIES", value_name = "N")]
    store_retries: Option<u32>,
    /// Ask the store about every check: no leases, no remembered denials
    #[arg(long, env = "SLUICEGATE_NO_LEASES", value_parser = BoolishValueParser::new())]
    no_leases: bool,
    /// The number of nodes to assume until the store has said [default: 1]
    #[arg(long, env = "SLUICEGATE_FLEET_SIZE", value_name = "N")]
    fleet_size: Option<NonZeroU32>,
    /// What every Redis key starts with [default: sg]
    #[arg(long, env = "SLUICEGATE_KEY_PREFIX", value_name = "TEXT")]
    key_prefix: Option<String>,
    /// How long a request's id is remembered, for retries and settling [default: 10min]
    #[arg(long, env = "SLUICEGATE_ID_LIFETIME", value_name = "TIME", value_parser = duration)]
    id_lifetime: Option<Duration>,
    /// A secret, the same on every node, that keys the digests of secret values and signs tickets
    #[arg(long, env = "SLUICEGATE_FLEET_SECRET_FILE", value_name = "FILE")]
    fleet_secret_file: Option<PathBuf>,
    /// Where usage, pushed rules and the emergency switch are kept across restarts
    #[arg(
        long,
        env = "SLUICEGATE_DATA_DIR",
        value_name = "DIR",
        default_value = "./sluicegate-data"
    )]
    data_dir: PathBuf,
    /// Keep nothing on disk, whatever --data-dir says
    #[arg(long, env = "SLUICEGATE_EPHEMERAL", value_parser = BoolishValueParser::new())]
    ephemeral: bool,
    /// The most buckets held in memory [default: 10000000, or what fits half the memory limit]
    #[arg(long, env = "SLUICEGATE_MAX_KEYS", value_name = "N")]
    max_keys: Option<NonZeroUsize>,
}

impl Flags {
    pub fn build(self, builder: Builder) -> Result<Limiter> {
        let url = secret(self.store, self.store_file.as_deref())?;
        let mut store = url.as_deref().map(StoreOptions::from).unwrap_or_default();
        store.token = token(self.store_token, self.store_token_file.as_deref())?;
        // A pipe can be read only once.
        if let Some(file) = self.store_token_file.filter(|file| file.is_file()) {
            store.token_source = Some(Arc::new(move || token(None, Some(&file)).ok().flatten()));
        }
        store.ca_file = self.store_ca;
        store.timeout = self.store_timeout.unwrap_or(store.timeout);
        store.retries = self.store_retries.unwrap_or(store.retries);
        store.leases = !self.no_leases;
        store.fleet_size = self.fleet_size.map_or(store.fleet_size, u32::from);
        store.key_prefix = self.key_prefix.unwrap_or(store.key_prefix);

        let max_keys = self.max_keys.map_or_else(machine::keys_that_fit, usize::from);
        let mut builder = builder.store(store).max_keys(max_keys);
        if let Some(secret) = secret(None, self.fleet_secret_file.as_deref())? {
            ensure!(!secret.is_empty(), "--fleet-secret-file holds no secret");
            builder = builder.fleet_secret(secret.as_bytes());
        }
        if let Some(lifetime) = self.id_lifetime {
            builder = builder.id_lifetime(lifetime);
        }
        if !self.ephemeral {
            builder = builder.data_dir(&self.data_dir);
        }
        builder.build().map_err(|cause| {
            let is_about_data = match &cause {
                Error::Io { path, .. } => path.starts_with(&self.data_dir),
                Error::Locked(_) | Error::Damaged { .. } => true,
                _ => false,
            };
            if !is_about_data {
                return cause.into();
            }
            anyhow!("{cause}\nChoose another directory with --data-dir, or keep nothing with --ephemeral.")
        })
    }
}
