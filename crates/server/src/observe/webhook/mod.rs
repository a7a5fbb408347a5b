//! Sending alerts to a webhook, from a bounded queue that nothing else waits for.

mod format;

use std::fmt;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use sha2::{Digest, Sha256};
use sluicegate::store::Membership;
use tokio::sync::mpsc;
use url::Url;

pub use self::format::Format;
use super::alerts::Alert;
use crate::Error;

/// Room for an alert on each of a thousand rules at once. Beyond it alerts are dropped and counted.
const QUEUE_MAX: usize = 1024;
/// The most alerts in one message, which keeps it under every service's size limit.
const BATCH_MAX: usize = 20;
const TIMEOUT: Duration = Duration::from_secs(5);
/// The pause before each further try.
const RETRY_PAUSES: [Duration; 3] =
    [Duration::from_secs(1), Duration::from_secs(5), Duration::from_secs(20)];
/// DingTalk mutes a robot that sends more than 20 messages a minute.
const CHAT_PAUSE: Duration = Duration::from_millis(3100);
/// How much of a reply is read.
const REPLY_BYTES_MAX: usize = 4096;
/// The board's topic on which servers say which webhook they have.
const TOPIC: &str = "webhook";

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

pub(super) struct Sender {
    webhook: Webhook,
    /// Tells servers with the same webhook from others, and is too short to give its address away.
    mark: [u8; 4],
    client: reqwest::Client,
    queue: mpsc::Sender<Alert>,
    queued: tokio::sync::Mutex<mpsc::Receiver<Alert>>,
    deliveries: Mutex<Deliveries>,
}

impl Sender {
    pub(super) fn new(webhook: Webhook, board: &Membership) -> Result<Self, Error> {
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
        let digest = Sha256::digest(webhook.url.as_str());
        let mark = std::array::from_fn(|at| digest[at]);
        board.publish(TOPIC, &mark);
        // A sidecar is sent only the topics that it has read, so this cannot wait for the first alert.
        board.read::<[u8; 4]>(TOPIC);
        let (queue, queued) = mpsc::channel(QUEUE_MAX);
        let (queued, deliveries) = (queued.into(), Mutex::default());
        Ok(Self { webhook, mark, client, queue, queued, deliveries })
    }

    /// Queues alerts. Of the servers that have this webhook, only the first sends those that all see.
    pub(super) fn offer(&self, alerts: Vec<Alert>, board: &Membership) {
        let first = board.read::<[u8; 4]>(TOPIC).into_iter().find(|(_, mark)| *mark == self.mark);
        let is_first = first.is_none_or(|(node, _)| node == board.node());
        for alert in alerts.into_iter().filter(|alert| is_first || !alert.alert.is_fleet_wide()) {
            if self.queue.try_send(alert).is_err() {
                self.deliveries.lock().dropped += 1;
            }
        }
    }

    pub(super) fn deliveries(&self) -> Deliveries {
        self.deliveries.lock().clone()
    }

    /// Sends what is queued, in order, for ever.
    pub(super) async fn run(&self, node: &str) {
        let (mut queued, mut batch) = (self.queued.lock().await, Vec::new());
        while queued.recv_many(&mut batch, BATCH_MAX).await > 0 {
            let count = batch.len() as u64;
            if self.deliver(node, &batch).await {
                self.deliveries.lock().sent += count;
            } else {
                self.deliveries.lock().failed += count;
            }
            batch.clear();
            if self.webhook.format != Format::Json {
                tokio::time::sleep(CHAT_PAUSE).await;
            }
        }
    }

    async fn deliver(&self, node: &str, alerts: &[Alert]) -> bool {
        for pause in [Duration::ZERO].into_iter().chain(RETRY_PAUSES) {
            tokio::time::sleep(pause).await;
            let error = self.post(node, alerts).await.err();
            self.deliveries.lock().error.clone_from(&error);
            match error {
                Some(cause) => tracing::warn!("the alert webhook failed: {cause}"),
                None => return true,
            }
        }
        false
    }

    async fn post(&self, node: &str, alerts: &[Alert]) -> Result<(), String> {
        let Webhook { url, format, secret } = &self.webhook;
        let (mut url, mut body) = (url.clone(), format.body(node, alerts));
        if let Some(secret) = secret {
            format.sign(secret, jiff::Timestamp::now(), &mut url, &mut body);
        }
        let mut response = self.client.post(url).json(&body).send().await.map_err(describe)?;
        if !response.status().is_success() {
            return Err(format!("it answered {}", response.status()));
        }
        let mut reply = Vec::new();
        while reply.len() < REPLY_BYTES_MAX
            && let Some(chunk) = response.chunk().await.map_err(describe)?
        {
            reply.extend_from_slice(&chunk);
        }
        format.refusal(&reply).map_or(Ok(()), |code| Err(format!("it answered error code {code}")))
    }
}

/// The innermost cause, which does not hold the address.
fn describe(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |it| it.source());
    causes.last().unwrap_or(&error).to_string()
}
