//! Alerts as each kind of receiver wants them.

use std::str::FromStr;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hmac::{Hmac, Mac};
use serde_json::{Value, json};
use url::Url;

use crate::Error;
use crate::observe::alerts::{Alert, Status};

/// The form of a webhook's messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// The alerts as the status API gives them.
    Json,
    /// A Slack incoming webhook.
    Slack,
    /// A DingTalk custom robot.
    DingTalk,
    /// A Feishu or Lark custom bot.
    Feishu,
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.to_ascii_lowercase().as_str() {
            "json" => Ok(Self::Json),
            "slack" => Ok(Self::Slack),
            "dingtalk" => Ok(Self::DingTalk),
            "feishu" => Ok(Self::Feishu),
            _ => Err(Error::Setting("expected json, slack, dingtalk or feishu".into())),
        }
    }
}

impl Format {
    /// The form that the service at `url` takes.
    pub(super) fn of(url: &Url) -> Self {
        match url.host_str() {
            Some("hooks.slack.com") => Self::Slack,
            Some("oapi.dingtalk.com") => Self::DingTalk,
            Some("open.feishu.cn" | "open.larksuite.com") => Self::Feishu,
            _ => Self::Json,
        }
    }

    /// One message. Keys come from clients, so whatever the service would take for markup or a
    /// mention is defused.
    pub(super) fn body(self, node: &str, alerts: &[Alert]) -> Value {
        let line = |alert: &Alert| {
            let status = match alert.status {
                Status::Firing => "FIRING",
                Status::Resolved => "RESOLVED",
                Status::Notice => "NOTICE",
            };
            format!("\n[{status}] {}: {}", alert.alert.name(), alert.message)
        };
        let text = format!("sluicegate on {node}{}", alerts.iter().map(line).collect::<String>());
        match self {
            Self::Json => json!({"source": "sluicegate", "node": node, "alerts": alerts}),
            Self::Slack => json!({
                "text": text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"),
                "mrkdwn": false,
                "unfurl_links": false,
                "unfurl_media": false,
            }),
            Self::DingTalk => json!({"msgtype": "text", "text": {"content": text}}),
            // Feishu's text has tags and links, and no way to escape them.
            Self::Feishu => json!({
                "msg_type": "text",
                "content": {"text": text.replace('<', "＜").replace('>', "＞").replace("](", "]（")},
            }),
        }
    }

    /// Signs a message as the service prescribes.
    pub(super) fn sign(self, secret: &str, now: jiff::Timestamp, url: &mut Url, body: &mut Value) {
        match self {
            Self::DingTalk => {
                let timestamp = now.as_millisecond().to_string();
                let sign = signature(secret, &format!("{timestamp}\n{secret}"));
                url.query_pairs_mut()
                    .append_pair("timestamp", &timestamp)
                    .append_pair("sign", &sign);
            }
            Self::Feishu => {
                let timestamp = now.as_second().to_string();
                body["sign"] = signature(&format!("{timestamp}\n{secret}"), "").into();
                body["timestamp"] = timestamp.into();
            }
            Self::Json | Self::Slack => {}
        }
    }

    /// The error code in a reply with status 200, which is how DingTalk and Feishu refuse.
    pub(super) fn refusal(self, reply: &[u8]) -> Option<i64> {
        let field = match self {
            Self::DingTalk => "errcode",
            Self::Feishu => "code",
            Self::Json | Self::Slack => return None,
        };
        serde_json::from_slice::<Value>(reply).ok()?[field].as_i64().filter(|&code| code != 0)
    }

    /// How long the service stays deaf after refusing with this code, if it means "too fast".
    pub(super) fn mute(self, code: i64) -> Option<Duration> {
        (self == Self::DingTalk && matches!(code, 130_101 | 410_100 | 660_026))
            .then_some(Duration::from_secs(600))
    }
}

fn signature(key: &str, message: &str) -> String {
    let mac = Hmac::<sha2::Sha256>::new_from_slice(key.as_bytes()).expect("HMAC takes any key");
    BASE64_STANDARD.encode(mac.chain_update(message).finalize().into_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signatures_equal_those_of_an_independent_hmac() {
        let now = jiff::Timestamp::from_second(1_800_000_000).unwrap();
        let (mut url, mut body) = (Url::parse("http://localhost/?a=b").unwrap(), json!({}));
        Format::DingTalk.sign("SECret", now, &mut url, &mut body);
        Format::Feishu.sign("SECret", now, &mut url, &mut body);
        assert_eq!(
            url.query(),
            Some(
                "a=b&timestamp=1800000000000&sign=F2wRlWSGEA8iX%2BtlCvNrR5vkWAjD2YEu0PK4mtSg758%3D"
            )
        );
        assert_eq!(
            body,
            json!({"timestamp": "1800000000", "sign": "2cS7QL2fwgdqyRjxHBuDf7FDDZVcYfmmsNfqLO4NZLo="})
        );
    }

    #[test]
    fn only_dingtalks_codes_for_too_fast_mute_it() {
        let minutes = |code| Format::DingTalk.mute(code).map(|it| it.as_secs() / 60);
        assert_eq!(
            [130_101, 410_100, 660_026, 310_000].map(minutes),
            [Some(10), Some(10), Some(10), None]
        );
        assert_eq!(Format::Feishu.mute(410_100), None);
    }

    #[test]
    fn a_refusal_is_found_in_a_successful_reply() {
        assert_eq!(Format::DingTalk.refusal(br#"{"errcode":310000}"#), Some(310_000));
        assert_eq!(Format::Feishu.refusal(br#"{"code":0,"msg":"success"}"#), None);
        assert_eq!(Format::Json.refusal(br#"{"code":200}"#), None);
    }
}
