//! One `redis-server` process.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::{Mutex, MutexGuard};

use tempfile::TempDir;

use crate::{Process, free_port, wait_until};

const CONFIG: &str = "redis.conf";

/// A Redis server or Redis Sentinel on a free loopback port. It is killed when dropped.
pub struct Server {
    port: u16,
    /// What `redis-cli` needs to get in.
    access: Vec<String>,
    is_sentinel: bool,
    process: Mutex<Process>,
    directory: TempDir,
}

impl Server {
    /// `config` is the configuration file but for the port. With `certificates` it speaks only TLS.
    pub(super) fn start(
        config: &str,
        password: Option<&str>,
        certificates: Option<&Path>,
        is_sentinel: bool,
    ) -> Self {
        let (port, directory) = (free_port(), tempfile::tempdir().unwrap());
        let mut access = vec!["-h".into(), "127.0.0.1".into(), "-p".into(), port.to_string()];
        let mut config = format!("bind 127.0.0.1\n{config}\n");
        if let Some(password) = password {
            config += &format!("requirepass {password:?}\n");
            access.extend(["--no-auth-warning", "-a", password].map(String::from));
        }
        if let Some(certificates) = certificates {
            let [ca, certificate, key] =
                ["ca.pem", "server.pem", "server.key"].map(|name| certificates.join(name));
            config += &format!(
                "port 0\ntls-port {port}\ntls-ca-cert-file {ca:?}\ntls-cert-file {certificate:?}\n\
                 tls-key-file {key:?}\ntls-auth-clients no\ntls-replication yes\ntls-cluster yes\n"
            );
            access.extend(["--tls".into(), "--cacert".into(), ca.display().to_string()]);
        } else {
            config += &format!("port {port}\n");
        }
        fs::write(directory.path().join(CONFIG), config).unwrap();
        let process = Mutex::new(spawn(directory.path(), is_sentinel));
        let server = Self { port, access, is_sentinel, process, directory };
        server.wait_until_up();
        server
    }

    fn wait_until_up(&self) {
        self.process().wait_for_port(self.port);
        wait_until("redis-server answers", || self.call(&["PING"]) == "PONG");
    }

    fn process(&self) -> MutexGuard<'_, Process> {
        self.process.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    /// Its port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Runs `redis-cli` against it, and gives the reply or error as text, an element a line.
    pub fn call(&self, arguments: &[&str]) -> String {
        let output = Command::new("redis-cli").args(&self.access).args(arguments).output();
        let output = output.expect("redis-cli must be installed");
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).trim().to_owned()
    }

    /// Runs a command that must answer `OK`.
    pub fn order(&self, arguments: &[&str]) {
        assert_eq!(self.call(arguments), "OK", "{arguments:?}");
    }

    /// A field of `INFO`, or nothing if there is none.
    pub fn info(&self, field: &str) -> String {
        let info = self.call(&["INFO", "everything"]);
        let value = info.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        value.unwrap_or_default().to_owned()
    }

    /// Whether it is running as a primary. It must not be frozen.
    pub fn is_primary(&self) -> bool {
        self.call(&["ROLE"]).starts_with("master")
    }

    /// Kills it, as a crash would.
    pub fn kill(&self) {
        self.process().kill();
    }

    /// Starts it again on the same port, with only what it has saved, and waits until it answers.
    pub fn restart(&self) {
        self.kill();
        *self.process() = spawn(self.directory.path(), self.is_sentinel);
        self.wait_until_up();
    }

    /// Stops it where it is: it accepts connections and answers nothing.
    pub fn freeze(&self) {
        self.process().freeze();
    }

    /// Lets it go on after [`freeze`](Self::freeze).
    pub fn thaw(&self) {
        self.process().thaw();
    }
}

fn spawn(directory: &Path, is_sentinel: bool) -> Process {
    let mut command = Command::new("redis-server");
    command.arg(CONFIG).args(is_sentinel.then_some("--sentinel")).current_dir(directory);
    Process::spawn(&mut command)
}
