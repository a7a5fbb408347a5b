//! The v1 API against rnacos, and against stand-ins the v3 API and what Nacos 2.5.1 does otherwise.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::{Value, json};
use sluicegate_testkit::{Process, free_port, http, wait_for};
use tempfile::{TempDir, tempdir};
use url::form_urlencoded;

use super::following;
use super::stand_in::{Request, serve, serve_with_headers};

use crate::{await_error, await_limit, eventually, hourly, limit};

const PASSWORD: &str = "s3cret+/";

struct Rnacos {
    _process: Process,
    address: String,
    _data: TempDir,
}

impl Rnacos {
    fn start() -> Self {
        let ports = [free_port(), free_port()];
        let data = tempdir().unwrap();
        let mut process = Process::spawn(
            Command::new("rnacos")
                .current_dir(data.path())
                .env("RNACOS_DATA_DIR", data.path())
                .env("RNACOS_HTTP_PORT", ports[0].to_string())
                .env("RNACOS_GRPC_PORT", ports[1].to_string())
                .envs([
                    ("RNACOS_SDK_HOST", "127.0.0.1"),
                    ("RNACOS_HTTP_CONSOLE_PORT", "0"),
                    ("RNACOS_HTTP_WORKERS", "1"),
                ])
                .envs([
                    ("RNACOS_ENABLE_OPEN_API_AUTH", "true"),
                    ("RNACOS_INIT_ADMIN_PASSWORD", PASSWORD),
                ])
                .env("RNACOS_API_LOGIN_ONE_MINUTE_LIMIT", "100000"),
        );
        process.wait_for_port(ports[0]);
        Self { _process: process, address: format!("127.0.0.1:{}", ports[0]), _data: data }
    }

    /// Publishes a config, trying until the server has elected itself and made its user.
    fn publish(&self, tenant: &str, content: &str) {
        let post = |path: &str, form: &[(&str, &str)]| {
            let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(form).finish();
            let headers = [("Content-Type", "application/x-www-form-urlencoded")];
            let reply = http(
                self.address.parse().unwrap(),
                &format!("POST /nacos/v1/{path}"),
                &headers,
                &body,
            );
            (reply.status == 200).then_some(reply.body)
        };
        wait_for("rnacos to take a config", || {
            let login = post("auth/login", &[("username", "admin"), ("password", PASSWORD)])?;
            let login: Value = serde_json::from_str(&login).ok()?;
            let form = [
                ("dataId", "rules.yaml"),
                ("group", "SHOP"),
                ("tenant", tenant),
                ("content", content),
            ];
            post(&format!("cs/configs?accessToken={}", login["accessToken"].as_str()?), &form)
        });
    }
}

#[test]
#[ignore = "needs rnacos"]
fn configs_are_followed_and_a_node_starts_while_nacos_is_down() {
    let (nacos, data) = (Rnacos::start(), tempdir().unwrap());
    nacos.publish("", &hourly(1));
    let address = format!("nacos://admin:{PASSWORD}@{}/SHOP/rules.yaml", nacos.address);
    let public = following(&address).data_dir(data.path()).build().unwrap();
    let dev = following(&format!("{address}?namespace=dev")).build().unwrap();
    await_limit(&public, 1);
    await_error(&dev, "not published");

    // Each must arrive by the long poll, since a hold that runs out takes longer than a test waits.
    nacos.publish("dev", &format!("# 商户\r\n{}", hourly(5)));
    await_limit(&dev, 5);
    nacos.publish("", "rules: 1");
    await_error(&public, "line 1");
    assert_eq!(limit(&public), Some(1));
    nacos.publish("", &hourly(2));
    await_limit(&public, 2);
    assert_eq!(limit(&dev), Some(5));

    let stranger = following(&address.replace(PASSWORD, "wr0ng")).build().unwrap();
    await_error(&stranger, "the login failed");

    drop(nacos);
    await_error(&public, "cannot be reached");
    assert!(!format!("{:?}", public.live()).contains("accessToken"));
    drop(public);
    assert_eq!(limit(&following(&address).data_dir(data.path()).build().unwrap()), Some(2));
}

#[test]
fn a_server_with_only_v3_is_polled_and_logged_in_to_again() {
    // The token in force, and the config.
    let state = Arc::new(Mutex::new(("first", None::<String>)));
    let served = Arc::clone(&state);
    let nacos = serve(move |request| {
        let (token, content) = served.lock().clone();
        let place = ["namespaceId", "groupName", "dataId"].map(|name| request.field(name));
        match request.path() {
            "/nacos/v3/auth/user/login" if request.field("password") == PASSWORD => {
                (200, json!({ "accessToken": token }).to_string())
            }
            "/nacos/v3/client/cs/config"
                if request.header("authorization") != format!("Bearer {token}") =>
            {
                (403, String::new())
            }
            "/nacos/v3/client/cs/config" => {
                match content.filter(|_| place == ["dev", "SHOP", "rules"]) {
                    Some(content) => {
                        (200, json!({ "code": 0, "data": { "content": content } }).to_string())
                    }
                    None => (200, json!({ "code": 20004, "data": null }).to_string()),
                }
            }
            _ => (404, String::new()),
        }
    });
    let broken = serve(|_| (0, String::new()));
    let limiter =
        following(&format!("nacos://ops:{PASSWORD}@{broken},{nacos}/SHOP/rules?namespace=dev"))
            .build()
            .unwrap();
    await_error(&limiter, "not published");
    *state.lock() = ("first", Some(hourly(1)));
    await_limit(&limiter, 1);
    *state.lock() = ("second", Some(hourly(2)));
    await_limit(&limiter, 2);
    *state.lock() = ("second", Some(" \n".to_owned()));
    await_error(&limiter, "is empty");
    assert_eq!(limit(&limiter), Some(2));
}

/// Nacos 2.5.1 with the encryption plugin, whose digests are not those of the text that it serves.
#[derive(Default)]
struct Nacos2 {
    /// Its one user may read the group SHOP. With authentication off it has no user.
    has_auth: bool,
    /// Whether the listener answers at once, as a web page at a wrong address does.
    never_holds: bool,
    configs: Mutex<HashMap<&'static str, String>>,
    access_log: Mutex<Vec<(Instant, String)>>,
    /// When a long poll was last seen waiting.
    held_at: Mutex<Option<Instant>>,
}

impl Nacos2 {
    fn start(self) -> (Arc<Self>, SocketAddr) {
        let nacos = Arc::new(self);
        (Arc::clone(&nacos), serve_with_headers(move |request| nacos.answer(request)))
    }

    fn digest(&self, data_id: &str) -> String {
        let sum = |text: &String| {
            text.bytes().fold(7u64, |sum, byte| sum.wrapping_mul(31).wrapping_add(byte.into()))
        };
        self.configs
            .lock()
            .get(data_id)
            .map(|text| format!("{:032x}", sum(text)))
            .unwrap_or_default()
    }

    fn answer(&self, request: &Request) -> (u16, String, String) {
        self.access_log.lock().push((Instant::now(), request.target.clone()));
        let plain = |status, body: &str| (status, String::new(), body.to_owned());
        let may_read =
            request.header("authorization") == "Bearer t0ken" && request.field("group") == "SHOP";
        match request.path().trim_start_matches("/nacos/v1/") {
            "auth/users/login" if self.has_auth && request.field("password") == PASSWORD => {
                plain(200, r#"{"accessToken": "t0ken"}"#)
            }
            "auth/users/login" => plain(500, "caused: user not found!"),
            "cs/configs" | "cs/configs/listener" if self.has_auth && !may_read => plain(403, ""),
            "cs/configs" => {
                let header = format!("Content-MD5: {}\r\n", self.digest(request.field("dataId")));
                let config = self.configs.lock().get(request.field("dataId")).cloned();
                config.map_or(plain(404, "config data not exist"), |text| (200, header, text))
            }
            "cs/configs/listener" => {
                let is_current = |config: &str| {
                    let fields: Vec<_> = config.split('\u{2}').collect();
                    self.digest(fields[0]) == fields[2]
                };
                while !self.never_holds
                    && request.field("Listening-Configs").split_terminator('\u{1}').all(is_current)
                {
                    *self.held_at.lock() = Some(Instant::now());
                    std::thread::sleep(Duration::from_millis(20));
                }
                plain(200, "")
            }
            _ => plain(404, ""),
        }
    }

    /// When each call was logged whose target holds `text`.
    fn calls(&self, text: &str) -> Vec<Instant> {
        self.access_log
            .lock()
            .iter()
            .filter(|(_, target)| target.contains(text))
            .map(|(at, _)| *at)
            .collect()
    }
}

#[test]
fn credentials_are_used_only_where_needed_and_the_long_poll_holds() {
    for (has_auth, logins) in [(false, 0), (true, 1)] {
        let (nacos, address) = Nacos2 { has_auth, ..Nacos2::default() }.start();
        let limiter =
            following(&format!("nacos://ops:{PASSWORD}@{address}/SHOP/rules")).build().unwrap();
        await_error(&limiter, "is not published; check the address's group");
        nacos.configs.lock().insert("rules", hourly(1));
        await_limit(&limiter, 1);
        let loaded = Instant::now();
        eventually(|| *nacos.held_at.lock() > Some(loaded));
        assert_eq!((nacos.calls("login").len(), nacos.calls("t0ken").len()), (logins, 0));
    }
}

#[test]
fn a_refused_login_names_the_credentials_and_is_not_repeated_with_each_read() {
    let (nacos, address) = Nacos2 { has_auth: true, ..Nacos2::default() }.start();
    let limiter = following(&format!("nacos://ops:wr0ng@{address}/SHOP/rules")).build().unwrap();
    await_error(
        &limiter,
        "the login failed: it answered 500 Internal Server Error; check the credentials",
    );
    eventually(|| nacos.calls("cs/configs").len() >= 4);
    assert_eq!(nacos.calls("login").len(), 1);
}

#[test]
fn a_listener_that_never_holds_is_asked_less_and_less_often() {
    let (nacos, address) = Nacos2 { never_holds: true, ..Nacos2::default() }.start();
    let _limiter = following(&format!("nacos://{address}/SHOP/rules")).build().unwrap();
    eventually(|| nacos.calls("listener").len() >= 5);
    let calls = nacos.calls("listener");
    assert!(
        calls[4] - calls[0] > Duration::from_millis(800),
        "the pauses are 100, 200, 400 and 800 ms"
    );
}

#[test]
fn each_sentinel_document_counts_its_own_clients_and_a_missing_one_has_no_rules() {
    let flow = |id: u8, more: &str| {
        format!(
            r#"{{ "resource": "r", "count": 1, "clusterMode": true, "clusterConfig": {{ "flowId": {id} }}, {more} }}"#
        )
    };
    let (nacos, address) = Nacos2::default().start();
    let documents = "a-flow-rules,a-param-rules,b-flow-rules";
    let limiter =
        following(&format!("nacos://{address}/SHOP/{documents}?format=sentinel")).build().unwrap();
    let await_clients = |expected: &[&str]| {
        eventually(|| {
            limiter
                .rules()
                .list()
                .iter()
                .flat_map(|rule| rule.per_client.as_deref())
                .eq(expected.iter().copied())
        });
    };
    await_error(&limiter, "is not published");
    nacos.configs.lock().extend([
        ("a-flow-rules", format!("[{}]", flow(1, ""))),
        ("b-flow-rules", format!("[{}, {}]", flow(2, ""), flow(3, r#""app": "c""#))),
    ]);
    await_clients(&["a", "b", "c"]);
    nacos.configs.lock().remove("a-flow-rules");
    await_clients(&["b", "c"]);
    nacos.configs.lock().clear();
    await_error(&limiter, "is not published");
    await_clients(&["b", "c"]);
}
