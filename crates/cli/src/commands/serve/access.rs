//! The flags that say who may do what.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ipnet::IpNet;
use sluicegate::http::parse_range;
use sluicegate_server::{Config, Tls, Token, TokenFile};

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Access")]
pub struct Flags {
    /// What callers must show to make checks
    #[arg(long, env = "SLUICEGATE_TOKEN", hide_env_values = true, allow_hyphen_values = true)]
    token: Option<String>,
    /// Read --token from a file, which may hold several, one on each line
    #[arg(long, env = "SLUICEGATE_TOKEN_FILE", value_name = "FILE", conflicts_with = "token")]
    token_file: Option<PathBuf>,
    /// What operators must show to read or change rules and keys
    #[arg(
        long,
        env = "SLUICEGATE_ADMIN_TOKEN",
        value_name = "TOKEN",
        hide_env_values = true,
        allow_hyphen_values = true
    )]
    admin_token: Option<String>,
    /// Read --admin-token from a file, which may hold several, one on each line
    #[arg(
        long,
        env = "SLUICEGATE_ADMIN_TOKEN_FILE",
        value_name = "FILE",
        conflicts_with = "admin_token"
    )]
    admin_token_file: Option<PathBuf>,
    /// A YAML file of tokens, each with a name, roles and rule sets
    #[arg(long, env = "SLUICEGATE_TOKENS_FILE", value_name = "FILE")]
    tokens_file: Option<PathBuf>,
    /// The only addresses that may connect over TCP, loopback included
    #[arg(long, env = "SLUICEGATE_ALLOW", value_name = "CIDR,…", value_delimiter = ',', value_parser = parse_range)]
    allow: Vec<IpNet>,
    /// The gateways whose X-Forwarded-* headers forward auth believes [default: loopback]
    #[arg(long, env = "SLUICEGATE_TRUSTED_PROXIES", value_name = "CIDR,…", value_delimiter = ',', value_parser = parse_range)]
    trusted_proxies: Vec<IpNet>,
    /// Serve HTTP, RESP and gRPC over TLS, with this PEM certificate chain
    #[arg(long, env = "SLUICEGATE_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's PEM private key
    #[arg(long, env = "SLUICEGATE_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

fn token(flag: &'static str, value: Option<String>) -> Result<Option<Token>> {
    value.map(|text| text.parse()).transpose().context(flag)
}

impl Flags {
    pub fn apply(self, config: &mut Config) -> Result<()> {
        let guards_checks = self.token.is_some() || self.token_file.is_some();
        let admin_files = [&self.admin_token_file, &self.tokens_file];
        if guards_checks && self.admin_token.is_none() && admin_files == [&None, &None] {
            tracing::warn!(
                "with --token and no --admin-token, nobody can use the dashboard, push rules or set the emergency switch"
            );
        }
        config.token = token("--token", self.token)?;
        config.admin_token = token("--admin-token", self.admin_token)?;
        for (file, open) in [
            (self.token_file, TokenFile::for_checks as fn(&Path) -> _),
            (self.admin_token_file, TokenFile::for_admin),
            (self.tokens_file, TokenFile::named),
        ] {
            let file =
                file.map(|file| if file == Path::new("-") { "/dev/stdin".into() } else { file });
            config.token_files.extend(file.as_deref().map(open).transpose()?);
        }
        config.allow = self.allow;
        if !self.trusted_proxies.is_empty() {
            config.trusted_proxies = self.trusted_proxies.into_iter().collect();
        }
        if let (Some(certificates), Some(key)) = (self.tls_cert, self.tls_key) {
            config.tls = Some(Tls::from_files(&certificates, &key)?);
        }
        Ok(())
    }
}
