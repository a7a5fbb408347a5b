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
use super::{Document, NOT_PUBLISHED, Protocol};

/// The server holds a long poll for 60 s.
const LONG_POLL_TIMEOUT: Duration = Duration::from_secs(90);
/// Of the discovered services, how many are tried before the address that was given.
const SERVICES_TRIED_MAX: usize = 3;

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
        let query = messages.as_deref().map(|messages| ("messages", messages));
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
    async fn fetch(&mut self) -> Result<Vec<Document>, String> {
        let reply = self.read_any().await?;
        let release: Release = if reply.status == StatusCode::NOT_FOUND {
            Release::default()
        } else {
            reply.json()?
        };
        let mut values = release.configurations;
        let keys = match (&self.place.keys[..], values.first_key_value()) {
            ([], Some((only, _))) if values.len() == 1 => vec![only.clone()],
            ([], Some(_)) => {
                let content = Err("has several properties; name one with `?key=`");
                return Ok(vec![Document { name: self.place.namespace.clone(), content }]);
            }
            ([], None) => vec![self.place.namespace.clone()],
            (keys, _) => keys.to_vec(),
        };
        Ok(keys
            .into_iter()
            .map(|name| Document {
                content: values.remove(&name).map(String::into_bytes).ok_or(NOT_PUBLISHED),
                name,
            })
            .collect())
    }

    async fn wait(&mut self) -> Result<(), String> {
        let ApolloPlace { app, cluster, namespace, .. } = &self.place;
        let known = json!([{ "namespaceName": namespace, "notificationId": self.notification.notification_id }]).to_string();
        let query = [("appId", app.as_str()), ("cluster", cluster), ("notifications", &known)];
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
    fn the_signature_is_that_of_apollos_own_test() {
        let url = Url::parse("http://localhost/configs/100004458/default/application?ip=10.0.0.1")
            .unwrap();
        assert_eq!(
            signature("df23df3f59884980844ff3dada30fa97", "1576478257344", &url),
            "EoKyziXvKqzHgwx+ijDJwgVTDgE="
        );
    }
}
