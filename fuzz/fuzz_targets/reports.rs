//! Nodes' reports. This node's own comes back from two others, each ten bytes replacing one of its numbers.
#![no_main]

use std::time::Duration;

use serde_json::Value;
use sluicegate::metrics::Role;
use sluicegate_core::membership::NodeId;
use sluicegate_fuzz::new_limiter;

fn numbers(value: &mut Value) -> Vec<&mut Value> {
    match value {
        Value::Array(list) => list.iter_mut().flat_map(numbers).collect(),
        Value::Object(fields) => fields.values_mut().flat_map(numbers).collect(),
        Value::Number(_) => vec![value],
        _ => Vec::new(),
    }
}

libfuzzer_sys::fuzz_target!(|edits: &[u8]| {
    let (clock, node) = new_limiter();
    let (board, metrics) = (node.board(), node.metrics());
    metrics.set_role(Role::TokenServer);
    let pass_a_second = || {
        metrics.follow_fleet();
        node.denials().gather_from_fleet();
        for user in ["a", "a", "a", "b", "a", "c"] {
            _ = node.check(&[("api", "busy"), ("user", user)]);
        }
        clock.advance(Duration::from_secs(1));
        sluicegate::fuzz::tick(&node);
    };
    // A node reports only if there is another to read it.
    board.receive(NodeId(1), Default::default(), node.now());
    pass_a_second();
    // The first reports are sound, so that the edited ones are also compared with earlier ones.
    for edits in [&[][..], edits] {
        let mut report = board.outgoing().remove(&board.node()).expect("a node reports");
        assert!(["adaptive.1", "fair.1", "metrics"].iter().all(|&it| report.contains_key(it)));
        let mut numbers: Vec<_> = report.values_mut().flat_map(numbers).collect();
        for &[low, high, ref number @ ..] in edits.as_chunks::<10>().0 {
            let at = usize::from(u16::from_le_bytes([low, high])) % numbers.len();
            *numbers[at] = u64::from_le_bytes(*number).into();
        }
        for other in [1, 2] {
            board.receive(NodeId(other), report.clone(), node.now());
        }
        pass_a_second();
        assert!(!edits.is_empty() || metrics.snapshot().nodes.len() == 3, "the reports are read");
    }
    metrics.prometheus();
    metrics.top_keys("bucket");
    node.denials().search(&Default::default());
});
