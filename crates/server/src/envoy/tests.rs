use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use sluicegate::denials::Query;
use sluicegate::{Limiter, ManualClock, Rules, Timestamp};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use super::messages::*;
use super::request::{BYTES_MAX, Call, DESCRIPTORS_MAX, ENTRIES_MAX};
use super::{HEALTH_CHECK, HEALTH_WATCH, SHOULD_RATE_LIMIT};
use crate::{Config, FrontEnd, Server};

/// A server on a clock that stands still, and a client of it.
struct Fixture {
    sender: SendRequest<Full<Bytes>>,
    /// Sent with each call.
    metadata: Vec<(&'static str, &'static str)>,
    clock: ManualClock,
    address: String,
    limiter: Limiter,
    server: Server,
}

impl Fixture {
    async fn new(rules: &str) -> Self {
        Self::configured(rules, abrupt()).await
    }

    async fn configured(rules: &str, config: Config) -> Self {
        let clock = ManualClock::at(Timestamp::EPOCH);
        let rules = Rules::parse(&format!("rules: [{rules}]")).unwrap();
        let limiter = Limiter::builder().rules(rules).clock(clock.clone()).build().unwrap();
        let server = Server::start(
            limiter.clone(),
            config.listen(FrontEnd::Grpc, "127.0.0.1:0".parse().unwrap()),
        )
        .unwrap();
        let address = server.address(FrontEnd::Grpc).unwrap().to_string();
        let stream = TcpStream::connect(&address).await.unwrap();
        stream.set_nodelay(true).unwrap();
        let (sender, connection) =
            http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await.unwrap();
        tokio::spawn(connection);
        Self { sender, metadata: Vec::new(), clock, address, limiter, server }
    }

    /// The reply's body, or the gRPC status of its refusal.
    async fn send(&mut self, path: &str, body: Vec<u8>) -> Result<Incoming, u8> {
        let request = http::Request::post(format!("http://{}{path}", self.address));
        let request =
            self.metadata.iter().fold(request, |it, &(name, value)| it.header(name, value));
        let reply = self.sender.send_request(request.body(body.into()).unwrap()).await.unwrap();
        match reply.headers().get("grpc-status") {
            Some(status) => {
                assert_eq!(reply.headers()["grpc-accept-encoding"], "identity");
                Err(status.to_str().unwrap().parse().unwrap())
            }
            None => Ok(reply.into_body()),
        }
    }

    async fn call<R: Message + Default>(
        &mut self,
        path: &str,
        request: &impl Message,
    ) -> Result<R, u8> {
        let reply = self.send(path, framed(request)).await?.collect().await.unwrap();
        assert_eq!(reply.trailers().unwrap()["grpc-status"], "0");
        Ok(R::decode(&reply.to_bytes()[5..]).unwrap())
    }

    async fn ask(
        &mut self,
        hits_addend: u32,
        descriptors: &[Descriptor],
    ) -> Result<RateLimitResponse, u8> {
        let request = RateLimitRequest {
            domain: "shop".into(),
            descriptors: descriptors.to_vec(),
            hits_addend,
        };
        self.call(SHOULD_RATE_LIMIT, &request).await
    }

    /// What remains for each descriptor, or `over`.
    async fn left(&mut self, descriptors: &[Descriptor]) -> String {
        let response = self.ask(0, descriptors).await.unwrap();
        let is_over = response.statuses.iter().any(|status| status.code() == Code::OverLimit);
        assert_eq!(response.overall_code(), if is_over { Code::OverLimit } else { Code::Ok });
        let left = |status: &DescriptorStatus| match status.code() {
            Code::Ok => status.limit_remaining.to_string(),
            _ => "over".into(),
        };
        response.statuses.iter().map(left).collect::<Vec<_>>().join(" ")
    }
}

/// Dropping a server blocks the test's only thread, so its client cannot take part in a drain.
fn abrupt() -> Config {
    Config { drain_timeout: Duration::ZERO, ..Config::default() }
}

fn framed(message: &impl Message) -> Vec<u8> {
    [&[0][..], &(message.encoded_len() as u32).to_be_bytes(), &message.encode_to_vec()].concat()
}

/// From entries written `key=value key=value`.
fn of(entries: &str) -> Descriptor {
    let entry = |text: &str| {
        let (key, value) = text.split_once('=').unwrap();
        Entry { key: key.into(), value: value.to_owned().into() }
    };
    Descriptor { entries: entries.split(' ').map(entry).collect(), ..Default::default() }
}

fn costing(cost: u64, entries: &str) -> Descriptor {
    Descriptor { hits_addend: Some(cost), ..of(entries) }
}

fn refunding(cost: u64, entries: &str) -> Descriptor {
    Descriptor { is_negative_hits: true, ..costing(cost, entries) }
}

fn limited(requests_per_unit: u32, unit: Unit, descriptor: Descriptor) -> Descriptor {
    let limit = Override { requests_per_unit, unit: unit.into(), unit_multiplier: None };
    Descriptor { limit: Some(limit), ..descriptor }
}

const SHOP: &str =
    "{name: user, match: {domain: shop, descriptor: user}, per: [user], limit: 2/min},
                    {name: total, match: {descriptor: api}, limit: 10/min}";

#[tokio::test]
async fn each_descriptor_has_a_status_and_a_denied_call_is_charged_to_none() {
    let mut gate =
        Fixture::new(&format!("{SHOP}, {{name: free, match: {{plan: staff}}, limit: unlimited}}"))
            .await;
    let call = [of("api=a"), of("user=u"), of("other=x"), of("plan=staff")];
    assert_eq!(gate.left(&call).await, "9 1 0 4294967295");
    assert_eq!(gate.left(&call[..2]).await, "8 0");
    assert_eq!(gate.left(&call[..2]).await, "8 over");

    gate.clock.advance(Duration::from_millis(500));
    let denial = gate.ask(0, &call[1..2]).await.unwrap();
    assert_eq!(
        denial.response_headers_to_add,
        [HeaderValue { key: "retry-after".into(), value: "30".into() }]
    );
    assert_eq!(denial.statuses[0].duration_until_reset, Some(Seconds { seconds: 30 }));
    assert_eq!(denial.statuses[0].current_limit.as_ref().unwrap().name, "user");
}

#[tokio::test]
async fn a_limit_is_stated_in_envoys_units() {
    for (rule, requests, unit) in [
        ("limit: 60/min", 60, Unit::Minute),
        ("limit: 5000/s, burst: 8000", 5000, Unit::Second),
        ("limit: 0.5/s", 30, Unit::Minute),
        ("limit: 3/s, algorithm: leaky-bucket", 3, Unit::Second),
        ("limit: 7/7day, algorithm: fixed-window", 7, Unit::Week),
        ("limit: 7/month, algorithm: fixed-window", 7, Unit::Month),
        ("limit: 100/5min, algorithm: sliding-window", 100, Unit::Unknown),
        ("limit: 9000000000/day", u32::MAX, Unit::Day),
        ("limit: 0/s", 0, Unit::Unknown),
    ] {
        let mut gate = Fixture::new(&format!("{{name: r, {rule}}}")).await;
        let limit =
            gate.ask(0, &[of("a=b")]).await.unwrap().statuses.remove(0).current_limit.unwrap();
        assert_eq!((limit.requests_per_unit, limit.unit()), (requests, unit), "{rule}");
    }
}

#[tokio::test]
async fn an_entry_cannot_pose_as_the_domain_or_as_an_earlier_entry() {
    let rule = "{name: r, match: {domain: shop, descriptor: key.domain.key, key: a, domain.2: b, key.3: c}, limit: 5/s}";
    assert_eq!(
        Fixture::new(rule).await.left(&[of("key=a domain=b key=c"), of("key=a")]).await,
        "4 0"
    );
}

#[tokio::test]
async fn a_descriptors_own_cost_outranks_the_calls_and_zero_only_asks() {
    let mut gate = Fixture::new(SHOP).await;
    let response =
        gate.ask(3, &[of("api=a"), costing(2, "user=u"), costing(0, "user=v")]).await.unwrap();
    assert_eq!(
        response.statuses.iter().map(|it| it.limit_remaining).collect::<Vec<_>>(),
        [7, 0, 2]
    );
    assert_eq!(gate.left(&[costing(0, "user=u"), costing(0, "api=a")]).await, "over 7");
}

#[tokio::test]
async fn negative_hits_never_create_quota() {
    let mut gate = Fixture::new(SHOP).await;
    assert_eq!(gate.left(&[refunding(1, "user=u")]).await, "2");
    for left in ["1", "0", "over"] {
        assert_eq!(gate.left(&[of("user=u")]).await, left);
    }
    assert_eq!(gate.left(&[refunding(1, "user=u")]).await, "1");
    assert_eq!(gate.left(&[refunding(u64::MAX, "user=u")]).await, "2");
}

#[tokio::test]
async fn a_reported_cost_is_owed_even_over_the_limit() {
    for (metadata, answer) in [(vec![], "over 10"), (vec![(Call::METADATA, "report")], "0 4")] {
        let mut gate = Fixture::new(SHOP).await;
        gate.metadata = metadata;
        assert_eq!(gate.left(&[costing(5, "user=u"), costing(6, "api=a")]).await, answer);
        gate.metadata.clear();
        assert_eq!(gate.left(&[costing(0, "user=u"), costing(0, "api=a")]).await, "over 4");
        gate.clock.advance(Duration::from_secs(119));
        assert_eq!(gate.left(&[of("user=u")]).await, "over");
        gate.clock.advance(Duration::from_secs(1));
        assert_eq!(gate.left(&[of("user=u")]).await, "0");
    }
}

#[tokio::test]
async fn a_costly_request_that_is_denied_is_not_taken_for_a_report() {
    let mut gate = Fixture::new(SHOP).await;
    assert_eq!(
        gate.ask(5, &[of("user=u"), of("api=a")]).await.unwrap().overall_code(),
        Code::OverLimit
    );
    assert_eq!(gate.left(&[costing(5, "user=u"), of("api=a")]).await, "over 10");
    assert_eq!(
        gate.left(&[limited(0, Unit::Day, costing(1, "x=y")), costing(1, "api=a")]).await,
        "over 10"
    );
    gate.metadata = vec![(Call::METADATA, "check")];
    assert_eq!(gate.left(&[costing(5, "user=u"), costing(5, "api=a")]).await, "over 10");
    assert_eq!(gate.left(&[of("user=u"), of("api=a")]).await, "1 9");
}

#[tokio::test]
async fn an_override_replaces_the_rules_and_keeps_its_usage_when_it_changes() {
    let mut gate = Fixture::new(SHOP).await;
    let hourly = |limit, descriptor| limited(limit, Unit::Hour, descriptor);
    assert_eq!(
        gate.left(&[hourly(5, costing(5, "user=u")), limited(9, Unit::Day, of("user=u"))]).await,
        "0 8"
    );
    assert_eq!(
        gate.left(&[hourly(5, costing(0, "user=u")), hourly(5, of("user=v"))]).await,
        "over 5"
    );
    assert_eq!(gate.left(&[hourly(7, of("user=u")), of("user=u")]).await, "1 1");
    assert_eq!(gate.left(&[hourly(7, refunding(3, "user=u"))]).await, "4");
    gate.clock.advance(Duration::from_secs(3600));
    assert_eq!(gate.left(&[hourly(7, of("user=u"))]).await, "6");
}

#[tokio::test]
async fn an_overrides_window_is_its_unit_times_its_multiplier() {
    let mut gate = Fixture::new(SHOP).await;
    // 2 in 30 seconds, as Envoy's own definitions encode it.
    let limit = Override::decode(&[0x08, 2, 0x10, 1, 0x1a, 2, 0x08, 30][..]).unwrap();
    let slow = [Descriptor { limit: Some(limit.clone()), ..of("user=u") }];
    let stated = gate.ask(0, &slow).await.unwrap().statuses.remove(0).current_limit.unwrap();
    assert_eq!((stated.unit(), stated.unit_multiplier), (Unit::Second, Some(30)));
    for (seconds, left) in [(1, "0"), (28, "over"), (1, "1")] {
        gate.clock.advance(Duration::from_secs(seconds));
        assert_eq!(gate.left(&slow).await, left);
    }
    let endless = Override { unit: Unit::Year.into(), unit_multiplier: Some(u32::MAX), ..limit };
    assert_eq!(
        gate.ask(0, &[Descriptor { limit: Some(endless), ..of("a=b") }]).await.err(),
        Some(3)
    );
}

#[tokio::test]
async fn a_call_takes_no_turn_that_it_cannot_wait_for() {
    let mut gate =
        Fixture::new("{name: q, algorithm: leaky-bucket, limit: 20/s, max_wait: 60ms}").await;
    // The turns are at 0 and 50 ms.
    for (timeout, code) in
        [("20m", Code::Ok), ("20m", Code::OverLimit), ("49000u", Code::OverLimit), ("1S", Code::Ok)]
    {
        gate.metadata = vec![("grpc-timeout", timeout)];
        assert_eq!(gate.ask(0, &[of("a=b")]).await.unwrap().overall_code(), code, "{timeout}");
    }
}

#[tokio::test]
async fn the_reply_waits_its_turn_and_concurrency_is_passed_over() {
    let mut gate = Fixture::new("{name: q, algorithm: leaky-bucket, limit: 5/s}, {name: c, algorithm: concurrency, limit: 1}").await;
    let started = Instant::now();
    for left in ["2", "1"] {
        assert_eq!(gate.left(&[of("a=b")]).await, left);
    }
    assert!(started.elapsed() >= Duration::from_millis(200));
}

#[tokio::test]
async fn nothing_that_an_end_user_writes_makes_the_call_fail_open() {
    let mut gate = Fixture::new(SHOP).await;
    let user = |value: Vec<u8>| Descriptor {
        entries: vec![Entry { key: "user".into(), value: value.into() }],
        ..Default::default()
    };
    assert_eq!(gate.left(&[user(vec![0xff, 0xfe])]).await, "1");
    assert_eq!(gate.left(&[user(vec![b'x'; 60_000])]).await, "over");
    assert_eq!(gate.left(&[costing(u64::MAX, "user=u")]).await, "over");
}

#[tokio::test]
async fn a_bad_call_is_refused_with_its_kind_and_charged_nothing() {
    let mut gate = Fixture::new(SHOP).await;
    let entries = |count| of(&vec!["a=b"; count].join(" "));
    for (descriptors, status) in [
        (vec![], 3),
        (vec![of("user=u"), limited(1, Unit::Unknown, of("a=b"))], 3),
        (vec![of("user=u"), of("=b")], 3),
        (vec![entries(63)], 3),
        (vec![Descriptor::default(); DESCRIPTORS_MAX + 1], 8),
        (vec![entries(32); ENTRIES_MAX / 32 + 1], 8),
        (vec![of(&format!("a={}", "x".repeat(BYTES_MAX)))], 8),
    ] {
        assert_eq!(gate.ask(0, &descriptors).await, Err(status));
    }
    let no_domain =
        framed(&RateLimitRequest { descriptors: vec![of("a=b")], ..Default::default() });
    for (body, status) in [
        (no_domain, 3),
        (vec![], 3),
        (vec![0, 0x7f, 0xff, 0xff, 0xff], 3),
        (vec![0, 0, 0, 0, 1, 0xff], 3),
        (vec![1, 0, 0, 0, 0], 12),
    ] {
        assert_eq!(gate.send(SHOULD_RATE_LIMIT, body).await.err(), Some(status));
    }
    assert_eq!(gate.send("/other.Service/Method", vec![]).await.err(), Some(12));
    assert_eq!(gate.left(&[of("user=u")]).await, "1");
    gate.metadata = vec![(Call::METADATA, "reprot")];
    assert_eq!(gate.ask(0, &[of("user=u")]).await, Err(3));
}

#[tokio::test]
async fn a_denial_is_logged_with_the_trace_of_its_call() {
    const PARENT: &str = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";
    let mut fixture = Fixture::new("{name: closed, per: [user], limit: 0/s}").await;
    fixture.metadata.push(("traceparent", PARENT));
    fixture.left(&[of("user=ann")]).await;
    let found = fixture.limiter.denials().search(&Query::default().trace_id(&PARENT[3..35]));
    assert_eq!(found.iter().map(|it| it.key.as_deref()).collect::<Vec<_>>(), [Some("ann")]);
}

#[tokio::test]
async fn checks_need_the_token_and_health_does_not() {
    let config = Config { token: Some("secret".parse().unwrap()), ..abrupt() };
    let mut gate = Fixture::configured(SHOP, config).await;
    let serving = HealthCheckResponse { status: ServingStatus::Serving.into() };
    for (service, health) in [("", Ok(serving)), ("other", Err(5))] {
        assert_eq!(
            gate.call(HEALTH_CHECK, &HealthCheckRequest { service: service.into() }).await,
            health
        );
    }
    for (shown, refusal) in [("", Some(16)), ("Bearer wrong", Some(16)), ("Bearer secret", None)] {
        gate.metadata = vec![("authorization", shown)];
        assert_eq!(gate.ask(0, &[of("user=u")]).await.err(), refusal);
    }
}

#[tokio::test]
async fn a_health_watch_hears_of_the_shutdown_and_does_not_hold_it_up() {
    let mut gate = Fixture::configured(SHOP, Config::default()).await;
    let watch = gate.send(HEALTH_WATCH, framed(&HealthCheckRequest::default())).await.unwrap();
    let mut watch = watch.into_data_stream();
    let mut next = async || futures_util::StreamExt::next(&mut watch).await.map(Result::unwrap);
    let said =
        |status: ServingStatus| Some(framed(&HealthCheckResponse { status: status.into() }).into());
    assert_eq!(next().await, said(ServingStatus::Serving));
    let stopping = tokio::task::spawn_blocking(move || gate.server.shutdown());
    assert_eq!([next().await, next().await], [said(ServingStatus::NotServing), None]);
    stopping.await.unwrap();
}

#[tokio::test]
async fn a_connection_that_never_calls_is_closed() {
    let config = Config { client_timeout: Duration::from_millis(50), ..abrupt() };
    let gate = Fixture::configured(SHOP, config).await;
    let mut silent = TcpStream::connect(&gate.address).await.unwrap();
    let mut sent = Vec::new();
    let closed =
        tokio::time::timeout(sluicegate_testkit::PATIENCE, silent.read_to_end(&mut sent)).await;
    assert!(closed.is_ok());
}
