//! Request ids, settling and lock-outs.

use sluicegate::live::KeyRef;
use sluicegate::{Decision, Limiter, Outcome, Reason, Request, RequestError, SettleError};
use sluicegate_testkit::wait_until;

use crate::deployment::{ALGORITHMS, Deployment, check, connect, slow_rules};

const CARD: &[(&str, &str)] = &[("card", "c1")];
/// A cluster keeps these two and an id's record in three slots.
const AMOUNTS: &str = "{name: card, per: [card], algorithm: fixed-window, limit: 50000/1000day},
    {name: total, limit: 1000000/1000day}";

fn pay(node: &Limiter, attributes: &[(&str, &str)], cost: u64, id: &str) -> Decision {
    node.ask(Request::new(attributes).cost(cost).id(id)).wait()
}

fn left(node: &Limiter, attributes: &[(&str, &str)]) -> u64 {
    check(node, attributes, 0).remaining().unwrap()
}

pub fn a_retry_gets_the_first_admission_and_is_not_charged(deployment: &Deployment) {
    let [first, second] = deployment.nodes(AMOUNTS);
    let admitted = pay(&first, CARD, 30_000, "order-1");
    assert_eq!((admitted.remaining(), admitted.is_replayed()), (Some(20_000), false));
    assert!(check(&first, CARD, 5).is_allowed());
    for node in [&first, &second] {
        let again = pay(node, CARD, 30_000, "order-1");
        assert!(again.is_allowed() && again.is_replayed(), "{again:?}");
        assert_eq!((again.rule(), again.remaining()), (Some("card"), Some(20_000)));
    }
    for (attributes, cost) in [(CARD, 1), (&[("card", "c2")], 30_000)] {
        let other = pay(&second, attributes, cost, "order-1");
        assert_eq!((other.is_allowed(), other.error()), (false, Some(&RequestError::IdConflict)));
    }
    let later = (0..9).map(|_| pay(&second, CARD, 30_000, "order-1").reason());
    assert_eq!(later.collect::<Vec<_>>(), [[None; 8].as_slice(), &[Some(Reason::Limit)]].concat());

    assert_eq!(pay(&first, CARD, 30_000, "order-2").reason(), Some(Reason::Limit));
    assert_eq!(pay(&second, CARD, 1, "order-2").remaining(), Some(19_994), "a denial is forgotten");
}

pub fn racing_retries_charge_once_and_agree(deployment: &Deployment) {
    let nodes: [_; 2] = deployment.nodes(AMOUNTS);
    for round in 0..10 {
        let card = round.to_string();
        let card = [("card", card.as_str())];
        for (id, admitted) in [("fits", 6_usize), ("does not", 0)] {
            let id = format!("{id} {round}");
            let ask = |retry: usize| nodes[retry % 2].ask(Request::new(&card).cost(30_000).id(&id));
            let asked: Vec<_> = (0..6).map(ask).collect();
            let decisions: Vec<_> = asked.into_iter().map(|decision| decision.wait()).collect();
            let count = |is: fn(&Decision) -> bool| decisions.iter().filter(|it| is(it)).count();
            let counts = (count(Decision::is_allowed), count(Decision::is_replayed));
            assert_eq!(counts, (admitted, admitted.saturating_sub(1)), "{decisions:?}");
        }
        assert_eq!(left(&nodes[0], &card), 20_000);
    }
}

pub fn settling_sets_the_final_cost_once_from_any_node(deployment: &Deployment) {
    let [first, second] = deployment.nodes(&slow_rules(100));
    for algorithm in ALGORITHMS {
        let attributes = [("algorithm", algorithm)];
        let [refunded, lowered, raised] = ["a", "b", "c"].map(|id| format!("{algorithm} {id}"));
        assert!(check(&first, &attributes, 10).is_allowed());
        for id in [&refunded, &lowered, &raised] {
            assert!(pay(&first, &attributes, 30, id).is_allowed());
        }
        assert_eq!(left(&first, &attributes), 0);
        let settle = |id: &str, cost| second.settle(id.as_bytes(), cost);
        let racing = [settle(&refunded, 0), first.settle(refunded.as_bytes(), 0)];
        assert_eq!(racing.map(|settled| settled.wait()), [Ok(()); 2]);
        assert_eq!(settle(&lowered, 25).wait(), Ok(()));
        assert_eq!(left(&second, &attributes), 35, "{algorithm}");
        assert_eq!(settle(&lowered, 24).wait(), Err(SettleError::Conflict));
        assert_eq!(settle("never asked", 0).wait(), Err(SettleError::Unknown));
        assert_eq!(settle(&raised, 70).wait(), Ok(()));
        assert_eq!(check(&second, &attributes, 1).reason(), Some(Reason::Limit), "{algorithm}");
    }
}

pub fn what_is_admitted_in_an_outage_is_charged_once_and_can_be_settled(deployment: &Deployment) {
    let (proxy, options) = deployment.proxy();
    let (cut_off, other) =
        (connect(Limiter::builder().store(options), AMOUNTS), deployment.node(AMOUNTS));
    proxy.cut();
    let answers = [(); 2].map(|()| pay(&cut_off, CARD, 100, "order-1"));
    assert_eq!(
        answers.each_ref().map(|it| (it.is_allowed(), it.is_replayed())),
        [(true, false), (true, true)]
    );
    assert_eq!(cut_off.settle(b"order-1", 40).wait(), Err(SettleError::StoreUnavailable));
    proxy.heal();
    wait_until("the store has the usage", || left(&other, CARD) == 49_900);
    wait_until("the store has the id", || other.settle(b"order-1", 40).wait().is_ok());
    assert!(pay(&other, CARD, 100, "order-1").is_replayed());
    assert_eq!(left(&other, CARD), 49_960);
}

const PIN: &str =
    "{name: pin, per: [card], algorithm: sliding-window, limit: 3/15min, count: errors,
    lock_for: 1h}";

fn attempt(node: &Limiter) -> Option<String> {
    Some(check(node, CARD, 1).take_ticket()?.detach().wait())
}

pub fn errors_lock_a_key_on_every_node(deployment: &Deployment) {
    let [first, second] = deployment.nodes(PIN);
    let end = |ticket: &str, outcome| second.done(ticket.as_bytes(), outcome, None).wait();
    let at_once: Vec<_> = (0..20).filter_map(|_| attempt(&first)).collect();
    assert_eq!(at_once.len(), 3);
    assert_eq!(end(&at_once[0], Outcome::Error), Ok(()));
    assert_eq!(
        check(&second, CARD, 1).reason(),
        Some(Reason::Limit),
        "only one is an error so far"
    );
    assert_eq!(end(&at_once[1], Outcome::Ok), Ok(()));
    assert!(first.done(at_once[1].as_bytes(), Outcome::Ok, None).wait().is_err());
    wait_until("the success is handed back", || left(&second, CARD) == 1);

    assert_eq!(end(&at_once[2], Outcome::Error), Ok(()));
    assert_eq!(end(&attempt(&second).unwrap(), Outcome::Error), Ok(()));
    for node in [&second, &first] {
        let denied = check(node, CARD, 1);
        assert_eq!(denied.reason(), Some(Reason::Locked));
        assert!((3_540_000..=3_600_000).contains(&denied.retry_after_ms().unwrap()), "{denied:?}");
    }
    assert!(check(&first, &[("card", "c2")], 1).is_allowed());
}

pub fn the_last_error_locks_under_every_algorithm(deployment: &Deployment) {
    for algorithm in ["token-bucket", "fixed-window", "sliding-window"] {
        let [node] = deployment.nodes(&format!(
            "{{name: {algorithm}, per: [card], algorithm: {algorithm}, limit: 3/day, count: errors, lock_for: 1h}}"
        ));
        for _ in 0..3 {
            let ticket = attempt(&node).expect(algorithm);
            assert_eq!(node.done(ticket.as_bytes(), Outcome::Error, None).wait(), Ok(()));
        }
        wait_until("the key is locked", || check(&node, CARD, 1).reason() == Some(Reason::Locked));
    }
}

pub fn a_first_denial_locks_a_key_on_every_node(deployment: &Deployment) {
    let [first, second] = deployment.nodes("{name: ban, per: [card], limit: 2/h, lock_for: 1day}");
    let reasons = [1, 2, 1].map(|cost| check(&first, CARD, cost).reason());
    assert_eq!(reasons, [None, Some(Reason::Locked), Some(Reason::Locked)]);
    let denied = check(&second, CARD, 1);
    assert_eq!((denied.reason(), denied.remaining()), (Some(Reason::Locked), Some(0)));
    second.live().reset(&KeyRef::new("ban", CARD.iter().copied()), "support").unwrap();
    wait_until("the lock is lifted", || check(&first, CARD, 2).is_allowed());
}

pub fn retries_in_an_outage_are_charged_once_whichever_nodes_get_them(deployment: &Deployment) {
    let (proxy, options) = deployment.proxy();
    let list = format!(
        "{AMOUNTS}, {{name: log, per: [card], algorithm: sliding-window, limit: 9000/1000day}}"
    );
    let nodes = [(); 2].map(|()| connect(Limiter::builder().store(options.clone()), &list));
    assert!(!pay(&nodes[0], CARD, 100, "before").is_degraded());
    proxy.cut();
    for node in &nodes {
        assert!(pay(node, CARD, 100, "before").is_allowed());
        assert!(pay(node, CARD, 10, "during").is_allowed());
    }
    // Another request under a known id is no retry, and nothing that is admitted goes uncharged.
    assert!(
        pay(&nodes[0], CARD, 1, "taken").is_allowed()
            && pay(&nodes[1], CARD, 2, "taken").is_allowed()
    );
    proxy.heal();
    wait_until("the journals are empty", || {
        nodes.iter().all(|it| it.store_status().unwrap().journal == 0)
    });
    assert_eq!(left(&deployment.node(AMOUNTS), CARD), 50_000 - 113);
    assert_eq!(left(&deployment.node(&list), CARD), 9000 - 113);
}

pub fn a_rule_of_one_node_is_settled_once_through_that_node(deployment: &Deployment) {
    let [own, other] = deployment.nodes("{name: fuse, scope: node, limit: 100/1000day}");
    assert!(pay(&own, CARD, 30, "kept").is_allowed() && pay(&own, CARD, 60, "order").is_allowed());
    for node in [&other, &own, &own] {
        node.settle(b"order", 40).wait().unwrap();
    }
    assert_eq!([&own, &other].map(|node| left(node, CARD)), [30, 100]);
}

pub fn no_check_overtakes_the_usage_of_many_ids(deployment: &Deployment) {
    let (proxy, options) = deployment.proxy();
    let rule = "{name: r, algorithm: fixed-window, limit: 600/1000day, outage_share: 100%}";
    let node = connect(Limiter::builder().store(options), rule);
    proxy.cut();
    assert!((0..600).all(|id| pay(&node, CARD, 1, &id.to_string()).is_allowed()));
    proxy.heal();
    wait_until("the store decides again", || {
        let decision = node.check(CARD);
        assert!(!decision.is_allowed(), "{decision:?} {:?}", node.store_status());
        !decision.is_degraded()
    });
}

pub fn an_attempt_in_an_outage_stays_charged_unless_it_ends_well(deployment: &Deployment) {
    let (proxy, options) = deployment.proxy();
    let rule = "{name: pin, per: [card], algorithm: fixed-window, limit: 100/1000day, count: errors, hold: 3s, outage_share: 100%}";
    let [node, other] = [(); 2].map(|()| connect(Limiter::builder().store(options.clone()), rule));
    wait_until("they know of each other", || {
        [&node, &other].iter().all(|it| it.store_status().unwrap().fleet_size == 2)
    });
    proxy.cut();
    let attempt = |cost| node.check_cost(CARD, cost).take_ticket().unwrap();
    attempt(1).done(Outcome::Error, None);
    attempt(8).done(Outcome::Ok, None);
    attempt(2).done(Outcome::Abandoned, None);
    let _never_ended = attempt(4).detach().wait();
    for (cost, outcome) in [(16, Outcome::Ok), (10, Outcome::Error)] {
        let ticket = attempt(cost).detach().wait();
        assert_eq!(other.done(ticket.as_bytes(), outcome, None).wait(), Ok(()));
    }
    proxy.heal();
    wait_until("the journals are empty", || {
        [&node, &other].iter().all(|it| it.store_status().unwrap().journal == 0)
    });
    assert_eq!(left(&node, CARD), 83);
}
