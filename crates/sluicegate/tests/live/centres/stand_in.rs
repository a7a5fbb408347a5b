//! A loopback HTTP server that answers with a closure, one request a connection.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;

use url::form_urlencoded;

pub struct Request {
    /// The path and query, as sent.
    pub target: String,
    /// By their names in lower case.
    pub headers: HashMap<String, String>,
    /// Of the query and of a form.
    pub fields: HashMap<String, String>,
}

impl Request {
    pub fn path(&self) -> &str {
        self.target.split('?').next().unwrap()
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }

    pub fn field(&self, name: &str) -> &str {
        self.fields.get(name).map_or("", String::as_str)
    }
}

/// `answer` gives a status and a body; status 0 hangs up. The server lasts as long as the process.
pub fn serve(answer: impl Fn(&Request) -> (u16, String) + Send + Sync + 'static) -> SocketAddr {
    serve_with_headers(move |request| {
        let (status, body) = answer(request);
        (status, String::new(), body)
    })
}

/// As [`serve`], with header lines between the status and the body.
pub fn serve_with_headers(
    answer: impl Fn(&Request) -> (u16, String, String) + Send + Sync + 'static,
) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, answer) = (listener.local_addr().unwrap(), Arc::new(answer));
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let answer = Arc::clone(&answer);
            std::thread::spawn(move || match answer(&read(&stream)?) {
                (0, ..) => Ok(()),
                (status, headers, body) => {
                    write!(
                        stream,
                        "HTTP/1.1 {status} X\r\n{headers}Connection: close\r\nContent-Length: {}\r\n\r\n{body}",
                        body.len()
                    )
                }
            });
        }
    });
    address
}

fn read(stream: &TcpStream) -> io::Result<Request> {
    let mut reader = BufReader::new(stream);
    let head: Vec<_> =
        reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let target = head
        .first()
        .and_then(|line| line.split(' ').nth(1))
        .ok_or(io::ErrorKind::UnexpectedEof)?
        .to_owned();
    let headers = head.iter().filter_map(|line| line.split_once(": "));
    let headers: HashMap<_, _> =
        headers.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
    let mut body =
        vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut body)?;
    let query = target.split_once('?').unwrap_or_default().1;
    let fields = form_urlencoded::parse(query.as_bytes()).chain(form_urlencoded::parse(&body));
    let fields = fields.map(|(name, value)| (name.into_owned(), value.into_owned())).collect();
    Ok(Request { target, headers, fields })
}
