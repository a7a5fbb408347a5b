//! The commands that the server knows.

use std::ops::RangeInclusive;

const ANY: usize = usize::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Command {
    Check,
    Ask,
    Throttle,
    Settle,
    Done,
    Gateway,
    Store,
    Ping,
    Echo,
    Hello,
    Auth,
    Select,
    Client,
    Info,
    Config,
    /// `COMMAND`.
    List,
    Cluster,
    Multi,
    Exec,
    Discard,
    Reset,
    Quit,
    /// The start of an HTTP request, with which a web page could smuggle commands in.
    Http,
}

impl Command {
    /// Whether it needs the role `check`.
    #[inline]
    pub(super) fn is_check(self) -> bool {
        matches!(
            self,
            Self::Check
                | Self::Ask
                | Self::Settle
                | Self::Throttle
                | Self::Done
                | Self::Gateway
                | Self::Store
        )
    }
}

/// A command with its name and the number of arguments it takes.
pub(super) struct Entry {
    pub(super) name: &'static str,
    pub(super) command: Command,
    pub(super) arguments: RangeInclusive<usize>,
}

const fn entry(name: &'static str, command: Command, arguments: RangeInclusive<usize>) -> Entry {
    Entry { name, command, arguments }
}

/// The most used come first. `CL.THROTTLE` words its own complaint about arguments.
static ENTRIES: &[Entry] = &[
    entry("sg.check", Command::Check, 1..=ANY),
    entry("sg.ask", Command::Ask, 1..=1),
    entry("cl.throttle", Command::Throttle, 0..=ANY),
    entry("sg.settle", Command::Settle, 2..=2),
    entry("sg.done", Command::Done, 1..=4),
    entry("sg.store", Command::Store, 1..=1),
    entry("sg.http", Command::Gateway, 6..=ANY),
    entry("ping", Command::Ping, 0..=1),
    entry("echo", Command::Echo, 1..=1),
    entry("hello", Command::Hello, 0..=ANY),
    entry("auth", Command::Auth, 1..=2),
    entry("select", Command::Select, 1..=1),
    entry("client", Command::Client, 1..=ANY),
    entry("info", Command::Info, 0..=ANY),
    entry("config", Command::Config, 1..=ANY),
    entry("command", Command::List, 0..=ANY),
    entry("cluster", Command::Cluster, 0..=ANY),
    entry("multi", Command::Multi, 0..=0),
    entry("exec", Command::Exec, 0..=0),
    entry("discard", Command::Discard, 0..=0),
    entry("reset", Command::Reset, 0..=0),
    entry("quit", Command::Quit, 0..=ANY),
    entry("post", Command::Http, 0..=ANY),
    entry("host:", Command::Http, 0..=ANY),
];

/// The command of this name, in any letter case.
#[inline]
pub(super) fn find(name: &[u8]) -> Option<&'static Entry> {
    ENTRIES.iter().find(|entry| is(name, entry.name))
}

/// Whether a client's word is this keyword.
#[inline]
pub(super) fn is(word: &[u8], keyword: &str) -> bool {
    word.eq_ignore_ascii_case(keyword.as_bytes())
}
