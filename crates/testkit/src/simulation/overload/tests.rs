use super::*;

const TOTAL: &str = "limit: 500/s, priorities: [{api: checkout}], \
                     fair: {per: [merchant], weights: [{when: {plan: gold}, weight: 3}]}";
/// Where to run, and how near its share each flow that is held must be there.
const SITES: [(Nodes, f64); 2] = [(Nodes::Alone, 0.05), (Nodes::Fleet(10), 0.10)];

/// What a stream is to get.
#[derive(Clone, Copy, Debug)]
enum Due {
    /// All that it asks for.
    All,
    /// So many parts of what the others leave.
    Parts(f64),
}

use Due::{All, Parts};

fn overload(nodes: Nodes, streams: &[(Stream, Due)], seconds: f64) -> Overload {
    let streams = streams.iter().map(|(stream, _)| stream.clone()).collect();
    let (total, merchant) = (TOTAL.to_owned(), "limit: unlimited");
    Overload { total, merchant, nodes, streams, seconds, outage: 0.0..0.0, seed: 1 }
}

fn checkout(per_second: f64) -> Stream {
    Stream { api: "checkout", ..stream(per_second) }
}

fn during(seconds: Range<f64>, stream: Stream) -> Stream {
    Stream { seconds, ..stream }
}

fn eight_and_one() -> Vec<(Stream, Due)> {
    [vec![(stream(600.0), Parts(1.0)); 8], vec![(stream(20.0), All)]].concat()
}

/// The worst of a run: the share that a stream lost of all, how far one was from its parts of what was
/// served, and the tokens a second that were.
fn figures(
    run: &Run,
    streams: &[(Stream, Due)],
    seconds: Range<f64>,
    limit: Option<f64>,
) -> [f64; 3] {
    let each = || streams.iter().map(|(_, due)| *due).enumerate();
    let used: f64 = each().map(|(stream, _)| run.served(stream, &seconds)).sum();
    let (mut left, mut parts, mut lost, mut off) = (limit.unwrap_or(used), 0.0, 0.0_f64, 0.0_f64);
    for (stream, due) in each() {
        match due {
            All => left -= run.asked(stream, &seconds),
            Parts(own) => parts += own,
        }
    }
    for (stream, due) in each() {
        let served = run.served(stream, &seconds);
        match due {
            All => lost = lost.max(1.0 - served / run.asked(stream, &seconds)),
            Parts(0.0) => off = off.max(served / used),
            Parts(own) => off = off.max((served / (left * own / parts) - 1.0).abs()),
        }
    }
    [lost, off, used]
}

/// Holds streams whose demand last changed at `changed` to their dues of 500/s, from 2 s later for 6 s.
#[track_caller]
fn assert_shared(
    sites: &[(Nodes, f64)],
    streams: &[(Stream, Due)],
    changed: f64,
    edit: impl Fn(&mut Overload),
) -> Vec<Run> {
    let run = |(nodes, tolerance)| {
        let mut overload = overload(nodes, streams, changed + 8.0);
        edit(&mut overload);
        let run = overload.run();
        let [lost, off, used] = figures(&run, streams, changed + 2.0..changed + 8.0, Some(500.0));
        let figures = format!("{nodes:?}: lost {lost:.3}, off by {off:.3}, used {used:.0}/s");
        println!("{figures}");
        assert!(lost <= 0.01 && off <= tolerance && used >= 485.0, "{figures}");
        run
    };
    sites.iter().copied().map(run).collect()
}

#[test]
fn checkout_is_served_before_browsing_and_the_status_says_so() {
    let streams = [(checkout(346.0), All), (stream(1504.0), Parts(1.0))];
    for run in assert_shared(&SITES, &streams, 0.0, |_| ()) {
        let [shedding] = &run.shedding[..] else { panic!("{:?}", run.shedding) };
        assert_eq!((shedding.priority, &shedding.condition, shedding.limit), (1, &None, 500.0));
        assert!((shedding.demand / 1850.0 - 1.0).abs() < 0.1, "{shedding}");
        assert!((60.0..250.0).contains(&shedding.level), "{shedding}");
        assert!(format!("{shedding:#}").ends_with("what fits no priority is shed"), "{shedding:#}");
    }
}

#[test]
fn a_small_merchant_keeps_all_and_the_loud_ones_share_the_rest_on_leases() {
    let fleet = &assert_shared(&SITES, &eight_and_one(), 0.0, |_| ())[1];
    let mut plain = overload(Nodes::Alone, &eight_and_one(), 8.0);
    plain.total = "limit: 500/s".to_owned();
    let plain = plain.run();
    assert!(figures(&plain, &eight_and_one(), 2.0..8.0, Some(500.0))[0] > 0.8);
    assert!(fleet.round_trips * 20 < fleet.sent.len() as u64, "{}", fleet.round_trips);
}

#[test]
fn shares_go_by_weight_and_in_tokens() {
    let streams = [
        (Stream { plan: "gold", ..stream(900.0) }, Parts(3.0)),
        (Stream { plan: "gold", ..stream(90.0) }, All),
        (Stream { cost: 5, ..stream(200.0) }, Parts(1.0)),
        (stream(160.0), Parts(1.0)),
        (stream(55.0), All),
    ];
    assert_shared(&SITES, &streams, 0.0, |_| ());
}

#[test]
fn shares_follow_demand_that_comes_and_goes() {
    let comes = [
        (during(3.0..99.0, checkout(250.0)), All),
        (stream(900.0), Parts(1.0)),
        (during(3.0..99.0, stream(600.0)), Parts(1.0)),
        (during(3.0..99.0, stream(30.0)), All),
    ];
    assert_shared(&SITES, &comes, 3.0, |_| ());
    let goes = [
        (during(0.0..3.0, checkout(1500.0)), Parts(0.0)),
        (stream(700.0), Parts(1.0)),
        (stream(400.0), Parts(1.0)),
        (stream(100.0), All),
    ];
    assert_shared(&SITES[..1], &goes, 3.0, |_| ());
}

#[test]
fn a_higher_priority_that_wants_it_all_leaves_nothing() {
    let streams =
        [(checkout(900.0), Parts(1.0)), (checkout(100.0), All), (stream(300.0), Parts(0.0))];
    assert_shared(&SITES[..1], &streams, 0.0, |_| ());
}

#[test]
fn without_overload_nothing_is_denied_or_reported() {
    for (nodes, _) in SITES {
        let run = overload(nodes, &[(stream(451.0), All)], 10.0).run();
        assert!(run.sent.iter().all(|sent| sent.is_admitted), "{nodes:?}");
        let streams = [(during(0.0..1.0, stream(3000.0)), All), (stream(300.0), All)];
        let run = overload(nodes, &streams, 9.0).run();
        assert!(run.sent.iter().all(|sent| sent.is_admitted || sent.at < 3.0), "{nodes:?}");
        assert_eq!(run.shedding, []);
        assert!(run.report_bytes <= "{}".len() * 10, "{nodes:?}: {}", run.report_bytes);
    }
}

#[test]
fn a_flood_of_new_keys_starves_nobody_and_takes_bounded_memory() {
    let streams = [
        (Stream { merchants: 4, ..stream(300.0) }, All),
        (Stream { merchants: 10, ..stream(50.0) }, All),
        (during(6.0..99.0, Stream { merchants: 100_000, ..stream(5000.0) }), Parts(1.0)),
    ];
    for run in assert_shared(&SITES, &streams, 6.0, |_| ()) {
        assert!(
            run.keys < 10_000 && run.report_bytes < 100_000,
            "{} {}",
            run.keys,
            run.report_bytes
        );
    }
}

#[test]
fn a_long_tail_of_rare_keys_is_no_flood() {
    let streams =
        [(Stream { merchants: 5000, ..stream(150.0) }, All), (stream(2000.0), Parts(1.0))];
    assert_shared(&SITES[..1], &streams, 0.0, |_| ());
}

#[test]
fn more_loud_keys_than_a_report_lists_still_leave_room() {
    let streams =
        [(checkout(100.0), All), (Stream { merchants: 200, ..stream(3000.0) }, Parts(1.0))];
    assert_shared(&SITES, &streams, 0.0, |_| ());
}

#[test]
fn what_another_rule_denies_is_no_demand() {
    let streams =
        [(stream(2000.0), Parts(100.0)), (Stream { plan: "gold", ..stream(900.0) }, Parts(400.0))];
    assert_shared(&SITES, &streams, 0.0, |overload| {
        overload.merchant =
            "limit: 100/s, burst: 20, overrides: [{when: {plan: gold}, limit: unlimited}]"
    });
}

#[test]
fn shadow_mode_reports_the_same_and_denies_nothing() {
    for run in assert_shared(&SITES[..1], &eight_and_one(), 0.0, |it| it.total += ", mode: shadow")
    {
        assert!(run.sent.iter().all(|sent| sent.is_admitted) && run.shedding[0].shadow);
    }
}

#[test]
fn in_an_outage_each_node_shares_out_its_own_part() {
    let mut outage = overload(Nodes::Fleet(3), &eight_and_one(), 18.0);
    outage.outage = 2.0..10.0;
    let run = outage.run();
    for seconds in [4.0..10.0, 13.0..18.0] {
        let [lost, off, used] = figures(&run, &eight_and_one(), seconds, Some(500.0));
        assert!(lost <= 0.01 && off <= 0.1 && used >= 485.0, "{lost} {off} {used}");
    }
    outage.total += ", on_failure: allow";
    assert!(
        outage.run().sent.iter().all(|sent| sent.is_admitted || !(3.0..10.0).contains(&sent.at))
    );
}

/// Neither has a burst to keep in hand, so they leave some of the limit unused instead.
#[test]
fn a_sliding_window_and_a_cold_rule_are_shared_too() {
    let loud = vec![(stream(400.0), Parts(1.0)); 3];
    let streams = [loud, vec![(checkout(60.0), All), (stream(15.0), All)]].concat();
    // From 2 s to 8 s of full demand, the pace of a rule that warms up in 10 s is 333/s on average.
    for (fields, least) in [("algorithm: sliding-window", 460.0), ("warm_up: {period: 10s}", 265.0)]
    {
        for nodes in [Nodes::Alone, Nodes::Fleet(3)] {
            let mut overload = overload(nodes, &streams, 8.0);
            overload.total += &format!(", {fields}");
            let [lost, off, used] = figures(&overload.run(), &streams, 2.0..8.0, None);
            assert!(
                lost <= 0.01 && off <= 0.05 && used >= least,
                "{fields}, {nodes:?}: {lost} {off} {used}"
            );
        }
    }
}

#[test]
fn the_promises_hold_whatever_goes_wrong() {
    let troubled = (26..32).map(Scenario::troubled).filter(|it| !it.total.contains("fixed-window"));
    for mut scenario in troubled {
        scenario.total += ", fair: {per: [merchant]}";
        let outcome = scenario.run();
        assert_eq!(outcome.broken_promise(), None, "{scenario:?}: {outcome:?}");
    }
}
