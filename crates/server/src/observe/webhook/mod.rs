//! Sending alerts to a webhook, from a bounded queue that nothing else waits for.

mod format;
mod turns;

use std::fmt;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use sha2::{Digest, Sha256};
use sluicegate::Limiter;
use sluicegate::store::Membership;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};
use url::Url;

pub use self::format::Format;
use self::turns::Turns;
use super::alerts::{Alert, Kind, Status};
use crate::Error;

/// Room for an alert on each of a thousand rules at once. Beyond it alerts are dropped and counted.
const QUEUE_MAX: usize = 1024;
/// Usage notices wait apart, so that a wave of them neither drops nor delays an alert.
const NOTICES_MAX: usize = 100_000;
/// The most alerts in one message, which keeps it under every service's size limit.
const BATCH_MAX: usize = 20;
const TIMEOUT: Duration = Duration::from_secs(5);
/// The pause before each further try.
const RETRY_PAUSES: [Duration; 3] =
    [Duration::from_secs(1), Duration::from_secs(5), Duration::from_secs(20)];
/// The longest `Retry-After` that is obeyed, since later alerts wait too.
const RETRY_AFTER_MAX: Duration = Duration::from_secs(900);
/// DingTalk mutes a robot that sends more than 20 messages a minute.
const CHAT_PAUSE: Duration = Duration::from_millis(3100);
/// How much of a reply is read.
const REPLY_BYTES_MAX: usize = 4096;
/// The topic on which servers say which webhook they have.
const TOPIC: &str = "webhook";
/// The same for servers with a shared store, which also say what kind it is.
const STORE_TOPIC: &str = "webhook-store";

/// Where alerts are sent. Its address is a secret, and is never printed.
#[derive(Clone)]
pub struct Webhook {
    url: Url,
    format: Format,
    secret: Option<String>,
}

impl Webhook {
    /// Without a `format`, the address's host decides it. A `secret` signs messages to DingTalk or
    /// Feishu.
    pub fn new(url: &str, format: Option<Format>, secret: Option<String>) -> Result<Self, Error> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| {
            Error::Setting("--alert-webhook must be an http:// or https:// address".into())
        })?;
        let format = format.unwrap_or_else(|| Format::of(&url));
        if secret.is_some() && !matches!(format, Format::DingTalk | Format::Feishu) {
            let cause = "--alert-secret signs only the dingtalk and feishu formats";
            return Err(Error::Setting(cause.into()));
        }
        Ok(Self { url, format, secret })
    }
}

impl fmt::Debug for Webhook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Webhook").field("format", &self.format).finish_non_exhaustive()
    }
}

/// What has become of the alerts for the webhook.
#[derive(Clone, Default, Serialize)]
pub(super) struct Deliveries {
    pub(super) sent: u64,
    /// Refused or unanswered on every try.
    pub(super) failed: u64,
    /// Found the queue full.
    pub(super) dropped: u64,
    /// Why the last try failed, if it did.
    error: Option<String>,
}

type Mark = [u8; 4];

/// A try that failed.
struct Failure {
    cause: String,
    /// How long the receiver wants to be left alone.
    retry_after: Option<Duration>,
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        Self { cause: describe(error), retry_after: None }
    }
}

pub(super) struct Sender {
    webhook: Webhook,
    /// Tells servers with the same webhook from others, and is too short to give its address away.
    mark: Mark,
    /// The same among the servers that would lose their store together: sidecars, or those on Redis.
    store_mark: Option<Mark>,
    turns: Mutex<Turns<Alert>>,
    client: reqwest::Client,
    queue: mpsc::Sender<Alert>,
    notices: mpsc::Sender<Alert>,
    /// The other ends of `queue` and `notices`.
    queued: tokio::sync::Mutex<[mpsc::Receiver<Alert>; 2]>,
    deliveries: Mutex<Deliveries>,
}

impl Sender {
    pub(super) fn new(webhook: Webhook, limiter: &Limiter) -> Result<Self, Error> {
        // It fails only if the process has chosen a provider already.
        #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut client =
            reqwest::Client::builder().timeout(TIMEOUT).redirect(reqwest::redirect::Policy::none());
        if webhook.url.scheme() == "http" {
            // A host without root certificates can still speak plain HTTP.
            client = client.tls_certs_only([]);
        }
        let client = client
            .build()
            .map_err(|cause| Error::Setting(format!("--alert-webhook: {}", describe(cause))))?;
        let mark = announce(limiter.board(), TOPIC, webhook.url.as_str());
        let store_mark = limiter.store_status().map(|store| {
            let is_sidecar = store.address.starts_with("sluicegate");
            announce(limiter.board(), STORE_TOPIC, &format!("{is_sidecar} {}", webhook.url))
        });
        let (queue, queued) = mpsc::channel(QUEUE_MAX);
        let (notices, queued_notices) = mpsc::channel(NOTICES_MAX);
        let (queued, deliveries, turns) =
            ([queued, queued_notices].into(), Mutex::default(), Turns::new().into());
        Ok(Self { webhook, mark, store_mark, turns, client, queue, notices, queued, deliveries })
    }

    /// Whether this server is the one to send the alerts that all see.
    pub(super) fn is_first(&self, membership: &Membership) -> bool {
        ahead(membership, TOPIC, self.mark) == 0
    }

    /// Queues alerts. Of the servers that have this webhook, only the first sends those that all see,
    /// and they take [`turns`] at those about the store.
    pub(super) fn offer(&self, alerts: Vec<Alert>, membership: &Membership) {
        let is_first = self.is_first(membership);
        for alert in alerts {
            let alert = match self.store_mark {
                Some(mark)
                    if matches!(
                        alert.alert,
                        Kind::Degraded
                            | Kind::StoreFull
                            | Kind::StoreDataLost
                            | Kind::StoreLatency
                            | Kind::RulesSource
                    ) =>
                {
                    let ahead = ahead(membership, STORE_TOPIC, mark);
                    self.turns.lock().offer(
                        (alert.alert, alert.status),
                        alert,
                        ahead,
                        Instant::now(),
                    )
                }
                _ => (is_first || !alert.alert.is_fleet_wide()).then_some(alert),
            };
            alert.into_iter().for_each(|alert| self.enqueue(alert));
        }
    }

    fn enqueue(&self, alert: Alert) {
        let queue = if alert.status == Status::Notice { &self.notices } else { &self.queue };
        if queue.try_send(alert).is_err() {
            self.deliveries.lock().dropped += 1;
        }
    }

    pub(super) fn deliveries(&self) -> Deliveries {
        self.deliveries.lock().clone()
    }

    /// Sends alerts for ever.
    pub(super) async fn run(&self, node: &str) {
        let take_turns = async {
            loop {
                sleep(Duration::from_secs(1)).await;
                self.turns
                    .lock()
                    .take_due(Instant::now())
                    .into_iter()
                    .for_each(|it| self.enqueue(it));
            }
        };
        tokio::join!(take_turns, self.send_queued(node));
    }

    async fn send_queued(&self, node: &str) {
        let [alerts, notices] = &mut *self.queued.lock().await;
        loop {
            let (first, queue) = tokio::select! {
                biased;
                Some(alert) = alerts.recv() => (alert, &mut *alerts),
                Some(notice) = notices.recv() => (notice, &mut *notices),
                else => return,
            };
            let others = std::iter::from_fn(|| queue.try_recv().ok());
            let batch: Vec<_> = std::iter::once(first).chain(others).take(BATCH_MAX).collect();
            let count = batch.len() as u64;
            if self.deliver(node, &batch).await {
                self.deliveries.lock().sent += count;
            } else {
                self.deliveries.lock().failed += count;
            }
            if self.webhook.format != Format::Json {
                sleep(CHAT_PAUSE).await;
            }
        }
    }

    async fn deliver(&self, node: &str, alerts: &[Alert]) -> bool {
        for pause in RETRY_PAUSES.into_iter().chain([Duration::ZERO]) {
            let failure = self.post(node, alerts).await.err();
            self.deliveries.lock().error = failure.as_ref().map(|failure| failure.cause.clone());
            let Some(Failure { cause, retry_after }) = failure else { return true };
            tracing::warn!("the alert webhook failed: {cause}");
            sleep(pause.max(retry_after.unwrap_or_default())).await;
        }
        false
    }

    async fn post(&self, node: &str, alerts: &[Alert]) -> Result<(), Failure> {
        let Webhook { url, format, secret } = &self.webhook;
        let (mut url, mut body) = (url.clone(), format.body(node, alerts));
        if let Some(secret) = secret {
            format.sign(secret, jiff::Timestamp::now(), &mut url, &mut body);
        }
        let mut response = self.client.post(url).json(&body).send().await?;
        if !response.status().is_success() {
            let header = response.headers().get("retry-after").and_then(|it| it.to_str().ok());
            let retry_after = header.and_then(|it| retry_after(it, jiff::Timestamp::now()));
            return Err(Failure {
                cause: format!("it answered {}", response.status()),
                retry_after,
            });
        }
        let mut reply = Vec::new();
        while reply.len() < REPLY_BYTES_MAX
            && let Some(chunk) = response.chunk().await?
        {
            reply.extend_from_slice(&chunk);
        }
        format.refusal(&reply).map_or(Ok(()), |code| {
            Err(Failure {
                cause: format!("it answered error code {code}"),
                retry_after: format.mute(code),
            })
        })
    }
}

/// Publishes a mark of `text` on a topic.
fn announce(membership: &Membership, topic: &str, text: &str) -> Mark {
    let digest = Sha256::digest(text);
    let mark = std::array::from_fn(|at| digest[at]);
    membership.publish(topic, &mark);
    // A sidecar is sent only the topics that it has read, so this cannot wait for the first alert.
    membership.read::<Mark>(topic);
    mark
}

/// How many servers with this mark come before this one. In an outage they are those last seen.
fn ahead(membership: &Membership, topic: &str, mark: Mark) -> u32 {
    let marks = membership.read::<Mark>(topic);
    marks.range(..membership.node()).map(|(_, other)| u32::from(*other == mark)).sum()
}

/// The wait that a `Retry-After` of seconds, or of a date, asks for.
fn retry_after(header: &str, now: jiff::Timestamp) -> Option<Duration> {
    let until_date = || {
        let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(header).ok()?;
        date.duration_since(now).try_into().ok()
    };
    let wait = header.parse().ok().map(Duration::from_secs).or_else(until_date);
    wait.map(|wait| wait.min(RETRY_AFTER_MAX))
}

/// The innermost cause, which does not hold the address.
fn describe(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |it| it.source());
    causes.last().unwrap_or(&error).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_and_is_bounded() {
        let now = "2030-11-11T00:00:00Z".parse().unwrap();
        let headers = [
            "7",
            "Mon, 11 Nov 2030 00:01:30 GMT",
            "86400",
            "Sun, 10 Nov 2030 00:00:00 GMT",
            "soon",
        ];
        let seconds = headers.map(|header| retry_after(header, now).map(|wait| wait.as_secs()));
        assert_eq!(seconds, [Some(7), Some(90), Some(900), None, None]);
    }
}
