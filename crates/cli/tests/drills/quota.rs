//! A slow limit through an outage.

use sluicegate_testkit::redis::{Form, Redis};

use crate::drill::{Drill, LIMIT};

const NODES: usize = 3;

/// Each stage offers half of the limit, and Redis is frozen for the second.
#[test]
#[ignore = "needs redis-server"]
fn an_outage_admits_only_its_share_and_that_is_charged_afterwards() {
    let (drill, redis) = (Drill::begin(), Redis::start(Form::Standalone));
    let (rate, stage_seconds) = (LIMIT / 2, drill.stage_seconds());
    let limit = 2 * drill.scaled(rate) as u64 * stage_seconds as u64;
    let rules = format!("rules: [{{name: quota, limit: {limit}/1000day}}]");
    let nodes = Drill::nodes_under(&rules, &vec![redis.url(); NODES]);
    let outcome = drill.run(&drill.load(&nodes, rate, 4), |stage| match stage {
        1 => redis.servers()[0].freeze(),
        2 => redis.servers()[0].thaw(),
        _ => {}
    });
    outcome.assert_answered_in_time();
    outcome.assert_shared(3);

    // The default share is a tenth. A hundredth more may pass as the stage begins and ends.
    let during = outcome.report.seconds[stage_seconds..2 * stage_seconds].iter();
    let admitted: u64 = during.map(|second| second.admitted).sum();
    assert!((limit / 12..=limit / 10 + limit / 100).contains(&admitted), "{admitted} of {limit}");

    // A call that Redis answers too late for its check may be charged, and is charged again with the share.
    let total = outcome.report.total.admitted;
    assert!((limit - limit / 50..=limit).contains(&total), "{total} of {limit}");
}
