//! The `sluicegate` binary, as an operator uses it.

mod check;
mod denials;
mod load;
mod operate;
mod redis_clients;
mod restart;
mod rules;
mod secrets;
mod serve;
mod teams;
mod tls;
mod traffic;
mod usage;
mod webhook;

use std::path::Path;
use std::process::Command;

use sluicegate_testkit::{Launch, Process, RespClient, Sluicegate};

use self::webhook::Webhook;

const BINARY: &str = env!("CARGO_BIN_EXE_sluicegate");
const ORDERS: &str = "rules: [{name: orders, per: [user], limit: 2/day}]\n";

fn launch() -> Launch {
    Sluicegate::launch(BINARY)
}

fn resp(server: &Sluicegate) -> RespClient {
    RespClient::connect(server.address("resp"))
}

/// A command that has ended.
#[derive(Debug)]
struct Ran {
    code: i32,
    out: String,
    err: String,
}

impl Ran {
    fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap_or_else(|cause| panic!("{command:?}: {cause}"));
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            code: output.status.code().unwrap(),
            out: text(output.stdout),
            err: text(output.stderr),
        }
    }

    #[track_caller]
    fn says(&self, code: i32, text: &str) -> &Self {
        assert!(
            self.code == code && self.out.contains(text),
            "expected {code} and {text:?}: {self:?}"
        );
        self
    }

    #[track_caller]
    fn fails(&self, cause: &str) -> &Self {
        assert!(self.code == 2 && self.err.contains(cause), "expected 2 and {cause:?}: {self:?}");
        self
    }
}

fn command(directory: &Path, arguments: &str) -> Command {
    let mut command = Command::new(BINARY);
    command.args(arguments.split(' ')).current_dir(directory).env("USER", "ops");
    command
}

fn run(directory: &Path, arguments: &str) -> Ran {
    Ran::of(&mut command(directory, arguments))
}

/// Runs a command against the server, in its directory.
fn ask(server: &Sluicegate, arguments: &str) -> Ran {
    let url = format!("http://{}", server.address("http"));
    Ran::of(command(server.directory(), arguments).env("SLUICEGATE_SERVER", url))
}

/// What `serve` says when it refuses to start with these flags.
#[track_caller]
fn refusal(directory: &Path, flags: &str) -> String {
    let mut process = Process::spawn(&mut command(directory, &format!("serve --resp off {flags}")));
    assert_eq!(process.wait().code(), Some(2));
    process.log()
}
