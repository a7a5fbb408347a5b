//! Apollo: discovery, signed reads and the long poll.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, Mac};
use reqwest::{Client, RequestBuilder, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};
use sha1::Sha1;
use url::{Position, Url};

use super::address::ApolloPlace;
use super::http::{self, Reply};
use super::{Document, Protocol, Published};

/// The server holds a long poll for 60 s.
const LONG_POLL_TIMEOUT: Duration = Duration::from_secs(90);
/// Of the discovered services, how many are tried before the address that was given.
const SERVICES_TRIED_MAX: usize = 3;
/// Apollo refuses a signature whose time is a minute off. Its `Date` is cut to whole seconds.
const SKEW_SECONDS_MAX: u64 = 58;
const NO_RELEASE: &str = "is not published; check the address's app, the namespace's suffix (such \
    as .yaml), and that the port is the config service's";
const NO_PROPERTY: &str = "is not published: the namespace has no such property";

pub(super) struct Apollo {
    client: Client,
    meta: Url,
    /// The config service that answered last.
    service: Option<Url>,
    place: ApolloPlace,
    access_key: Option<String>,
    notification: Notification,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Service {
    homepage_url: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Notification {
    notification_id: i64,
    /// Handed back with the next read, so that no stale cache answers it.
    messages: Option<Value>,
}

#[derive(Default, Deserialize)]
struct Release {
    /// The one that the release belongs to.
    cluster: Option<String>,
    configurations: BTreeMap<String, String>,
}

impl Apollo {
    pub(super) fn new(
        client: Client,
        meta: Url,
        place: ApolloPlace,
        access_key: Option<String>,
    ) -> Self {
        let notification = Notification { notification_id: -1, messages: None };
        Self { client, meta, service: None, place, access_key, notification }
    }

    fn signed(&self, url: Url) -> RequestBuilder {
        let Some(key) = &self.access_key else { return self.client.get(url) };
        let timestamp = jiff::Timestamp::now().as_millisecond().to_string();
        let authorization =
            format!("Apollo {}:{}", self.place.app, signature(key, &timestamp, &url));
        self.client.get(url).header("Timestamp", timestamp).header("Authorization", authorization)
    }

    fn selectors(&self) -> impl Iterator<Item = (&str, &str)> {
        self.place.selectors.iter().map(|(name, value)| (*name, value.as_str()))
    }

    /// The config services that the meta server names. It is usually one itself, and the only one
    /// within reach when it names its address inside a container.
    async fn discover(&self) -> Result<Vec<Url>, String> {
        let url =
            http::url(&self.meta, &["services", "config"], [("appId", self.place.app.as_str())]);
        let services: Vec<Service> =
            http::send(self.client.get(url)).await?.json().unwrap_or_default();
        let urls = services.iter().filter_map(|service| Url::parse(&service.homepage_url).ok());
        let mut urls: Vec<_> = urls.filter(|url| url.scheme() == self.meta.scheme()).collect();
        fastrand::shuffle(&mut urls);
        urls.truncate(SERVICES_TRIED_MAX);
        Ok(urls)
    }

    async fn read(&self, service: &Url) -> Result<Reply, String> {
        let ApolloPlace { app, cluster, namespace, .. } = &self.place;
        let messages = self.notification.messages.as_ref().map(Value::to_string);
        let query =
            self.selectors().chain(messages.as_deref().map(|messages| ("messages", messages)));
        http::send(self.signed(http::url(service, &["configs", app, cluster, namespace], query)))
            .await
    }

    async fn read_any(&mut self) -> Result<Reply, String> {
        let services = match self.service.take() {
            Some(service) => vec![service],
            None => self.discover().await?,
        };
        for service in services {
            if let Some(reply) =
                self.read(&service).await.ok().filter(|reply| !reply.status.is_server_error())
            {
                self.service = Some(service);
                return Ok(reply);
            }
        }
        let reply = self.read(&self.meta).await?;
        self.service = (!reply.status.is_server_error()).then(|| self.meta.clone());
        Ok(reply)
    }
}

impl Protocol for Apollo {
    async fn fetch(&mut self) -> Result<Published, String> {
        let reply = self.read_any().await?;
        let (release, absence) = if reply.status == StatusCode::NOT_FOUND {
            (Release::default(), NO_RELEASE)
        } else {
            (reply.json().map_err(|cause| clock_fault(&reply).unwrap_or(cause))?, NO_PROPERTY)
        };
        let ApolloPlace { cluster, namespace, keys, .. } = &self.place;
        let warning = fallback_warning(cluster, &release);
        let mut values = release.configurations;
        let keys = match (&keys[..], values.first_key_value()) {
            ([], Some((only, _))) if values.len() == 1 => vec![only.clone()],
            ([], Some(_)) => {
                let content = Err("has several properties; name one with `?key=`");
                return Ok(Published {
                    documents: vec![Document { name: namespace.clone(), content }],
                    warning,
                });
            }
            ([], None) => vec![namespace.clone()],
            (keys, _) => keys.to_vec(),
        };
        let document = |name| Document {
            content: values.remove(&name).map(String::into_bytes).ok_or(absence),
            name,
        };
        Ok(Published { documents: keys.into_iter().map(document).collect(), warning })
    }

    async fn wait(&mut self) -> Result<(), String> {
        let ApolloPlace { app, cluster, namespace, .. } = &self.place;
        let known = json!([{ "namespaceName": namespace, "notificationId": self.notification.notification_id }]).to_string();
        let query = [("appId", app.as_str()), ("cluster", cluster), ("notifications", &known)];
        let query = query.into_iter().chain(self.selectors());
        let url =
            http::url(self.service.as_ref().unwrap_or(&self.meta), &["notifications", "v2"], query);
        let reply = http::send(self.signed(url).timeout(LONG_POLL_TIMEOUT)).await?;
        if reply.status != StatusCode::NOT_MODIFIED
            && let Some(notification) = reply.json::<Vec<Notification>>()?.pop()
        {
            self.notification = notification;
        }
        Ok(())
    }
}

/// Apollo serves the cluster `default` in place of one that has no release. A gray release has a
/// cluster of its own too, so no other name shows that.
fn fallback_warning(cluster: &str, release: &Release) -> Option<String> {
    let fell_back =
        release.cluster.as_deref() == Some("default") && !cluster.eq_ignore_ascii_case("default");
    fell_back.then(|| {
        format!("Apollo has no release for the cluster {cluster:?}, so the rules are those of \"default\"")
    })
}

/// The cause of a refusal, if the reply's `Date` shows that it is the clock.
fn clock_fault(reply: &Reply) -> Option<String> {
    let theirs =
        jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(reply.header("Date")?).ok()?;
    let skew = theirs.as_second().abs_diff(jiff::Timestamp::now().as_second());
    (reply.is_refusal() && skew > SKEW_SECONDS_MAX).then(|| {
        format!("it answered {}; its clock and this host's are {skew} s apart, and must agree within a minute", reply.status)
    })
}

fn signature(key: &str, timestamp: &str, url: &Url) -> String {
    let mut mac =
        Hmac::<Sha1>::new_from_slice(key.as_bytes()).expect("HMAC takes a key of any length");
    mac.update(
        format!("{timestamp}\n{}", &url[Position::BeforePath..Position::AfterQuery]).as_bytes(),
    );
    BASE64_STANDARD.encode(mac.finalize().into_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_default_cluster_in_place_of_another_is_warned_of() {
        let warns = |(asked, served): (&str, &str)| {
            let release =
                serde_json::from_value(json!({ "cluster": served, "configurations": {} }));
            fallback_warning(asked, &release.unwrap()).is_some()
        };
        let cases = [
            ("eest", "default"),
            ("default", "default"),
            ("east", "east"),
            ("east", "20301111-gray"),
        ];
        assert_eq!(cases.map(warns), [true, false, false, false]);
    }

    #[test]
    fn the_signature_is_that_of_apollos_own_test() {
        let url = Url::parse("http://localhost/configs/100004458/default/application?ip=10.0.0.1")
            .unwrap();
        assert_eq!(
            signature("df23df3f59884980844ff3dada30fa97", "1576478257344", &url),
            "EoKyziXvKqzHgwx+ijDJwgVTDgE="
        );
    }
}
