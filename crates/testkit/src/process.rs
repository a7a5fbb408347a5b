//! A child process that does not outlive its test.

use std::net::{Ipv4Addr, TcpStream};
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use tempfile::NamedTempFile;

use crate::{wait_for, wait_until};

/// A running program. Dropping it kills it, and during a panic shows what it wrote.
pub struct Process {
    child: Child,
    name: String,
    log: NamedTempFile,
}

impl Process {
    /// Starts the command, with its standard output and error going to the [`log`](Self::log).
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        let name = command.get_program().to_string_lossy().into_owned();
        let log = NamedTempFile::new().unwrap();
        let sink = || log.as_file().try_clone().unwrap();
        match command.stdin(Stdio::null()).stdout(sink()).stderr(sink()).spawn() {
            Ok(child) => Self { child, name, log },
            Err(cause) => panic!("cannot start {name}; is it installed and on PATH? {cause}"),
        }
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// All that it has written.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.log.path()).unwrap()).into_owned()
    }

    /// Waits until it has written `text`.
    #[track_caller]
    pub fn wait_for_log(&mut self, text: &str) {
        self.wait_while_running(&format!("{text:?} in the log"), |process| {
            process.log().contains(text)
        });
    }

    /// Waits until a loopback port takes connections.
    #[track_caller]
    pub fn wait_for_port(&mut self, port: u16) {
        let is_open = |_: &Self| TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok();
        self.wait_while_running(&format!("port {port}"), is_open);
    }

    #[track_caller]
    fn wait_while_running(&mut self, what: &str, holds: impl Fn(&Self) -> bool) {
        wait_until(what, || {
            let (exit, holds) = (self.child.try_wait().unwrap(), holds(self));
            assert!(
                holds || exit.is_none(),
                "{} ended while waiting for {what}: {exit:?}",
                self.name
            );
            holds
        });
    }

    /// Waits until it ends by itself.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_for(&format!("{} to end", self.name), || self.child.try_wait().unwrap())
    }

    /// Sends SIGTERM, and does not [`wait`](Self::wait).
    pub fn terminate(&mut self) {
        self.signal(Signal::TERM);
    }

    /// Sends SIGSTOP and waits, since on a busy machine its other threads run on for a while.
    pub fn freeze(&mut self) {
        self.signal(Signal::STOP);
        let changes = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        let _ = waitid(WaitId::Pid(Pid::from_child(&self.child)), changes);
    }

    /// Sends SIGCONT.
    pub fn thaw(&mut self) {
        self.signal(Signal::CONT);
    }

    /// Sends SIGKILL and waits.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    fn signal(&mut self, signal: Signal) {
        // Once it has been waited for, its id may be another process's.
        if self.child.try_wait().unwrap().is_none() {
            kill_process(Pid::from_child(&self.child), signal).unwrap();
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("--- {} wrote:\n{}", self.name, self.log());
        }
    }
}
