use sluicegate_core::rules::Rules;

use super::buckets;
use crate::import::{File, ImportError, Imported, sentinel};

fn from_sentinel(text: &str) -> Result<Imported, ImportError> {
    sentinel(&[File { name: "f", text }], None)
}

#[test]
fn sentinel_rules_keep_their_meaning() {
    let cluster = r#""clusterMode": true, "clusterConfig": { "flowId": "9007199254740993", "thresholdType": 1 }"#;
    for (fields, words) in [
        (
            r#""count": 5"#,
            "5/s, sliding window, shared by requests where resource is r; each node counts alone",
        ),
        (r#""count": 4, "grade": 0"#, "4 at once, held for up to 30s, shared by"),
        (r#""count": 4, "limitApp": "shop""#, "resource is r and origin is shop;"),
        (r#""count": 4, "strategy": 2, "refResource": "web""#, "resource is r and context is web;"),
        (r#""count": 9, "controlBehavior": 1"#, "starts 3 times slower and warms up over 10s"),
        (
            &format!(r#""count": 5, {cluster}"#),
            "5/s, sliding window, shared by requests where flow_id is 9007199254740993",
        ),
        (
            &format!(r#""count": 3, "controlBehavior": 2, "maxQueueingTimeMs": 2000, {cluster}"#),
            "3/s, queued for up to 2s",
        ),
        (
            r#""app": "shop", "count": 2, "clusterMode": true, "clusterConfig": { "flowId": 1, "windowIntervalMs": 3000 }"#,
            "6/3s, sliding window, shared by requests where flow_id is 1; times the Sentinel clients in shop",
        ),
        (
            &format!(
                r#""rule": {{ "paramIdx": 1, "count": 10, "durationInSec": 86400, {cluster} }}"#
            ),
            "10/day, sliding window, for each param and param_type, on requests where param_flow_id is 9",
        ),
        (
            r#""paramIdx": 1, "count": 2, "burstCount": 3"#,
            "2/s, burst 5, for each param.1, on requests where resource is r and",
        ),
        (
            r#""count": 20, "timeWindow": 7"#,
            "stops calls for 7s when, of 5 or more in 1s, 100% take over 20ms",
        ),
        (
            r#""grade": 1, "count": 0.3, "timeWindow": 7, "minRequestAmount": 9"#,
            "of 9 or more in 1s, 30% fail",
        ),
        (r#""threshold": 100, "statIntervalInMs": 1000"#, "100/s, sliding window"),
        (r#""threshold": 30, "statIntervalInMs": 10000"#, "30/10s, sliding window"),
        (
            r#""threshold": 5, "controlBehavior": 1, "maxQueueingTimeMs": 800"#,
            "5/s, queued for up to 800ms",
        ),
        (
            r#""threshold": 8, "tokenCalculateStrategy": 1, "warmUpPeriodSec": 5, "warmUpColdFactor": 4"#,
            "starts 4 times slower and warms up over 5s",
        ),
        (r#""threshold": 7, "metricType": 0"#, "7 at once"),
        (
            r#""threshold": 2, "metricType": 1, "paramKey": "user", "durationInSec": 60, "burstCount": 1"#,
            "2/min, burst 3, for each user",
        ),
        (
            r#""threshold": 0.4, "strategy": 1, "retryTimeoutMs": 3000, "minRequestAmount": 10, "statIntervalMs": 5000"#,
            "stops calls for 3s when, of 10 or more in 5s, 40% fail",
        ),
        (
            r#""count": 6, "interval": 2, "intervalUnit": 1, "burst": 4"#,
            "3/min, burst 10, shared by requests where route is r",
        ),
    ] {
        let imported = from_sentinel(&format!(
            "\u{feff}[{{ \"resource\": \"r\", \"id\": null, {fields} }}]\r\n"
        ))
        .unwrap();
        assert!(!imported.yaml.contains("left out"), "{}", imported.yaml);
        let actual = Rules::parse(&imported.yaml).unwrap().describe(0);
        assert!(actual.contains(words), "{actual}");
    }
}

#[test]
fn sentinel_items_callers_and_resources_pick_their_buckets() {
    let imported = from_sentinel(
        r#"[{ "resource": "p", "paramIdx": 0, "count": 0, "clusterMode": true,
              "clusterConfig": { "flowId": 7, "thresholdType": 1 },
              "paramFlowItemList": [{ "object": "02", "classType": "int", "count": 3 }] },
            { "resource": "/a/*", "count": 1, "limitApp": "shop" },
            { "resource": "/a/*", "count": 2, "limitApp": "other" },
            { "resource": "^v1\\.get.*", "count": 3, "regex": true }]"#,
    );
    let rules = Rules::parse(&imported.unwrap().yaml).unwrap();
    assert_eq!(
        buckets(&rules, "param_flow_id=7 param=2 param_type=int"),
        ["p-param-7 [2, int] 3/s, sliding window"]
    );
    assert_eq!(
        buckets(&rules, "param_flow_id=7 param=2 param_type=long"),
        ["p-param-7 [2, long] blocked"]
    );
    assert_eq!(
        buckets(&rules, "resource=/a/* origin=shop"),
        ["/a/*-shop [(all)] 1/s, sliding window"]
    );
    assert_eq!(buckets(&rules, "resource=/a/* origin=x"), ["/a/*-other [x] 2/s, sliding window"]);
    assert!(buckets(&rules, "resource=/a/b origin=x").is_empty());
    assert_eq!(
        buckets(&rules, "resource=v1.getUser"),
        [r"^v1\.get.* [v1.getUser] 3/s, sliding window"]
    );
}

#[test]
fn whatever_sentinel_rule_is_left_out_is_named() {
    for (fields, cause) in [
        (r#""count": -1"#, "needs a `count` of 0 or more"),
        (r#""count": 1, "clusterMode": true"#, "needs a `flowId` above 0"),
        (r#""count": 1, "strategy": 1, "refResource": "x""#, "by the traffic of another"),
        (r#""count": 1e30"#, "limit: "),
        (r#""count": 1, "resourceMode": 1"#, "API group is in none of the documents"),
        (r#""threshold": 1, "relationStrategy": 1"#, "by the traffic of another"),
        (r#""tokenCalculateStrategy": 2"#, "follows the memory"),
        (r#""metricType": 0, "triggerCount": 8"#, "a system rule"),
        (r#""qps": 100"#, "a system rule"),
    ] {
        let imported =
            from_sentinel(&format!(r#"[{{ "resource": "r\nrules: x", {fields} }}]"#)).unwrap();
        let [omission] = &imported.omissions[..] else { panic!("{imported:?}") };
        assert!(
            omission.starts_with(r"f: rule 1, `r\nrules: x`: left out: ")
                && omission.contains(cause),
            "{omission}"
        );
        assert!(imported.yaml.contains(omission));
        assert!(Rules::parse(&imported.yaml).unwrap().list().is_empty());
    }
}

#[test]
fn of_two_sentinel_rules_with_one_flow_id_the_last_counts() {
    let rule = |count| {
        format!(
            r#"{{ "resource": "r", "count": {count}, "clusterMode": true, "clusterConfig": {{ "flowId": 1 }} }}"#
        )
    };
    let imported =
        sentinel(&[File { name: "f", text: &format!("[{}, {}]", rule(1), rule(2)) }], Some("shop"))
            .unwrap();
    let rules = Rules::parse(&imported.yaml).unwrap();
    assert_eq!(buckets(&rules, "flow_id=1"), ["r-1 [(all)] 2/s, sliding window"]);
    assert_eq!(rules.list()[0].per_client.as_deref(), Some("shop"));
    assert_eq!(imported.omissions.len(), 1);
}

#[test]
fn comments_and_trailing_commas_are_read_as_sentinel_reads_them() {
    let yaml = |text| from_sentinel(text).unwrap().yaml;
    assert_eq!(
        yaml("[ // orders\n{ resource: 'pay', /* a second */ \"count\": 10, }, ]"),
        yaml(r#"[{ "resource": "pay", "count": 10 }]"#)
    );
}

#[test]
fn what_sentinel_cannot_read_is_rejected() {
    for (text, cause) in [
        ("[\n{", "line 2"),
        (&"[".repeat(100_000), "depth"),
        ("{}", "expected a JSON list"),
        ("[1]", "rule 1 is not a JSON object"),
        (
            r#"[{ "resource": "r", "count": "many" }]"#,
            "rule 1, `r`: `count` is `many`, which is not a number",
        ),
    ] {
        let error = from_sentinel(text).unwrap_err();
        assert!(error.cause.contains(cause), "{error}");
    }
}

/// A rule of resource `r` in cluster mode, with more fields for it and for its `clusterConfig`.
fn cluster_rule(fields: &str, config: &str) -> Imported {
    let config = format!(r#""clusterMode": true, "clusterConfig": {{ "flowId": 1, {config} }}"#);
    from_sentinel(&format!(r#"[{{ "resource": "r", "app": "shop", {fields}, {config} }}]"#))
        .unwrap()
}

#[test]
fn a_cluster_rule_that_differs_from_sentinels_token_server_says_so() {
    let window = r#""windowIntervalMs": 10000"#;
    for (fields, config, limit, said) in [
        (
            r#""count": 5, "paramIdx": 0, "durationInSec": 60"#,
            "",
            "5/min",
            "`durationInSec` makes it 5/min, 60 times tighter",
        ),
        (
            r#""count": 2, "paramIdx": 0"#,
            window,
            "20/10s",
            "`windowIntervalMs` makes 2/s into 20/10s",
        ),
        (r#""count": 2, "paramIdx": 0, "burstCount": 1"#, window, "2/s", "a burst of about 20"),
        (r#""count": 9, "controlBehavior": 1"#, "", "9/s", "warm-up starts 3 times tighter"),
        (r#""count": 9, "controlBehavior": 2"#, "", "9/s", "queues across the cluster"),
        (r#""count": 2.5, "paramIdx": 0"#, r#""thresholdType": 1"#, "2/s", "2.5 becomes 2/s"),
        (r#""count": 0.5"#, r#""thresholdType": 1"#, "0/s", "blocks everything"),
    ] {
        let Imported { yaml, omissions } = cluster_rule(fields, config);
        assert!(yaml.contains(&format!("limit: {limit}\n")), "{yaml}");
        assert!(omissions.iter().any(|omission| omission.contains(said)), "{omissions:?}");
    }
    assert_eq!(cluster_rule(r#""count": 2"#, window).omissions, [""; 0]);
}

#[test]
fn a_fraction_for_each_client_is_multiplied_before_it_is_rounded() {
    let item = r#""paramIdx": 0, "paramFlowItemList": [{ "object": "vip", "count": 3 }]"#;
    for (fields, request, of_eight) in [
        (r#""count": 0.5"#, "flow_id=1", 4),
        (r#""count": 2.5"#, "flow_id=1", 20),
        (r#""count": 0.3"#, "flow_id=1", 2),
        (&format!(r#""count": 0.5, {item}"#), "param_flow_id=1 param=x param_type=string", 4),
        (&format!(r#""count": 0.5, {item}"#), "param_flow_id=1 param=vip param_type=string", 24),
    ] {
        let imported = cluster_rule(fields, "");
        assert_eq!(imported.omissions, [""; 0]);
        let rules = Rules::parse(&imported.yaml).unwrap();
        let limit =
            of_eight_clients(&buckets(&rules, request)[0], rules.list()[0].per_client_divisor);
        assert_eq!(limit, of_eight, "{fields}");
    }
}

/// What a bucket of the form `rule [key] N/s…` admits in a second with eight clients connected.
fn of_eight_clients(bucket: &str, divisor: u64) -> u64 {
    let limit = bucket.split_once("] ").unwrap().1.split_once("/s").unwrap().0;
    limit.parse::<u64>().unwrap() * 8 / divisor
}

#[test]
fn every_kind_of_rule_that_blocks_says_so() {
    for fields in [
        r#""grade": 1, "count": null"#,
        r#""grade": 0"#,
        r#""limitApp": "default", "strategy": 0"#,
        r#""count": 0, "controlBehavior": 2"#,
        r#""count": 0.5, "paramIdx": 0"#,
        r#""intervalSec": 1, "burst": 3"#,
        r#""tokenCalculateStrategy": 0"#,
        r#""limit": 100"#,
    ] {
        let imported = from_sentinel(&format!(r#"[{{ "resource": "r", {fields} }}]"#)).unwrap();
        assert!(imported.omissions[0].contains("blocks everything"), "{imported:?}");
        assert_eq!(
            buckets(&Rules::parse(&imported.yaml).unwrap(), "resource=r route=r param=1")[0]
                .split_once("] ")
                .unwrap()
                .1,
            "blocked"
        );
    }
}

#[test]
fn authority_rules_and_error_counts_are_imported_and_local_rules_are_named() {
    let imported = from_sentinel(
        r#"[{ "resource": "a", "limitApp": "shop,bank" },
            { "rule": { "resource": "d", "limitApp": "bot", "strategy": 1 } },
            { "resource": "e", "grade": 2, "count": 3, "timeWindow": 9 },
            { "resource": "g", "strategy": 2, "threshold": 3, "retryTimeoutMs": 9 },
            { "resource": "c", "count": 1, "clusterMode": true, "clusterConfig": { "flowId": 1, "thresholdType": 1 } }]"#,
    )
    .unwrap();
    let rules = Rules::parse(&imported.yaml).unwrap();
    let requests = ["a origin=x", "a origin=bank", "a", "d origin=bot", "d origin=x"];
    let blocked =
        requests.map(|request| !buckets(&rules, &format!("resource={request}")).is_empty());
    assert_eq!(blocked, [true, false, false, true, false]);
    let errors = [2, 3].map(|index| rules.list()[index].breaker.unwrap().error_count);
    assert_eq!(errors, [Some(4), Some(3)], "Java's opens above its count, and Go's at it");
    let unasked =
        "never ask a server about `a-authority`, `d-authority`, `e-breaker`, `g-breaker`:";
    assert!(imported.omissions.last().unwrap().contains(unasked), "{imported:?}");
}

#[test]
fn gateway_rules_take_their_groups_paths_and_their_items_attributes() {
    let rules = r#"[{ "resource": "shop", "count": 9 },
        { "resource": "pay", "count": 2, "intervalSec": 5,
          "paramItem": { "parseStrategy": 2, "fieldName": "X-Plan", "pattern": "ee", "matchStrategy": 3 } },
        { "resource": "pay", "count": 3, "controlBehavior": 2, "paramItem": { "parseStrategy": 0 } }]"#;
    let groups = r#"[{ "apiName": "idle" }, { "apiName": "shop", "predicateItems": [
        { "pattern": "/cart" }, { "pattern": "/items/**", "matchStrategy": 1 },
        { "pattern": "/u/{id}/orders", "matchStrategy": 1 }, { "pattern": "/v[0-9]", "matchStrategy": 2 }] }]"#;
    let files = [File { name: "rules", text: rules }, File { name: "groups", text: groups }];
    let Imported { yaml, omissions } = sentinel(&files, None).unwrap();
    assert!(yaml.contains("attributes:\n  header.x-plan: { header: X-Plan }\n"), "{yaml}");
    let rules = Rules::parse(&yaml).unwrap();
    let paths = ["/cart", "/items", "/items/a/b", "/u/7/orders", "/itemsx", "/cart/1", "/v1"];
    let limited = paths.map(|path| buckets(&rules, &format!("path={path}")).len());
    assert_eq!(limited, [1, 1, 1, 1, 0, 0, 0]);
    assert_eq!(
        buckets(&rules, "route=pay header.x-plan=free ip=192.0.2.1"),
        ["pay [free] 24/min, burst 2", "pay-2 [192.0.2.1] 3/s, queued for up to 500ms"]
    );
    assert!(buckets(&rules, "route=pay header.x-plan=gold").is_empty());
    let said = ["limits more paths", "`/v[0-9]` is left out", "`idle`: left out", "never ask"];
    assert_eq!(omissions.len(), said.len(), "{omissions:?}");
    assert!(
        omissions.iter().zip(said).all(|(omission, words)| omission.contains(words)),
        "{omissions:?}"
    );
}
