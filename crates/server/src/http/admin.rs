//! The admin API: rules, the emergency switch and keys. It only translates to [`Live`].

use std::collections::BTreeMap;
use std::time::Duration;

use http::header::{CACHE_CONTROL, ETAG, IF_MATCH};
use http::request::Parts;
use http::{HeaderValue, Method, StatusCode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sluicegate::core::rules::parse_duration;
use sluicegate::live::{KeyRef, Live, LiveError};
use sluicegate::{Emergency, Rules};

use super::body::JSON_BYTES_MAX;
use super::explain;
use crate::context::Context;
use crate::json::{CheckBody, Malformed, parse};
use crate::net::Peer;
use crate::response::{Failure, Response, json, typed};

/// Who the caller says it is, for the history and the audit log.
const USER: &str = "x-sluicegate-user";
const USER_BYTES_MAX: usize = 64;

/// One request, with its whole body.
pub(super) struct Call<'a> {
    pub(super) context: &'a Context,
    pub(super) peer: Peer,
    pub(super) head: &'a Parts,
    pub(super) body: &'a [u8],
}

/// What answers a method and path. It may block.
pub(super) struct Operation {
    pub(super) run: fn(&Call<'_>) -> Result<Response, Failure>,
    pub(super) body_bytes_max: usize,
}

/// `None` if the path is not the admin API's.
pub(super) fn find(head: &Parts) -> Option<Result<Operation, Failure>> {
    type Run = fn(&Call<'_>) -> Result<Response, Failure>;
    let of = |run: Run| Ok(Operation { run, body_bytes_max: JSON_BYTES_MAX });
    let post = |run| {
        if head.method == Method::POST { of(run) } else { Err(Failure::wrong_method("POST")) }
    };
    Some(match (head.uri.path(), &head.method) {
        ("/v1/rules", &Method::GET) => of(get_rules),
        ("/v1/rules", &Method::PUT) => {
            Ok(Operation { run: put_rules, body_bytes_max: Rules::TEXT_BYTES_MAX })
        }
        ("/v1/emergency", &Method::GET) => of(get_emergency),
        ("/v1/emergency", &Method::PUT) => of(put_emergency),
        ("/v1/rules" | "/v1/emergency", _) => Err(Failure::wrong_method("GET, PUT")),
        ("/v1/rules/history", &Method::GET) => of(history),
        ("/v1/rules/history", _) => Err(Failure::wrong_method("GET")),
        ("/v1/rules/rollback", _) => post(rollback),
        ("/v1/keys/inspect", _) => post(|call| answer(call.live().inspect(&call.key()?))),
        ("/v1/keys/reset", _) => post(|call| answer(call.live().reset(&call.key()?, &call.by()))),
        ("/v1/keys/limit", _) => post(limit_key),
        ("/v1/keys/unlimit", _) => {
            post(|call| answer(call.live().clear_limit(&call.key()?, &call.by())))
        }
        ("/v1/explain", _) => post(explain_request),
        _ => return None,
    })
}

impl Call<'_> {
    fn live(&self) -> &Live {
        self.context.limiter.live()
    }

    fn by(&self) -> String {
        let user = self.head.headers.get(USER).and_then(|user| user.to_str().ok());
        match user.filter(|user| !user.is_empty()) {
            Some(user) => format!("{:.USER_BYTES_MAX$} at {}", user.replace('\t', " "), self.peer),
            None => self.peer.to_string(),
        }
    }

    fn query<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        serde_urlencoded::from_str(self.head.uri.query().unwrap_or_default())
            .map_err(|cause| Failure::bad_request(format_args!("the query: {cause}")))
    }

    /// The body. A query is refused, so that a `dry_run` where there is none changes nothing.
    fn json<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Nothing {}
        self.query::<Nothing>()?;
        Ok(parse(if self.body.is_empty() { b"{}" } else { self.body })?)
    }

    fn key(&self) -> Result<KeyRef, Failure> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Key {
            rule: String,
            #[serde(default)]
            attributes: BTreeMap<String, String>,
        }
        self.json().map(|Key { rule, attributes }| KeyRef { rule, attributes })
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
            LiveError::ReadOnly { .. } | LiveError::Conflict { .. } => StatusCode::CONFLICT,
            LiveError::Store(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, cause)
    }
}

fn duration(text: &str) -> Result<Duration, Failure> {
    parse_duration(text)
        .map(Duration::from)
        .map_err(|cause| Failure::bad_request(format_args!("for: {cause}")))
}

fn get_rules(call: &Call<'_>) -> Result<Response, Failure> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Query {
        version: Option<u64>,
    }
    let (version, text) = match call.query::<Query>()?.version {
        Some(version) => (version, call.live().rules_text(version)?),
        // The version first: if a push comes between the two, the caller's own is refused.
        None => (call.live().status().version, call.context.limiter.rules().text().to_owned()),
    };
    let text = if text.is_empty() { "rules: []\n".to_owned() } else { text };
    let mut response = typed("application/yaml", text);
    let tag = HeaderValue::try_from(format!("\"{version}\"")).expect("digits in quotes");
    response
        .headers_mut()
        .extend([(ETAG, tag), (CACHE_CONTROL, HeaderValue::from_static("no-store"))]);
    Ok(response)
}

fn put_rules(call: &Call<'_>) -> Result<Response, Failure> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Query {
        #[serde(default)]
        dry_run: bool,
    }
    let text = str::from_utf8(call.body).map_err(Malformed::from)?;
    if call.query::<Query>()?.dry_run {
        return answer(call.live().preview(text));
    }
    let version = |tag: &HeaderValue| {
        // A proxy that compresses marks the tag as weak.
        let version = tag
            .to_str()
            .ok()
            .and_then(|tag| tag.trim_start_matches("W/").trim_matches('"').parse().ok());
        version.ok_or_else(|| Failure::bad_request("If-Match must be the ETag of GET /v1/rules"))
    };
    let seen =
        call.head.headers.get(IF_MATCH).filter(|tag| *tag != "*").map(version).transpose()?;
    answer(call.live().push(text, seen, &call.by()))
}

fn history(call: &Call<'_>) -> Result<Response, Failure> {
    Ok(json(&json!({ "versions": call.live().history() })))
}

fn rollback(call: &Call<'_>) -> Result<Response, Failure> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Rollback {
        to: Option<u64>,
        seen: Option<u64>,
    }
    let Rollback { to, seen } = call.json()?;
    answer(call.live().rollback(to, seen, &call.by()))
}

fn get_emergency(call: &Call<'_>) -> Result<Response, Failure> {
    Ok(switch(call.live(), &[]))
}

fn put_emergency(call: &Call<'_>) -> Result<Response, Failure> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Switch {
        mode: Emergency,
        r#for: Option<String>,
    }
    let Switch { mode, r#for } = call.json()?;
    let lasts = r#for.as_deref().map(duration).transpose()?;
    let change = call.live().set_emergency(mode, lasts, &call.by())?;
    Ok(switch(call.live(), &change.warnings))
}

fn switch(live: &Live, warnings: &[String]) -> Response {
    let status = live.status();
    json(
        &json!({ "mode": status.emergency, "until": status.emergency_until, "warnings": warnings }),
    )
}

fn limit_key(call: &Call<'_>) -> Result<Response, Failure> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Limit {
        rule: String,
        #[serde(default)]
        attributes: BTreeMap<String, String>,
        limit: String,
        burst: Option<u64>,
        r#for: String,
    }
    let Limit { rule, attributes, limit, burst, r#for } = call.json()?;
    answer(call.live().set_limit(
        &KeyRef { rule, attributes },
        &limit,
        burst,
        duration(&r#for)?,
        &call.by(),
    ))
}

fn explain_request(call: &Call<'_>) -> Result<Response, Failure> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Query {
        #[serde(default)]
        charge: bool,
    }
    let check: CheckBody<'_> = parse(call.body)?;
    if call.query::<Query>()?.charge {
        explain::charged(call.context, &check)
    } else {
        explain::uncharged(call.context, &check)
    }
}
