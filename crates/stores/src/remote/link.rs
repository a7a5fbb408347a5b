//! One pipelined connection to a token server, which is opened again whenever it is needed.

use std::collections::VecDeque;
use std::io;
use std::sync::OnceLock;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until, timeout};

use super::address::Endpoint;
use super::wire::PAYLOAD_BYTES_MAX;
use crate::dial::Stream;
use sluicegate_core::store::Failure;

/// The longest line of a reply, which is an error's text.
const LINE_BYTES_MAX: usize = 4096;
const READ_BYTES: usize = 16 * 1024;

type Waiter = oneshot::Sender<Result<Bytes, Failure>>;
type Calls = mpsc::UnboundedReceiver<(Vec<u8>, Waiter)>;

pub(super) struct Link {
    settings: Settings,
    /// Leads to the task that owns the socket, which the first call starts.
    calls: OnceLock<mpsc::UnboundedSender<(Vec<u8>, Waiter)>>,
}

#[derive(Clone)]
pub(super) struct Settings {
    pub(super) endpoint: Endpoint,
    pub(super) token: Option<Vec<u8>>,
    /// A connection that owes a reply and is silent for this long is dead.
    pub(super) patience: Duration,
}

impl Link {
    pub(super) fn new(settings: Settings) -> Self {
        Self { settings, calls: OnceLock::new() }
    }

    /// Sends the payload of one `SG.STORE`, and gives that of its reply.
    pub(super) async fn call(&self, payload: Vec<u8>) -> Result<Bytes, Failure> {
        let calls = self.calls.get_or_init(|| {
            let (sender, calls) = mpsc::unbounded_channel();
            tokio::spawn(run(self.settings.clone(), calls));
            sender
        });
        let (waiter, reply) = oneshot::channel();
        _ = calls.send((payload, waiter));
        reply.await.unwrap_or_else(|_| Err(Failure::unknown("the limiter is closing")))
    }
}

async fn run(settings: Settings, mut calls: Calls) {
    while let Some(first) = calls.recv().await {
        let opened = timeout(settings.patience, open(&settings)).await;
        match opened
            .unwrap_or_else(|_| Err(io::Error::other(Failure::no_answer(settings.patience).cause)))
        {
            Ok(stream) => {
                let mut pipeline = Pipeline::default();
                pipeline.push(first);
                let cause = pipeline.carry(stream, &mut calls, settings.patience).await;
                for waiter in pipeline.waiters {
                    _ = waiter.send(Err(Failure::unknown(&cause)));
                }
            }
            Err(cause) => {
                for (_, waiter) in
                    [first].into_iter().chain(std::iter::from_fn(|| calls.try_recv().ok()))
                {
                    _ = waiter.send(Err(Failure::uncharged(&cause)));
                }
            }
        }
    }
}

async fn open(settings: &Settings) -> io::Result<Box<dyn Stream>> {
    let mut stream = settings.endpoint.dial().await?;
    let Some(token) = &settings.token else { return Ok(stream) };
    let mut buffer = BytesMut::new();
    write_command(&mut buffer, "AUTH", token);
    stream.write_all_buf(&mut buffer).await?;
    stream.flush().await?;
    loop {
        match take_reply(&mut buffer)? {
            Some(reply) => return reply.map(|_| stream).map_err(io::Error::other),
            None if stream.read_buf(&mut buffer).await? == 0 => return Err(closed()),
            None => {}
        }
    }
}

fn closed() -> io::Error {
    io::Error::other("the connection was closed")
}

#[derive(Default)]
struct Pipeline {
    unsent: BytesMut,
    waiters: VecDeque<Waiter>,
}

impl Pipeline {
    /// A call that nobody waits for any more is not sent.
    fn push(&mut self, (payload, waiter): (Vec<u8>, Waiter)) {
        if !waiter.is_closed() {
            write_command(&mut self.unsent, "SG.STORE", &payload);
            self.waiters.push_back(waiter);
        }
    }

    /// Carries calls and replies until the connection ends, and says why it did.
    async fn carry(
        &mut self,
        stream: Box<dyn Stream>,
        calls: &mut Calls,
        patience: Duration,
    ) -> io::Error {
        let (mut reader, mut writer) = tokio::io::split(stream);
        let (mut received, mut heard_at, mut is_flushed) = (BytesMut::new(), Instant::now(), true);
        loop {
            received.reserve(READ_BYTES);
            let has_output = !(self.unsent.is_empty() && is_flushed);
            let write = async {
                if self.unsent.is_empty() {
                    writer.flush().await.map(|()| true)
                } else {
                    writer.write_buf(&mut self.unsent).await.map(|_| false)
                }
            };
            let step = tokio::select! {
                // Reading comes first, so that no call is written to a connection that has been closed.
                biased;
                read = reader.read_buf(&mut received) => {
                    heard_at = Instant::now();
                    read.and_then(|read| if read == 0 { Err(closed()) } else { self.deliver(&mut received) })
                }
                written = write, if has_output => written.map(|flushed| is_flushed = flushed),
                call = calls.recv() => {
                    if self.waiters.is_empty() {
                        heard_at = Instant::now();
                    }
                    call.map(|call| self.push(call)).ok_or_else(closed)
                }
                () = sleep_until(heard_at + patience), if !self.waiters.is_empty() => {
                    Err(io::Error::other(Failure::no_answer(patience).cause))
                }
            };
            if let Err(cause) = step {
                return cause;
            }
        }
    }

    fn deliver(&mut self, received: &mut BytesMut) -> io::Result<()> {
        while let Some(reply) = take_reply(received)? {
            let waiter = self.waiters.pop_front().ok_or_else(not_a_token_server)?;
            // A command that gets an error has been refused whole.
            _ = waiter.send(reply.map_err(Failure::uncharged));
        }
        Ok(())
    }
}

fn write_command(out: &mut BytesMut, name: &str, argument: &[u8]) {
    let head = format!("*2\r\n${}\r\n{name}\r\n${}\r\n", name.len(), argument.len());
    for part in [head.as_bytes(), argument, b"\r\n"] {
        out.extend_from_slice(part);
    }
}

fn not_a_token_server() -> io::Error {
    io::Error::other("that is not a token server's RESP port")
}

/// Takes one whole reply off the front, if there is one: a string, or an error's text.
fn take_reply(buffer: &mut BytesMut) -> io::Result<Option<Result<Bytes, String>>> {
    let Some(end) = buffer.windows(2).take(LINE_BYTES_MAX).position(|pair| pair == b"\r\n") else {
        return if buffer.len() > LINE_BYTES_MAX { Err(not_a_token_server()) } else { Ok(None) };
    };
    let reply = match buffer[..end].split_first() {
        Some((b'+', _)) => Ok(Bytes::new()),
        // Redis repeats the arguments of a command that it does not know, and those hold keys.
        Some((b'-', text)) if text.starts_with(b"ERR unknown command") => {
            return Err(not_a_token_server());
        }
        Some((b'-', text)) => Err(String::from_utf8_lossy(text).replace(char::is_control, " ")),
        Some((b'$', digits)) => {
            let length =
                str::from_utf8(digits).ok().and_then(|digits| digits.parse::<usize>().ok());
            let length = length
                .filter(|&length| length <= PAYLOAD_BYTES_MAX)
                .ok_or_else(not_a_token_server)?;
            let (start, total) = (end + 2, end + 2 + length + 2);
            let whole = (buffer.len() >= total).then(|| buffer.split_to(total).freeze());
            return Ok(whole.map(|whole| Ok(whole.slice(start..start + length))));
        }
        _ => return Err(not_a_token_server()),
    };
    buffer.advance(end + 2);
    Ok(Some(reply))
}
