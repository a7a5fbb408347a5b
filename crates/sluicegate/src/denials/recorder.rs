//! The checks' side of the denial log.
//!
//! Each thread has a few slots, each standing for a rule, key and reason that it has lately denied. A
//! repeat only raises its slot's count, which no other thread writes. Anything else sends a note to the
//! [`Collector`], as far as two budgets allow: one for its key, and one for the node.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicU64, AtomicUsize};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use parking_lot::Mutex;
use sluicegate_core::engine::{Decided, Ruling};
use sluicegate_core::{BucketOp, Key, Mode, Operation, Policy};
use smallvec::SmallVec;
use thread_local::ThreadLocal;

use super::{Denial, show_id, show_trace_id};
use crate::{Reason, RuleName, Rules, Timestamp};

/// Each subject may use either slot of one pair.
const SLOTS: usize = 128;
/// The node's budget of notes, and what each tick adds. A note takes the collector a few microseconds.
pub(super) const NOTES_MAX: i32 = 4096;
const NOTES_A_TICK: i32 = 100;
/// Subjects share this many budgets by their hash. Each tick adds one note to each.
const SUBJECT_BUDGETS: usize = 1024;
/// A subject's requests are listed one by one, with their ids, until it has spent this much.
pub(super) const LABELLED_MAX: i32 = 100;
/// The rest of its budget is for taking a slot, which each thread of a flood does once.
const SUBJECT_NOTES_MAX: i32 = 400;
/// A longer id or trace id is left out.
const LABEL_BYTES_MAX: usize = 128;

/// What tells a request from others with the same attributes. Either may be empty.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Label<'a> {
    pub(crate) id: &'a [u8],
    pub(crate) trace_id: &'a [u8],
}

/// A [`Label`] that outlives its request. Ids of the usual length need no allocation.
#[derive(Default)]
pub(crate) struct OwnedLabel([SmallVec<[u8; 64]>; 2]);

impl Label<'_> {
    pub(crate) const NONE: Label<'static> = Label { id: &[], trace_id: &[] };

    #[inline(always)]
    pub(crate) fn is_empty(self) -> bool {
        self.id.is_empty() && self.trace_id.is_empty()
    }

    pub(crate) fn into_owned(self) -> OwnedLabel {
        let own =
            |text: &[u8]| if text.len() > LABEL_BYTES_MAX { SmallVec::new() } else { text.into() };
        OwnedLabel([self.id, self.trace_id].map(own))
    }
}

impl OwnedLabel {
    pub(crate) fn as_label(&self) -> Label<'_> {
        Label { id: &self.0[0], trace_id: &self.0[1] }
    }
}

/// Only its own thread writes it.
#[derive(Default)]
struct Slot {
    /// The hash of its subject, which is never 0.
    subject: AtomicU64,
    /// The repeats of all the subjects that it has had.
    repeats: AtomicU64,
    last_at: AtomicU64,
}

/// One thread's slots.
pub(crate) struct ThreadSlots {
    slots: [Slot; SLOTS],
    thread: usize,
    unlisted: AtomicU64,
}

/// A slot's `repeats` and `last_at`.
type Reading = (u64, Timestamp);

impl Slot {
    fn read(&self) -> Reading {
        (self.repeats.load(Acquire), Timestamp(self.last_at.load(Relaxed)))
    }
}

/// What was denied, and why.
#[derive(Clone, Copy)]
struct Subject<'k> {
    rule: Option<RuleName>,
    /// Its bucket's key, and part of its id.
    bucket: Option<(&'k [u8], u64)>,
    reason: Reason,
    shadow: bool,
}

#[inline(always)]
fn bucket_of(op: &impl Operation) -> (&[u8], u64) {
    (op.key(), op.id() as u64)
}

/// One denial on its way to the collector. Its values are still secret.
struct Note {
    at: Timestamp,
    rules: Arc<Rules>,
    rule: Option<RuleName>,
    key: Option<Key<'static>>,
    reason: Reason,
    shadow: bool,
    label: OwnedLabel,
    /// The thread and slot that it has taken, and how that stood.
    slot: Option<((usize, usize), Reading)>,
}

/// What is set aside at a node's first denial.
struct Queue {
    sender: SyncSender<Note>,
    receiver: Mutex<Receiver<Note>>,
    spent: AtomicI32,
    spent_by_subject: Box<[AtomicI32]>,
}

#[derive(Default)]
pub(crate) struct Recorder {
    threads: ThreadLocal<Arc<ThreadSlots>>,
    thread_count: AtomicUsize,
    queue: OnceLock<Queue>,
}

/// The circumstances of one check.
struct Check<'a> {
    thread: &'a ThreadSlots,
    policy: &'a Policy,
    /// The policy's version.
    version: u32,
    label: &'a Label<'a>,
    at: Timestamp,
}

impl Recorder {
    pub(crate) fn for_thread(&self) -> Arc<ThreadSlots> {
        Arc::clone(self.threads.get_or(|| {
            let (slots, thread) =
                (std::array::from_fn(|_| Slot::default()), self.thread_count.fetch_add(1, Relaxed));
            Arc::new(ThreadSlots { slots, thread, unlisted: 0.into() })
        }))
    }

    /// Notes a request if it was denied, or would have been. `thread` is the calling thread's.
    #[inline(always)]
    pub(crate) fn record(
        &self,
        thread: &ThreadSlots,
        (policy, version): (&Policy, u32),
        decided: &Decided<'_, impl Operation>,
        label: &Label<'_>,
    ) {
        let check = || Check { thread, policy, version, label, at: decided.began };
        if decided.would_deny()
            && let Some(ops) = Operation::all_general(decided.ops)
        {
            self.record_shadows(&check(), ops);
        }
        if let Some(reason) = decided.ruling.reason() {
            self.record_denial(&check(), decided.ops, decided.ruling.rule, reason);
        }
    }

    #[inline(never)]
    fn record_shadows(&self, check: &Check<'_>, ops: &[BucketOp<'_>]) {
        for op in ops.iter().filter(|op| op.takes && op.would_deny()) {
            let reason = Ruling::of_one(op).reason().unwrap_or(op.cause);
            self.count(
                check,
                Subject {
                    rule: Some(op.rule_name()),
                    bucket: Some(bucket_of(op)),
                    reason,
                    shadow: true,
                },
            );
        }
    }

    #[inline(always)]
    fn record_denial<O: Operation>(
        &self,
        check: &Check<'_>,
        ops: &[O],
        rule: Option<RuleName>,
        reason: Reason,
    ) {
        // A request that only looks is refused nothing.
        if ops.is_empty() || ops.iter().any(O::takes) {
            let denies = |op: &&O| op.mode() == Mode::Enforce && !op.fit().fits();
            let op = match ops {
                [only] => Some(only),
                _ => ops.iter().filter(denies).find(|op| Some(op.rule_name()) == rule),
            };
            self.count(check, Subject { rule, bucket: op.map(bucket_of), reason, shadow: false });
        }
    }

    #[inline(never)]
    fn count(&self, check: &Check<'_>, subject: Subject<'_>) {
        // A bucket's id is a secretly seeded hash. Another version of the rules may show the same key otherwise.
        let rule = || subject.rule.map_or(0, |rule| rule.as_str().as_ptr() as u64);
        let bucket = subject.bucket.map_or_else(rule, |(_, id)| id);
        let kind = (subject.reason as u64) << 1 | u64::from(subject.shadow);
        let hash = bucket ^ u64::from(check.version) << 16 ^ kind << 1 | 1 << 63;
        let first = hash as usize % SLOTS;
        let pair = [first, first ^ 1].map(|index| &check.thread.slots[index]);
        match pair.into_iter().find(|slot| slot.subject.load(Relaxed) == hash) {
            Some(slot) if check.label.is_empty() || !self.send(check, subject, hash, None) => {
                slot.last_at.store(check.at.0, Relaxed);
                slot.repeats.store(slot.repeats.load(Relaxed) + 1, Release);
            }
            Some(_) => {}
            None => {
                let older = first
                    ^ usize::from(pair[1].last_at.load(Relaxed) < pair[0].last_at.load(Relaxed));
                if !self.send(check, subject, hash, Some(older)) {
                    check.thread.unlisted.store(check.thread.unlisted.load(Relaxed) + 1, Relaxed);
                }
            }
        }
    }

    /// Sends a note, which may take over a slot, and says whether the budgets allowed that.
    #[inline(never)]
    fn send(
        &self,
        check: &Check<'_>,
        subject: Subject<'_>,
        hash: u64,
        takes: Option<usize>,
    ) -> bool {
        let queue = self.queue.get_or_init(Queue::new);
        let spent = &queue.spent_by_subject[hash as usize % SUBJECT_BUDGETS];
        let most = if takes.is_some() { SUBJECT_NOTES_MAX } else { LABELLED_MAX };
        if queue.spent.load(Relaxed) >= NOTES_MAX || spent.load(Relaxed) >= most {
            return false;
        }
        queue.spent.fetch_add(1, Relaxed);
        spent.fetch_add(1, Relaxed);
        let (Subject { rule, bucket, reason, shadow }, ThreadSlots { slots, thread, .. }) =
            (subject, check.thread);
        let note = Note {
            at: check.at,
            rules: Arc::clone(check.policy.rules()),
            rule,
            key: bucket.map(|(key, _)| Key::from_bytes(key).into_owned()),
            reason,
            shadow,
            label: check.label.into_owned(),
            slot: takes.map(|index| ((*thread, index), slots[index].read())),
        };
        let is_sent = queue.sender.try_send(note).is_ok();
        if let Some(index) = takes.filter(|_| is_sent) {
            slots[index].subject.store(hash, Relaxed);
            slots[index].last_at.store(check.at.0, Relaxed);
        }
        is_sent
    }

    /// Adds a tick's worth to the budgets.
    pub(super) fn refill(&self) {
        let Some(queue) = self.queue.get() else { return };
        let subjects = queue.spent_by_subject.iter().map(|spent| (spent, 1));
        for (spent, notes) in subjects.chain([(&queue.spent, NOTES_A_TICK)]) {
            _ = spent.fetch_update(Relaxed, Relaxed, |spent| {
                (spent > 0).then(|| (spent - notes).max(0))
            });
        }
    }

    /// The denials that neither a note nor a slot has counted.
    pub(super) fn unlisted(&self) -> u64 {
        self.threads.iter().map(|thread| thread.unlisted.load(Relaxed)).sum()
    }
}

impl Queue {
    fn new() -> Self {
        let (sender, receiver) = sync_channel(NOTES_MAX as usize);
        let spent_by_subject = (0..SUBJECT_BUDGETS).map(|_| AtomicI32::new(0)).collect();
        Self { sender, receiver: receiver.into(), spent: 0.into(), spent_by_subject }
    }
}

/// Turns notes and repeats into denials.
#[derive(Default)]
pub(super) struct Collector {
    /// For each thread and slot, the denial that it repeats and the repeats that have been collected.
    slots: HashMap<(usize, usize), (Denial, u64)>,
}

impl Collector {
    /// Gives `add` all that is new. It is left to fill in the node.
    pub(super) fn collect(&mut self, recorder: &Recorder, mut add: impl FnMut(Denial)) {
        let Some(queue) = recorder.queue.get() else { return };
        // Slots are read before notes. A slot's note is sent before its repeats are counted, so
        // repeats are never taken for those of its last subject.
        let mut readings = Vec::new();
        for thread in recorder.threads.iter() {
            let slots = thread.slots.iter().enumerate();
            let read = slots.map(|(index, slot)| ((thread.thread, index), slot.read()));
            readings.extend(read.filter(|(_, (repeats, _))| *repeats > 0));
        }
        for note in queue.receiver.lock().try_iter() {
            let denial = note.show();
            if let Some((slot, reading)) = note.slot {
                self.repeats(slot, reading).into_iter().for_each(&mut add);
                self.slots.insert(
                    slot,
                    (Denial { id: None, trace_id: None, ..denial.clone() }, reading.0),
                );
            }
            add(denial);
        }
        readings
            .into_iter()
            .filter_map(|(slot, reading)| self.repeats(slot, reading))
            .for_each(add);
    }

    fn repeats(&mut self, slot: (usize, usize), (repeats, at): Reading) -> Option<Denial> {
        let (denial, collected) =
            self.slots.get_mut(&slot).filter(|(_, collected)| repeats > *collected)?;
        let count = repeats - std::mem::replace(collected, repeats);
        Some(Denial { time: at.into(), first_time: at.into(), count, ..denial.clone() })
    }
}

impl Note {
    fn show(&self) -> Denial {
        let (rules, Label { id, trace_id }) = (&*self.rules, self.label.as_label());
        let bucket = self.rule.map(RuleName::as_str).zip(self.key.as_ref());
        let values =
            bucket.and_then(|(rule, key)| Some(rules.show_key_values(rules.index_of(rule)?, key)));
        Denial {
            time: self.at.into(),
            first_time: self.at.into(),
            count: 1,
            id: (!id.is_empty()).then(|| show_id(rules, id)),
            trace_id: (!trace_id.is_empty()).then(|| show_trace_id(rules, trace_id)),
            rule: self.rule.map(|rule| rule.to_string()),
            key: bucket.map(|(rule, key)| rules.show_key_of(rule, key)),
            attributes: values
                .into_iter()
                .flatten()
                .map(|(name, value)| (name.to_owned(), value))
                .collect(),
            reason: self.reason,
            shadow: self.shadow,
            node: String::new(),
        }
    }
}
