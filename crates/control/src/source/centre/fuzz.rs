//! Config centres whose replies come from a fuzzer. No request is sent.

use std::cell::RefCell;

use futures_util::FutureExt;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use reqwest::{RequestBuilder, StatusCode};

use super::http::{self, Reply};
use super::{Address, Apollo, Centre, Nacos, Protocol, load};

const SECRET: &str = "s3cr3t";
const PLACES: [(&str, &str); 5] = [
    ("nacos", "GROUP/rules"),
    ("nacos", "GROUP/shop-flow-rules,shop-param-rules?format=sentinel&namespace=n"),
    ("apollo", "app/east/rules.yaml"),
    ("apollo", "app/default/application?key=rules"),
    ("apollo", "app/default/application?key=flow,param&format=sentinel"),
];
const STATUSES: [u16; 8] = [200, 304, 401, 403, 404, 410, 500, 501];

thread_local! {
    /// The replies to come, the next one last; `None` outside a fuzzer's run.
    static SCRIPT: RefCell<Option<Vec<Reply>>> = const { RefCell::new(None) };
}

/// Reads a byte that picks an address, and then its server's replies, with a zero byte between them.
pub fn replies(bytes: &[u8]) {
    let Some((&choice, rest)) = bytes.split_first() else { return };
    let (scheme, place) = PLACES[usize::from(choice) % PLACES.len()];
    let address = Address::parse(&format!("{scheme}://:{SECRET}@127.0.0.1:1/{place}"));
    let address = address.expect("the address is well formed");
    SCRIPT.set(Some(rest.rsplit(|&byte| byte == 0).filter_map(reply).collect()));
    let (server, secret) = (address.servers[0].clone(), address.secret.clone());
    let client = http::client(&server).expect("plain HTTP needs nothing");
    match address.centre.clone() {
        Centre::Nacos(place) => follow(Nacos::new(client, server, place, secret), &address),
        Centre::Apollo(place) => follow(Apollo::new(client, server, place, secret), &address),
    }
}

/// A byte that picks the status, a line with the value of the headers that are read, and the body.
fn reply(bytes: &[u8]) -> Option<Reply> {
    let (&choice, rest) = bytes.split_first()?;
    let status = StatusCode::from_u16(STATUSES[usize::from(choice) % STATUSES.len()]).ok()?;
    let (value, body) = rest.split_at(rest.iter().position(|&byte| byte == b'\n')?);
    let value = HeaderValue::from_bytes(value).ok()?;
    let header = |name| (HeaderName::from_static(name), value.clone());
    let headers = HeaderMap::from_iter(["content-md5", "date"].map(header));
    Some(Reply { status, headers, body: body[1..].to_vec() })
}

fn follow(mut server: impl Protocol, address: &Address) {
    while SCRIPT.with_borrow(|script| script.as_ref().is_some_and(|it| !it.is_empty())) {
        match server.fetch().now_or_never().expect("every reply is ready") {
            Ok(published) => drop(load(&published, &address.format)),
            Err(cause) => assert!(!cause.contains(SECRET), "{cause}"),
        }
        drop(server.wait().now_or_never());
    }
}

/// What stands in for sending a request in a fuzzer's run.
pub(super) fn scripted(request: &RequestBuilder) -> Option<Result<Reply, String>> {
    let next = SCRIPT.with_borrow_mut(|script| script.as_mut().map(Vec::pop))?;
    drop(request.try_clone().map(RequestBuilder::build));
    Some(next.ok_or_else(|| "it cannot be reached".to_owned()))
}
