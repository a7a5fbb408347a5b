//! Starting each server on the servers' core. All allow a key 100 a minute.

use std::ffi::OsStr;
use std::fs;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use sluicegate_testkit::{Process, free_port};
use tempfile::TempDir;

const CORE: &str = "0";

/// The usual one. KEYS: the bucket. ARGV: burst, tokens a second, cost. Reply: allowed, remaining.
const TOKEN_BUCKET: &str = "
local time = redis.call('TIME')
local now, burst, rate = time[1] + time[2] / 1e6, tonumber(ARGV[1]), tonumber(ARGV[2])
local state = redis.call('HMGET', KEYS[1], 'tokens', 'at')
local tokens = math.min(burst, (state[1] or burst) + (now - (state[2] or now)) * rate)
local allowed = tokens >= tonumber(ARGV[3])
if allowed then tokens = tokens - ARGV[3] end
redis.call('HSET', KEYS[1], 'tokens', tokens, 'at', now)
redis.call('PEXPIRE', KEYS[1], math.ceil(burst / rate * 1000))
return {allowed and 1 or 0, tokens}";

pub struct Running {
    pub port: u16,
    process: Process,
    _directory: TempDir,
}

/// Starts a program in a directory with these files. `{port}` in them and in the arguments is its port.
fn start(program: impl AsRef<OsStr>, arguments: &str, files: &[(&str, &str)]) -> Result<Running> {
    let (port, directory) = (free_port(), TempDir::new()?);
    let fill = |text: &str| text.replace("{port}", &port.to_string());
    for (name, text) in files {
        fs::write(directory.path().join(name), fill(text))?;
    }
    let mut command = Command::new("taskset");
    command
        .args(["-c", CORE])
        .arg(program)
        .args(fill(arguments).split_whitespace())
        .current_dir(&directory);
    let mut process = Process::spawn(&mut command);
    process.wait_for_port(port);
    Ok(Running { port, process, _directory: directory })
}

impl Running {
    /// The time that all its threads have run, in user space and in the kernel.
    pub fn cpu_time(&self) -> Result<Duration> {
        let mut total = Duration::ZERO;
        for thread in fs::read_dir(format!("/proc/{}/task", self.process.id()))? {
            let figures = fs::read_to_string(thread?.path().join("schedstat"))?;
            total += Duration::from_nanos(figures.split(' ').next().context("schedstat")?.parse()?);
        }
        Ok(total)
    }
}

/// With default settings, in which metrics and the data directory are on, but for `flags`.
pub fn sluicegate(front_end: &str, flags: &str) -> Result<Running> {
    sluicegate_with(front_end, flags, "")
}

/// The same, with further `fields` in its rule.
pub fn sluicegate_with(front_end: &str, flags: &str, fields: &str) -> Result<Running> {
    let rules = format!(
        "attributes: {{user: {{header: user}}}}\nrules: [{{name: user, per: [user], limit: 100/min, {fields}}}]"
    );
    let other = if front_end == "http" { "resp" } else { "http" };
    let arguments =
        format!("serve --rules rules.yaml --{front_end} 127.0.0.1:{{port}} --{other} off {flags}");
    start(sluicegate_bench::binary(), &arguments, &[("rules.yaml", &rules)])
}

pub fn floor(protocol: &str) -> Result<Running> {
    start(std::env::current_exe()?, &format!("floor {protocol} {{port}}"), &[])
}

/// Without persistence.
pub fn redis() -> Result<Running> {
    start(
        "redis-server",
        "./redis.conf",
        &[("redis.conf", "bind 127.0.0.1\nport {port}\nsave \"\"")],
    )
}

/// Gives the script's SHA-1.
pub fn load_token_bucket(redis: &Running) -> Result<String> {
    let mut connection = redis::Client::open(("127.0.0.1", redis.port))?.get_connection()?;
    Ok(redis::Script::new(TOKEN_BUCKET).load(&mut connection)?)
}

pub fn throttlecrab(protocol: &str) -> Result<Running> {
    let arguments = format!(
        "--{protocol} --{protocol}-host 127.0.0.1 --{protocol}-port {{port}} --log-level error"
    );
    start("throttlecrab-server", &arguments, &[])
}

pub const GUBERNATOR_PATH: &str = "/v1/GetRateLimits";
/// Algorithm 1, its leaky bucket, is the one that refills steadily.
pub const GUBERNATOR_BODY: &str = r#"{"requests": [{"name": "user", "unique_key": "{key}", "hits": 1, "limit": 100, "duration": 60000, "algorithm": 1}]}"#;

/// A cluster of one, with room for every key and without tracing.
pub fn gubernator() -> Result<Running> {
    let [grpc, gossip] = [(); 2].map(|()| format!("127.0.0.1:{}", free_port()));
    let arguments = format!(
        "GUBER_HTTP_ADDRESS=127.0.0.1:{{port}} GUBER_GRPC_ADDRESS={grpc}
         GUBER_MEMBERLIST_ADDRESS={gossip} GUBER_MEMBERLIST_BIND_ADDRESS={gossip}
         GUBER_MEMBERLIST_KNOWN_NODES={gossip} GUBER_CACHE_SIZE=200000 GUBER_LOG_LEVEL=error
         OTEL_TRACES_EXPORTER=none OTEL_TRACES_SAMPLER=always_off gubernator"
    );
    let server = start("env", &arguments, &[])?;
    // Its errors have the status 200 too, so the load would not notice them.
    let url = format!("http://127.0.0.1:{}{GUBERNATOR_PATH}", server.port);
    let curl = Command::new("curl")
        .args(["-s", "--noproxy", "*", "-d", GUBERNATOR_BODY, &url])
        .output()?;
    let answer: serde_json::Value = serde_json::from_slice(&curl.stdout)?;
    ensure!(answer["responses"][0]["remaining"] == "99", "Gubernator answers {answer}");
    Ok(server)
}

/// `empty_gif` answers from memory, and unlike `return` it comes after `limit_req`.
pub fn nginx() -> Result<Running> {
    let config = "daemon off; master_process off; pid nginx.pid; events {}
        http {
            access_log off; keepalive_requests 1000000000;
            client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
            limit_req_zone $http_user zone=users:32m rate=100r/m;
            server { listen 127.0.0.1:{port}; location / { limit_req zone=users burst=100 nodelay; empty_gif; } }
        }";
    start("nginx", "-p . -c nginx.conf -e stderr", &[("nginx.conf", config)])
}
