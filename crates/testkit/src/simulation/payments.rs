//! Payments beside the traffic: each has an id, is tried several times on any nodes, and may be settled.
//!
//! Every payment has a payer of its own, so that what the store has counted for it can be told exactly.
//! Without the store their rule admits some and denies the others. A few other callers get themselves
//! locked out.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use sluicegate_core::engine::{Begun, Decided, Engine, Matching, Settling, UsagePage, WithId};
use sluicegate_core::stage::Terms;
use sluicegate_core::{Micros, Now, Policy, Reason, Timestamp};

use super::node::Node;

pub(super) const RULES: &str = ",
    {name: strict, match: {payer: ['*0', '*1', '*2', '*3', '*4']}, per: [payer], limit: 1000/s, on_failure: deny},
    {name: paid, match: {payer: '*'}, per: [payer], algorithm: fixed-window, limit: 1000/1000day,
     usage: true, on_failure: allow},
    {name: ban, match: {caller: '*'}, per: [caller], limit: 1/s, lock_for: 1000day}";
const PAYMENTS: usize = 150;
const CALLERS: usize = 10;
const COST: u64 = 10;

/// What a client does.
#[derive(Clone)]
pub(super) enum Step {
    Pay(usize),
    Settle(usize, Settling),
    Call(usize),
}

/// What the clients have been told, and whether the store agrees.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PaymentsOutcome {
    /// The answers that were replays.
    pub replayed: u64,
    /// The payments that were settled.
    pub settled: u64,
    /// The callers who were told that they are locked out.
    pub locked: u64,
    /// The payments whose bucket or total is not what their client was told.
    pub miscounted: u64,
    /// The callers who were told that they are locked out, and whom the store would admit.
    pub unlocked: u64,
}

#[derive(Clone, Default)]
struct Payment {
    is_admitted: bool,
    /// Whether a final cost has been asked for, and whether that was confirmed.
    settling: (bool, bool),
}

#[derive(Default)]
struct Told {
    payments: BTreeMap<usize, Payment>,
    locked: [bool; CALLERS],
    replayed: u64,
    /// Steps of settling that follow an answer, each with its node.
    next: Vec<(usize, Step)>,
}

#[derive(Clone, Default)]
pub(super) struct Clients(Arc<Mutex<Told>>);

/// A payment's id, which is often in another shard than its payer.
fn id(payment: usize) -> Vec<u8> {
    (payment * 7).to_string().into_bytes()
}

fn final_cost(payment: usize) -> u64 {
    [0, 4, 25][payment % 3]
}

/// When each step is taken within `duration`, and at which of so many nodes.
pub(super) fn plan(seed: u64, nodes: usize, duration: Micros) -> Vec<(Micros, usize, Step)> {
    let (mut random, mut steps) = (Rng::with_seed(seed), Vec::new());
    let settle =
        |payment: usize| Step::Settle(payment, Settling::new(&id(payment), final_cost(payment)));
    let payments =
        (0..PAYMENTS).map(|it| [vec![Step::Pay(it); 4], vec![settle(it); it % 2 * 3]].concat());
    for series in payments.chain((0..CALLERS).map(|it| vec![Step::Call(it); 4])) {
        let (mut after, gap) =
            (random.u64(..duration.0 / 2), [100, 60_000, 600_000][random.usize(..3)]);
        for step in series {
            after += random.u64(..gap);
            steps.push((Micros(after), random.usize(..nodes), step));
        }
    }
    steps
}

impl Clients {
    fn told(&self) -> std::sync::MutexGuard<'_, Told> {
        self.0.lock().expect("nothing panics while it is held")
    }

    pub(super) fn take(&self, step: &Step, (index, node): (usize, &Node), now: Now) {
        let (clients, taken) = (self.clone(), step.clone());
        let done = move |decided: Decided<'_>| clients.hear(taken, index, &decided);
        let (Step::Pay(number) | Step::Settle(number, _) | Step::Call(number)) = step;
        let (name, Node { engine, policy, .. }) = (number.to_string(), node);
        let request = |attribute: &'static str, cost| {
            Matching([(attribute.as_bytes(), name.as_bytes())].into_iter(), Terms::take(cost))
        };
        let begun = match step {
            Step::Pay(_) => engine.begin(
                policy,
                WithId(request("payer", COST), &id(*number)),
                now,
                done.clone(),
            ),
            Step::Call(_) => engine.begin(policy, request("caller", 1), now, done.clone()),
            Step::Settle(payment, settling) => {
                self.told().payments.entry(*payment).or_default().settling.0 = true;
                engine.settle(policy, settling, now, done.clone())
            }
        };
        if let Begun::Waiting(waiting) = begun {
            engine.enqueue(*waiting, done);
        }
    }

    fn hear(&self, step: Step, node: usize, decided: &Decided<'_>) {
        let told = &mut *self.told();
        told.replayed += u64::from(decided.is_replayed);
        match step {
            Step::Pay(payment) => {
                told.payments.entry(payment).or_default().is_admitted |= decided.ruling.fit.fits()
            }
            Step::Call(caller) => {
                told.locked[caller] |= decided.ruling.reason() == Some(Reason::Locked)
            }
            Step::Settle(payment, mut settling) => match settling.handle(decided) {
                Some(result) => {
                    told.payments.entry(payment).or_default().settling.1 |= result.is_ok()
                }
                None => told.next.push((node, Step::Settle(payment, settling))),
            },
        }
    }

    /// Notes that a node has crashed, and with it any lock that was still on its way to the store.
    pub(super) fn note_crash(&self) {
        self.told().locked = Default::default();
    }

    /// The steps that answers have made due.
    pub(super) fn next(&self) -> Vec<(usize, Step)> {
        std::mem::take(&mut self.told().next)
    }

    /// Holds what the clients were told against the engine of the store, under the same rules.
    pub(super) fn audit(
        &self,
        store: &Engine,
        policy: &Arc<Policy>,
        now: Timestamp,
    ) -> PaymentsOutcome {
        fn at_once<T>(begun: Begun<T>) -> T {
            let Begun::Done(answer) = begun else {
                unreachable!("memory never makes a request wait")
            };
            answer
        }
        let peek = |attribute: &str, number: usize| {
            let value = number.to_string();
            let request =
                Matching([(attribute.as_bytes(), value.as_bytes())].into_iter(), Terms::take(0));
            at_once(store.begin(policy, request, now.into(), |it: Decided<'_>| {
                it.ops.last().map(|op| (op.cause, op.verdict.level))
            }))
        };
        let (_, page) = store
            .usage(policy, "paid", (None, None), now.into(), |it| UsagePage::of(&it))
            .expect("it is kept");
        let keys = at_once(page).expect("memory answers").keys;
        let totals: BTreeMap<_, _> =
            keys.iter().map(|key| (key.attributes["payer"].as_str(), key.used)).collect();
        let told = self.told();
        let mut outcome = PaymentsOutcome { replayed: told.replayed, ..PaymentsOutcome::default() };
        for (&number, payment) in &told.payments {
            let counted = peek("payer", number).map_or(0, |(_, level)| 1000 - level.remaining);
            let total = totals.get(number.to_string().as_str()).copied().unwrap_or(0);
            // An answer that was lost leaves its client in doubt, and the store free to have done either.
            let is_right = match payment.settling {
                (_, true) => counted == final_cost(number),
                (is_asked, false) => {
                    counted == COST
                        || (is_asked && counted == final_cost(number))
                        || (!payment.is_admitted && counted == 0)
                }
            };
            outcome.settled += u64::from(payment.settling.1);
            outcome.miscounted += u64::from(!is_right || total != counted);
        }
        for caller in (0..CALLERS).filter(|&caller| told.locked[caller]) {
            outcome.locked += 1;
            outcome.unlocked +=
                u64::from(peek("caller", caller).is_none_or(|(cause, _)| cause != Reason::Locked));
        }
        outcome
    }
}
