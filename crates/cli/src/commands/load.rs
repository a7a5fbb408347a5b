//! `sluicegate load`.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use sluicegate_load::{Bounds, Counts, Keys, Plan, Rate, Spike, Target};

use super::analyze::Page;
use crate::values::{self, attribute, duration, remark};

/// Load-test a running deployment, for a bounded time
///
/// Exits with 1 if a stated bound is broken or no request got a decision.
#[derive(clap::Args)]
pub struct Args {
    /// Each request's attributes; {key} in a value stands for the key's number
    #[arg(value_name = "NAME=VALUE", value_parser = attribute)]
    attributes: Vec<(String, String)>,
    /// Servers as http://, auth://, resp://, grpc:// or sentinel://HOST:PORT, each with an optional =WEIGHT
    #[arg(
        long,
        short,
        value_name = "URL",
        value_delimiter = ',',
        default_value = "http://127.0.0.1:7400"
    )]
    target: Vec<Target>,
    /// How long to send for
    #[arg(long, short, value_name = "TIME", default_value = "10s", value_parser = duration)]
    duration: Duration,
    /// Requests a second whatever the answers, or a ramp FROM..TO [default: as many as are answered]
    #[arg(long, short)]
    rate: Option<Rate>,
    /// Extra requests a second between two seconds of the test, as 20000@5..7
    #[arg(long, value_name = "RATE@START..END", requires = "rate")]
    spike: Vec<Spike>,
    /// How keys are drawn: one, uniform:N, zipf:N or zipf:N:EXPONENT
    #[arg(long, short, default_value = "uniform:1000")]
    keys: Keys,
    /// Each request's cost
    #[arg(long, default_value_t = 1)]
    cost: u32,
    /// Connections, shared out among the targets
    #[arg(long, short, default_value_t = 16)]
    connections: usize,
    /// Requests in flight on each connection; HTTP has one
    #[arg(long, default_value_t = 1)]
    depth: usize,
    /// A request unanswered this long after it was due is an error
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = duration)]
    timeout: Duration,
    /// Threads that drive the connections
    #[arg(long, default_value_t = 1)]
    threads: usize,
    /// Seeds the keys and the choice of target
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// The servers' token
    #[arg(long, env = "SLUICEGATE_TOKEN", hide_env_values = true, allow_hyphen_values = true)]
    token: Option<String>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    /// Also write the report as a page with charts
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    #[command(flatten, next_help_heading = "Bounds")]
    bounds: BoundArgs,
}

#[derive(clap::Args)]
struct BoundArgs {
    /// Tokens a second: no run of T seconds may admit more than burst + limit × T
    #[arg(long, value_name = "N", value_parser = per_second)]
    limit: Option<f64>,
    /// The burst that goes with --limit [default: one second of it]
    #[arg(long, value_name = "N", requires = "limit")]
    burst: Option<u32>,
    /// The fewest requests a second to admit, on average
    #[arg(long, value_name = "N", value_parser = per_second)]
    min_admitted: Option<f64>,
    /// The highest 99th percentile of latency
    #[arg(long, value_name = "TIME", value_parser = duration)]
    max_p99: Option<Duration>,
    /// The most requests that may get no decision
    #[arg(long, value_name = "N")]
    max_errors: Option<u64>,
}

fn per_second(text: &str) -> Result<f64, &'static str> {
    let number = text
        .trim_end_matches("/s")
        .parse()
        .ok()
        .filter(|number: &f64| *number > 0.0 && number.is_finite());
    number.ok_or("write a number a second above 0, as 5000 or 5000/s")
}

fn show_progress(seconds: &[Counts], total: u64) {
    if let Some(Counts { offered, admitted, denied, errors, .. }) = seconds.last() {
        remark(&format!(
            "\r\x1b[K{}/{total} s: {offered} offered, {admitted} admitted, {denied} denied, {errors} errors",
            seconds.len()
        ));
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let page = args.html.map(Page::claim).transpose()?;
    let mut plan = Plan::new(args.target, args.duration);
    plan.rate = args.rate.map(|rate| Rate { spikes: args.spike, ..rate });
    (plan.attributes, plan.keys, plan.cost, plan.seed) =
        (args.attributes, args.keys, args.cost, args.seed);
    (plan.connections, plan.depth, plan.threads) = (args.connections, args.depth, args.threads);
    (plan.timeout, plan.token) = (args.timeout, args.token);
    crate::machine::claim_descriptors();

    let is_watched = std::io::stderr().is_terminal();
    let mut report = plan.run(|seconds| {
        if is_watched {
            show_progress(seconds, args.duration.as_secs());
        }
    })?;
    if is_watched {
        remark("\r\x1b[K");
    }

    let BoundArgs { limit, burst, min_admitted, max_p99, max_errors } = args.bounds;
    report.judge(&Bounds { limit, burst: burst.map(f64::from), min_admitted, max_p99, max_errors });
    values::print(&if args.json {
        serde_json::to_string(&report)? + "\n"
    } else {
        report.to_string()
    })?;
    if let Some(page) = page {
        page.write(&report.to_html())?;
    }
    Ok(if report.broken.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
