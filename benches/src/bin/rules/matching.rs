//! Matching three rules, beside more and more that do not apply.

use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use sluicegate::{Rules, Timestamp};
use sluicegate_bench::{in_turns, nanos_per_call, row, table};

const APPLYING: &str = "rules:
- { name: total, match: { api: preorder }, limit: 5/s }
- { name: user, match: { user: '*' }, per: [user], limit: 5/s }
- name: merchant
  match: { api: preorder }
  per: [merchant]
  limit: 5/s
";
const PLAIN: &[(&str, &str)] =
    &[("api", "preorder"), ("merchant", "merchant-00007"), ("user", "user-000000123")];
const WEB: &[(&str, &str)] =
    &[PLAIN[0], PLAIN[1], PLAIN[2], ("path", "/api/v1/orders/12345"), ("ip", "203.0.113.77")];

const PLANS: &str = "  overrides: [{ when: { plan: gold }, limit: 9/s }]
attributes: { plan: { table: plans, by: merchant } }
";

fn rule(number: usize, condition: &str) -> String {
    format!("- {{ name: r{number}, match: {{ {condition} }}, limit: 1/s }}\n")
}

fn pattern(n: usize) -> String {
    match n % 4 {
        0 => rule(n, &format!("path: /api/v1/r{n}/*")),
        1 => rule(n, &format!("path: '*/x{n}'")),
        2 => rule(n, &format!("path: '*/y{n}/*'")),
        _ => rule(n, &format!("ip: 10.{}.{}.0/24", n / 250, n % 250)),
    }
}

fn merchant_override(n: usize) -> String {
    let heading = if n == 0 { "  overrides:\n" } else { "" };
    format!("{heading}  - {{ when: {{ merchant: merchant-{n:05} }}, limit: 9/s }}\n")
}

pub fn among_many() -> anyhow::Result<()> {
    table("Matching, three rules apply", &["Beside them", "Count", "ns a request", "Load, ms"]);
    measure("nothing", &[0], PLAIN, |_| String::new())?;
    measure("rules on other values", &[10, 1000, 10_000], PLAIN, |n| {
        rule(n, &format!("api: a{n}"))
    })?;
    measure("rules that share a value", &[10, 1000], PLAIN, |n| {
        rule(n, &format!("api: preorder, merchant: m{n}"))
    })?;
    measure("path prefixes", &[10, 10_000], WEB, |n| pattern(n * 4))?;
    measure("path patterns and address ranges", &[10, 1000, 10_000], WEB, pattern)?;
    measure("a rule for each address", &[1], WEB, |n| {
        format!("- {{ name: r{n}, match: {{ api: other }}, per: ip, limit: 1/s }}\n")
    })?;
    measure("a table that gives an override its plan", &[1000, 1_000_000], PLAIN, |n| {
        if n == 0 { PLANS.to_owned() } else { String::new() }
    })?;
    measure("overrides", &[10, 10_000, 100_000], PLAIN, merchant_override)
}

fn measure(
    what: &str,
    counts: &[usize],
    request: &[(&str, &str)],
    line: fn(usize) -> String,
) -> anyhow::Result<()> {
    for &count in counts {
        let text: String = [APPLYING.to_owned()].into_iter().chain((0..count).map(line)).collect();
        let started = Instant::now();
        let rules = Rules::parse(&text)?;
        for name in rules.table_names() {
            let (gold, key) = (Arc::<str>::from("gold"), |n| format!("merchant-{n:05}"));
            let row = |n| (rules.row_digest(name, key(n).as_bytes()), Arc::clone(&gold));
            rules.tables().table(name).replace((0..count).map(row));
        }
        let load_ms = started.elapsed().as_secs_f64() * 1e3;
        let select = |_| {
            let attributes =
                black_box(request).iter().map(|(name, value)| (name.as_bytes(), value.as_bytes()));
            let mut applied = 0;
            rules.select(attributes, Timestamp::EPOCH, |selected| {
                black_box((selected.quota, selected.key.as_bytes()));
                applied += 1;
            });
            assert_eq!(applied, 3);
        };
        let [nanos] = in_turns([&mut || nanos_per_call(Duration::from_millis(40), select)]);
        row(&[&what, &count, &format!("{nanos:.0}"), &format!("{load_ms:.1}")]);
    }
    Ok(())
}
