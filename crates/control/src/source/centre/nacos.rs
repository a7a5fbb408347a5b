//! Nacos over HTTP: the v1 API with its long poll, or else the v3 API, which has none.

use std::time::Duration;

use md5::{Digest, Md5};
use reqwest::{Client, RequestBuilder, StatusCode};
use serde::Deserialize;
use url::Url;

use super::address::NacosPlace;
use super::http::{self, Reply};
use super::{Document, NOT_PUBLISHED, Protocol};

const LONG_POLL: Duration = Duration::from_secs(30);
/// Between reads from a server that has no long poll.
const POLL: Duration = Duration::from_millis(400);
const V3_NO_SUCH_CONFIG: i64 = 20004;

pub(super) struct Nacos {
    client: Client,
    server: Url,
    place: NacosPlace,
    password: Option<String>,
    token: Option<String>,
    has_v1: bool,
    /// Of each document as last read, valid or not; empty for a missing one.
    digests: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Login {
    access_token: String,
}

#[derive(Deserialize)]
struct V3Reply {
    code: i64,
    #[serde(default)]
    data: serde_json::Value,
}

/// Whether a status may mean that the server lacks the endpoint.
fn is_absent(status: StatusCode) -> bool {
    matches!(status.as_u16(), 404 | 405 | 410 | 501)
}

impl Nacos {
    pub(super) fn new(
        client: Client,
        server: Url,
        place: NacosPlace,
        password: Option<String>,
    ) -> Self {
        Self { client, server, place, password, token: None, has_v1: true, digests: Vec::new() }
    }

    async fn log_in(&self, password: &str) -> Result<String, String> {
        let form =
            [("username", self.place.user.as_deref().unwrap_or("nacos")), ("password", password)];
        let at = |path: &[&str]| {
            http::send(self.client.post(http::url(&self.server, path, [])).form(&form))
        };
        let mut reply = at(&["v1", "auth", "users", "login"]).await?;
        if is_absent(reply.status) {
            reply = at(&["v3", "auth", "user", "login"]).await?;
        }
        reply
            .json::<Login>()
            .map(|login| login.access_token)
            .map_err(|cause| format!("the login failed: {cause}"))
    }

    /// Logs in when there is no token, and once more when the one in hand has run out.
    async fn send(&mut self, request: impl Fn(&Client) -> RequestBuilder) -> Result<Reply, String> {
        let Some(password) = &self.password else { return http::send(request(&self.client)).await };
        loop {
            let is_fresh = self.token.is_none();
            let token = match self.token.take() {
                Some(token) => token,
                None => self.log_in(password).await?,
            };
            let reply = http::send(request(&self.client).query(&[("accessToken", &token)])).await?;
            if is_fresh || !matches!(reply.status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
            {
                self.token = Some(token);
                return Ok(reply);
            }
        }
    }

    async fn get(
        &mut self,
        path: &[&str],
        names: [&str; 2],
        data_id: &str,
    ) -> Result<Reply, String> {
        let tenant = self.place.tenant.as_deref().map(|tenant| (names[1], tenant));
        let url = http::url(
            &self.server,
            path,
            [("dataId", data_id), (names[0], &self.place.group)].into_iter().chain(tenant),
        );
        self.send(|client| client.get(url.clone())).await
    }

    /// `None` if there is no such config.
    async fn read(&mut self, data_id: &str) -> Result<Option<Vec<u8>>, String> {
        if self.has_v1 {
            let reply = self.get(&["v1", "cs", "configs"], ["group", "tenant"], data_id).await?;
            match reply.status {
                StatusCode::OK => return Ok(Some(reply.body)),
                status if is_absent(status) => {}
                _ => return Err(reply.unexpected()),
            }
        }
        // A 404 from v1 is a missing config or a missing API; v3 can tell which.
        let reply = self
            .get(&["v3", "client", "cs", "config"], ["groupName", "namespaceId"], data_id)
            .await?;
        if is_absent(reply.status) {
            self.has_v1 = true;
            return Ok(None);
        }
        let V3Reply { code, data } = reply.json()?;
        match data["content"].as_str() {
            Some(content) if code == 0 => {
                self.has_v1 = false;
                Ok(Some(content.into()))
            }
            _ if code == V3_NO_SUCH_CONFIG => Ok(None),
            _ => Err(format!("it answered with code {code}")),
        }
    }
}

impl Protocol for Nacos {
    async fn fetch(&mut self) -> Result<Vec<Document>, String> {
        let mut documents = Vec::new();
        for name in self.place.data_ids.clone() {
            documents
                .push(Document { content: self.read(&name).await?.ok_or(NOT_PUBLISHED), name });
        }
        let digest = |document: &Document| {
            document.content.as_ref().ok().map(|content| format!("{:x}", Md5::digest(content)))
        };
        self.digests =
            documents.iter().map(|document| digest(document).unwrap_or_default()).collect();
        Ok(documents)
    }

    async fn wait(&mut self) -> Result<(), String> {
        if self.has_v1 {
            let NacosPlace { group, tenant, data_ids, .. } = &self.place;
            let tenant_field =
                tenant.as_ref().map(|tenant| format!("\u{2}{tenant}")).unwrap_or_default();
            let config = |(data_id, digest)| {
                format!("{data_id}\u{2}{group}\u{2}{digest}{tenant_field}\u{1}")
            };
            let configs: String = data_ids.iter().zip(&self.digests).map(config).collect();
            let query = tenant.as_deref().map(|tenant| ("tenant", tenant));
            let url = http::url(&self.server, &["v1", "cs", "configs", "listener"], query);
            let listen = |client: &Client| {
                let request = client.post(url.clone()).form(&[("Listening-Configs", &configs)]);
                request
                    .header("Long-Pulling-Timeout", LONG_POLL.as_millis().to_string())
                    .timeout(LONG_POLL * 3 / 2)
            };
            // Whatever keeps a server from holding the call, reading it again and again still works.
            if self.send(listen).await?.status == StatusCode::OK {
                return Ok(());
            }
        }
        tokio::time::sleep(POLL).await;
        Ok(())
    }
}
