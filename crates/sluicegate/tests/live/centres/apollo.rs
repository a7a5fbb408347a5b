//! Against a stand-in written from Apollo's documented HTTP interface.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, Mac};
use parking_lot::{Condvar, Mutex};
use serde_json::{Value, json};

use super::following;
use super::stand_in::{Request, serve, serve_with_headers};
use crate::{await_error, await_limit, hourly, limit};
use sluicegate::Limiter;
use sluicegate::live::RuleSource;

const ACCESS_KEY: &str = "k3y";

#[derive(Default)]
struct State {
    /// Notification ids count them from 1.
    releases: Vec<Value>,
    is_down: bool,
}

#[derive(Default)]
struct Apollo {
    state: Mutex<State>,
    changed: Condvar,
}

impl Apollo {
    /// Starts a config service, and returns the meta server that names it after a broken one.
    fn start() -> (Arc<Self>, SocketAddr) {
        let apollo = Arc::new(Self::default());
        let served = Arc::clone(&apollo);
        let services =
            [serve(|_| (503, String::new())), serve(move |request| served.answer(request))];
        let services =
            json!(services.map(|service| json!({ "homepageUrl": format!("http://{service}/") })));
        let meta = serve(move |request| match request.target.as_str() {
            "/services/config?appId=shop" => (200, services.to_string()),
            _ => (502, String::new()),
        });
        (apollo, meta)
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock());
        self.changed.notify_all();
    }

    fn release(&self, configurations: Value) {
        self.change(|state| state.releases.push(configurations));
    }

    fn answer(&self, request: &Request) -> (u16, String) {
        let header = |name: &str| request.headers.get(name).cloned().unwrap_or_default();
        let mut mac = Hmac::<sha1::Sha1>::new_from_slice(ACCESS_KEY.as_bytes()).unwrap();
        mac.update(format!("{}\n{}", header("timestamp"), request.target).as_bytes());
        if header("authorization")
            != format!("Apollo shop:{}", BASE64_STANDARD.encode(mac.finalize().into_bytes()))
        {
            return (401, String::new());
        }
        let json = |name| serde_json::from_str::<Value>(request.field(name)).unwrap_or_default();
        let mut state = self.state.lock();
        match request.path() {
            _ if state.is_down => (0, String::new()),
            "/configs/shop/default/limits" => {
                // Like a server with a stale cache, it gives a later release only to those who name it.
                let id = json("messages")["details"]["shop+default+limits"].as_u64().unwrap_or(1);
                let release = state.releases.get(id as usize - 1);
                release.map_or((404, String::new()), |release| {
                    (200, json!({ "configurations": release }).to_string())
                })
            }
            "/notifications/v2" => {
                let known =
                    json("notifications")[0]["notificationId"].as_u64().unwrap_or(0) as usize;
                let is_idle = |state: &mut State| state.releases.len() <= known && !state.is_down;
                self.changed.wait_while_for(&mut state, is_idle, Duration::from_secs(60));
                let id = state.releases.len();
                let messages = json!({ "details": { "shop+default+limits": id } });
                let reply = json!([{ "namespaceName": "limits", "notificationId": id, "messages": messages }]);
                if id > known { (200, reply.to_string()) } else { (304, String::new()) }
            }
            _ => (404, String::new()),
        }
    }
}

#[test]
fn releases_are_followed_and_a_node_starts_while_apollo_is_down() {
    let (apollo, meta) = Apollo::start();
    let data = tempfile::tempdir().unwrap();
    let source: RuleSource = format!("apollo://{meta}/shop/default/limits").parse().unwrap();
    let start = || {
        Limiter::builder()
            .rules_from(source.clone().with_secret(ACCESS_KEY))
            .data_dir(data.path())
            .build()
    };
    let limiter = start().unwrap();
    await_error(&limiter, "not published");
    assert!(!limiter.live().status().ready);

    for limit in [1, 2] {
        apollo.release(json!({ "content": hourly(limit) }));
        await_limit(&limiter, limit);
    }
    apollo.release(json!({ "content": "rules: 1" }));
    await_error(&limiter, "line 1");
    apollo.release(json!({ "a": "", "b": "" }));
    await_error(&limiter, "name one with `?key=`");
    apollo.release(json!({ "content": hourly(3) }));
    await_limit(&limiter, 3);

    apollo.change(|state| state.is_down = true);
    drop(limiter);
    let limiter = start().unwrap();
    assert_eq!(limit(&limiter), Some(3));
    assert!(limiter.live().status().ready);
    await_error(&limiter, "502");
    apollo.release(json!({ "content": hourly(4) }));
    apollo.change(|state| state.is_down = false);
    await_limit(&limiter, 4);
}

#[test]
fn sentinel_rules_in_properties_are_a_live_source() {
    let (apollo, meta) = Apollo::start();
    let flow = r#"[{ "resource": "pay", "count": 7, "clusterMode": true, "clusterConfig": { "flowId": 1 } }]"#;
    apollo.release(json!({ "shop-flow-rules": flow, "shop-param-rules": "[]", "other": "x" }));
    let query = "format=sentinel&key=shop-flow-rules,shop-param-rules";
    let limiter = following(&format!("apollo://:{ACCESS_KEY}@{meta}/shop/default/limits?{query}"))
        .build()
        .unwrap();
    await_limit(&limiter, 7);
    assert_eq!(limiter.rules().list()[0].per_client.as_deref(), Some("shop"));

    apollo.release(json!({ "shop-flow-rules": r#"[{ "qps": 5 }]"#, "shop-param-rules": "[]" }));
    await_error(&limiter, "a system rule");
    assert_eq!(limit(&limiter), Some(7));
}

#[test]
fn a_wrong_access_key_is_reported_and_not_shown() {
    let (_apollo, meta) = Apollo::start();
    let limiter =
        following(&format!("apollo://:wr0ng@{meta}/shop/default/limits")).build().unwrap();
    await_error(&limiter, "401 Unauthorized; check the credentials");
    assert!(!format!("{:?}", limiter.live()).contains("wr0ng"));
}

#[test]
fn label_ip_and_data_center_choose_the_release() {
    let apollo = serve(|request| {
        let is_gray = ["label", "ip", "dataCenter"].map(|name| request.field(name))
            == ["gray", "192.0.2.1", "east"];
        let content = hourly(if is_gray { 2 } else { 1 });
        match request.path() {
            "/configs/shop/default/limits" => {
                (200, json!({ "configurations": { "content": content } }).to_string())
            }
            _ => (404, String::new()),
        }
    });
    let start =
        |rest| following(&format!("apollo://{apollo}/shop/default/{rest}")).build().unwrap();
    await_limit(&start("limits"), 1);
    await_limit(&start("limits?label=gray&ip=192.0.2.1&dataCenter=east"), 2);
    await_error(&start("limits.yaml"), "check the address's app, the namespace's suffix");
}

#[test]
fn a_refusal_by_a_server_with_another_time_blames_the_clock() {
    let date = "Date: Wed, 01 Jan 2020 00:00:00 GMT\r\n";
    let apollo = serve_with_headers(|_| (401, date.to_owned(), String::new()));
    let limiter =
        following(&format!("apollo://:{ACCESS_KEY}@{apollo}/shop/default/limits")).build().unwrap();
    await_error(&limiter, "must agree within a minute");
}
