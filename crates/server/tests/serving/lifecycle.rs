use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use sluicegate::{Limiter, Rules};
use sluicegate_server::{Address, Config, FrontEnd, Server};
use sluicegate_testkit::{HttpReply, RespClient, wait_until};

use crate::{ORDERS, serve, serve_with};

#[test]
fn shutting_down_answers_what_was_begun_and_closes_the_rest() {
    let served = serve(ORDERS);
    let (mut idle, mut busy) = (served.resp(), served.resp());
    assert_eq!(idle.call("PING"), "PONG");
    let check = RespClient::encode("SG.CHECK 1 api order");
    busy.send(&[b"PING\r\n", &check[..9]].concat());
    assert_eq!(busy.reply(), "PONG");
    let address = served.address(FrontEnd::Http);
    let mut posting = TcpStream::connect(address).unwrap();
    posting
        .write_all(b"POST /v1/check HTTP/1.1\r\nContent-Length: 2\r\nExpect: 100-continue\r\n\r\n")
        .unwrap();
    posting.read_exact(&mut [0; "HTTP/1.1 100 Continue\r\n\r\n".len()]).unwrap();

    let shutdown = thread::spawn(|| served.server.shutdown());
    assert_eq!(idle.reply(), "closed");
    wait_until("the listener to close", || TcpStream::connect(address).is_err());
    busy.send(&check[9..]);
    assert_eq!([busy.reply(), busy.reply()], ["[1 1 0 0 orders nil]", "closed"]);
    posting.write_all(b"{}").unwrap();
    assert_eq!(HttpReply::read(posting).status, 200);
    drop(busy);
    shutdown.join().unwrap();
    assert_eq!(served.limiter.check(&[("api", "order")]).remaining(), Some(0));
}

#[test]
fn readiness_fails_during_the_drain_delay_while_checks_go_on() {
    let served = serve_with(ORDERS, |config| config.drain_delay = Duration::from_secs(2));
    let address = served.address(FrontEnd::Http);
    let ask = |request| sluicegate_testkit::http(address, request, &[], "{}").status;
    assert_eq!(ask("GET /readyz"), 200);
    let shutdown = thread::spawn(|| served.server.shutdown());
    wait_until("readiness to fail", || ask("GET /readyz") == 503);
    assert_eq!([ask("GET /healthz"), ask("POST /v1/check")], [200; 2]);
    let mut pooled = TcpStream::connect(address).unwrap();
    pooled.write_all(b"POST /v1/check HTTP/1.1\r\nContent-Length: 2\r\n\r\n{}").unwrap();
    assert_eq!(HttpReply::read(pooled).header("connection"), Some("close"));
    shutdown.join().unwrap();
    assert!(TcpStream::connect(address).is_err());
}

#[test]
fn a_stalled_client_holds_up_shutdown_only_for_the_drain_timeout() {
    let served = serve_with(ORDERS, |config| {
        (config.drain_timeout, config.client_timeout) =
            (Duration::from_millis(50), Duration::from_hours(1));
    });
    let mut stalled = served.resp();
    stalled.send(b"PING\r\nPI");
    assert_eq!(stalled.reply(), "PONG");
    served.server.shutdown();
    assert_eq!(stalled.reply(), "closed");
}

#[tokio::test]
async fn it_starts_and_stops_inside_an_async_runtime() {
    assert_eq!(serve(ORDERS).order("u1").status, 200);
}

#[test]
fn a_unix_socket_replaces_only_an_abandoned_one() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("socket");
    let start = || {
        let config = Config::default().listen(FrontEnd::Resp, Address::Unix(path.clone()));
        Server::start(Limiter::new(Rules::default()), config)
    };
    drop(UnixListener::bind(&path).unwrap());
    let server = start().unwrap();
    assert!(start().err().unwrap().to_string().contains("cannot listen for resp on unix:"));
    let (mut stream, mut reply) = (UnixStream::connect(&path).unwrap(), String::new());
    stream.write_all(b"PING\r\nQUIT\r\n").unwrap();
    stream.read_to_string(&mut reply).unwrap();
    assert_eq!(reply, "+PONG\r\n+OK\r\n");
    drop((stream, server));
    assert!(!path.exists());

    std::fs::write(&path, "precious").unwrap();
    assert!(start().is_err());
    assert_eq!(std::fs::read_to_string(&path).unwrap(), "precious");
}

#[test]
fn the_recorder_sees_each_well_formed_request() {
    let costs = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&costs);
    let served = serve_with(ORDERS, |config| {
        config.recorder = Some(Arc::new(move |_, _, cost| seen.lock().unwrap().push(cost)));
    });
    served.resp().call("SG.CHECK 5 api order");
    served.resp().call("SG.CHECK 6 api order api order");
    served.order("u1");
    assert_eq!(*costs.lock().unwrap(), [5, 1]);
}
