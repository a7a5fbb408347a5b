//! A stand-in for a sharded service behind one address, as strict as Tair's proxy is by default.
//!
//! It picks a server by the hash tag of a call's first key, and follows a cluster's redirections while
//! hiding that it is one. A script call must name a key. A script must write each call as `redis.call('NAME', KEYS[…]`.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

/// Listens on loopback until it is dropped.
pub(super) struct ShardProxy {
    pub(super) port: u16,
    is_stopped: Arc<AtomicBool>,
}

impl ShardProxy {
    /// Stands before the servers on these ports.
    pub(super) fn start(ports: Vec<u16>) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let proxy =
            Self { port: listener.local_addr().unwrap().port(), is_stopped: Arc::default() };
        let is_stopped = Arc::clone(&proxy.is_stopped);
        thread::spawn(move || {
            let clients = listener.incoming().flatten();
            for client in clients.take_while(|_| !is_stopped.load(Ordering::SeqCst)) {
                let ports = ports.clone();
                thread::spawn(move || serve(&client, &ports));
            }
        });
        proxy
    }
}

impl Drop for ShardProxy {
    fn drop(&mut self) {
        self.is_stopped.store(true, Ordering::SeqCst);
        // Wakes the thread that accepts.
        _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port));
    }
}

/// One RESP2 value: its bytes, and the bulk strings in it.
#[derive(Default)]
struct Frame {
    bytes: Vec<u8>,
    strings: Vec<String>,
}

impl Frame {
    fn read(mut self, stream: &mut impl BufRead) -> io::Result<Self> {
        let mut line = String::new();
        stream.read_line(&mut line)?;
        self.bytes.extend(line.as_bytes());
        let (kind, rest) = line.split_at_checked(1).ok_or(io::ErrorKind::UnexpectedEof)?;
        match (kind, rest.trim_end().parse::<usize>()) {
            ("*", Ok(length)) => return (0..length).try_fold(self, |frame, _| frame.read(stream)),
            ("$", Ok(length)) => {
                let start = self.bytes.len();
                stream.take(length as u64 + 2).read_to_end(&mut self.bytes)?;
                self.strings.push(String::from_utf8_lossy(&self.bytes[start..]).trim_end().into());
            }
            _ => {}
        }
        Ok(self)
    }
}

type Shards = HashMap<u16, BufReader<TcpStream>>;

fn serve(mut client: &TcpStream, ports: &[u16]) -> io::Result<()> {
    client.set_nodelay(true)?;
    let (mut commands, mut shards) = (BufReader::new(client), Shards::new());
    loop {
        let command = Frame::default().read(&mut commands)?;
        let words: Vec<_> = command.strings.iter().map(String::as_str).collect();
        let reply = match words[..] {
            ["CLUSTER" | "ASKING", ..] => Err("unknown command"),
            ["EVAL" | "EVALSHA", _, "0", ..] => Err("for redis cluster, a script needs a key"),
            ["EVAL", script, ..] | ["SCRIPT", "LOAD", script] if !names_its_keys(script) => {
                Err("bad lua script for redis cluster, keys must be passed in the KEYS array")
            }
            ["EVAL" | "EVALSHA", _, _, key, ..] => {
                let tag = key.split(['{', '}']).nth(1).unwrap_or(key);
                let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(tag);
                pass_on(&command, ports[hash as usize % ports.len()], &mut shards)
            }
            _ => pass_on(&command, ports[0], &mut shards),
        };
        client.write_all(&reply.unwrap_or_else(|cause| format!("-ERR {cause}\r\n").into()))?;
    }
}

fn pass_on(command: &Frame, port: u16, shards: &mut Shards) -> Result<Vec<u8>, &'static str> {
    let exchange = |mut shard: BufReader<TcpStream>| {
        shard.get_mut().write_all(&command.bytes)?;
        Ok((Frame::default().read(&mut shard)?.bytes, shard))
    };
    let connect = || TcpStream::connect((Ipv4Addr::LOCALHOST, port)).map(BufReader::new);
    let shard = shards.remove(&port).map_or_else(connect, Ok);
    let (reply, shard) = shard.and_then(exchange).map_err(|_| "the shard is not available")?;
    shards.insert(port, shard);
    match String::from_utf8_lossy(&reply).trim_end() {
        text if text.starts_with("-CROSSSLOT") => Err("'EVALSHA' command keys must in same slot"),
        text if text.starts_with("-MOVED") => {
            pass_on(command, text.rsplit(':').next().unwrap().parse().unwrap(), shards)
        }
        _ => Ok(reply),
    }
}

fn names_its_keys(script: &str) -> bool {
    let code: String = script.lines().filter_map(|line| line.split("--").next()).collect();
    code.replace("redis.pcall", "redis.call").split("redis.call").skip(1).all(|call| {
        let after_name = call.strip_prefix("('").and_then(|call| call.split_once('\''));
        after_name.is_some_and(|(_, rest)| rest.starts_with(')') || rest.starts_with(", KEYS["))
    })
}
