//! One connection's commands: bytes in, replies out, and no socket.

use super::command::{self, Command};
use super::handshake::{self, Client, NO_AUTH};
use super::parse::{self, Frame, Words};
use super::{Encoder, Replies, check, gateway, store, throttle};
use crate::context::Context;
use crate::net::Peer;

/// The longest command of a client that has yet to show a token.
const UNAUTHENTICATED_BYTES_MAX: usize = 16 * 1024;
/// The longest command.
const COMMAND_BYTES_MAX: usize = 2 * 1024 * 1024;
/// The longest command of a node, which may carry the rules and their history.
const STORE_BYTES_MAX: usize = 64 * 1024 * 1024;
/// The most that may be queued between `MULTI` and `EXEC`.
const TRANSACTION_BYTES_MAX: usize = 16 * 1024 * 1024;
/// The most replies that one connection waits for at once. More would queue at a shared store until
/// they timed out.
const AWAITED_MAX: usize = 256;

/// Why [`Session::run`] stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stop {
    /// No whole command is left.
    NeedsInput,
    /// Some replies must be completed or sent first.
    Full,
    /// The connection is to be closed once its replies are sent.
    Closing,
}

pub(super) struct Session<'a> {
    context: &'a Context,
    client: Client,
    /// Between `MULTI` and `EXEC`.
    transaction: Option<Transaction>,
    /// The commands that an `EXEC` has yet to run, and how many of their bytes it has run.
    executing: Option<(Vec<u8>, usize)>,
    is_closing: bool,
}

#[derive(Default)]
struct Transaction {
    commands: Encoder,
    count: usize,
    has_failed: bool,
}

impl<'a> Session<'a> {
    pub(super) fn new(context: &'a Context, peer: Peer) -> Self {
        Self {
            context,
            client: Client::new(context, peer),
            transaction: None,
            executing: None,
            is_closing: false,
        }
    }

    /// Whether the client has yet to show the token that it needs.
    pub(super) fn needs_auth(&self) -> bool {
        self.client.grant.is_none()
    }

    /// Runs the commands at the start of `input`, and moves it past them. It stops once `out` holds
    /// `unread_max` bytes.
    pub(super) fn run(&mut self, input: &mut &[u8], out: &mut Replies, unread_max: usize) -> Stop {
        self.client.follow_tokens(self.context);
        loop {
            if let Some((commands, done)) = self.executing.take() {
                let mut rest = &commands[done..];
                if let Some(stop @ (Stop::Full | Stop::Closing)) =
                    self.run_plain(&mut rest, out, unread_max)
                {
                    let done = commands.len() - rest.len();
                    self.executing = Some((commands, done));
                    return stop;
                }
            }
            if let Some(stop) = self.run_plain(input, out, unread_max) {
                return stop;
            }
        }
    }

    /// As `run`, but gives `None` after an `EXEC`, whose commands come next.
    fn run_plain(
        &mut self,
        input: &mut &[u8],
        out: &mut Replies,
        unread_max: usize,
    ) -> Option<Stop> {
        let mut words = Words::new();
        while self.executing.is_none() {
            if self.is_closing {
                return Some(Stop::Closing);
            }
            if out.awaited() >= AWAITED_MAX || out.bytes.len() >= unread_max {
                return Some(Stop::Full);
            }
            match parse::frame(input, &mut words, |words| self.bytes_max(words)) {
                Ok(Frame::Partial) => return Some(Stop::NeedsInput),
                Ok(Frame::Array(length)) => {
                    *input = &input[length..];
                    check::prefetch(self.context, input);
                    self.receive(&words, out);
                }
                Ok(Frame::Inline(length, words)) => {
                    self.receive(&words.iter().map(Vec::as_slice).collect::<Words<'_>>(), out);
                    *input = &input[length..];
                }
                Err(cause) => {
                    out.error(format_args!("ERR Protocol error: {cause}"));
                    self.is_closing = true;
                }
            }
        }
        None
    }

    #[inline]
    fn bytes_max(&self, words: &[&[u8]]) -> usize {
        match words.first().and_then(|name| command::find(name)) {
            _ if self.needs_auth() => UNAUTHENTICATED_BYTES_MAX,
            Some(entry) if entry.command == Command::Store => STORE_BYTES_MAX,
            _ => COMMAND_BYTES_MAX,
        }
    }

    /// Refuses, queues or runs a command.
    #[inline]
    fn receive(&mut self, words: &[&[u8]], out: &mut Replies) {
        use Command::{Auth, Discard, Exec, Hello, Http, Multi, Quit, Reset};
        let [name, arguments @ ..] = words else { return };
        match command::find(name) {
            None => out.unknown_command(name),
            Some(entry) if !entry.arguments.contains(&arguments.len()) => {
                out.error(format_args!(
                    "ERR wrong number of arguments for '{}' command",
                    entry.name
                ));
            }
            Some(entry)
                if self.needs_auth()
                    && !matches!(entry.command, Auth | Hello | Reset | Quit | Http) =>
            {
                out.error(NO_AUTH);
            }
            Some(entry) if entry.command.is_check() && !self.client.may_check => {
                self.client.refuse_checks(out);
            }
            Some(entry) => {
                return match &mut self.transaction {
                    Some(transaction)
                        if !matches!(
                            entry.command,
                            Multi | Exec | Discard | Reset | Quit | Http
                        ) =>
                    {
                        transaction.queue(words, out);
                    }
                    _ => self.execute(entry.command, words, out),
                };
            }
        }
        if let Some(transaction) = &mut self.transaction {
            transaction.has_failed = true;
        }
    }

    /// Runs a command that has as many arguments as its entry says.
    #[inline]
    fn execute(&mut self, command: Command, words: &[&[u8]], out: &mut Replies) {
        let (context, arguments) = (self.context, &words[1..]);
        match command {
            Command::Check => check::check(context, arguments[0], &arguments[1..], out),
            Command::Ask => check::ask(context, arguments[0], out),
            Command::Settle => check::settle(context, arguments[0], arguments[1], out),
            Command::Throttle => throttle::throttle(context, arguments, out),
            Command::Done => check::done(context, arguments[0], &arguments[1..], out),
            Command::Store => match &self.client.grant {
                Some(grant) => store::execute(context, grant, arguments[0], out),
                None => out.error(NO_AUTH),
            },
            Command::Gateway => gateway::check(context, arguments, out),
            Command::Ping if arguments.is_empty() => out.simple("PONG"),
            Command::Ping | Command::Echo => out.bulk(arguments[0]),
            Command::Hello => self.client.hello(context, arguments, out),
            Command::Auth => self.client.auth(context, arguments[arguments.len() - 1], out),
            Command::Select => handshake::select(arguments[0], out),
            Command::Client => self.client.client(arguments[0], &arguments[1..], out),
            Command::Info => handshake::info(out),
            Command::Config => handshake::config(arguments[0], &arguments[1..], out),
            Command::List => handshake::list(arguments, out),
            Command::Cluster => out.error("ERR This instance has cluster support disabled"),
            Command::Multi if self.transaction.is_some() => {
                out.error("ERR MULTI calls can not be nested")
            }
            Command::Multi => {
                self.transaction = Some(Transaction::default());
                out.ok();
            }
            Command::Exec => self.exec(out),
            Command::Discard => match self.transaction.take() {
                Some(_) => out.ok(),
                None => out.error("ERR DISCARD without MULTI"),
            },
            Command::Reset => {
                self.transaction = None;
                self.client.reset(context, out);
            }
            Command::Quit => {
                self.is_closing = true;
                out.ok();
            }
            Command::Http => self.is_closing = true,
        }
    }

    fn exec(&mut self, out: &mut Encoder) {
        match self.transaction.take() {
            None => out.error("ERR EXEC without MULTI"),
            Some(Transaction { has_failed: true, .. }) => {
                out.error("EXECABORT Transaction discarded because of previous errors.");
            }
            Some(Transaction { commands, count, .. }) => {
                out.array(count);
                self.executing = Some((commands.bytes, 0));
            }
        }
    }
}

impl Transaction {
    #[cold]
    fn queue(&mut self, words: &[&[u8]], out: &mut Encoder) {
        let queued = self.commands.bytes.len();
        self.commands.array(words.len());
        words.iter().for_each(|word| self.commands.bulk(word));
        if self.commands.bytes.len() > TRANSACTION_BYTES_MAX {
            self.commands.bytes.truncate(queued);
            self.has_failed = true;
            out.error(format_args!(
                "ERR a transaction may hold at most {TRANSACTION_BYTES_MAX} bytes"
            ));
        } else {
            self.count += 1;
            out.simple("QUEUED");
        }
    }
}
