//! A webhook on loopback that keeps all that it is sent.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::thread;

pub struct Webhook {
    pub url: String,
    bodies: Arc<Mutex<String>>,
}

impl Webhook {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/", listener.local_addr().unwrap());
        let bodies = Arc::<Mutex<String>>::default();
        let kept = Arc::clone(&bodies);
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let mut reader = BufReader::new(&stream);
                let lines = reader.by_ref().lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let length = head.iter().find_map(|line| line.strip_prefix("content-length: "));
                let mut body = reader.take(length.map_or(0, |length| length.parse().unwrap()));
                let _ = body.read_to_string(&mut kept.lock().unwrap());
                let _ = stream.write_all(b"HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n");
            }
        });
        Self { url, bodies }
    }

    /// The bodies so far, one after another.
    pub fn received(&self) -> String {
        self.bodies.lock().unwrap().clone()
    }
}
