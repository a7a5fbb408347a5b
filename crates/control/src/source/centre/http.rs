//! Bounded HTTP calls whose errors hold no address, and so no token.

use std::error::Error;
use std::time::Duration;

use reqwest::header::HeaderMap;
use reqwest::{Client, RequestBuilder, StatusCode};
use serde::de::DeserializeOwned;
use url::Url;

use sluicegate_core::rules::Rules;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// For any call but a long poll.
const TIMEOUT: Duration = Duration::from_secs(10);
/// The largest rules file, escaped as a JSON string.
const BODY_BYTES_MAX: usize = 2 * Rules::TEXT_BYTES_MAX;

pub(super) fn client(server: &Url) -> Result<Client, String> {
    // An application's own choice of cryptography, if it has made one, stands.
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, which the workspace does without"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let builder = Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
    // Plain HTTP must work on a host that has no certificates.
    let builder = if server.scheme() == "http" { builder.tls_certs_only([]) } else { builder };
    builder.connect_timeout(CONNECT_TIMEOUT).timeout(TIMEOUT).build().map_err(describe)
}

/// `base` with more path segments and a query.
pub(super) fn url<'a>(
    base: &Url,
    path: &[&str],
    query: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> Url {
    let mut url = base.clone();
    if let Ok(mut segments) = url.path_segments_mut() {
        segments.pop_if_empty().extend(path);
    }
    for (name, value) in query {
        url.query_pairs_mut().append_pair(name, value);
    }
    url
}

pub(super) struct Reply {
    pub(super) status: StatusCode,
    pub(super) headers: HeaderMap,
    pub(super) body: Vec<u8>,
}

pub(super) async fn send(request: RequestBuilder) -> Result<Reply, String> {
    #[cfg(fuzzing)]
    if let Some(reply) = super::fuzz::scripted(&request) {
        return reply;
    }
    let mut response = request.send().await.map_err(describe)?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(describe)? {
        if body.len() + chunk.len() > BODY_BYTES_MAX {
            return Err(format!("its reply is over {} MiB", BODY_BYTES_MAX >> 20));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(Reply { status: response.status(), headers: std::mem::take(response.headers_mut()), body })
}

impl Reply {
    pub(super) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub(super) fn is_refusal(&self) -> bool {
        matches!(self.status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
    }

    /// The body is left out, since a server may repeat the request in it.
    pub(super) fn unexpected(&self) -> String {
        let hint = if self.is_refusal() { "; check the credentials" } else { "" };
        format!("it answered {}{hint}", self.status)
    }

    pub(super) fn json<T: DeserializeOwned>(&self) -> Result<T, String> {
        if self.status != StatusCode::OK {
            return Err(self.unexpected());
        }
        serde_json::from_slice(&self.body)
            .map_err(|_| "its reply is not the JSON that was expected".to_owned())
    }
}

fn describe(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
    format!("it cannot be reached: {}", causes.last().unwrap_or(&error))
}
