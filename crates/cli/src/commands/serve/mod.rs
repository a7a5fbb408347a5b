//! `sluicegate serve`

mod access;
mod alerts;
mod denial_file;
mod listeners;
mod record;
mod rules;
mod store;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result};
use sluicegate::Limiter;
use sluicegate::live::Status;
use sluicegate_server::{Config, Server};
use tokio::signal::unix::{SignalKind, signal};
use tracing::level_filters::LevelFilter;

use self::denial_file::DenialFile;

/// Run a token server or sidecar
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    rules: rules::Flags,
    #[command(flatten)]
    store: store::Flags,
    #[command(flatten)]
    listeners: listeners::Flags,
    #[command(flatten)]
    access: access::Flags,
    #[command(flatten)]
    record: record::Flags,
    #[command(flatten)]
    alerts: alerts::Flags,
    /// The least that is logged: error, warn, info or debug
    #[arg(
        long,
        env = "SLUICEGATE_LOG",
        value_name = "LEVEL",
        default_value = "info",
        help_heading = "Logging"
    )]
    log: LevelFilter,
    /// Append the denials of every node to this file, as JSON Lines
    #[arg(long, env = "SLUICEGATE_DENIAL_LOG", value_name = "FILE", help_heading = "Logging")]
    denial_log: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    tracing_subscriber::fmt()
        .with_max_level(args.log)
        .with_target(false)
        .with_writer(std::io::stderr)
        // It would report a closed standard error there, and panic.
        .log_internal_errors(false)
        .init();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    // First, so that a SIGHUP during a slow start does not end the process.
    let mut hangup = runtime.block_on(async { signal(SignalKind::hangup()) })?;
    let mut config = Config::default();
    args.listeners.apply(&mut config);
    args.access.apply(&mut config)?;
    args.alerts.apply(&mut config)?;
    config.validate()?;
    let limiter = args.store.build(args.rules.apply(Limiter::builder())?)?;
    match limiter.live().status() {
        Status { rules: 0, ready: false, source, .. } => {
            tracing::warn!(source, "not ready: waiting for rules");
        }
        Status { rules: 0, .. } => tracing::warn!(
            "no rules are in force, so nothing is limited; give some with --rules or `sluicegate rules push`"
        ),
        Status { rules, source, .. } => tracing::info!(rules, source, "limiting"),
    }
    let denial_file =
        args.denial_log.map(|path| DenialFile::start(path, limiter.clone())).transpose()?;
    let recorder = args.record.start()?.map(Arc::new);
    if let Some(recorder) = recorder.clone() {
        recorder.conceal_by(limiter.clone());
        let counted = Arc::clone(&recorder);
        config.observe.record_dropped = Some(Box::new(move || counted.dropped()));
        config.recorder =
            Some(Arc::new(move |now, attributes, cost| recorder.record(now, attributes, cost)));
    }

    runtime.block_on(async {
        // Before anything listens, so that whoever sees the server up can stop it cleanly.
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let server = Server::start(limiter.clone(), config)?;
        for (front_end, address) in server.addresses() {
            tracing::info!("listening for {front_end} on {address}");
        }
        tracing::info!("sluicegate {} is serving", env!("CARGO_PKG_VERSION"));
        loop {
            tokio::select! {
                _ = hangup.recv() => server.reload(),
                _ = terminate.recv() => break,
                _ = interrupt.recv() => break,
            }
        }
        tracing::info!("draining");
        server.shutdown();
        anyhow::Ok(())
    })?;

    let closed = limiter.try_close();
    denial_file.into_iter().for_each(DenialFile::close);
    if let Some(recorder) = recorder {
        recorder.close();
    }
    closed.context("stopped without saving the latest usage")?;
    tracing::info!("stopped");
    Ok(ExitCode::SUCCESS)
}
