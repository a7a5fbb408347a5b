//! What HTTP middleware needs to behave as the tower layer does.

use sluicegate::http::{Attributes, Head, TrustedProxies, each_header};
use sluicegate::{Attribute, Rules};
use sluicegate_core::rules::canonical_address;

use crate::{Answer, Error, ErrorKind};

/// The head of an HTTP request, in the bytes that its client sent.
#[derive(Clone, Copy, Debug)]
pub struct HttpHead<'a> {
    /// The method.
    pub method: &'a [u8],
    /// The path and query, not yet percent-decoded.
    pub target: &'a [u8],
    /// The host that the client asked for; `None` for the one in the `Host` header.
    pub host: Option<&'a [u8]>,
    /// The address of the TCP peer as text, with or without a port.
    pub peer: Option<&'a [u8]>,
    /// The name and value of each header line.
    pub headers: &'a [Attribute<'a>],
}

impl HttpHead<'_> {
    /// Shows `check` the `known` attributes, and those others that the rules read from this head.
    pub(crate) fn with_attributes<T>(
        &self,
        rules: &Rules,
        proxies: &TrustedProxies,
        known: &[Attribute<'_>],
        check: impl FnOnce(&[Attribute<'_>]) -> T,
    ) -> Result<T, Error> {
        let peer = self.peer.and_then(canonical_address);
        let head = Head {
            method: Some(self.method),
            target: Some(self.target),
            host: self.host,
            client: peer.map(|peer| proxies.client(peer, self.headers)),
            headers: self.headers,
        };
        let read = Attributes::read(rules, &head)
            .map_err(|ambiguous| Error::new(ErrorKind::InvalidRequest, ambiguous))?;
        Ok(check(&read.after(known.iter().copied())))
    }
}

/// What an HTTP client is told of a check.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HttpReply {
    /// 200 if the request may be served, and else the status to answer with.
    pub status: u16,
    /// The headers to add to the response in either case, with names in lower case.
    pub headers: Vec<(String, String)>,
    /// The body to answer with; empty if the request may be served.
    pub body: String,
}

impl HttpReply {
    /// The reply for the result of a check.
    pub fn of(result: &Result<Answer, Error>) -> Self {
        let mut headers = Vec::new();
        let (status, body) = match result {
            Ok(Answer { decision, .. }) => {
                each_header(decision, |name, value| {
                    headers.push((name.to_string(), String::from_utf8_lossy(value).into_owned()));
                });
                if decision.is_allowed() {
                    return Self { status: 200, headers, body: String::new() };
                }
                (429, serde_json::to_string(decision).expect("a decision is plain data"))
            }
            Err(error) => {
                let status = match error.kind() {
                    ErrorKind::InvalidRequest => 400,
                    ErrorKind::UnknownId => 404,
                    ErrorKind::Conflict => 409,
                    ErrorKind::Config | ErrorKind::Internal => 500,
                    ErrorKind::StoreUnavailable | ErrorKind::Closed => 503,
                };
                (status, serde_json::json!({ "error": error.to_string() }).to_string())
            }
        };
        headers.push(("content-type".to_owned(), "application/json".to_owned()));
        Self { status, headers, body }
    }
}
