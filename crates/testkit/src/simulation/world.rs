//! The event loop: requests, messages and upsets in the order of true time.

use std::collections::BTreeMap;
use std::sync::mpsc;

use fastrand::Rng;
use sluicegate_core::engine::{Begun, Decided, Matching, TICK};
use sluicegate_core::fleet::{Batch, BatchId, Topology};
use sluicegate_core::membership::NodeId;
use sluicegate_core::stage::Terms;
use sluicegate_core::store::{BucketCharge, CALL_TIMEOUT, Failure, ONCE, Shard, Verdicts};
use sluicegate_core::{Charge, Key, Micros, Op, Place, Quota, RuleName, Timestamp};

use super::node::{Node, Shards, alone, memory};
use super::payments::{self, Clients, Step};
use super::store::{Reports, Store};
use super::{Arrival, Audit, Faults, Outcome, Scenario, Upset};

/// Four seconds before noon in UTC.
pub(super) const START: Timestamp = Timestamp(1_799_927_996_000_000);
/// The users who have a daily quota.
const USERS: u64 = 5;
/// How long the fleet runs on after the last request, to hand in what it has.
const DRAIN: Micros = Micros::from_secs(3);

enum Event {
    Due(usize, NodeId),
    Tick(usize),
    ToStore {
        node: usize,
        id: NodeId,
        batch: Batch,
        reports: Reports,
        sent: Timestamp,
    },
    ToNode {
        node: usize,
        id: NodeId,
        batch: BatchId,
        answers: Vec<Answer>,
        heartbeat: Option<Result<Reports, Failure>>,
    },
    Upset,
    Client(usize, Step),
}

/// The answer to the request at a position.
type Answer = (usize, Result<Verdicts, Failure>);

/// A request that has been decided.
struct Done {
    arrival: Arrival,
    user: Option<u64>,
    admitted: bool,
    degraded: bool,
    /// For the total and the merchant: where it was placed, and the store's date.
    places: Vec<(u32, Place, Timestamp)>,
    /// The store's date for the daily quota, if the store decided that.
    daily_date: Option<Timestamp>,
}

/// What is known of one user's daily quota from outside.
#[derive(Clone, Copy, Default)]
struct Ledger {
    /// The tokens of the last day.
    admitted: u64,
    /// Those of either day: admitted on one side of midnight by a node's clock, and the other by the store's.
    at_midnight: u64,
    /// The tokens of the checks that a crash cut short, which the store may have although nobody was told.
    unanswered: u64,
}

pub(super) struct World<'a> {
    scenario: &'a Scenario,
    random: Rng,
    time: Timestamp,
    events: BTreeMap<(Timestamp, u64), Event>,
    serial: u64,
    pub(super) nodes: Vec<Node>,
    store: Store,
    shards: Shards,
    /// The outages under way: of what kind, of which node or shard, and until when.
    pub(super) outages: Vec<(Upset, usize, Timestamp)>,
    decided: (mpsc::Sender<Done>, mpsc::Receiver<Done>),
    audits: BTreeMap<u32, Audit>,
    ledgers: [Ledger; USERS as usize],
    /// When the last day of the run begins.
    midnight: Timestamp,
    clients: Clients,
    pub(super) outcome: Outcome,
}

/// The fleet a second before its first request.
pub(super) fn start(scenario: &Scenario) -> World<'_> {
    let Scenario { traffic, faults, .. } = scenario;
    let (mut random, shards) = (Rng::with_seed(!traffic.seed), Shards(faults.shards));
    let mut start = |id| {
        Node::start(
            NodeId(id as u64),
            scenario.rules(),
            memory(),
            shards,
            (random.f64() * 2.0 - 1.0) * faults.drift,
        )
    };
    let mut world = World {
        scenario,
        nodes: (0..traffic.nodes).map(&mut start).collect(),
        random,
        time: START - Micros::SECOND,
        events: BTreeMap::new(),
        serial: traffic.nodes as u64,
        store: Store::new(faults.defect),
        shards,
        outages: Vec::new(),
        decided: mpsc::channel(),
        audits: BTreeMap::new(),
        ledgers: Default::default(),
        midnight: match scenario.rules().list().get(2).map(|daily| daily.quota) {
            Some(Quota::FixedWindow(daily)) => daily.span.window_at(START + traffic.duration).start,
            _ => Timestamp::EPOCH,
        },
        clients: Clients::default(),
        outcome: Outcome::default(),
    };
    for node in 0..traffic.nodes {
        let first = world.time + Micros(world.random.u64(..250_000));
        world.wake_at(node, first);
        world.push(first, Event::Tick(node));
    }
    world.plan_upset(START);
    if scenario.payments {
        for (after, node, step) in payments::plan(traffic.seed, traffic.nodes, traffic.duration) {
            world.push(START + after, Event::Client(node, step));
        }
    }
    world
}

/// Sends a fleet that has [started](start) its traffic.
pub(super) fn run(mut world: World<'_>) -> Outcome {
    let scenario @ Scenario { traffic, warm_after, .. } = world.scenario;
    let (central, policy) = alone(scenario.rules());
    let mut ticks = (0..).map(|count| START + Micros(count * TICK.0)).peekable();
    for arrival in traffic.arrivals() {
        world.run_until(START + arrival.after);
        while let Some(tick) = ticks.next_if(|&tick| tick <= world.time) {
            central.tick_stages(tick);
        }
        let user = (scenario.daily.is_some() && world.random.u8(..8) == 0)
            .then(|| world.random.u64(..USERS));
        let (merchant, user_name) =
            (arrival.merchant.map(u32::to_be_bytes), user.map(u64::to_be_bytes));
        let attributes = [
            (&b"merchant"[..], merchant.as_ref().map(|it| &it[..])),
            (b"user", user_name.as_ref().map(|it| &it[..])),
        ];
        let request = || {
            Matching(
                attributes.into_iter().filter_map(|(name, value)| Some((name, value?))),
                Terms::take(arrival.cost),
            )
        };
        let by_one = central
            .begin(&policy, request(), world.time.into(), |it: Decided<'_>| it.ruling.fit.fits());
        let (by_one, is_warm) = (
            u64::from(matches!(by_one, Begun::Done(true))),
            u64::from(arrival.after >= *warm_after),
        );
        let outcome = &mut world.outcome;
        (outcome.offered, outcome.central) = (outcome.offered + 1, outcome.central + by_one);
        outcome.steady.0 += is_warm;
        outcome.steady_admitted.1 += by_one * is_warm;
        user.into_iter().for_each(|user| world.ledgers[user as usize].unanswered += arrival.cost);
        let (node, sender) = (&world.nodes[arrival.node], world.decided.0.clone());
        let done = move |decided: Decided<'_>| {
            let counted = decided.ops.iter().filter(|op| op.rule < Some(2));
            let bucket = |rule| if rule == Some(0) { 0 } else { arrival.merchant.unwrap_or(0) };
            let places = counted.map(|op| (bucket(op.rule), op.place, op.verdict.at)).collect();
            let (admitted, degraded) = (decided.ruling.fit.fits(), decided.ruling.degraded);
            let daily =
                decided.ops.iter().find(|op| op.rule == Some(2) && op.place == Place::Store);
            let daily_date = daily.map(|op| op.verdict.at);
            _ = sender.send(Done { arrival, user, admitted, degraded, places, daily_date });
        };
        if let Begun::Waiting(waiting) =
            node.engine.begin(&node.policy, request(), node.now(world.time), done.clone())
        {
            node.engine.enqueue(*waiting, done);
        }
        world.drive(arrival.node);
    }
    world.run_until(START + traffic.duration + DRAIN);
    world.finish()
}

impl World<'_> {
    fn faults(&self) -> &Faults {
        let is_healed = self.time >= START + self.scenario.faults.heals_after;
        if is_healed { const { &Faults::NONE } } else { &self.scenario.faults }
    }

    fn push(&mut self, at: Timestamp, event: Event) {
        self.serial += 1;
        self.events.insert((at, self.serial), event);
    }

    fn id(&self, node: usize) -> NodeId {
        self.nodes[node].engine.membership().node()
    }

    fn wake_at(&mut self, node: usize, at: Timestamp) {
        if self.nodes[node].due.is_none_or(|due| at < due) {
            self.nodes[node].due = Some(at);
            self.push(at, Event::Due(node, self.id(node)));
        }
    }

    /// The end of an outage of this kind for this node or shard, or for any.
    fn outage(&self, kind: Upset, of: Option<usize>) -> Option<Timestamp> {
        let ends = self.outages.iter().filter(|it| it.0 == kind && of.is_none_or(|of| it.1 == of));
        ends.map(|it| it.2).max().filter(|&until| self.time < until)
    }

    /// When a message from or to a node arrives, unless it is lost.
    fn arrival(&mut self, node: usize) -> Option<Timestamp> {
        let (loss, delay) = (self.faults().loss, self.faults().delay.clone());
        let is_lost =
            self.random.f64() < loss || self.outage(Upset::Partition, Some(node)).is_some();
        (!is_lost).then(|| self.time + Micros(self.random.u64(delay)))
    }

    pub(super) fn run_until(&mut self, time: Timestamp) {
        while let Some(entry) = self.events.first_entry().filter(|entry| entry.key().0 <= time) {
            let ((at, _), event) = entry.remove_entry();
            self.time = at;
            self.handle(event);
        }
        self.time = time;
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Due(node, id)
                if id == self.id(node) && self.nodes[node].due == Some(self.time) =>
            {
                let (now, own) = (self.nodes[node].now(self.time), &mut self.nodes[node]);
                own.due = None;
                own.dispatcher.handle_timeout(now);
                self.drive(node);
            }
            Event::ToStore { .. } if let Some(until) = self.outage(Upset::Stall, None) => {
                self.push(until, event)
            }
            Event::ToStore { node, id, batch, reports, sent } => {
                self.serve(node, id, batch, reports, sent)
            }
            Event::ToNode { node, id, batch, answers, heartbeat } if id == self.id(node) => {
                let (now, own) = (self.nodes[node].now(self.time), &mut self.nodes[node]);
                for (position, answer) in answers {
                    own.dispatcher.handle_reply(batch, position, answer, now);
                }
                if let Some(answer) = heartbeat {
                    own.dispatcher.handle_heartbeat(
                        answer.map(|it| own.engine.membership().incoming(it)),
                        now,
                    );
                }
                self.drive(node);
            }
            Event::Tick(node) => {
                self.nodes[node].engine.tick_stages(self.nodes[node].now(self.time).wall);
                self.push(self.time + TICK, Event::Tick(node));
            }
            Event::Upset => self.upset(),
            Event::Client(node, step) => {
                self.clients.take(
                    &step,
                    (node, &self.nodes[node]),
                    self.nodes[node].now(self.time),
                );
                self.drive(node);
            }
            Event::Due(..) | Event::ToNode { .. } => {}
        }
    }

    /// Does what a node's driver does whenever it is woken.
    pub(super) fn drive(&mut self, node: usize) {
        let now = self.nodes[node].now(self.time);
        while let Some(batch) = self.nodes[node].dispatcher.poll_batch(now) {
            let is_warm = (self.scenario.warm_after..self.scenario.traffic.duration)
                .contains(&self.time.since(START));
            self.outcome.steady.1 += u64::from(is_warm);
            let reports = if batch.heartbeat {
                self.nodes[node].engine.membership().outgoing()
            } else {
                Reports::new()
            };
            match self.arrival(node) {
                Some(at) => self.push(
                    at,
                    Event::ToStore { node, id: self.id(node), batch, reports, sent: self.time },
                ),
                None => self.fail_later(node, self.id(node), &batch),
            }
        }
        let due = self.nodes[node].dispatcher.poll_timeout(now);
        self.wake_at(node, self.nodes[node].true_time(due, self.time));
        for (node, step) in self.clients.next() {
            self.push(self.time, Event::Client(node, step));
        }
        while let Ok(done) = self.decided.1.try_recv() {
            self.count(done);
        }
    }

    /// A backend gives up on a heartbeat that stays unanswered.
    fn fail_later(&mut self, node: usize, id: NodeId, batch: &Batch) {
        if batch.heartbeat {
            let heartbeat = Some(Err(Failure::unknown("silence")));
            self.push(
                self.time + CALL_TIMEOUT,
                Event::ToNode { node, id, batch: batch.id, answers: Vec::new(), heartbeat },
            );
        }
    }

    fn serve(&mut self, node: usize, id: NodeId, batch: Batch, reports: Reports, sent: Timestamp) {
        let is_refused =
            self.outage(Upset::Failover, None).is_some() || self.time.since(sent) > CALL_TIMEOUT;
        let is_lost = |world: &Self, shard: Shard| {
            world.outage(Upset::LostShard, Some(shard.0.into())).is_some()
        };
        let mut answers = Vec::new();
        for (position, request) in batch.requests.iter().enumerate() {
            let mut charges = request.iter().filter(|charge| charge.bucket != *ONCE);
            let is_silent = charges.any(|charge| is_lost(self, self.shards.shard_of(charge)));
            if !is_silent {
                let answer = if is_refused {
                    Err(Failure::uncharged("refused"))
                } else {
                    Ok(self.store.apply(request.clone(), self.time))
                };
                answers.push((position, answer));
            }
        }
        let heartbeat = (batch.heartbeat && !is_lost(self, Shard(0))).then(|| match is_refused {
            true => Err(Failure::uncharged("refused")),
            false => Ok(self.store.heartbeat(reports, self.time)),
        });
        let arrival = self.arrival(node);
        if arrival.is_none() || heartbeat.is_none() {
            self.fail_later(node, id, &batch);
        }
        if let Some(at) = arrival {
            self.push(at, Event::ToNode { node, id, batch: batch.id, answers, heartbeat });
        }
    }

    fn count(&mut self, Done { arrival, user, admitted, degraded, places, daily_date }: Done) {
        let outcome = &mut self.outcome;
        outcome.longest_wait = outcome.longest_wait.max(self.time.since(START + arrival.after));
        outcome.degraded += u64::from(degraded);
        user.into_iter().for_each(|user| self.ledgers[user as usize].unanswered -= arrival.cost);
        if !admitted {
            return;
        }
        outcome.admitted += 1;
        outcome.steady_admitted.0 += u64::from(arrival.after >= self.scenario.warm_after);
        if let Some(user) = user {
            let (began, ledger) = (START + arrival.after, &mut self.ledgers[user as usize]);
            let by_node = self.nodes[arrival.node].drifted(began);
            match daily_date
                .map_or([began, by_node], |date| [date; 2])
                .map(|it| it >= self.midnight)
            {
                [true, true] => ledger.admitted += arrival.cost,
                [false, false] => {}
                _ => ledger.at_midnight += arrival.cost,
            }
        }
        for (bucket, place, date) in places {
            outcome.leased.0 += u64::from(matches!(place, Place::Lease { .. }));
            outcome.leased.1 += u64::from(place == Place::Share);
            // A take on the node is dated by that node's steady clock.
            let node = &self.nodes[arrival.node];
            let at = match place {
                Place::Store => date,
                Place::Lease { .. } | Place::Share => node.when(date),
                _ => continue,
            };
            self.audits.entry(bucket).or_default().record(at, arrival.cost);
        }
    }

    fn plan_upset(&mut self, after: Timestamp) {
        let faults = &self.scenario.faults;
        let at = after
            + Micros((-(1.0 - self.random.f64()).ln() / faults.upsets_per_second * 1e6) as u64);
        if at < START + faults.heals_after {
            self.push(at, Event::Upset);
        }
    }

    fn upset(&mut self) {
        let (scenario, node) = (self.scenario, self.random.usize(..self.nodes.len()));
        let healed = START + scenario.faults.heals_after;
        let until = healed.min(self.time + Micros(self.random.u64(10_000..2_000_000)));
        match self.random.choice(&scenario.faults.upsets).expect("there are upsets") {
            Upset::Restart => {
                self.clients.note_crash();
                self.serial += 1;
                self.nodes[node] = self.nodes[node].restarted(
                    NodeId(self.serial),
                    scenario.rules(),
                    self.shards,
                    self.time,
                );
                self.drive(node);
            }
            Upset::ClockStep => self.nodes[node].step_clock(self.random.bool(), self.time),
            Upset::RuleEdit => self.edit(node, !self.nodes[node].is_halved),
            Upset::LostShard => self.outages.push((
                Upset::LostShard,
                self.random.usize(..usize::from(self.shards.0)),
                until,
            )),
            &kind => self.outages.push((kind, node, until)),
        }
        self.plan_upset(self.time);
        if self.events.values().all(|event| !matches!(event, Event::Upset)) {
            (0..self.nodes.len()).for_each(|node| self.edit(node, false));
        }
    }

    fn edit(&mut self, node: usize, is_halved: bool) {
        let limit = |fields: &str| {
            let (start, limit) = fields.split_once("limit: ").expect("it has a limit");
            let (number, rest) = limit.split_once('/').expect("it has a period");
            format!(
                "{start}limit: {}/{rest}",
                number.parse::<u64>().expect("it is whole") >> u8::from(is_halved)
            )
        };
        let rules =
            self.scenario.rules_with(&limit(&self.scenario.total), &limit(&self.scenario.merchant));
        self.nodes[node].set_rules(rules);
        self.nodes[node].is_halved = is_halved;
    }

    fn finish(mut self) -> Outcome {
        let rules = self.scenario.rules();
        for (user, ledger) in (0_u64..).zip(self.ledgers).filter(|_| self.scenario.daily.is_some())
        {
            // Under a limit that is too high to run out, what remains shows what was counted.
            let quota = rules.list()[2].quota.scaled(1000, 1);
            let key = Key::of(&user.to_be_bytes()).into_owned();
            let peek = BucketCharge {
                payload: None,
                bucket: RuleName::new("daily"),
                key,
                charge: Charge::new(quota, 1, Op::Peek),
            };
            let counted = quota.limit().unwrap_or(0)
                - self.store.apply([peek].into(), self.time)[0].level.remaining;
            self.outcome.forgotten += ledger.admitted.saturating_sub(counted);
            self.outcome.overcharged +=
                counted.saturating_sub(ledger.admitted + ledger.at_midnight + ledger.unanswered);
        }
        if self.scenario.payments {
            let policy = self.store.engine.compile(&Default::default(), rules.into()).into();
            self.outcome.payments = self.clients.audit(&self.store.engine, &policy, self.time);
        }
        Outcome { over: self.scenario.over(self.audits), ..self.outcome }
    }
}
