//! A fleet and a receiver that counts its messages, as a chat robot does.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use sluicegate_testkit::{PATIENCE, Sluicegate, http, wait_until};

use crate::support::sluicegate;

/// A webhook's address, and when each message came and what it said. The first is refused for 2 s.
fn receiver() -> (String, Receiver<(Instant, String)>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, (sender, messages)) =
        (format!("http://{}/", listener.local_addr().unwrap()), mpsc::channel());
    thread::spawn(move || {
        for (number, mut stream) in listener.incoming().flatten().enumerate() {
            let mut reader = BufReader::new(&stream);
            let lines = reader.by_ref().lines().map(Result::unwrap);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let length =
                head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
            let body = std::io::read_to_string(reader.take(length.parse().unwrap())).unwrap();
            _ = sender.send((Instant::now(), body));
            let status = if number == 0 { "429 Slow\r\nretry-after: 2" } else { "200 OK" };
            _ = write!(stream, "HTTP/1.1 {status}\r\nconnection: close\r\n\r\n");
        }
    });
    (url, messages)
}

#[test]
fn the_fleets_outage_is_one_message_which_waits_out_retry_after() {
    let (url, messages) = receiver();
    let launch = || {
        sluicegate("rules: []").args(["--alert-webhook", &url, "--alert", "all=off,degraded=on"])
    };
    let mut store = launch().start();
    let address = format!("sluicegate://{}", store.address("resp"));
    let mut sidecars = [(); 4].map(|()| launch().args(["--store", &address]).start());
    let metrics = |node: &Sluicegate| http(node.address("http"), "GET /metrics", &[], "").body;
    wait_until("all to meet", || {
        sidecars.iter().all(|it| metrics(it).contains("sluicegate_nodes 5\n"))
    });

    store.process.kill();
    sidecars.iter_mut().for_each(|it| it.process.wait_for_log("alert degraded is firing"));
    let [refused, again] = [(); 2].map(|()| messages.recv_timeout(PATIENCE).unwrap());
    assert!(refused.1.contains(r#""alert":"degraded""#), "{refused:?}");
    assert_eq!(again.1, refused.1);
    assert!(again.0 - refused.0 >= Duration::from_secs(2));
    assert_eq!(messages.try_recv().ok(), None);
}
