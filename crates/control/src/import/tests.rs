use super::{Domains, File, ImportError, Imported, envoy, envoy_attribute_names, sentinel};
use sluicegate_core::rules::Rules;

/// Each bucket that a request of the form `name=value name=value` is charged to, as `rule [key] quota`.
fn buckets(rules: &Rules, request: &str) -> Vec<String> {
    let pairs = request.split_whitespace().map(|pair| pair.split_once('=').unwrap());
    let attributes = pairs.map(|(name, value)| (name.as_bytes(), value.as_bytes()));
    let mut buckets = Vec::new();
    rules.select(attributes, sluicegate_core::Timestamp::EPOCH, |bucket| {
        buckets.push(format!(
            "{} [{}] {}",
            rules.list()[bucket.index].name,
            bucket.key,
            bucket.quota
        ));
    });
    buckets
}

fn from_envoy(descriptors: &str) -> Result<Imported, ImportError> {
    envoy(
        &[File { name: "f", text: &format!("domain: d\ndescriptors: {descriptors}") }],
        Domains::Unique,
    )
}

fn from_sentinel(text: &str) -> Result<Imported, ImportError> {
    sentinel(&[File { name: "f", text }], None)
}

/// The buckets of a descriptor, given the attributes that the Envoy front end gives it.
fn descriptor_buckets(imported: &Imported, entries: &[(&str, &str)]) -> Vec<String> {
    let keys: Vec<_> = entries.iter().map(|(key, _)| *key).collect();
    let mut request = format!("domain=d descriptor={}", keys.join("."));
    for (name, (_, value)) in envoy_attribute_names(keys).iter().zip(entries) {
        request += &format!(" {name}={value}");
    }
    buckets(&Rules::parse(&imported.yaml).unwrap(), &request)
}

#[test]
fn an_envoy_file_becomes_readable_rules() {
    let imported = from_envoy(
        "
  - key: plan
    rate_limit: { unit: WEEK, requests_per_unit: 20 }
    shadow_mode: yes
  - { key: plan, value: staff }
  - key: plan
    value: trial-*
    share_threshold: true
    descriptors:
      - key: plan
        rate_limit: { name: trials, unit: minute, requests_per_unit: 5, replaces: [{ name: x }] }",
    );
    let expected = r#"# Imported from envoyproxy/ratelimit.
rules:
  - name: d.plan
    match: { domain: d, descriptor: plan, plan: "*" }
    unless: { plan: [staff, "trial-*"] }
    per: [plan]
    limit: 20/7day
    algorithm: fixed-window
    mode: shadow

  # f: line 11, `d.plan_trial-*.plan`: `replaces` is left out: `x` still applies beside this limit
  - name: trials
    match: { domain: d, descriptor: plan.plan, plan: "trial-*", plan.2: "*" }
    per: [plan.2]
    limit: 5/min
    algorithm: fixed-window
"#;
    let imported = imported.unwrap();
    assert_eq!(imported.yaml, expected);
    assert_eq!(imported.omissions.len(), 1);
}

/// A descriptor tree with the matching that envoyproxy/ratelimit documents.
struct Tree {
    key: &'static str,
    value: &'static str,
    limit: Option<u32>,
    children: Vec<Tree>,
}

impl Tree {
    fn grow(random: &mut fastrand::Rng, depth: usize) -> Vec<Self> {
        let values = ["", "a", "ab", "b", "a*", "*b", "a*b", "ab*", "*"];
        let mut labels: Vec<_> =
            ["k", "domain"].into_iter().flat_map(|key| values.map(|value| (key, value))).collect();
        random.shuffle(&mut labels);
        labels.truncate(if depth == 0 { 0 } else { random.usize(..8) });
        let node = |(key, value)| {
            let limit = (random.u8(..4) > 0).then(|| random.u32(1..1_000_000));
            Self { key, value, limit, children: Self::grow(random, depth - 1) }
        };
        labels.into_iter().map(node).collect()
    }

    fn yaml(nodes: &[Self]) -> String {
        let node = |Self { key, value, limit, children }: &Self| {
            let limit = limit.map_or("null".to_owned(), |limit| {
                format!("{{ unit: hour, requests_per_unit: {limit} }}")
            });
            format!(
                "{{ key: {key}, value: '{value}', rate_limit: {limit}, descriptors: {} }}",
                Self::yaml(children)
            )
        };
        format!("[{}]", nodes.iter().map(node).collect::<Vec<_>>().join(", "))
    }

    fn limit(nodes: &[Self], entries: &[(&str, &str)]) -> Option<u32> {
        let (&(key, value), rest) = entries.split_first()?;
        let fits = |(first, last): (&str, &str)| {
            value.strip_prefix(first).is_some_and(|rest| rest.ends_with(last))
        };
        let find = |test: &dyn Fn(&str) -> bool| {
            nodes.iter().find(|node| node.key == key && test(node.value))
        };
        let node = find(&|own| own == value)
            .or_else(|| find(&|own| own.split_once('*').is_some_and(fits)))
            .or_else(|| find(&str::is_empty))?;
        if rest.is_empty() { node.limit } else { Self::limit(&node.children, rest) }
    }
}

#[test]
fn imported_envoy_rules_pick_the_limit_that_the_tree_picks() {
    let mut limited = 0;
    for seed in 0..30 {
        let mut random = fastrand::Rng::with_seed(seed);
        let tree = Tree::grow(&mut random, 2);
        let imported = from_envoy(&Tree::yaml(&tree)).unwrap();
        for _ in 0..30 {
            let entry = |random: &mut fastrand::Rng| {
                (
                    random.choice(["k", "domain"]).unwrap(),
                    random.choice(["a", "ab", "b", "abb", "aa", "c"]).unwrap(),
                )
            };
            let entries: Vec<_> = (0..random.usize(1..=3)).map(|_| entry(&mut random)).collect();
            let expected =
                Tree::limit(&tree, &entries).map(|limit| format!("{limit}/h, fixed window"));
            let found = descriptor_buckets(&imported, &entries);
            let found: Vec<_> =
                found.iter().map(|bucket| bucket.split_once("] ").unwrap().1).collect();
            assert_eq!(found, Vec::from_iter(expected.as_deref()), "seed {seed}: {entries:?}");
            limited += found.len();
        }
    }
    assert!(limited > 100);
}

#[test]
fn what_envoy_rejects_is_rejected() {
    for (descriptors, cause) in [
        ("[{ key: a, ratelimit: {} }]", "unknown key `ratelimit`; did you mean `rate_limit`?"),
        ("[{ value: a }]", "`key` is missing"),
        ("[a]", "expected a mapping"),
        ("[{ key: a_b }, { key: a, value: b }]", "duplicate descriptor `a_b`"),
        ("[{ key: a, value: 1.5 }]", "a decimal number needs quotes"),
        ("[{ key: a, value: b, share_threshold: true }]", "`share_threshold` needs"),
        ("[{ key: a, rate_limit: { requests_per_unit: 1 } }]", "the unit `` is not one of"),
        ("[{ key: a, rate_limit: { unlimited: true, unit: day } }]", "cannot have a `unit`"),
        (
            "[{ key: a, rate_limit: { unit: day, name: n, replaces: [{ name: n }] } }]",
            "cannot replace itself",
        ),
    ] {
        let error = from_envoy(descriptors).unwrap_err().to_string();
        assert!(error.starts_with("f: line 2, ") && error.contains(cause), "{error}");
    }
}

#[test]
fn an_envoy_domain_spans_files_only_when_merged() {
    let a = File {
        name: "a",
        text: "{ domain: d, descriptors: [{ key: k, rate_limit: { unit: second } }] }",
    };
    let b = File { name: "b", text: "{ domain: d, descriptors: [{ key: k, value: free }] }" };
    assert!(
        envoy(&[a, b], Domains::Unique)
            .unwrap_err()
            .to_string()
            .starts_with("b: duplicate domain `d`")
    );
    assert!(envoy(&[a, a], Domains::Merged).unwrap_err().cause.contains("duplicate descriptor"));
    let merged = envoy(&[a, b], Domains::Merged).unwrap();
    assert_eq!(descriptor_buckets(&merged, &[("k", "x")]), ["d.k [x] blocked"]);
    assert!(descriptor_buckets(&merged, &[("k", "free")]).is_empty());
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
    ] {
        let imported = from_sentinel(&format!(
            "\u{feff}[{{ \"resource\": \"r\", \"id\": null, {fields} }}]\r\n"
        ))
        .unwrap();
        assert_eq!(imported.omissions, [""; 0]);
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
        (r#""count": 3, "grade": 2, "timeWindow": 1"#, "not their number"),
        (r#""count": 1, "intervalSec": 2"#, "a gateway rule"),
        (r#""qps": 100"#, "a system rule"),
        (r#""limitApp": "a,b", "strategy": 1"#, "an authority rule"),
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
