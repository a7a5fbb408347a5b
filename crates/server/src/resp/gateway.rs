//! `SG.HTTP`: forward auth for a gateway's plugin, which can wait and end a ticket.

use sluicegate::http::{Head, each_header};
use sluicegate::{Attribute, Decision, RequestError};
use smallvec::SmallVec;

use super::{Encoder, Replies, parse};
use crate::context::{Context, with_ticket};

/// The longest block of headers.
const HEADERS_BYTES_MAX: usize = 64 * 1024;

/// `SG.HTTP cost method target host ip headers [attribute value]…`, where `headers` is `name:value`
/// lines. The reply is `[status, wait_ms, ticket or nil, body or nil, [header, value, …]]`.
///
/// What the end user got wrong is a status of 400: on an error reply the plugin may fail open.
pub(super) fn check(context: &Context, arguments: &[&[u8]], out: &mut Replies) {
    let Some((&[cost, method, target, host, ip, headers], given)) = arguments.split_first_chunk()
    else {
        unreachable!("the command's entry asks for six arguments")
    };
    let (given, []) = given.as_chunks() else {
        return out.error(
            "ERR wrong number of arguments for 'sg.http' command: an attribute has no value",
        );
    };
    let Some(cost) = parse::cost(cost) else {
        return out.invalid(&RequestError::Cost);
    };
    if headers.len() > HEADERS_BYTES_MAX {
        return refuse(&format!("the headers are longer than {HEADERS_BYTES_MAX} bytes"), out);
    }
    let headers: SmallVec<[_; 32]> =
        headers.split(|&byte| byte == b'\n').filter_map(header).collect();
    let head = Head {
        method: Some(method),
        target: Some(target),
        host: Some(host),
        client: str::from_utf8(ip).ok().and_then(|ip| ip.parse().ok()),
        headers: &headers[..],
    };
    let given: SmallVec<[_; 4]> = given.iter().map(|&[name, value]| (name, value)).collect();
    match context.check_head(&head, &given, cost, |item| item) {
        Ok(decided) => out.when(decided.then(with_ticket), |(decision, ticket), out| {
            encode(&decision, ticket.as_deref(), out);
        }),
        Err(cause) => refuse(&cause.to_string(), out),
    }
}

fn header(line: &[u8]) -> Option<Attribute<'_>> {
    let colon = memchr::memchr(b':', line)?;
    Some((&line[..colon], line[colon + 1..].trim_ascii()))
}

fn encode(decision: &Decision, ticket: Option<&str>, out: &mut Encoder) {
    if let Some(cause) = decision.error() {
        return refuse(&cause.to_string(), out);
    }
    let body = (!decision.is_allowed())
        .then(|| serde_json::to_string(decision).expect("it is plain data"));
    let status = if decision.is_allowed() { 200 } else { 429 };
    encode_start(status, decision.wait_ms(), ticket, body.as_deref(), out);
    let mut count = 0;
    each_header(decision, |_, _| count += 2);
    out.array(count);
    each_header(decision, |name, value| {
        out.bulk(name.as_ref());
        out.bulk(value);
    });
}

#[cold]
fn refuse(cause: &str, out: &mut Encoder) {
    encode_start(400, 0, None, Some(&serde_json::json!({ "error": cause }).to_string()), out);
    out.array(0);
}

fn encode_start(
    status: i64,
    wait_ms: u64,
    ticket: Option<&str>,
    body: Option<&str>,
    out: &mut Encoder,
) {
    out.array(5);
    out.integer(status);
    out.integer(wait_ms.cast_signed());
    out.bulk_or_null(ticket);
    out.bulk_or_null(body);
}

#[cfg(test)]
mod tests {
    use sluicegate::{Limiter, ManualClock, Rules, Timestamp};
    use sluicegate_testkit::RespClient;

    use crate::{Config, FrontEnd, Server};

    #[test]
    fn a_request_is_read_by_the_rules_attributes_and_answered_as_http() {
        let rules = "attributes: {user: {header: X-User}, shop: {path_segment: 2}}
rules: [{name: r, match: {method: GET, host: h, ip: 10.0.0.0/8}, per: [user, shop], limit: 1/min}]";
        let limiter = Limiter::builder().rules(Rules::parse(rules).unwrap());
        let limiter = limiter.clock(ManualClock::at(Timestamp::EPOCH)).build().unwrap();
        let config = Config::default().listen(FrontEnd::Resp, "127.0.0.1:0".parse().unwrap());
        let server = Server::start(limiter, config).unwrap();
        let mut client = RespClient::connect(
            server.address(FrontEnd::Resp).unwrap().to_string().parse().unwrap(),
        );
        let mut ask =
            |rest: &str| client.call(&format!("SG.HTTP 1 GET /shops/7?a=b h 10.0.0.1 {rest}"));

        assert_eq!(
            ask("accept:*/*\r\nx-user:ann\r\n"),
            "[200 0 nil nil [ratelimit \"r\";r=0;t=60 ratelimit-policy \"r\";q=1;w=60 \
             x-ratelimit-limit 1 x-ratelimit-remaining 0 x-ratelimit-reset 60]]"
        );
        for (rest, start) in [
            ("X-USER:ann", r#"[429 0 nil {"allowed":false,"reason":"limit","rule":"r""#),
            ("x-user:bob user ann", "[429"),
            ("x-user:ann shop 8", "[200"),
            ("x-user:ann\nx-user:bob", r#"[400 0 nil {"error":"the request repeats"#),
            (&format!("x-user:{}", "x".repeat(20_000)), r#"[400 0 nil {"error":"the value of"#),
            (&"a:b\n".repeat(20_000), r#"[400 0 nil {"error":"the headers are longer"#),
            ("x-user:ann user", "-ERR wrong number of arguments"),
        ] {
            let reply = ask(rest);
            assert!(reply.starts_with(start), "{reply}");
        }
    }
}
