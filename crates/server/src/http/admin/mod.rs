//! The admin API: rules, the emergency switch, keys, tables, usage and the audit trail. It only translates to [`Live`].

mod audit;
mod denials;
mod emergency;
mod explain;
mod keys;
mod rules;
mod tables;
mod usage;

use std::borrow::Cow;
use std::time::Duration;

use http::StatusCode;
use http::request::Parts;
use percent_encoding::percent_decode_str;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sluicegate::Rules;
use sluicegate::live::{Live, LiveError, Table};
use sluicegate_core::rules::parse_duration;

use super::body::JSON_BYTES_MAX;
use crate::access::Role::{Admin, Keys, Read};
use crate::access::{Grant, Holder, Role};
use crate::context::Context;
use crate::json::parse;
use crate::net::Peer;
use crate::response::{Failure, Response, json};

/// Who a caller without a named token says it is, for the history and the audit log.
const USER: &str = "x-sluicegate-user";
const USER_BYTES_MAX: usize = 64;

/// One request, with its whole body.
pub(super) struct Call<'a> {
    pub(super) context: &'a Context,
    pub(super) peer: Peer,
    pub(super) grant: &'a Grant,
    pub(super) operation: &'static Operation,
    pub(super) head: &'a Parts,
    pub(super) body: &'a [u8],
}

/// The query of a path that takes none.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NoQuery {}

type Handler = fn(&Call<'_>) -> Result<Response, Failure>;

/// What answers a method and path, and for whom.
pub(super) struct Operation {
    method: &'static str,
    /// A segment in braces stands for any.
    path: &'static str,
    /// The caller needs one of these.
    pub(super) roles: &'static [Role],
    /// It may block.
    pub(super) run: Handler,
    pub(super) body_bytes_max: usize,
}

const fn on(
    method: &'static str,
    path: &'static str,
    roles: &'static [Role],
    run: Handler,
) -> Operation {
    Operation { method, path, roles, run, body_bytes_max: JSON_BYTES_MAX }
}

impl Operation {
    const fn with_body_of(self, body_bytes_max: usize) -> Self {
        Self { body_bytes_max, ..self }
    }

    fn is_on(&self, path: &str) -> bool {
        let (own, asked) = (self.path.split('/'), path.split('/'));
        let fits =
            |(own, asked): (&str, &str)| own == asked || own.starts_with('{') && !asked.is_empty();
        own.clone().count() == asked.clone().count() && own.zip(asked).all(fits)
    }
}

static OPERATIONS: &[Operation] = &[
    on("GET", "/v1/rules", &[Read, Role::Rules], rules::get),
    on("PUT", "/v1/rules", &[Role::Rules], rules::put).with_body_of(Rules::TEXT_BYTES_MAX),
    on("GET", "/v1/rules/history", &[Read, Role::Rules], rules::history),
    on("GET", "/v1/rules/diff", &[Read, Role::Rules], rules::diff),
    on("POST", "/v1/rules/rollback", &[Role::Rules], rules::rollback),
    on("POST", "/v1/rules/undo", &[Role::Rules], rules::undo),
    on("POST", "/v1/rules/hand-over", &[Role::Rules], rules::hand_over),
    on("GET", "/v1/whoami", &Role::ALL, |call| Ok(json(&call.grant.describe()))),
    on("GET", "/v1/usage", &[Read], usage::get),
    on("GET", "/v1/audit", &[Read], audit::get),
    on("GET", "/v1/denials", &[Read, Keys], denials::get),
    on("GET", "/v1/emergency", &[Read], emergency::get),
    on("PUT", "/v1/emergency", &[Admin], emergency::put),
    on("POST", "/v1/keys/inspect", &[Read, Keys], keys::inspect),
    on("POST", "/v1/keys/reset", &[Keys], keys::reset),
    on("POST", "/v1/keys/limit", &[Keys], keys::limit).with_body_of(keys::LIMITS_BYTES_MAX),
    on("POST", "/v1/keys/unlimit", &[Keys], keys::unlimit),
    on("PUT", "/v1/tables/{name}", &[Keys], tables::load).with_body_of(Table::CSV_BYTES_MAX),
    on("GET", "/v1/tables/{name}/{key}", &[Read, Keys], tables::get),
    on("PUT", "/v1/tables/{name}/{key}", &[Keys], tables::set),
    on("DELETE", "/v1/tables/{name}/{key}", &[Keys], tables::remove),
    on("POST", "/v1/explain", &[Read], explain::explain),
];

pub(super) fn find(head: &Parts) -> Result<&'static Operation, Failure> {
    let on_path = OPERATIONS.iter().filter(|operation| operation.is_on(head.uri.path()));
    on_path.clone().find(|operation| head.method == operation.method).ok_or_else(|| match &on_path
        .map(|operation| operation.method)
        .collect::<Vec<_>>()[..]
    {
        [] => Failure::not_found(),
        methods => Failure::wrong_method(&methods.join(", ")),
    })
}

impl Call<'_> {
    fn live(&self) -> &Live {
        self.context.limiter.live()
    }

    /// The author of a change. A named token is its own author, whatever a header claims.
    fn by(&self) -> String {
        let user = self.head.headers.get(USER).and_then(|user| user.to_str().ok());
        let user = user.filter(|user| !user.is_empty());
        let user = user.map(|user| format!("{:.USER_BYTES_MAX$}", user.replace('\t', " ")));
        let peer = self.peer;
        match (&self.grant.holder, user) {
            (Holder::Named(name), _) => format!("{name} at {peer}"),
            (Holder::Anonymous, Some(user)) => format!("{user} at {peer}"),
            (Holder::Anonymous, None) => peer.to_string(),
            (_, Some(user)) => format!("admin-token as {user} at {peer}"),
            (_, None) => format!("admin-token at {peer}"),
        }
    }

    /// The segment of the path that stands where the operation's has `placeholder`.
    fn parameter(&self, placeholder: &str) -> Result<Cow<'_, str>, Failure> {
        let mut segments = self.operation.path.split('/').zip(self.head.uri.path().split('/'));
        let (_, segment) =
            segments.find(|&(own, _)| own == placeholder).ok_or_else(Failure::not_found)?;
        percent_decode_str(segment)
            .decode_utf8()
            .map_err(|_| Failure::bad_request("the path is not UTF-8"))
    }

    fn query<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        serde_urlencoded::from_str(self.head.uri.query().unwrap_or_default())
            .map_err(|cause| Failure::bad_request(format_args!("the query: {cause}")))
    }

    /// The body. A query is refused, so that a `dry_run` where there is none changes nothing.
    fn json<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        self.query::<NoQuery>()?;
        self.json_beside_query()
    }

    fn json_beside_query<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        Ok(parse(if self.body.is_empty() { b"{}" } else { self.body })?)
    }
}

fn answer(result: Result<impl Serialize, LiveError>) -> Result<Response, Failure> {
    Ok(json(&result?))
}

impl From<LiveError> for Failure {
    fn from(cause: LiveError) -> Self {
        let status = match cause {
            LiveError::Invalid(_) | LiveError::BadRequest(_) => StatusCode::BAD_REQUEST,
            LiveError::NotFound(_) => StatusCode::NOT_FOUND,
            LiveError::Store(_) => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::CONFLICT,
        };
        Self::new(status, cause)
    }
}

fn duration(text: &str) -> Result<Duration, Failure> {
    parse_duration(text)
        .map(Duration::from)
        .map_err(|cause| Failure::bad_request(format_args!("for: {cause}")))
}

/// Carries out calls, with a zero byte between them. Each is a method and a target on one line, and then
/// its body. No input is the server's fault.
#[cfg(fuzzing)]
pub(crate) fn fuzz_calls(calls: &[u8], context: &Context) {
    let peer = Peer { ip: None, is_local: true };
    let grant = context.access.anonymous(peer).expect("the server has no tokens");
    for call in calls.split(|&byte| byte == 0) {
        let mut parts = call.splitn(3, |byte| b" \n".contains(byte));
        let [method, target, body] = [(); 3].map(|()| parts.next().unwrap_or_default());
        let Ok(request) = http::Request::builder().method(method).uri(target).body(()) else {
            continue;
        };
        let head = &request.into_parts().0;
        let Ok(operation) = find(head) else { continue };
        let call = Call { context, peer, grant, operation, head, body };
        let response = (operation.run)(&call).unwrap_or_else(Response::from);
        assert!(!response.status().is_server_error(), "{response:?}");
    }
}
