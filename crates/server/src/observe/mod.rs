//! Metrics, status and alerts.

mod alerts;
mod history;
mod status;
mod webhook;
mod window;

use std::time::Duration;

use http::HeaderValue;
use http::header::{CACHE_CONTROL, X_CONTENT_TYPE_OPTIONS};
use http::request::Parts;
use parking_lot::Mutex;
use sluicegate::metrics::{Exposition, Role};
use sluicegate::{Limiter, Timestamp};

pub use self::alerts::AlertSettings;
use self::alerts::{Alert, Alerts, Kind, Status};
use self::history::History;
use self::webhook::Sender;
pub use self::webhook::{Format, Webhook};
use self::window::Window;
use crate::dashboard;
use crate::error::Error;
use crate::response::{Response, typed};

/// How often the metrics are asked whether another second is complete.
const LOOK_EVERY: Duration = Duration::from_millis(100);
/// After this many looks a sample is taken anyway, since a limiter's clock may be stopped.
const LOOKS_MAX: u32 = 20;

/// The settings of alerts and metrics.
#[derive(Default)]
#[non_exhaustive]
pub struct Config {
    /// Which alerts are on, and their thresholds.
    pub alerts: AlertSettings,
    /// Where alerts go besides the log and the dashboard.
    pub webhook: Option<Webhook>,
    /// Reads how many requests the [recorder](crate::Config::recorder) has had to drop.
    pub record_dropped: Option<Box<dyn Fn() -> u64 + Send + Sync>>,
}

/// What is kept between requests.
pub(crate) struct Observer {
    /// What this node calls itself.
    name: String,
    started: Timestamp,
    recent: Mutex<Recent>,
    /// What is wrong with the token files and the certificate.
    credential_faults: Mutex<Vec<String>>,
    webhook: Option<Sender>,
    record_dropped: Option<Box<dyn Fn() -> u64 + Send + Sync>>,
}

struct Recent {
    window: Window,
    history: History,
    alerts: Alerts,
}

impl Observer {
    pub(crate) fn new(limiter: &Limiter, config: Config) -> Result<Self, Error> {
        let is_sidecar =
            limiter.store_status().is_some_and(|store| store.address.starts_with("sluicegate"));
        limiter.metrics().set_role(if is_sidecar { Role::Sidecar } else { Role::TokenServer });
        let webhook = config.webhook.map(|webhook| Sender::new(webhook, limiter));
        let (snapshot, mut window) = (limiter.metrics().snapshot(), Window::default());
        window.push(&snapshot);
        Ok(Self {
            name: snapshot.nodes[0].name.clone(),
            started: snapshot.at,
            recent: Mutex::new(Recent {
                window,
                history: History::default(),
                alerts: Alerts::new(config.alerts),
            }),
            credential_faults: Mutex::default(),
            webhook: webhook.transpose()?,
            record_dropped: config.record_dropped,
        })
    }

    /// Takes what is now wrong with the token files and the certificate, and logs what is new.
    pub(crate) fn set_credential_faults(&self, faults: Vec<String>) {
        let mut known = self.credential_faults.lock();
        for fault in faults.iter().filter(|fault| !known.contains(fault)) {
            tracing::warn!("{fault}; what was last read from it stays in force");
        }
        *known = faults;
    }

    /// Adds a second to the history, and raises or resolves alerts.
    fn sample(&self, limiter: &Limiter) {
        if self.webhook.as_ref().is_some_and(|webhook| webhook.is_first(limiter.board())) {
            limiter.metrics().follow_fleet();
        }
        let snapshot = limiter.metrics().snapshot();
        let mut changes = {
            let Recent { window, history, alerts } = &mut *self.recent.lock();
            window.push(&snapshot);
            history.push(&snapshot);
            let mut readings = alerts::read(&snapshot, window, history);
            readings.extend(alerts::credentials(&self.credential_faults.lock()));
            alerts.update(readings, snapshot.at)
        };
        let notices = limiter.take_usage_notices().into_iter();
        changes.extend(notices.map(|notice| Alert::notice(notice, snapshot.at)));
        for alert in &changes {
            let (name, message) = (alert.alert.name(), &alert.message);
            match alert.status {
                Status::Firing => tracing::warn!("alert {name} is firing: {message}"),
                Status::Resolved => tracing::info!("alert {name} is resolved; it was: {message}"),
                Status::Notice => tracing::info!("{name}: {message}"),
            }
        }
        if let Some(webhook) = self.webhook.as_ref().filter(|_| !changes.is_empty()) {
            webhook.offer(changes, limiter.board());
        }
    }

    /// The limiter's metrics, and the server's own.
    fn metrics(&self, limiter: &Limiter) -> String {
        let mut all = Exposition::of(&limiter.metrics().snapshot());
        let version = vec![("version", env!("CARGO_PKG_VERSION"))];
        all.gauges("build_info", "The version of this server.", [(version, 1.0)]);
        let firing: Vec<_> = self.recent.lock().alerts.firing().map(|alert| alert.alert).collect();
        let count = |kind| firing.iter().filter(|&&firing| firing == kind).count() as f64;
        all.gauges(
            "alerts_firing",
            "The server's own alerts that are firing.",
            Kind::ALL.map(|kind| (vec![("alert", kind.name())], count(kind))),
        );
        if let Some(told) = self.webhook.as_ref().map(Sender::deliveries) {
            let results = [("sent", told.sent), ("failed", told.failed), ("dropped", told.dropped)];
            all.counters(
                "webhook_alerts_total",
                "Alerts for the webhook, by what became of them.",
                results.map(|(result, count)| (vec![("result", result)], count)),
            );
        }
        if let Some(dropped) = &self.record_dropped {
            all.counter("record_dropped_total", "Requests left out of the record.", dropped());
        }
        all.to_text()
    }

    /// Background work, on the control thread; dropped at shutdown.
    pub(crate) async fn run(&self, limiter: &Limiter) {
        let watch = async {
            loop {
                let sampled = limiter.metrics().second();
                self.sample(limiter);
                for _ in 0..LOOKS_MAX {
                    tokio::time::sleep(LOOK_EVERY).await;
                    if limiter.metrics().second() != sampled {
                        break;
                    }
                }
            }
        };
        let send = async {
            if let Some(webhook) = &self.webhook {
                webhook.run(&self.name).await;
            }
        };
        tokio::join!(watch, send);
    }

    /// Answers a GET or HEAD of `/`, `/assets/*`, `/metrics` or `/v1/status…`, whose caller has been
    /// authorized. It runs on a thread that may block. `None` is a 404.
    pub(crate) fn respond(&self, limiter: &Limiter, request: &Parts) -> Option<Response> {
        let query = request.uri.query().unwrap_or_default();
        if request.uri.path().starts_with("/v1/status") {
            limiter.metrics().follow_fleet();
        }
        let answer = match request.uri.path() {
            "/metrics" => Ok(typed(Exposition::CONTENT_TYPE, self.metrics(limiter))),
            "/v1/status" => Ok(status::overview(self, limiter)),
            "/v1/status/keys" => status::keys(limiter, query),
            "/v1/status/history" => status::history(self, limiter, query),
            path => Ok(dashboard::asset(path)?),
        };
        let mut response = answer.unwrap_or_else(Response::from);
        response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        Some(response)
    }
}
