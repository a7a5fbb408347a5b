use sluicegate_core::rules::Rules;

use super::buckets;
use crate::import::{Domains, File, ImportError, Imported, envoy, envoy_attribute_names};

fn from_envoy(descriptors: &str) -> Result<Imported, ImportError> {
    envoy(
        &[File { name: "f", text: &format!("domain: d\ndescriptors: {descriptors}") }],
        Domains::Unique,
    )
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
fn a_generic_key_is_no_secret_but_another_key_is() {
    let imported = from_envoy(
        "[{key: generic_key, value: pay, descriptors: [{key: generic_key, descriptors: [
            {key: api_key, rate_limit: {unit: second, requests_per_unit: 1}}]}]}]",
    )
    .unwrap();
    let block = "attributes:\n  generic_key: { secret: false }\n  generic_key.2: { secret: false }\n\nrules:";
    assert!(imported.yaml.contains(block), "{}", imported.yaml);
    let entries = [("generic_key", "pay"), ("generic_key", "eu"), ("api_key", "k")];
    assert_eq!(descriptor_buckets(&imported, &entries).len(), 1);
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
fn an_envoy_file_is_taken_out_of_its_config_map() {
    let manifest = |config: &str| {
        let text = format!(
            "kind: Service\n---\nkind: ConfigMap\nmetadata: {{ name: limits }}\ndata:\n  LOG_LEVEL: debug\n  d.yaml: |\n    {config}\n"
        );
        envoy(&[File { name: "f", text: &text }], Domains::Unique)
    };
    let limit = "{ unit: week, requests_per_unit: 20, unit_multiplier: 2 }";
    let imported =
        manifest(&format!("domain: d\n    descriptors: [{{ key: k, rate_limit: {limit} }}]"));
    assert_eq!(
        descriptor_buckets(&imported.unwrap(), &[("k", "x")]),
        ["d.k [x] 20/14day, fixed window in UTC"]
    );
    for (config, cause) in [
        ("domain: [", "f: limits/d.yaml: line"),
        ("descriptors: []", "`domain` is missing"),
        ("admin: {}", "no ConfigMap in it holds"),
    ] {
        let error = manifest(config).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
