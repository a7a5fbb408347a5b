//! Asking a running server over HTTP.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::blocking::{RequestBuilder, Response};
use reqwest::header::{HeaderMap, HeaderValue};
use reqwest::{Certificate, Method, StatusCode, Url};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::values::{read_text, token};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Server")]
pub struct Flags {
    /// The server's HTTP address: http://…, https://… or unix:/path
    #[arg(
        long,
        env = "SLUICEGATE_SERVER",
        value_name = "URL",
        default_value = "http://127.0.0.1:7400",
        global = true
    )]
    server: String,
    /// The server's token for checks
    #[arg(
        long,
        env = "SLUICEGATE_TOKEN",
        hide_env_values = true,
        allow_hyphen_values = true,
        global = true
    )]
    token: Option<String>,
    /// Read --token from a file
    #[arg(long, env = "SLUICEGATE_TOKEN_FILE", value_name = "FILE", global = true)]
    token_file: Option<PathBuf>,
    /// The server's admin token
    #[arg(
        long,
        env = "SLUICEGATE_ADMIN_TOKEN",
        value_name = "TOKEN",
        hide_env_values = true,
        allow_hyphen_values = true,
        global = true
    )]
    admin_token: Option<String>,
    /// Read --admin-token from a file
    #[arg(long, env = "SLUICEGATE_ADMIN_TOKEN_FILE", value_name = "FILE", global = true)]
    admin_token_file: Option<PathBuf>,
    /// The PEM certificate authorities to trust, in place of the system's
    #[arg(long, env = "SLUICEGATE_CA", value_name = "FILE", global = true)]
    ca: Option<PathBuf>,
}

pub struct Client {
    http: reqwest::blocking::Client,
    /// Ends in a slash.
    base: Url,
    /// The server as errors name it.
    name: String,
    token: Option<String>,
}

impl Flags {
    /// A client for checks, which shows the admin token only if it has no other.
    pub fn caller(self) -> Result<Client> {
        let token =
            self.read_token()?.map_or_else(|| self.read_admin_token(), |token| Ok(Some(token)))?;
        self.client(token)
    }

    /// A client for the admin API.
    pub fn admin(self) -> Result<Client> {
        let token =
            self.read_admin_token()?.map_or_else(|| self.read_token(), |token| Ok(Some(token)))?;
        self.client(token)
    }

    fn read_token(&self) -> Result<Option<String>> {
        token(self.token.clone(), self.token_file.as_deref())
    }

    fn read_admin_token(&self) -> Result<Option<String>> {
        token(self.admin_token.clone(), self.admin_token_file.as_deref())
    }

    fn client(self, token: Option<String>) -> Result<Client> {
        let mut headers = HeaderMap::new();
        if let Some(user) =
            std::env::var("USER").ok().and_then(|user| HeaderValue::try_from(user).ok())
        {
            headers.insert("x-sluicegate-user", user);
        }
        let mut builder = reqwest::blocking::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .default_headers(headers)
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(TIMEOUT);
        let address = self.server.trim_end_matches('/');
        let base = match address.strip_prefix("unix:") {
            Some(path) => {
                builder = builder.unix_socket(path);
                "http://localhost/".to_owned()
            }
            None if address.contains("://") => format!("{address}/"),
            None => format!("http://{address}/"),
        };
        let base = Url::parse(&base).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let base = base.context("--server must be an address such as http://127.0.0.1:7400")?;
        ensure!(
            base.username().is_empty() && base.password().is_none(),
            "give a token with --token, not in --server"
        );
        if let Some(file) = &self.ca {
            let authorities =
                Certificate::from_pem_bundle(read_text(file)?.as_bytes()).unwrap_or_default();
            ensure!(
                !authorities.is_empty(),
                "{}: holds no certificate in PEM form",
                file.display()
            );
            builder = builder.tls_certs_only(authorities);
        } else if base.scheme() == "http" {
            // Plain HTTP must work on a host that has no certificates.
            builder = builder.tls_certs_only([]);
        }
        Ok(Client { http: builder.build()?, base, name: self.server, token })
    }
}

impl Client {
    /// Starts a request for a path such as `v1/rules`.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.authorized(self.http.request(method, format!("{}{path}", self.base)))
    }

    /// Starts a request for a path whose segments may hold any text.
    pub fn request_at(&self, method: Method, segments: &[&str]) -> Result<RequestBuilder> {
        let mut path = Vec::new();
        for segment in segments {
            ensure!(
                !["", ".", ".."].contains(segment),
                "{segment:?} cannot be a name or a key here"
            );
            path.push(utf8_percent_encode(segment, NON_ALPHANUMERIC).to_string());
        }
        Ok(self.request(method, &path.join("/")))
    }

    fn authorized(&self, request: RequestBuilder) -> RequestBuilder {
        match &self.token {
            Some(token) => request.bearer_auth(token),
            None => request,
        }
    }

    /// Sends it. Any status but success or a denied check is an error, in the server's words.
    pub fn send(&self, request: RequestBuilder) -> Result<Response> {
        #[derive(Deserialize)]
        struct Failure {
            error: String,
        }
        let response = request.send().map_err(|cause| {
            let cause = anyhow::Error::from(cause);
            anyhow::anyhow!("no answer from {}: {}", self.name, cause.root_cause())
        })?;
        let status = response.status();
        if status.is_success() || status == StatusCode::TOO_MANY_REQUESTS {
            return Ok(response);
        }
        match response.json() {
            Ok(Failure { error }) if status == StatusCode::UNAUTHORIZED => {
                bail!("{error}; see --token and --admin-token")
            }
            Ok(Failure { error }) => bail!(error),
            Err(_) => bail!("{} answered {status}", self.name),
        }
    }

    /// Sends it, and reads the JSON that comes back.
    pub fn ask<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        self.send(request)?
            .json()
            .with_context(|| format!("{} does not answer as sluicegate does", self.name))
    }

    /// Posts JSON, and reads the JSON that comes back.
    pub fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T> {
        self.ask(self.request(Method::POST, path).json(body))
    }
}
