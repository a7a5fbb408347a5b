//! Replicas of one table on a store that loses answers and data, against a plain map.

use sluicegate_core::changelog::{LogCall, LogReply, MemoryLogs};
use sluicegate_core::membership::Membership;
use sluicegate_core::rules::{Rules, Selected};
use sluicegate_core::{Digest, Emergency};

use super::*;
use crate::host::{Host, Inspection, StoreState};

/// A Redis, which can go back to any earlier state.
#[derive(Default)]
struct Store {
    logs: MemoryLogs,
    writes: Vec<LogCall>,
    now: Timestamp,
    /// Whether the next commit is carried out, and not answered.
    loses_answer: bool,
    bytes_read: usize,
}

impl Store {
    fn keep_writes(&mut self, count: usize) {
        self.writes.truncate(count);
        self.logs = MemoryLogs::default();
        self.writes.iter().for_each(|call| _ = self.logs.answer(call.clone(), self.now));
    }
}

struct Connection(Arc<Mutex<Store>>, Membership);

impl Host for Connection {
    fn call_logs(&self, call: LogCall) -> Result<LogReply, String> {
        let mut store = self.0.lock();
        store.now = store.now + Micros(1);
        store.writes.extend(call.writes_to().map(|_| call.clone()));
        let is_lost =
            matches!(call, LogCall::Commit { .. }) && std::mem::take(&mut store.loses_answer);
        let reply = store.logs.answer(call, store.now)?;
        if let LogReply::Entries(entries) = &reply {
            store.bytes_read += entries.concat().len();
        }
        if is_lost { Err("no answer".to_owned()) } else { Ok(reply) }
    }

    fn store(&self) -> Option<StoreState> {
        let address = String::new();
        Some(StoreState {
            address,
            is_token_server: false,
            contacted: true,
            answered: true,
            degraded: false,
        })
    }

    fn now(&self) -> Timestamp {
        self.0.lock().now
    }

    fn membership(&self) -> &Membership {
        &self.1
    }

    fn name(&self) -> String {
        String::new()
    }

    fn rules(&self) -> Arc<Rules> {
        unreachable!("logs need only the store")
    }

    fn set_rules(&self, _: Arc<Rules>) {}

    fn set_awaiting_rules(&self, _: Option<sluicegate_core::rules::OnFailure>) {}

    fn emergency(&self) -> (Emergency, Option<Timestamp>) {
        unreachable!("logs need only the store")
    }

    fn set_emergency(&self, _: Emergency, _: Option<Timestamp>) {}

    fn swap_document(&self, _: u64, _: String) -> Result<bool, String> {
        unreachable!("logs need only the store")
    }

    fn inspect(&self, _: &Rules, _: &Selected<'_, '_>) -> Inspection {
        unreachable!("logs need only the store")
    }

    fn reset(&self, _: &Rules, _: &Selected<'_, '_>) -> bool {
        unreachable!("logs need only the store")
    }

    fn forget(&self, _: &Rules, _: &Selected<'_, '_>) {}
}

fn node(store: &Arc<Mutex<Store>>) -> Logs {
    let host = Arc::new(Connection(Arc::clone(store), Membership::new(NodeId(0))));
    Logs::open(LogStore::new(host, None), Tables::default(), false).unwrap()
}

fn rows(node: &Logs) -> BTreeMap<Digest, String> {
    let rows = node.tables.table("t").rows().into_iter();
    rows.map(|(key, value)| (key, value.to_string())).collect()
}

/// Polls until every node, and one that has just come, has these rows.
#[track_caller]
fn settle(
    store: &Arc<Mutex<Store>>,
    nodes: &[Logs],
    expected: &BTreeMap<Digest, String>,
    seed: u64,
) {
    let (newcomer, deadline) = (node(store), Instant::now() + Duration::from_secs(10));
    let all = || nodes.iter().chain([&newcomer]);
    loop {
        all().for_each(|node| node.poll().unwrap());
        if all().all(|node| rows(node) == *expected) {
            return;
        }
        assert!(Instant::now() < deadline, "seed {seed}");
    }
}

#[test]
fn no_change_is_lost_while_any_node_has_it() {
    for seed in 0..40 {
        let (mut random, store) = (fastrand::Rng::with_seed(seed), Arc::default());
        let (nodes, mut model) = ([(); 3].map(|()| node(&store)), BTreeMap::new());
        for step in 0..60 {
            let (node, key) = (&nodes[random.usize(..3)], Digest(random.u128(..8)));
            let (kind, value) = (random.u8(..10), step.to_string());
            if kind == 0 {
                settle(&store, &nodes, &model, seed);
                let kept = random.usize(..=store.lock().writes.len());
                store.lock().keep_writes(kept);
                continue;
            }
            let is_answer_lost = random.u8(..8) == 0;
            store.lock().loses_answer = is_answer_lost;
            let set = RowChange::Set(key, value.clone());
            let result = match kind {
                1 => {
                    model = [(key, value)].into();
                    node.replace_rows("t", [set].into_iter())
                }
                2 | 3 => {
                    model.remove(&key);
                    node.change_row("t", |_| Ok(vec![RowChange::Remove(key)]))
                }
                _ => {
                    model.insert(key, value);
                    node.change_row("t", |_| Ok(vec![set.clone()]))
                }
            };
            assert_eq!(result.is_err(), is_answer_lost, "seed {seed}");
            if random.bool() {
                nodes[random.usize(..3)].poll().unwrap();
            }
        }
        settle(&store, &nodes, &model, seed);
    }
}

#[test]
fn a_node_reads_only_the_row_that_has_changed() {
    let store = Arc::default();
    let (writer, reader) = (node(&store), node(&store));
    let gold = |key| RowChange::Set(Digest(key), "gold".to_owned());
    writer.replace_rows("t", (0..50_000).map(gold)).unwrap();
    reader.poll().unwrap();
    assert!(std::mem::take(&mut store.lock().bytes_read) > 1_000_000);
    writer.change_row("t", |_| Ok(vec![gold(50_000)])).unwrap();
    reader.poll().unwrap();
    assert_eq!((rows(&reader).len(), store.lock().bytes_read), (50_001, 23));
}
