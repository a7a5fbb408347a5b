//! Finding and driving the outside programs.

use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex};
use std::thread;

use sluicegate_testkit::{
    HttpReply, Launch, PATIENCE, Process, Sluicegate, free_port, http, wait_until,
};
use tempfile::TempDir;

/// A path from the repository's root.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap().join(path)
}

/// A program that `integrations/setup` put into `.tools/`, or else the one on PATH.
pub fn tool(path: &str) -> Command {
    let installed = repository(".tools").join(path);
    Command::new(if installed.exists() {
        installed.as_os_str()
    } else {
        installed.file_name().unwrap()
    })
}

/// A JVM that starts quickly, with the classes in a folder of `.tools/`.
pub fn java(folder: &str) -> Command {
    let (mut java, folder) = (Command::new("java"), repository(".tools").join(folder));
    java.args(["-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp"]);
    java.arg(format!("{0}:{0}/*", folder.display()));
    java
}

pub fn sluicegate(rules: &str) -> Launch {
    Sluicegate::launch(env!("CARGO_BIN_EXE_sluicegate")).rules(rules)
}

/// A file of `integrations/`, with other ports in place of its own.
pub fn shipped(path: &str, ports: &[(u16, u16)]) -> String {
    let text = std::fs::read_to_string(repository("integrations").join(path)).unwrap();
    let replaced = |piece: &str| {
        let (digits, rest) = piece.split_at(piece.bytes().take_while(u8::is_ascii_digit).count());
        match ports.iter().find(|(own, _)| own.to_string() == digits) {
            Some((_, port)) => format!("{port}{rest}"),
            None => piece.to_owned(),
        }
    };
    text.split_inclusive(|c: char| !c.is_ascii_digit()).map(replaced).collect()
}

/// A program that answers each line of its input with a line that starts with `= `.
pub struct Dialogue {
    child: Child,
    answers: Receiver<String>,
}

impl Dialogue {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (lines, (sender, answers)) =
            (BufReader::new(child.stdout.take().unwrap()).lines(), mpsc::channel());
        thread::spawn(move || {
            let mut answers = lines
                .map_while(Result::ok)
                .filter_map(|it| Some(it.strip_prefix("= ")?.to_owned()));
            answers.try_for_each(|answer| sender.send(answer))
        });
        Self { child, answers }
    }

    pub fn say(&mut self, line: &str) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    #[track_caller]
    pub fn hear(&mut self) -> String {
        self.answers
            .recv_timeout(2 * PATIENCE)
            .expect("no answer; has integrations/setup been run?")
    }

    #[track_caller]
    pub fn ask(&mut self, line: &str) -> String {
        self.say(line);
        self.hear()
    }
}

impl Drop for Dialogue {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The application behind a gateway. It answers `/fail` with 500, leaves `/hold` unanswered until it is
/// [released](Self::release), and states a limit of its own to `/orders?own`, and reports a cost of 150
/// for everything.
pub struct App {
    pub port: u16,
    held: Arc<Mutex<Vec<TcpStream>>>,
}

impl App {
    fn start() -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let app = Self { port: listener.local_addr().unwrap().port(), held: Arc::default() };
        let held = Arc::clone(&app.held);
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                match head.first().and_then(|line| line.split(' ').nth(1)) {
                    Some("/hold") => held.lock().unwrap().push(stream),
                    Some("/fail") => Self::answer(stream, "500 Failed"),
                    Some("/orders?own") => Self::answer(stream, "200 OK\r\nX-RateLimit-Limit: 999"),
                    _ => Self::answer(stream, "200 OK"),
                }
            }
        });
        app
    }

    fn answer(mut stream: TcpStream, start: &str) {
        let headers = "Connection: close\r\nContent-Length: 3\r\nX-Cost: 150";
        let _ = stream.write_all(format!("HTTP/1.1 {start}\r\n{headers}\r\n\r\napp").as_bytes());
    }

    pub fn holds(&self) -> usize {
        self.held.lock().unwrap().len()
    }

    pub fn release(&self) {
        self.held.lock().unwrap().drain(..).for_each(|stream| Self::answer(stream, "200 OK"));
    }
}

/// A gateway in front of an [`App`].
pub struct Gateway {
    pub process: Process,
    pub app: App,
    pub address: SocketAddr,
    _directory: TempDir,
}

impl Gateway {
    /// Starts the program that `command` makes of a shipped file's text and the port to listen on, in a
    /// directory of its own. `asks` is sluicegate's port in the file and in fact.
    pub fn start(
        file: &str,
        asks: (u16, u16),
        command: impl FnOnce(String, u16, &Path) -> Command,
    ) -> Self {
        let (app, port, directory) = (App::start(), free_port(), TempDir::new().unwrap());
        let text = shipped(file, &[(8080, port), (3000, app.port), asks]);
        let mut process =
            Process::spawn(command(text, port, directory.path()).current_dir(&directory));
        process.wait_for_port(port);
        let gateway = Self {
            process,
            app,
            address: (Ipv4Addr::LOCALHOST, port).into(),
            _directory: directory,
        };
        wait_until("the gateway's routes", || gateway.request("GET /", &[]).status != 404);
        gateway
    }

    /// nginx with its Lua module, where `edit` gives the contents of the `http` block.
    pub fn nginx(file: &str, asks: (u16, u16), edit: impl FnOnce(String) -> String) -> Self {
        Self::start(file, asks, |text, _, directory| {
            let modules = ["ndk_http_module", "ngx_http_lua_module"]
                .map(|module| format!("load_module /usr/lib/nginx/modules/{module}.so;"));
            let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
                .map(|it| format!("{it}_temp_path {it};"));
            let config = format!(
                "{} daemon off; master_process off; pid pid; error_log stderr; events {{}}
                 http {{ access_log off; {} \n{} }}",
                modules.concat(),
                folders.concat(),
                edit(text),
            );
            let mut nginx = Command::new("nginx");
            nginx
                .args(["-e", "stderr", "-c", write(directory, "nginx.conf", &config), "-p"])
                .arg(directory);
            nginx
        })
    }

    pub fn request(&self, request: &str, headers: &[(&str, &str)]) -> HttpReply {
        http(self.address, request, headers, "")
    }

    /// The status of each of so many requests.
    pub fn statuses(&self, times: usize, request: &str, headers: &[(&str, &str)]) -> Vec<u16> {
        (0..times).map(|_| self.request(request, headers).status).collect()
    }
}

/// Writes a file, and gives its name back.
pub fn write<'n>(directory: &Path, name: &'n str, text: &str) -> &'n str {
    std::fs::write(directory.join(name), text).unwrap();
    name
}

/// The rules of [`limits_http_requests`].
pub const HTTP_RULES: &str = "
attributes: {user: {header: X-User-Id}}
rules:
  - {name: orders, match: {method: POST, path: /orders, host: shop.example}, per: [user], limit: 2/h}
  - {name: address, match: {path: /search, ip: 127.0.0.1}, per: [ip], limit: 5/h}
  - {name: queue, match: {path: /queue}, algorithm: leaky-bucket, limit: 4/s}
";

/// What every gateway must do, whichever way it asks.
pub fn limits_http_requests(gateway: &Gateway) {
    let order = |target: &str, user: &str| {
        gateway.request(&format!("POST {target}"), &[("Host", "shop.example"), ("X-User-Id", user)])
    };
    let first = order("/orders", "ann");
    assert_eq!((first.status, first.body.as_str()), (200, "app"));
    assert_eq!(order("/orders?page=2", "ann").status, 200);
    for respelled in ["/orders", "/a/../%6Frders/", "//orders?user=bob"] {
        let denial = order(respelled, "ann");
        assert_eq!(denial.status, 429, "{respelled}");
        let retry_after: u32 = denial.header("retry-after").unwrap().parse().unwrap();
        assert!((1700..=1800).contains(&retry_after), "{retry_after}");
    }
    assert_eq!(order("/orders", "bob").status, 200);
    assert_eq!(
        gateway.request("GET /orders", &[("Host", "shop.example"), ("X-User-Id", "ann")]).status,
        200
    );

    let forged = |n: &u8| {
        let address = format!("198.51.100.{n}");
        let headers = [("X-Forwarded-For", address.as_str()), ("X-Forwarded-Uri", "/free")];
        gateway.request("GET /search", &headers).status == 200
    };
    assert_eq!((0..8).filter(forged).count(), 5);

    let started = std::time::Instant::now();
    assert_eq!(gateway.statuses(3, "GET /queue", &[]), [200; 3]);
    assert!(started.elapsed().as_millis() >= 490, "the third request's turn is at 500 ms");
}
