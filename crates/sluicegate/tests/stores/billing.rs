//! Totals for billing.

use std::collections::BTreeMap;

use sluicegate::{Emergency, Limiter, Pending, Request, UsageError};
use sluicegate_testkit::proxy::Proxy;
use sluicegate_testkit::wait_until;

use crate::deployment::{Deployment, check, connect};

pub const PLANS: &str = "{name: plan, per: [merchant], algorithm: fixed-window, limit: 100/1000day,
    usage: {notify_at: [80%, 100%]}, overrides: [{when: {merchant: gold}, limit: unlimited}]},
    {name: total, limit: 1000000/1000day}";

/// Each merchant's total and limit, from every page.
fn report(node: &Limiter) -> BTreeMap<String, (u64, Option<u64>)> {
    let (mut report, mut cursor) = (BTreeMap::new(), None);
    loop {
        let page = node.usage("plan", None, cursor.as_deref()).wait().unwrap();
        for key in page.keys {
            let earlier = report.insert(key.attributes["merchant"].clone(), (key.used, key.limit));
            assert_eq!(earlier, None, "a key is listed once");
        }
        cursor = page.next;
        if cursor.is_none() {
            return report;
        }
    }
}

pub fn a_total_is_what_was_admitted_and_not_refunded(deployment: &Deployment) {
    let [first, second] = deployment.nodes(PLANS);
    let (small, gold) = ([("merchant", "small")], [("merchant", "gold")]);
    assert_eq!([60, 60].map(|cost| check(&first, &small, cost).is_allowed()), [true, false]);
    assert!(check(&second, &gold, 5000).is_allowed());
    assert!(!check(&second, &gold, 999_999).is_allowed());
    assert!(second.ask(Request::new(&small).cost(10).id("order")).wait().is_allowed());
    first.settle(b"order", 3).wait().unwrap();
    let expected = [("gold".into(), (5000, None)), ("small".into(), (63, Some(100)))];
    assert_eq!(report(&first), expected.into());
    assert!(matches!(first.usage("plan", None, Some("ff")).wait(), Err(UsageError::Invalid(_))));
}

pub fn many_keys_are_listed_once_each(deployment: &Deployment) {
    let node = deployment.node(PLANS);
    // The label is long enough that Redis pages through each hash.
    let merchant = |number: u64| format!("m{number:x>70}");
    for first in (0..1500).step_by(100) {
        let ask = |number| node.check_async(&[("merchant", merchant(number))], 1 + number % 7);
        let asked: Vec<_> = (first..first + 100).map(ask).collect();
        assert!(asked.into_iter().all(|decision| decision.wait().is_allowed()));
    }
    assert!(node.usage("plan", None, None).wait().unwrap().next.is_some());
    let expected = (0..1500).map(|number| (merchant(number), (1 + number % 7, Some(100))));
    assert_eq!(report(&node), expected.collect());
}

pub fn one_node_gives_notice_of_each_threshold(deployment: &Deployment) {
    let nodes: [_; 2] = deployment.nodes(PLANS);
    for turn in 0..14 {
        _ = check(&nodes[turn % 2], &[("merchant", "m1")], 10);
    }
    let mut notices: Vec<_> = nodes.iter().flat_map(Limiter::take_usage_notices).collect();
    notices.sort_by_key(|notice| notice.percent as u64);
    let seen: Vec<_> =
        notices.iter().map(|it| (&*it.attributes["merchant"], it.percent, it.limit)).collect();
    assert_eq!(seen, [("m1", 80.0, 100), ("m1", 100.0, 100)]);
}

pub fn a_total_includes_what_was_admitted_in_an_outage(deployment: &Deployment) {
    let (proxy, options) = deployment.proxy();
    let node = connect(Limiter::builder().store(options), PLANS);
    assert!(check(&node, &[("merchant", "small")], 7).is_allowed());
    proxy.cut();
    let admitted = (0..30).filter(|_| node.check(&[("merchant", "small")]).is_allowed()).count();
    assert_eq!(admitted, 10);
    assert!(node.check_cost(&[("merchant", "gold")], 500).is_allowed());
    assert_eq!(node.usage("plan", None, None).wait(), Err(UsageError::StoreUnavailable));
    proxy.heal();
    wait_until("the journal is empty", || node.store_status().unwrap().journal == 0);
    let expected = [("gold".into(), (500, None)), ("small".into(), (17, Some(100)))];
    assert_eq!(report(&node), expected.into());
}

/// Has three checks carried out whose replies are lost, of which the node admits two.
pub fn bill_checks_whose_replies_are_lost(proxy: &Proxy, node: &Limiter) {
    let merchants = ["small", "with-id", "too-dear"].map(|merchant| [("merchant", merchant)]);
    assert!(merchants.iter().all(|merchant| check(node, merchant, 1).is_allowed()));
    proxy.lose_replies();
    let asked = [
        node.ask(Request::new(&merchants[0]).cost(5)),
        node.ask(Request::new(&merchants[1]).cost(5).id("order")),
        node.ask(Request::new(&merchants[2]).cost(50).id("refused")),
    ];
    let told = asked.map(Pending::wait).map(|it| (it.is_allowed(), it.is_degraded()));
    assert_eq!(told, [(true, true), (true, true), (false, true)]);
    proxy.heal();
    wait_until("the journal is empty", || node.store_status().unwrap().journal == 0);
    let expected = [("small", 6), ("with-id", 6), ("too-dear", 1)];
    let totals = expected.map(|(merchant, used)| (merchant.into(), (used, Some(100))));
    assert_eq!(report(node), totals.into());
    let left = merchants.map(|merchant| check(node, &merchant, 0).remaining());
    assert_eq!(left, [Some(94), Some(94), Some(99)]);
    assert!(!node.ask(Request::new(&merchants[2]).cost(50).id("refused")).wait().is_replayed());
}

pub fn a_check_whose_reply_is_lost_is_billed_once_or_not_at_all(deployment: &Deployment) {
    let (proxy, options) = deployment.proxy();
    let node = connect(Limiter::builder().store(options), PLANS);
    bill_checks_whose_replies_are_lost(&proxy, &node);
}

pub fn a_total_includes_what_the_switch_admits(deployment: &Deployment) {
    let node = deployment.node(PLANS);
    node.live().set_emergency(Emergency::AllowAll, None, "test").unwrap();
    wait_until("the switch is on", || node.emergency().0 == Emergency::AllowAll);
    assert!((0..3).all(|_| check(&node, &[("merchant", "small")], 60).is_allowed()));
    assert_eq!(report(&node), [("small".into(), (180, Some(100)))].into());
    node.live().set_emergency(Emergency::Off, None, "test").unwrap();
    wait_until("the switch is off", || node.emergency().0 == Emergency::Off);
    assert_eq!(check(&node, &[("merchant", "small")], 0).remaining(), Some(100));
}
