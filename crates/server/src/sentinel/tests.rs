use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::{Duration, Instant};

use sluicegate::{Emergency, Limiter, ManualClock, Rules, Timestamp};
use sluicegate_testkit::{PATIENCE, wait_until};

use super::frame::VALUES_MAX;
use super::parse_frames;
use super::session::AWAITED_MAX;
use crate::{Config, FrontEnd, Server};

const OK: i8 = 0;
const BLOCKED: i8 = 1;
const SHOULD_WAIT: i8 = 2;
const NO_RULE: i8 = 3;
const FAIL: i8 = -1;
const BAD_REQUEST: i8 = -4;

/// A server on a clock that stands still.
struct Fixture {
    limiter: Limiter,
    clock: ManualClock,
    server: Server,
}

impl Fixture {
    fn new(rules: &str) -> Self {
        Self::configured(rules, Config::default())
    }

    fn configured(rules: &str, config: Config) -> Self {
        let clock = ManualClock::at(Timestamp::EPOCH);
        let rules = Rules::parse(&format!("rules: [{rules}]")).unwrap();
        let limiter = Limiter::builder().rules(rules).clock(clock.clone()).build().unwrap();
        let config = config.listen(FrontEnd::Sentinel, "127.0.0.1:0".parse().unwrap());
        Self { server: Server::start(limiter.clone(), config).unwrap(), limiter, clock }
    }

    fn connect(&self) -> Client {
        let address = self.server.address(FrontEnd::Sentinel).unwrap().to_string();
        let stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Client(stream)
    }
}

struct Client(TcpStream);

impl Client {
    fn send(&mut self, bytes: &[u8]) {
        self.0.write_all(bytes).unwrap();
    }

    /// The next frame without its length, or nothing once the server has closed.
    fn receive(&mut self) -> Vec<u8> {
        let mut length = [0; 2];
        if let Err(cause) = self.0.read_exact(&mut length) {
            assert_eq!(cause.kind(), std::io::ErrorKind::UnexpectedEof);
        }
        let mut frame = vec![0; u16::from_be_bytes(length).into()];
        self.0.read_exact(&mut frame).unwrap();
        frame
    }

    /// The reply's status and numbers.
    fn call(&mut self, request: &[u8]) -> (i8, Vec<i32>) {
        self.send(request);
        let reply = self.receive();
        assert_eq!(reply[..5], request[2..7], "the reply echoes the id and type");
        (reply[5] as i8, reply[6..].as_chunks().0.iter().copied().map(i32::from_be_bytes).collect())
    }

    fn passes(&mut self, request: &[u8], times: usize) -> usize {
        (0..times).filter(|_| self.call(request).0 == OK).count()
    }
}

fn hex(text: &str) -> Vec<u8> {
    let digits = text.replace(' ', "");
    (0..digits.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap())
        .collect()
}

fn frame(kind: u8, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    [&(body.len() as u16 + 5).to_be_bytes()[..], &[0, 0, 0, 9, kind], &body].concat()
}

fn ping(namespace: &str) -> Vec<u8> {
    frame(0, &[&string(namespace.as_bytes())[1..]])
}

fn flow(id: i64, count: i32) -> Vec<u8> {
    frame(1, &[&id.to_be_bytes(), &count.to_be_bytes(), &[0]])
}

fn prioritized(id: i64) -> Vec<u8> {
    frame(1, &[&id.to_be_bytes(), &[0, 0, 0, 1, 1]])
}

fn param(id: i64, values: &[Vec<u8>]) -> Vec<u8> {
    frame(
        2,
        &[&id.to_be_bytes(), &[0, 0, 0, 1], &(values.len() as i32).to_be_bytes(), &values.concat()],
    )
}

fn string(bytes: &[u8]) -> Vec<u8> {
    [&[7][..], &(bytes.len() as i32).to_be_bytes(), bytes].concat()
}

const ORDERS: &str = "{name: orders, match: {flow_id: 111}, limit: 10/s}";
const ONE_EACH: &str =
    "{name: each, match: {param_flow_id: 222}, per: [param, param_type], limit: 1/s}";

#[test]
fn replies_are_byte_for_byte_what_the_client_expects() {
    let fixture = Fixture::new(&[ORDERS, ONE_EACH].join(","));
    let mut client = fixture.connect();
    for (request, reply) in [
        ("000d 00000000 00 00000004 61707041", "00000000 00 00 00000001"),
        ("0012 00000001 01 000000000000006f 00000001 00", "00000001 01 00 00000009 00000000"),
        ("0011 00000002 01 000000000000006f 00000009", "00000002 01 00 00000000 00000000"),
        ("0012 00000003 01 000000000000006f 00000001 00", "00000003 01 01 00000000 00000000"),
        ("0012 00000004 01 000000000000006f 00000001 01", "00000004 01 02 00000000 00000064"),
        (
            "0025 00000005 02 00000000000000de 00000001 00000002 07 00000002 7531 01 000000000000002a",
            "00000005 02 00 ffffffff 00000000",
        ),
        ("000a 00000000 00 00000001 20", "00000000 00 ff"),
    ] {
        // A byte at a time, as a network may deliver it.
        hex(request).chunks(1).for_each(|byte| client.send(byte));
        assert_eq!(client.receive(), hex(reply), "{request}");
    }
}

#[test]
fn two_clients_queue_in_one_line() {
    let fixture = Fixture::new(
        "{name: q, match: {flow_id: 1}, algorithm: leaky-bucket, limit: 3/s, max_wait: 2s}",
    );
    let mut clients = [fixture.connect(), fixture.connect()];
    let replies: Vec<_> = (0..10)
        .map(|n| clients[n % 2].call(&flow(1, 1)))
        .map(|(status, body)| (status, body[1]))
        .collect();
    let waits = [334, 667, 1000, 1334, 1667, 2000].map(|wait| (SHOULD_WAIT, wait));
    assert_eq!(replies, [&[(OK, 0)][..], &waits, &[(BLOCKED, 0); 3]].concat());
}

#[test]
fn prioritized_requests_borrow_a_second_ahead_and_pay_for_it() {
    let fixture = Fixture::new(ORDERS);
    let mut client = fixture.connect();
    assert_eq!(client.passes(&flow(111, 1), 11), 10);
    for turn in 1..=10 {
        assert_eq!(client.call(&prioritized(111)), (SHOULD_WAIT, vec![0, 100 * turn]));
    }
    assert_eq!(client.call(&prioritized(111)).0, BLOCKED);
    fixture.clock.advance(Duration::from_millis(1100));
    assert_eq!(client.passes(&flow(111, 1), 5), 1);
}

#[test]
fn a_parameters_wait_is_held_while_other_requests_are_answered() {
    let queue = "{name: q, match: {param_flow_id: 1}, algorithm: leaky-bucket, limit: 5/s}";
    let fixture = Fixture::new(&[ORDERS, queue].join(","));
    let (mut client, request) = (fixture.connect(), param(1, &[string(b"a")]));
    assert_eq!(client.call(&request).0, OK);
    let sent = Instant::now();
    client.send(&[request, flow(111, 1)].concat());
    client.0.shutdown(Shutdown::Write).unwrap();
    assert_eq!(client.receive()[4..6], [1, 0]);
    assert_eq!(client.receive()[4..6], [2, 0]);
    assert!(sent.elapsed() >= Duration::from_millis(200));
}

#[test]
fn more_held_replies_than_a_connection_may_be_owed_all_arrive() {
    let fixture = Fixture::new(
        "{name: q, match: {param_flow_id: 1}, algorithm: leaky-bucket, limit: 50000/s}",
    );
    let mut client = fixture.connect();
    client.send(&param(1, &[string(b"a")]).repeat(2 * AWAITED_MAX));
    assert!((0..2 * AWAITED_MAX).all(|_| client.receive()[5] == 0));
}

#[test]
fn each_type_of_value_has_its_text_and_its_own_bucket() {
    let values = [
        ("int", "-2", hex("00 fffffffe")),
        ("long", "-2", hex("01 fffffffffffffffe")),
        ("byte", "-2", hex("02 fe")),
        ("double", "-2", hex("03 c000000000000000")),
        ("float", "0.1", hex("04 3dcccccd")),
        ("short", "-2", hex("05 fffe")),
        ("boolean", "true", hex("06 01")),
        ("string", "-2", string(b"-2")),
    ];
    let fixture = Fixture::new(ONE_EACH);
    let mut client = fixture.connect();
    for (kind, text, value) in values {
        assert_eq!(client.passes(&param(222, &[value]), 2), 1, "{kind}");
        let same = [("param_flow_id", "222"), ("param", text), ("param_type", kind)];
        assert!(!fixture.limiter.check(&same).is_allowed(), "{kind}");
    }
    // Two characters in GBK, which read as UTF-8 would both be replacement characters.
    for opaque in [b"\xb0\xa1", b"\xb0\xa2"] {
        assert_eq!(client.passes(&param(222, &[string(opaque)]), 2), 1);
    }
}

#[test]
fn several_values_are_all_or_nothing() {
    let fixture = Fixture::new(ONE_EACH);
    let mut client = fixture.connect();
    let mut status = |values: &[&[u8; 1]]| {
        client.call(&param(222, &values.iter().map(|it| string(*it)).collect::<Vec<_>>())).0
    };
    assert_eq!([status(&[b"a"]), status(&[b"b", b"a"]), status(&[b"b"])], [OK, BLOCKED, OK]);
    assert_eq!([status(&[b"c", b"c"]), status(&[b"c"])], [BLOCKED, OK]);
}

#[test]
fn a_long_parameter_is_limited_and_a_missing_one_is_left_to_the_client() {
    let fixture = Fixture::new(&[ORDERS, ONE_EACH].join(","));
    let mut client = fixture.connect();
    for length in [996, 997, 1019, 1020, 16_000] {
        assert_eq!(client.passes(&param(222, &[string(&vec![b'x'; length])]), 2), 1);
        assert_eq!(client.call(&flow(111, 1)).0, OK);
    }
    assert_eq!([(); 3].map(|()| client.call(&param(222, &[])).0), [BAD_REQUEST; 3]);
    assert_eq!(client.call(&param(222, &[string(&[b'x'; 65_000])])).0, BLOCKED);
}

#[test]
fn a_malformed_request_is_refused_and_the_connection_carries_on() {
    let fixture = Fixture::new(&[ORDERS, ONE_EACH].join(","));
    let mut client = fixture.connect();
    let id = "00000000000000de 00000001";
    for (request, body) in [
        (frame(0, &[&hex("7fffffff 61")]), vec![]),
        (frame(0, &[&hex("ffffffff")]), vec![]),
        (frame(3, &[&hex(id)]), vec![]),
        (frame(1, &[&hex("000000")]), vec![0, 0]),
        (flow(0, 1), vec![0, 0]),
        (flow(-111, 1), vec![0, 0]),
        (flow(111, 0), vec![0, 0]),
        (flow(111, -5), vec![0, 0]),
        (frame(2, &[&hex(id), &hex("ffffffff")]), vec![0, 0]),
        (frame(2, &[&hex(id), &hex("7fffffff")]), vec![0, 0]),
        (frame(2, &[&hex(id), &hex("00000001 07 ffffffff")]), vec![0, 0]),
        (frame(2, &[&hex(id), &hex("00000001 08 00")]), vec![0, 0]),
        (param(222, &vec![hex("02 00"); VALUES_MAX + 1]), vec![0, 0]),
    ] {
        assert_eq!(client.call(&request), (BAD_REQUEST, body), "{request:02x?}");
    }
    assert_eq!(client.call(&flow(111, 1)), (OK, vec![9, 0]));
}

#[test]
fn a_headless_or_unfinished_frame_closes_the_connection_but_silence_does_not() {
    let config = Config { client_timeout: Duration::from_millis(100), ..Config::default() };
    let fixture = Fixture::configured(ORDERS, config);
    let mut idle = fixture.connect();
    for ending in [hex("0002 0000"), hex("ffff 00")] {
        let mut client = fixture.connect();
        client.send(&[flow(111, 1), ending].concat());
        assert_eq!(client.receive()[5], 0);
        assert_eq!(client.receive(), [0_u8; 0]);
    }
    assert_eq!(idle.call(&flow(111, 1)).0, OK);
}

#[test]
fn only_an_id_without_any_rule_sends_the_client_to_its_fallback() {
    let fixture = Fixture::new("{name: s, match: {flow_id: 1}, limit: 1/s, mode: shadow}");
    let mut client = fixture.connect();
    assert_eq!(client.passes(&flow(1, 1), 3), 3);
    assert_eq!(client.call(&flow(2, 1)), (NO_RULE, vec![0, 0]));
    assert_eq!(client.call(&param(1, &[string(b"a")])).0, NO_RULE);
    for (mode, status) in [(Emergency::AllowAll, OK), (Emergency::DenyAll, BLOCKED)] {
        fixture.limiter.live().set_emergency(mode, None, "test").unwrap();
        assert_eq!(client.call(&flow(2, 1)).0, status);
    }
}

#[test]
fn a_per_client_limit_follows_the_connections_of_its_namespace() {
    let fixture = Fixture::new(
        "{name: own, match: {flow_id: 1}, per_client: shop, limit: 10/s},
         {name: all, match: {flow_id: 2}, per_client: '*', limit: 10/s}",
    );
    let [mut first, mut second, mut other] = [(); 3].map(|()| fixture.connect());
    assert_eq!(first.call(&ping("shop")), (OK, vec![1]));
    assert_eq!(first.call(&ping("shop")), (OK, vec![1]));
    assert_eq!(second.call(&ping("shop")), (OK, vec![2]));
    assert_eq!(other.call(&ping("bank")), (OK, vec![1]));
    assert_eq!(fixture.connect().call(&ping(&"x".repeat(513))).0, FAIL);
    assert_eq!([1, 2].map(|id| first.passes(&flow(id, 1), 40)), [20, 30]);

    drop(second);
    wait_until("the client to leave", || first.call(&ping("shop")).1 == [1]);
    fixture.clock.advance(Duration::from_secs(2));
    assert_eq!([1, 2].map(|id| first.passes(&flow(id, 1), 40)), [10, 20]);
}

#[test]
fn half_a_request_for_each_of_eight_clients_is_four() {
    let fixture = Fixture::new(
        "{name: half, match: {flow_id: 1}, per_client: shop, per_client_divisor: 2, limit: 1/s}",
    );
    let mut clients = [(); 8].map(|()| fixture.connect());
    clients.iter_mut().for_each(|client| assert_eq!(client.call(&ping("shop")).0, OK));
    assert_eq!(clients[0].passes(&flow(1, 1), 10), 4);
}

#[test]
fn damaged_frames_never_panic() {
    let whole =
        [ping("shop"), flow(1, 1), param(2, &[string(b"text"), hex("03 7ff8000000000000")])]
            .concat();
    assert_eq!(parse_frames(&whole), 3);
    let mut random = fastrand::Rng::with_seed(6);
    for _ in 0..20_000 {
        let mut damaged = whole.clone();
        for _ in 0..random.usize(1..4) {
            damaged[random.usize(..whole.len())] = random.u8(..);
        }
        assert!(parse_frames(&damaged[..random.usize(..=whole.len())]) <= 3);
    }
}
