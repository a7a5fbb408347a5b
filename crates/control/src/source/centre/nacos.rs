//! Nacos over HTTP: the v1 API with its long poll, or else the v3 API, which has none.

use std::time::Duration;

use md5::{Digest, Md5};
use reqwest::{Client, RequestBuilder, StatusCode};
use serde::Deserialize;
use tokio::time::Instant;
use url::Url;

use super::address::NacosPlace;
use super::http::{self, Reply};
use super::{Document, POLL, Protocol, Published};

const LONG_POLL: Duration = Duration::from_secs(30);
/// Between reads from a server that has no long poll.
const V3_POLL: Duration = Duration::from_millis(400);
/// Between logins that do not help. Each costs the server a password hash.
const LOGIN_PAUSE: Duration = Duration::from_secs(10);
const V3_NO_SUCH_CONFIG: i64 = 20004;
const NOT_PUBLISHED: &str =
    "is not published; check the address's group, namespace id, port and `context`";

pub(super) struct Nacos {
    client: Client,
    server: Url,
    place: NacosPlace,
    password: Option<String>,
    token: Option<String>,
    /// When the last login was, and why it failed if it did. A successful fetch forgets it.
    login: Option<(Instant, Option<String>)>,
    has_v1: bool,
    /// Of each document as last read, valid or not; empty for a missing one.
    digests: Vec<String>,
}

struct Config {
    content: Vec<u8>,
    digest: String,
}

impl Config {
    /// The server's own `digest` may be that of a cipher text, and is what its listener compares.
    fn new(content: Vec<u8>, digest: Option<&str>) -> Self {
        let digest = digest.map_or_else(|| format!("{:x}", Md5::digest(&content)), str::to_owned);
        Self { content, digest }
    }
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
        Self {
            client,
            server,
            place,
            password,
            token: None,
            login: None,
            has_v1: true,
            digests: Vec::new(),
        }
    }

    async fn log_in(&self, password: &str) -> Result<Reply, String> {
        let form =
            [("username", self.place.user.as_deref().unwrap_or("nacos")), ("password", password)];
        let at = |path: &[&str]| {
            http::send(self.client.post(http::url(&self.server, path, [])).form(&form))
        };
        let reply = at(&["v1", "auth", "users", "login"]).await?;
        if is_absent(reply.status) { at(&["v3", "auth", "user", "login"]).await } else { Ok(reply) }
    }

    /// Logs in, unless that was tried lately, and says whether there is a new token. Only a refused
    /// read leads here, since a server with authentication off may have no user to log in as.
    async fn renew_token(&mut self) -> Result<bool, String> {
        let Some(password) = &self.password else { return Ok(false) };
        if let Some((_, failure)) = self.login.as_ref().filter(|(at, _)| at.elapsed() < LOGIN_PAUSE)
        {
            return failure.clone().map_or(Ok(false), Err);
        }
        let reply = self.log_in(password).await?;
        self.token = reply.json::<Login>().ok().map(|login| login.access_token);
        // Nacos answers a wrong password or an unknown user with 403 or 500, by version.
        let failure = self.token.is_none().then(|| {
            format!("the login failed: it answered {}; check the credentials", reply.status)
        });
        self.login = Some((Instant::now(), failure.clone()));
        failure.map_or(Ok(true), Err)
    }

    /// The token goes in a header, since Nacos's access log holds each query.
    fn authorized(&self, request: RequestBuilder) -> RequestBuilder {
        self.token.iter().fold(request, RequestBuilder::bearer_auth)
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
        let reply = http::send(self.authorized(self.client.get(url.clone()))).await?;
        if !reply.is_refusal() || !self.renew_token().await? {
            return Ok(reply);
        }
        http::send(self.authorized(self.client.get(url))).await
    }

    /// `None` if there is no such config.
    async fn read(&mut self, data_id: &str) -> Result<Option<Config>, String> {
        if self.has_v1 {
            let reply = self.get(&["v1", "cs", "configs"], ["group", "tenant"], data_id).await?;
            match reply.status {
                StatusCode::OK => {
                    let digest = reply.header("Content-MD5").map(str::to_owned);
                    return Ok(Some(Config::new(reply.body, digest.as_deref())));
                }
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
                Ok(Some(Config::new(content.into(), data["md5"].as_str())))
            }
            _ if code == V3_NO_SUCH_CONFIG => Ok(None),
            _ => Err(format!("it answered with code {code}")),
        }
    }
}

impl Protocol for Nacos {
    async fn fetch(&mut self) -> Result<Published, String> {
        let (mut documents, mut digests) = (Vec::new(), Vec::new());
        for name in self.place.data_ids.clone() {
            let (content, digest) =
                self.read(&name).await?.map(|it| (it.content, it.digest)).unzip();
            documents.push(Document { name, content: content.ok_or(NOT_PUBLISHED) });
            digests.push(digest.unwrap_or_default());
        }
        (self.digests, self.login) = (digests, None);
        Ok(Published { documents, warning: None })
    }

    async fn wait(&mut self) -> Result<(), String> {
        if !self.has_v1 {
            return Ok(());
        }
        let NacosPlace { group, tenant, data_ids, .. } = &self.place;
        let tenant_field =
            tenant.as_ref().map(|tenant| format!("\u{2}{tenant}")).unwrap_or_default();
        let config =
            |(data_id, digest)| format!("{data_id}\u{2}{group}\u{2}{digest}{tenant_field}\u{1}");
        let configs: String = data_ids.iter().zip(&self.digests).map(config).collect();
        // Nacos judges a user's rights by the query, which must therefore name what the user may read.
        let query = [("group", group.as_str()), ("dataId", &data_ids[0])].into_iter();
        let query = query.chain(tenant.as_deref().map(|tenant| ("tenant", tenant)));
        let url = http::url(&self.server, &["v1", "cs", "configs", "listener"], query);
        let request = self
            .authorized(self.client.post(url))
            .form(&[("Listening-Configs", &configs)])
            .header("Long-Pulling-Timeout", LONG_POLL.as_millis().to_string());
        http::send(request.timeout(LONG_POLL * 3 / 2)).await.map(drop)
    }

    fn poll_interval(&self) -> Duration {
        if self.has_v1 { POLL } else { V3_POLL }
    }
}
