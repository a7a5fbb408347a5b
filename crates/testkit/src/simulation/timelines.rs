//! Promise 7, one timeline at a time: two nodes and a store, on a network that the test controls.

use std::sync::mpsc;

use sluicegate_core::engine::{Begun, Decided, Matching, Receipt, Settling, WithId};
use sluicegate_core::fleet::Batch;
use sluicegate_core::membership::NodeId;
use sluicegate_core::rules::Rules;
use sluicegate_core::stage::{Outcome, Terms};
use sluicegate_core::store::{BucketCharge, Failure, FailureKind, Verdicts};
use sluicegate_core::{Charge, Fit, Key, Micros, Op, RuleName, Timestamp};

use super::node::{Node, Shards, memory};
use super::store::Store;

const MIDNIGHT: Timestamp = Timestamp(1_799_971_200_000_000);
const HOUR: i64 = 3_600_000_000;
const DAILY: &str = "algorithm: fixed-window, limit: 1000/day, on_failure: allow";
const ALGORITHMS: [&str; 3] = ["token-bucket", "fixed-window", "sliding-window"];

/// What becomes of a node's calls.
#[derive(Clone, Copy, PartialEq)]
enum Link {
    Up,
    /// They are refused at once.
    Cut,
    /// They wait, until the test [thaws](Timeline::thaw) them.
    Frozen,
    /// The store is well, but refuses what is for the user `refused` in this way.
    Refusing(FailureKind),
}

struct Timeline {
    rules: Rules,
    nodes: [Node; 2],
    links: [Link; 2],
    store: Store,
    time: Timestamp,
    frozen: Vec<(usize, Batch)>,
    refusals: u64,
}

/// Whether a check was admitted, and its receipt.
type Told = mpsc::Receiver<(bool, Option<Box<Receipt>>)>;

impl Timeline {
    /// A rule `r` for each user, with these fields, so many milliseconds before midnight.
    fn start(fields: &str, before: u64) -> Self {
        let rules = Rules::parse(&format!("rules: [{{name: r, per: [user], {fields}}}]")).unwrap();
        let node = |id| Node::start(NodeId(id), rules.clone(), memory(), Shards(1), 0.0);
        Self {
            nodes: [node(1), node(2)],
            rules,
            links: [Link::Up; 2],
            store: Store::new(None),
            time: MIDNIGHT - Micros::from_millis(before),
            frozen: Vec::new(),
            refusals: 0,
        }
    }

    fn reply(&mut self, node: usize, batch: &Batch, answers: Vec<Result<Verdicts, Failure>>) {
        let (now, own) = (self.nodes[node].now(self.time), &mut self.nodes[node].dispatcher);
        for (position, answer) in answers.into_iter().enumerate() {
            own.handle_reply(batch.id, position, answer, now);
        }
        if batch.heartbeat {
            let is_cut = self.links[node] == Link::Cut;
            own.handle_heartbeat(if is_cut { Err(Failure::uncharged("cut")) } else { Ok(()) }, now);
        }
    }

    fn serve(&mut self, node: usize, batch: &Batch) -> Vec<Result<Verdicts, Failure>> {
        let answers = batch.requests.iter().map(|request| match self.links[node] {
            Link::Cut => Err(Failure::uncharged("cut")),
            Link::Refusing(kind) if request[0].key == Key::of(b"refused") => {
                self.refusals += 1;
                Err(Failure::new(kind, "refused"))
            }
            _ => Ok(self.store.apply(request.clone(), self.time)),
        });
        answers.collect()
    }

    /// Lets so many milliseconds pass.
    fn run(&mut self, millis: u64) {
        let end = self.time + Micros::from_millis(millis);
        loop {
            let mut next = end;
            for node in 0..2 {
                let now = self.nodes[node].now(self.time);
                self.nodes[node].dispatcher.handle_timeout(now);
                while let Some(batch) = self.nodes[node].dispatcher.poll_batch(now) {
                    if self.links[node] == Link::Frozen {
                        self.frozen.push((node, batch));
                    } else {
                        let answers = self.serve(node, &batch);
                        self.reply(node, &batch, answers);
                    }
                }
                let due = self.nodes[node].dispatcher.poll_timeout(now);
                next = next.min(self.nodes[node].true_time(due, self.time));
            }
            if self.time == end {
                return;
            }
            self.time = next;
        }
    }

    /// Has the store carry out the calls that have waited, and answer them unless the answers `are_lost`.
    fn thaw(&mut self, are_lost: bool) {
        self.links = [Link::Up; 2];
        for (node, batch) in std::mem::take(&mut self.frozen) {
            let mut answers = self.serve(node, &batch);
            answers.retain(|_| !are_lost);
            self.reply(node, &batch, answers);
        }
    }

    /// Starts a check, with an id unless that is empty.
    fn begin(&mut self, node: usize, user: &str, cost: u64, id: &str) -> Told {
        let (own, (sender, told)) = (&self.nodes[node], mpsc::channel());
        let done = move |it: Decided<'_>| _ = sender.send((it.ruling.fit.fits(), it.receipt));
        let terms = Terms { ends_tickets: true, ..Terms::take(cost) };
        let request = Matching([(&b"user"[..], user.as_bytes())].into_iter(), terms);
        let (engine, now) = (&own.engine, own.now(self.time));
        let begun = match id {
            "" => engine.begin(&own.policy, request, now, done.clone()),
            _ => engine.begin(&own.policy, WithId(request, id.as_bytes()), now, done.clone()),
        };
        if let Begun::Waiting(waiting) = begun {
            engine.enqueue(*waiting, done);
        }
        self.run(0);
        told
    }

    /// A check of the first node's that is admitted at once.
    fn admit(&mut self, user: &str, cost: u64) -> Option<Box<Receipt>> {
        let (is_admitted, receipt) = self.begin(0, user, cost, "").try_recv().unwrap();
        assert!(is_admitted);
        receipt
    }

    /// Ends a ticket that has been detached.
    fn end(&mut self, node: usize, receipt: &Receipt, outcome: Outcome) {
        let own = &self.nodes[node];
        let copy = own.engine.receipt(receipt.id, receipt.issued_at, receipt.parts());
        let begun = own.engine.finish(&own.policy, &copy, outcome, own.now(self.time), |_| ());
        if let Begun::Waiting(waiting) = begun {
            own.engine.enqueue(*waiting, |_| ());
        }
        self.run(0);
    }

    fn settle(&mut self, id: &str, cost: u64) {
        let mut settling = Settling::new(id.as_bytes(), cost);
        loop {
            let (own, (sender, told), mut next) =
                (&self.nodes[1], mpsc::channel(), settling.clone());
            let done = move |it: Decided<'_>| _ = sender.send((next.handle(&it), next));
            let now = own.now(self.time);
            if let Begun::Waiting(it) = own.engine.settle(&own.policy, &settling, now, done.clone())
            {
                own.engine.enqueue(*it, done);
            }
            self.run(0);
            match told.try_recv().unwrap() {
                (Some(result), _) => return result.unwrap(),
                (None, next) => settling = next,
            }
        }
    }

    /// What the store has counted for a user.
    fn used(&self, user: &str) -> u64 {
        let (quota, key) = (self.rules.list()[0].quota, Key::of(user.as_bytes()).into_owned());
        let peek = BucketCharge::new(RuleName::new("r"), key, Charge::new(quota, 1, Op::Peek));
        quota.limit().unwrap() - self.store.apply([peek].into(), self.time)[0].level.remaining
    }

    fn journals(&self) -> [u64; 2] {
        self.nodes.each_ref().map(|node| node.fleet.status().journal)
    }

    /// Lets the store return, and gives what it has of a user once the journals are empty.
    fn written_back(&mut self, user: &str) -> u64 {
        self.links = [Link::Up; 2];
        self.run(5000);
        assert_eq!(self.journals(), [0, 0]);
        self.used(user)
    }
}

#[test]
fn an_outage_over_midnight_is_parted_there_although_either_clock_is_hours_off() {
    for (steady, wall) in [(0, 0), (5 * HOUR, 0), (-5 * HOUR, 0), (0, 5 * HOUR)] {
        let mut it = Timeline::start(DAILY, 60_000);
        (it.nodes[0].steady_offset, it.nodes[0].wall_offset) = (steady, wall);
        it.links[0] = Link::Cut;
        it.admit("u", 100);
        it.run(120_000);
        it.admit("u", 7);
        assert_eq!(it.written_back("u"), 7, "{steady} {wall}");
    }
}

#[test]
fn a_journal_keeps_its_dates_through_a_restart_after_the_clock_was_set() {
    let sliding = "algorithm: sliding-window, limit: 1000/h, on_failure: allow";
    let bucket = "limit: 1000/10h, on_failure: allow";
    for (fields, kept) in [(DAILY, 7), (sliding, 107), (bucket, 104)] {
        for steady in [-30 * HOUR, 30 * HOUR] {
            let mut it = Timeline::start(fields, 60_000);
            (it.nodes[0].steady_offset, it.links[0]) = (steady, Link::Cut);
            it.admit("u", 100);
            it.run(120_000);
            it.admit("u", 7);
            it.nodes[0] = it.nodes[0].restarted(NodeId(3), it.rules.clone(), Shards(1), it.time);
            assert_eq!(it.written_back("u"), kept, "{fields} {steady}");
        }
    }
}

#[test]
fn a_node_that_is_seconds_behind_its_store_keeps_yesterdays_usage_out_of_today() {
    let mut it = Timeline::start(DAILY, 60_000);
    (it.nodes[0].steady_offset, it.nodes[0].wall_offset) = (-3_000_000, -3_000_000);
    it.links[0] = Link::Cut;
    it.admit("u", 100);
    it.run(62_999);
    it.admit("u", 1);
    it.run(1);
    it.admit("u", 7);
    assert_eq!(it.written_back("u"), 7);
}

#[test]
fn a_write_back_that_arrives_late_stays_in_its_window() {
    let mut it = Timeline::start(DAILY, 500);
    it.links[0] = Link::Refusing(FailureKind::Full);
    it.admit("refused", 100);
    it.links[0] = Link::Frozen;
    it.run(1000);
    assert!(it.frozen.iter().any(|(_, batch)| !batch.requests.is_empty()));
    it.thaw(false);
    assert_eq!(it.written_back("refused"), 0);
}

#[test]
fn a_check_that_arrives_late_counts_in_the_window_that_admitted_it() {
    for are_lost in [false, true] {
        for (before, today) in [(300, 0), (0, 5), (3_600_000, 5)] {
            let mut it = Timeline::start(DAILY, before);
            it.links[0] = Link::Frozen;
            let told = it.begin(0, "u", 5, "");
            it.run(800);
            assert!(told.try_recv().unwrap().0);
            it.thaw(are_lost);
            it.begin(1, "u", 20, "");
            assert_eq!(it.written_back("u"), 20 + today, "{before} {are_lost}");
        }
    }
}

#[test]
fn a_slow_answer_to_a_write_back_does_not_move_its_check_to_the_window_before() {
    let mut it = Timeline::start(DAILY, 0);
    it.links[0] = Link::Frozen;
    it.begin(0, "u", 5, "");
    it.run(300);
    let frozen = std::mem::take(&mut it.frozen);
    let answers: Vec<_> = frozen.iter().map(|(_, batch)| it.serve(0, batch)).collect();
    it.run(500);
    frozen.iter().zip(answers).for_each(|((_, batch), answers)| it.reply(0, batch, answers));
    it.thaw(false);
    assert_eq!(it.written_back("u"), 5);
}

#[test]
fn a_check_that_never_arrives_takes_nothing_off_the_next_window() {
    let mut it = Timeline::start(DAILY, 300);
    it.links[0] = Link::Frozen;
    it.begin(0, "u", 5, "");
    it.run(800);
    it.begin(1, "u", 20, "");
    // Its write-back does, and sets the stamp in the new window.
    it.frozen[0].1.requests.clear();
    it.thaw(true);
    assert_eq!(it.written_back("u"), 20);
}

#[test]
fn a_refund_of_an_outages_request_goes_to_no_later_window() {
    let sliding = "algorithm: sliding-window, limit: 1000/h, on_failure: allow";
    for (fields, before) in [(DAILY, 60_000), (DAILY, 3_600_000), (sliding, 60_000)] {
        let mut it = Timeline::start(fields, before);
        it.links[0] = Link::Cut;
        it.begin(0, "u", 5, "order");
        it.run(300_000);
        it.written_back("u");
        it.run(200_000);
        it.admit("u", 20);
        it.settle("order", 0);
        assert_eq!(it.used("u"), 20, "{fields} {before}");
    }
}

#[test]
fn refused_usage_waits_without_spinning_and_holds_up_no_other() {
    for kind in [FailureKind::Forbidden, FailureKind::Full] {
        let mut it = Timeline::start(DAILY, 36_000_000);
        it.links[0] = Link::Cut;
        it.admit("refused", 5);
        it.admit("other", 3);
        it.links[0] = Link::Refusing(kind);
        it.run(600_000);
        assert_eq!((it.used("other"), it.journals()), (3, [1, 0]));
        assert!(it.refusals < 80, "{}", it.refusals);
        it.refusals = 0;
        (0..100).for_each(|_| _ = it.admit("refused", 1));
        assert_eq!((it.refusals, it.journals()), (200, [1, 0]), "each check brings one entry");
        it.links[0] = Link::Up;
        it.run(10_100);
        assert_eq!((it.used("refused"), it.journals()), (105, [0, 0]));
    }
}

#[test]
fn usage_that_is_forbidden_for_an_hour_is_given_up_and_counted() {
    for (kind, left) in [(FailureKind::Forbidden, (0, 1)), (FailureKind::Full, (1, 0))] {
        let mut it = Timeline::start(DAILY, 36_000_000);
        it.links[0] = Link::Refusing(kind);
        it.admit("refused", 5);
        it.run(3_599_000);
        assert_eq!(it.journals(), [1, 0]);
        it.run(12_000);
        let status = it.nodes[0].fleet.status();
        assert_eq!((status.journal, status.unrecorded), left);
    }
}

#[test]
fn refused_usage_has_a_last_try_at_a_stop() {
    let mut it = Timeline::start(DAILY, 36_000_000);
    it.links[0] = Link::Refusing(FailureKind::Full);
    it.admit("refused", 5);
    it.run(60_000);
    it.links[0] = Link::Up;
    it.nodes[0].dispatcher.close(it.time.into());
    it.run(0);
    assert_eq!(it.used("refused"), 5);
}

#[test]
fn a_late_denial_whose_undo_was_lost_is_handed_back() {
    let two = "algorithm: fixed-window, limit: 1000/day, on_failure: deny}, {name: s, limit: 9/h";
    let mut it = Timeline::start(two, 36_000_000);
    it.links[0] = Link::Frozen;
    let told = it.begin(0, "u", 5, "");
    it.run(200);
    assert!(!told.try_recv().unwrap().0);
    // The first shard takes, and sets its stamp. The second denies.
    let (_, batch) = it.frozen.remove(0);
    let first = it.store.apply(batch.requests[0][..2].into(), it.time);
    let mut verdicts: Verdicts = first.iter().chain(first.iter()).copied().collect();
    verdicts[2].fit = Fit::RetryIn(Micros::SECOND);
    assert_eq!(it.used("u"), 5);
    it.reply(0, &batch, vec![Ok(verdicts)]);
    it.thaw(false);
    assert_eq!(it.written_back("u"), 0);
}

/// Both nodes are cut off from a rule that counts errors.
fn attempts(algorithm: &str) -> Timeline {
    let rule = "limit: 100/1000day, count: errors, hold: 10s, outage_share: 100%";
    let mut it = Timeline::start(&format!("algorithm: {algorithm}, {rule}"), 36_000_000);
    it.links = [Link::Cut; 2];
    it
}

#[test]
fn any_node_ends_an_attempt_of_an_outage_whichever_finds_the_store_first() {
    for algorithm in ALGORITHMS {
        for (outage, first) in [(0, 0), (0, 1), (20_000, 0), (20_000, 1)] {
            let mut it = attempts(algorithm);
            let [ok, error, _never_ended] = [1, 2, 4].map(|cost| it.admit("u", cost).unwrap());
            it.run(1000);
            it.end(1, &ok, Outcome::Ok);
            it.end(1, &error, Outcome::Error);
            it.run(outage);
            it.links[first] = Link::Up;
            it.run(11_000);
            it.links = [Link::Up; 2];
            // A token bucket is not handed what it may have refilled meanwhile, and earns that now.
            it.run(60_000);
            assert_eq!(it.written_back("u"), 6, "{algorithm} {outage} {first}");
        }
    }
}

#[test]
fn the_end_of_a_ticket_is_for_its_own_attempt_and_only_the_first_counts() {
    for node in 0..2 {
        let mut it = attempts("fixed-window");
        let [ok, error, _never_ended] = [(); 3].map(|()| it.admit("u", 1).unwrap());
        assert!(it.begin(1, "u", 1, "").try_recv().unwrap().0);
        it.end(0, &error, Outcome::Error);
        for receipt in [&ok, &ok] {
            it.end(node, receipt, Outcome::Ok);
        }
        it.links = [Link::Up; 2];
        it.run(1000);
        it.end(node, &error, Outcome::Ok);
        it.run(10_000);
        assert_eq!(it.written_back("u"), 3, "{node}");
    }
}

#[test]
fn a_check_that_was_denied_in_doubt_is_charged_only_if_a_retry_was_admitted_for_it() {
    for is_retried in [false, true] {
        let mut it = Timeline::start(&DAILY.replace("allow", "deny"), 36_000_000);
        it.links[0] = Link::Frozen;
        let told = it.begin(0, "u", 5, "order");
        it.run(200);
        assert!(!told.try_recv().unwrap().0);
        it.thaw(true);
        assert!(!is_retried || it.begin(1, "u", 5, "order").try_recv().unwrap().0);
        assert_eq!(it.written_back("u"), if is_retried { 5 } else { 0 });
        assert!(it.begin(1, "u", 5, "order").try_recv().unwrap().0);
        assert_eq!(it.written_back("u"), 5);
    }
}
