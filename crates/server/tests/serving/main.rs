//! The server as its clients see it, on real sockets and a clock that the tests move.

mod access;
mod admin;
mod forward;
mod http;
mod ids;
mod lifecycle;
mod limits;
mod openapi;
mod resp;
mod throttle;
mod tokens;

use std::net::SocketAddr;
use std::num::NonZeroUsize;

use serde_json::{Value, json};
use sluicegate::{Limiter, ManualClock, Timestamp};
use sluicegate_server::{Address, Config, FrontEnd, Server};
use sluicegate_testkit::{HttpReply, RespClient};

const ORDERS: &str = "rules: [{name: orders, match: {api: order}, per: [user], limit: 2/min}]";
/// The top of an hour.
const START: Timestamp = Timestamp(1_800_000_000_000_000);

struct Served {
    server: Server,
    limiter: Limiter,
    clock: ManualClock,
}

fn serve(rules: &str) -> Served {
    serve_with(rules, |_| {})
}

fn serve_with(rules: &str, configure: impl FnOnce(&mut Config)) -> Served {
    let clock = ManualClock::at(START);
    let limiter = Limiter::builder().clock(clock.clone()).build().unwrap();
    limiter.live().push(rules, None, "test").unwrap();
    let mut config = Config::default();
    for front_end in [FrontEnd::Http, FrontEnd::Resp, FrontEnd::Status] {
        config = config.listen(front_end, "127.0.0.1:0".parse().unwrap());
    }
    config.threads = NonZeroUsize::new(2).unwrap();
    configure(&mut config);
    Served { server: Server::start(limiter.clone(), config).unwrap(), limiter, clock }
}

impl Served {
    fn address(&self, front_end: FrontEnd) -> SocketAddr {
        match self.server.address(front_end) {
            Some(Address::Tcp(address)) => ([127, 0, 0, 1], address.port()).into(),
            other => panic!("{front_end} is on {other:?}"),
        }
    }

    fn resp(&self) -> RespClient {
        RespClient::connect(self.address(FrontEnd::Resp))
    }

    fn http(&self, request: &str, headers: &[(&str, &str)], body: &str) -> HttpReply {
        sluicegate_testkit::http(self.address(FrontEnd::Http), request, headers, body)
    }

    fn post(&self, path: &str, body: Value) -> HttpReply {
        self.http(&format!("POST {path}"), &[], &body.to_string())
    }

    fn order(&self, user: &str) -> HttpReply {
        self.post("/v1/check", json!({"attributes": {"api": "order", "user": user}}))
    }
}

#[track_caller]
fn assert_fails(reply: &HttpReply, status: u16, cause: &str) {
    assert_eq!(reply.status, status, "{reply:?}");
    assert!(reply.json()["error"].as_str().unwrap().contains(cause), "{reply:?}");
}

/// Sends each command, and compares its reply.
#[track_caller]
fn converse(client: &mut RespClient, exchanges: &[(&str, &str)]) {
    for (command, reply) in exchanges {
        assert_eq!(client.call(command), *reply, "{command}");
    }
}
