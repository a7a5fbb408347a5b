//! Server CPU time a decision, beside peers and servers that do nothing.
//!
//! Each server has one core and the load another. It needs `sluicegate` beside this program, and
//! `redis-server`, `redis-benchmark`, `throttlecrab-server`, `gubernator`, `nginx`, `wrk` and `taskset`
//! on PATH. An argument of `resp`, `algorithms`, `http` or `disk` runs only that part.

mod floor;
mod load;
mod servers;

use anyhow::{Result, bail};
use sluicegate_bench::{ROUNDS, median, median_for_row, row, table};

use crate::load::Load;
use crate::servers::Running;

/// A server under one kind of load.
struct Contender<'a> {
    name: &'a str,
    server: &'a Running,
    load: Load,
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let parts: &[fn() -> Result<()>] =
        match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["floor", protocol, port] => return floor::serve(protocol, port.parse()?),
            [] => &[resp, algorithms, http, disk],
            ["resp"] => &[resp],
            ["algorithms"] => &[algorithms],
            ["http"] => &[http],
            ["disk"] => &[disk],
            _ => bail!("usage: servers [resp|algorithms|http|disk]"),
        };
    load::pin()?;
    parts.iter().try_for_each(|part| part())
}

fn resp() -> Result<()> {
    let (ours, redis) = (servers::sluicegate("resp", "")?, servers::redis()?);
    let (throttlecrab, floor) = (servers::throttlecrab("redis")?, servers::floor("resp")?);
    let script = servers::load_token_bucket(&redis)?;
    let check = "SG.CHECK 1 user u:__rand_int__";
    // Requests enough for about a third of a second, by the server's expected speed.
    for (title, depth, fast, slow) in [
        ("RESP, one request at a time", 1, 16_000, 16_000),
        ("RESP, pipelines of 64", 64, 640_000, 32_000),
    ] {
        let of = |name, server, command: &str, requests| Contender {
            name,
            server,
            load: Load::RedisBenchmark { command: command.into(), depth, requests },
        };
        compare(
            title,
            &[
                of("sluicegate `SG.CHECK`", &ours, check, fast),
                Contender {
                    name: "the same, under `sluicegate load`",
                    server: &ours,
                    load: Load::Own { scheme: "resp", depth },
                },
                of("sluicegate `CL.THROTTLE`", &ours, "CL.THROTTLE u:__rand_int__ 99 100 60", fast),
                of(
                    "Redis, Lua token bucket",
                    &redis,
                    &format!("EVALSHA {script} 1 u:__rand_int__ 100 1.667 1"),
                    slow,
                ),
                of("Redis `INCR`", &redis, "INCR n:__rand_int__", fast),
                of(
                    "throttlecrab-server",
                    &throttlecrab,
                    "THROTTLE u:__rand_int__ 100 100 60",
                    slow,
                ),
                of("Floor: tokio, answers without parsing", &floor, check, fast),
            ],
        )?;
    }
    Ok(())
}

/// A rule with tickets seals one for each admission, and nothing here ends them.
fn algorithms() -> Result<()> {
    let rules = [
        ("Token bucket", ""),
        ("Fixed window", "algorithm: fixed-window"),
        ("Sliding window", "algorithm: sliding-window"),
        ("Warm-up", "warm_up: {period: 30s}"),
        ("Anomaly detection", "anomaly: true"),
        ("`lock_for`", "lock_for: 1min"),
        ("Breaker, with a ticket", "breaker: true"),
    ];
    let start = |(name, fields)| Ok((name, servers::sluicegate_with("resp", "", fields)?));
    let running = rules.into_iter().map(start).collect::<Result<Vec<_>>>()?;
    let load = || Load::RedisBenchmark {
        command: "SG.CHECK 1 user u:__rand_int__".into(),
        depth: 64,
        requests: 320_000,
    };
    let contenders: Vec<_> =
        running.iter().map(|(name, server)| Contender { name, server, load: load() }).collect();
    compare("Each kind of rule through RESP, pipelines of 64", &contenders)
}

fn http() -> Result<()> {
    let (ours, nginx) = (servers::sluicegate("http", "")?, servers::nginx()?);
    let (throttlecrab, floor) = (servers::throttlecrab("http")?, servers::floor("http")?);
    let gubernator = servers::gubernator()?;
    let of = |name, server, request: &str| Contender {
        name,
        server,
        load: Load::Wrk { request: request.into() },
    };
    let post = |path, body| {
        format!(r#""POST", "{path}", {{["Content-Type"] = "application/json"}}, '{body}'"#)
    };
    let check = post("/v1/check", r#"{"attributes": {"user": "{key}"}}"#);
    let throttle = post(
        "/throttle",
        r#"{"key": "{key}", "max_burst": 100, "count_per_period": 100, "period": 60}"#,
    );
    let get_rate_limits = post(servers::GUBERNATOR_PATH, servers::GUBERNATOR_BODY);
    let auth = r#""GET", "/v1/auth", {user = "{key}"}"#;
    compare(
        "HTTP, a JSON body",
        &[
            of("sluicegate `/v1/check`", &ours, &check),
            Contender {
                name: "the same, under `sluicegate load`",
                server: &ours,
                load: Load::Own { scheme: "http", depth: 1 },
            },
            of("throttlecrab-server", &throttlecrab, &throttle),
            of("Gubernator", &gubernator, &get_rate_limits),
            of("Floor: hyper, fixed reply", &floor, &check),
        ],
    )?;
    compare(
        "HTTP, no body",
        &[
            of("sluicegate `/v1/auth`", &ours, auth),
            of("nginx `limit_req`", &nginx, auth),
            of("Floor: hyper, fixed reply", &floor, auth),
        ],
    )
}

/// What saving usage and recording traffic add. Each load lasts seconds, so that the writers' work counts.
fn disk() -> Result<()> {
    let plain = servers::sluicegate("resp", "--ephemeral")?;
    let saving = servers::sluicegate("resp", "")?;
    let recording = servers::sluicegate("resp", "--ephemeral --record record")?;
    for (title, depth, requests) in [
        ("Writing to disk, RESP one request at a time", 1, 150_000),
        ("Writing to disk, RESP in pipelines of 64", 64, 3_200_000),
    ] {
        let of = |name, server| {
            let command = "SG.CHECK 1 user u:__rand_int__".into();
            Contender { name, server, load: Load::RedisBenchmark { command, depth, requests } }
        };
        compare(
            title,
            &[
                of("`--ephemeral`", &plain),
                of("Saving usage", &saving),
                of("`--record`", &recording),
            ],
        )?;
    }
    Ok(())
}

/// Runs the contenders in turns, and prints each against the first.
fn compare(title: &str, contenders: &[Contender<'_>]) -> Result<()> {
    let mut figures = vec![Vec::new(); contenders.len()];
    for _ in 0..ROUNDS {
        for (Contender { server, load, .. }, figures) in contenders.iter().zip(&mut figures) {
            let before = server.cpu_time()?;
            let requests = load.run(server.port)?;
            figures.push((server.cpu_time()? - before).as_secs_f64() * 1e6 / requests as f64);
        }
    }
    let first = median(figures[0].clone());
    table(title, &["Server", "CPU µs a request", "Against the first"]);
    for (contender, own) in contenders.iter().zip(figures.into_iter().map(median_for_row)) {
        row(&[&contender.name, &format!("{own:.2}"), &format!("{:.2}x", own / first)]);
    }
    Ok(())
}
