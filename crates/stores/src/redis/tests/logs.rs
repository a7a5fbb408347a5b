//! Random calls to the logs in Redis and in memory, comparing every reply.

use std::ops::Range;

use sluicegate_core::Timestamp;
use sluicegate_core::changelog::*;
use sluicegate_testkit::redis::{Form, Redis};

use crate::testing::{Node, RUNTIME};

/// Each seed has a log of its own.
pub(super) fn agree_with_memory(node: &Node, seeds: Range<u64>) {
    let (memory, mut written) = (MemoryLogs::default(), [0; 2]);
    let mut both = |call: LogCall| {
        let reply = RUNTIME.block_on(node.backend.call_logs(call.clone())).unwrap();
        let now = if let LogReply::Heads { now, .. } = reply { now } else { Timestamp::EPOCH };
        // Drafts are not to run out, so their time is always the same.
        let expected = match memory.answer(call, Timestamp::EPOCH).unwrap() {
            LogReply::Heads { heads, .. } => LogReply::Heads { now, heads },
            other => other,
        };
        assert!(reply == expected, "{reply:.100?} is not {expected:.100?}");
        if let LogReply::Written(is_taken) = reply {
            written[usize::from(is_taken)] += 1;
        }
        reply
    };
    for seed in seeds {
        let (mut random, name) = (fastrand::Rng::with_seed(seed), format!("{{log}}:{seed}"));
        for _ in 0..60 {
            let LogReply::Heads { heads, .. } = both(LogCall::Heads) else { panic!("no heads") };
            let (name, current) = (name.clone(), heads.get(&name).copied());
            let generation = random.choice([1, 12, u64::MAX]).unwrap();
            let size = random.choice([0, 1, 1, 9, READ_BYTES_MAX / 2]).unwrap();
            let (at, entry) = (random.u64(..3), vec![random.u8(..); size]);
            let changed_at = Timestamp(random.u64(..1 << 53));
            let head = LogHead { generation, length: at, changed_at, ..LogHead::default() };
            both(match (random.u8(..8), current) {
                (0 | 1, _) => LogCall::Read { name, generation, from: at },
                (2 | 3, _) => LogCall::Draft { name, generation, at, entry },
                (4 | 5, Some(seen)) => {
                    let head = Some(LogHead { length: seen.length + 1, changed_at, ..seen });
                    LogCall::Commit { name, seen: current, head, entry: Some(entry) }
                }
                _ => LogCall::Commit {
                    name,
                    seen: random.choice([current, current, None, Some(head)]).unwrap(),
                    head: (random.u8(..6) > 0).then_some(head),
                    entry: random.bool().then_some(entry),
                },
            });
        }
    }
    assert!(written.iter().all(|&count| count > 10), "refused and taken: {written:?}");
}

#[test]
#[ignore = "needs redis-server"]
fn logs_in_redis_answer_as_those_in_memory_and_all_expire() {
    let redis = Redis::start(Form::Standalone);
    agree_with_memory(&Node::open(&*redis.url()), 0..20);
    let keys = redis.servers()[0].info("db0");
    let counts: Vec<_> = keys.split(['=', ',']).collect();
    assert!(matches!(counts[..], ["keys", all, "expires", expiring, ..] if all == expiring));
}
