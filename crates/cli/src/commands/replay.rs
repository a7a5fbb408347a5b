//! `sluicegate replay`, and what it shares with `analyze`.

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Read, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use sluicegate::Micros;
use sluicegate::live::Table;
use sluicegate_core::rules::parse_duration;
use sluicegate_traffic::{
    DateOrder, Encoding, Error, Input, LogFormat, ReadOptions, Reading, Replay, TableFile, TimeUnit,
};

use crate::values::{read_rules, remark};

/// Run logs through rules, on the logs' own clock
#[derive(clap::Args)]
pub struct Args {
    /// The rules to try
    #[arg(long, value_name = "FILE")]
    rules: PathBuf,
    /// Also run these old rules, and show who is newly denied or admitted
    #[arg(long, value_name = "FILE")]
    against: Option<PathBuf>,
    /// Exit with 1 if a request that the old rules admit is denied
    #[arg(long, requires = "against")]
    fail_on_new_denials: bool,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    /// Print each request's decision as a line of JSON, in place of the report
    #[arg(long, conflicts_with_all = ["json", "against"])]
    decisions: bool,
    #[command(flatten)]
    tables: Tables,
    #[command(flatten)]
    logs: Logs,
    /// The field that holds a request's cost [default: cost]
    #[arg(long, value_name = "NAME")]
    cost_field: Option<String>,
    /// The field that holds how long a request took [default: latency_ms, request_time and the like]
    #[arg(long, value_name = "NAME")]
    latency_field: Option<String>,
    /// What a latency counts, if its name does not say: s, ms, us or ns
    #[arg(long, value_name = "UNIT")]
    latency_unit: Option<TimeUnit>,
}

/// The files of the tables that the rules read.
#[derive(clap::Args)]
pub(super) struct Tables {
    /// Fill a table from a CSV file with a header, keys and values; may be repeated
    #[arg(long, value_name = "NAME=FILE")]
    table: Vec<String>,
}

impl Tables {
    pub fn read(&self) -> anyhow::Result<Vec<TableFile>> {
        let read = |argument: &String| {
            let (name, path) = argument.split_once('=').context("write --table as NAME=FILE")?;
            // One byte too many is enough for the table to refuse the file.
            let (mut csv, most) = (Vec::new(), Table::CSV_BYTES_MAX as u64 + 1);
            File::open(path)
                .and_then(|file| file.take(most).read_to_end(&mut csv))
                .with_context(|| path.to_owned())?;
            Ok(TableFile::new(name, csv))
        };
        self.table.iter().map(read).collect()
    }
}

/// Which logs to read, and how.
#[derive(clap::Args)]
#[command(next_help_heading = "Reading logs")]
pub(super) struct Logs {
    /// Access logs, JSON Lines, CSV or TSV, plain or compressed; a `serve --record` directory; or `-`
    #[arg(required = true, value_name = "LOG")]
    paths: Vec<PathBuf>,
    /// A name such as haproxy, an nginx log_format or an Apache LogFormat [default: the one that fits]
    #[arg(long, value_name = "NAME|TEMPLATE")]
    log_format: Option<LogFormat>,
    /// Take an attribute from a field of another name, as ip=request.client_ip; may be repeated
    #[arg(long, value_name = "ATTRIBUTE=FIELD", value_parser = field)]
    field: Vec<(String, String)>,
    /// The text's encoding, such as gbk or windows-1252 [default: UTF-8]
    #[arg(long, value_name = "NAME")]
    encoding: Option<Encoding>,
    /// The field that holds the time [default: time, timestamp, ts or @timestamp]
    #[arg(long, value_name = "NAME")]
    time_field: Option<String>,
    /// What a numeric time counts: s, ms, us or ns [default: told from a Unix time's size]
    #[arg(long, value_name = "UNIT")]
    time_unit: Option<TimeUnit>,
    /// Whether 01/02/2024 starts with the day or the month: dmy or mdy
    #[arg(long, value_name = "ORDER")]
    date_order: Option<DateOrder>,
    /// How late a line may be and still be put in its place
    #[arg(long, value_name = "DURATION", default_value = "5min", value_parser = parse_duration)]
    reorder_window: Micros,
}

fn field(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=').map(|(name, field)| (name.trim(), field.trim_start_matches('$'))) {
        Some((name, field)) if !name.is_empty() && !field.is_empty() => {
            Ok((name.into(), field.into()))
        }
        _ => Err("write the attribute and then the log's field, as ip=request.client_ip"),
    }
}

impl Logs {
    pub fn inputs(&self) -> Vec<Input> {
        self.paths.iter().map(Input::path).collect()
    }

    pub fn options(&self) -> ReadOptions {
        ReadOptions {
            format: self.log_format.clone().unwrap_or_default(),
            fields: self.field.clone(),
            encoding: self.encoding,
            time_field: self.time_field.clone(),
            time_unit: self.time_unit,
            date_order: self.date_order,
            reorder_window: self.reorder_window.into(),
            progress: true,
            ..ReadOptions::default()
        }
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let options = ReadOptions {
        cost_field: args.cost_field,
        latency_field: args.latency_field,
        latency_unit: args.latency_unit,
        progress: !(args.decisions && io::stdout().is_terminal()),
        ..args.logs.options()
    };
    let mut out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    let mut replay = Replay::new(read_rules(&args.rules)?).tables(args.tables.read()?);
    if let Some(old) = &args.against {
        replay = replay.against(read_rules(old)?);
    }
    if args.decisions {
        replay = replay.decisions(&mut out);
    }
    let report = match replay.run(&args.logs.inputs(), &options) {
        Err(Error::Write(cause)) => return finish(Err(cause)),
        report => report?,
    };
    let text = match (args.decisions, args.json) {
        (true, _) => String::new(),
        (_, true) => serde_json::to_string(&report)? + "\n",
        _ => report.to_string(),
    };
    let written = out.write_all(text.as_bytes()).and_then(|()| out.flush());
    tell(&report.reading);
    let code = finish(written)?;
    let has_new_denials = report.against.is_some_and(|changes| changes.newly_denied.requests > 0);
    Ok(if args.fail_on_new_denials && has_new_denials { ExitCode::FAILURE } else { code })
}

/// Says on standard error how the logs were read, and what was amiss.
pub(super) fn tell(reading: &Reading) {
    remark(&reading.to_string());
    if !reading.formats.is_empty() {
        remark(&format!("log format: {}\n", reading.formats.join(", ")));
    }
}

/// A reader that has seen enough, such as `head`, is no error.
pub(super) fn finish(written: io::Result<()>) -> anyhow::Result<ExitCode> {
    match written {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => Err(Error::Write(cause).into()),
        _ => Ok(ExitCode::SUCCESS),
    }
}
