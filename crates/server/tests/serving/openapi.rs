//! `docs/openapi.yaml` against the server: every operation is called with its example.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use sluicegate_testkit::HttpReply;

use crate::serve;

const RULES: &str = "rules:
  - {name: orders, match: {api: order}, per: [user], limit: 9/min}
  - {name: monthly, match: {api: order}, per: [user], algorithm: fixed-window, limit: 99/month, usage: true}
  - {name: db, match: {api: order}, algorithm: concurrency, limit: 9}
  - {name: backend, match: {api: pay}, limit: 9/s, adaptive: {min: 1/s, max: 20/s, target_latency: 100ms}}";

struct Document(Value);

impl Document {
    fn load() -> Self {
        Self(serde_saphyr::from_str(include_str!("../../../../docs/openapi.yaml")).unwrap())
    }

    fn resolve<'a>(&'a self, node: &'a Value) -> &'a Value {
        node["$ref"].as_str().map_or(node, |pointer| self.0.pointer(&pointer[1..]).unwrap())
    }

    /// Holds a value to the keywords that give its shape.
    fn conform(&self, value: &Value, schema: &Value) {
        let schema = self.resolve(schema);
        assert_ne!(*schema, false, "{value} is not documented");
        if let Some([one, several]) = schema["oneOf"].as_array().map(Vec::as_slice) {
            return self.conform(value, if value.is_array() { several } else { one });
        }
        let list = |key| {
            schema[key]
                .as_array()
                .cloned()
                .unwrap_or_else(|| Vec::from_iter(schema.get(key).cloned()))
        };
        let is = |kind: &Value| match kind.as_str().unwrap() {
            "integer" => value.is_u64(),
            "number" => value.is_number(),
            "string" => value.is_string(),
            "boolean" => value.is_boolean(),
            "array" => value.is_array(),
            "object" => value.is_object(),
            _ => value.is_null(),
        };
        assert!(list("type").is_empty() || list("type").iter().any(is), "{value} is not {schema}");
        assert!(list("enum").is_empty() || list("enum").contains(value), "{value} is not {schema}");
        for name in list("required") {
            assert!(value.get(name.as_str().unwrap()).is_some(), "{value} lacks {name}");
        }
        for (name, field) in value.as_object().into_iter().flatten() {
            self.conform(
                field,
                schema["properties"].get(name).unwrap_or(&schema["additionalProperties"]),
            );
        }
        for item in value.as_array().into_iter().flatten() {
            self.conform(item, &schema["items"]);
        }
    }

    fn describes(&self, operation: &Value, reply: &HttpReply) {
        let responses = &operation["responses"];
        let response =
            self.resolve(responses.get(reply.status.to_string()).unwrap_or(&responses["default"]));
        match response["content"].get("application/json") {
            Some(content) => self.conform(&reply.json(), &content["schema"]),
            None => assert_eq!(response["content"].is_null(), reply.body.is_empty()),
        }
    }
}

#[test]
fn every_example_succeeds_and_every_answer_is_as_described() {
    let document = Document::load();
    for (path, operations) in document.0["paths"].as_object().unwrap() {
        for (method, operation) in operations.as_object().unwrap() {
            let served = serve(RULES);
            let ticket = served.order("u1").json()["ticket"].to_string();
            served.post("/v1/check", json!({"attributes": {"api": "order"}, "id": "order-1"}));
            let limit = json!({"rule": "orders", "attributes": {"user": "u1"}, "limit": "5/s", "for": "1h"});
            assert_eq!(served.post("/v1/keys/limit", limit).status, 200);

            served.http("PUT /v1/tables/plans/m1", &[], r#"{"value": "gold"}"#);
            served.http(
                "PUT /v1/rules",
                &[],
                &format!("{RULES}\n  - {{name: new, match: {{api: new}}, limit: 1/s}}"),
            );

            let content = &operation["requestBody"]["content"];
            let body = match content.get("application/json") {
                Some(json) => {
                    document.conform(&json["example"], &json["schema"]);
                    json["example"].to_string().replace("\"TICKET\"", &ticket)
                }
                None => {
                    let text = content.get("text/csv").unwrap_or(&content["application/yaml"]);
                    text["example"].as_str().unwrap_or_default().into()
                }
            };
            let pair = |parameter: &Value| {
                let example = parameter.get("example")?.to_string();
                Some(format!("{}={}", parameter["name"].as_str()?, example.trim_matches('"')))
            };
            let query: Vec<_> =
                operation["parameters"].as_array().into_iter().flatten().filter_map(pair).collect();
            let path = path.replace("{name}", "plans").replace("{key}", "m1");
            let request = format!("{} {path}?{}", method.to_uppercase(), query.join("&"));
            let reply = served.http(&request, &[], &body);
            // This server has no --rules to hand over.
            let status = if path == "/v1/rules/hand-over" { 400 } else { 200 };
            assert_eq!(reply.status, status, "{request}: {reply:?}");
            document.describes(operation, &reply);

            served.http("PUT /v1/emergency", &[], r#"{"mode": "deny-all"}"#);
            for body in [&body, "nonsense"] {
                document.describes(operation, &served.http(&request, &[], body));
            }
        }
    }
}

#[test]
fn every_routed_path_is_described() {
    let routes = concat!(
        include_str!("../../src/http/route.rs"),
        include_str!("../../src/http/admin/mod.rs"),
        include_str!("../../src/observe/mod.rs"),
    );
    let is_api = |text: &&str| {
        text.starts_with('/') && !["/", "/assets/"].contains(text) && !text.contains(' ')
    };
    let routed: BTreeSet<_> = routes.split('"').filter(is_api).collect();
    let document = Document::load();
    assert_eq!(
        routed,
        document.0["paths"].as_object().unwrap().keys().map(String::as_str).collect()
    );
}
