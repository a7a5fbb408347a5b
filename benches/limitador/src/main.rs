//! The library on the memory store, beside Limitador's. Both match a request to a fixed window, which is
//! the algorithm that Limitador has.

#[expect(dead_code)]
#[path = "../../src/lib.rs"]
mod bench;

use std::collections::HashMap;
use std::hint::black_box;

use limitador::RateLimiter;
use limitador::limit::{Context, Limit, Namespace};
use sluicegate::{Limiter, Rules};

use crate::bench::{SHORT_TURN, in_short_turns, nanos_per_call, row, table};

/// No run uses it up.
const LIMIT: u64 = 200_000_000;

fn context(key: &str) -> Context<'static> {
    HashMap::from([("merchant".to_owned(), key.to_owned())]).into()
}

/// Nanoseconds for each check of the requests in turn. Each turn goes on where the last one ended.
fn timer<T>(requests: &[T], admits: impl Fn(&T) -> bool) -> impl FnMut() -> f64 {
    requests.iter().for_each(|request| assert!(admits(request)));
    let mut requests = requests.iter().cycle();
    move || nanos_per_call(SHORT_TURN, |_| assert!(admits(black_box(requests.next().unwrap()))))
}

fn main() {
    table(
        "One keyed fixed window, with matching, ns a check",
        &[
            "Keys",
            "sluicegate",
            "Limitador",
            "Limitador, contexts built before",
            "Against the faster",
        ],
    );
    for count in [1, 20_000] {
        let mut keys: Vec<_> = (0..count).map(|number| format!("m-{number:012}")).collect();
        fastrand::Rng::with_seed(1).shuffle(&mut keys);
        let contexts: Vec<_> = keys.iter().map(|key| context(key)).collect();

        let rule = format!("name: a, per: [merchant], algorithm: fixed-window, limit: {LIMIT}/h");
        let ours = Limiter::new(Rules::parse(&format!("rules: [{{{rule}}}]")).unwrap());
        let (theirs, namespace) = (RateLimiter::new(1_000_000), Namespace::from("orders"));
        theirs.add_limit(Limit::new("orders", LIMIT, 3600, [], ["merchant".try_into().unwrap()]));
        let admits = |context: &Context<'_>| {
            let result = theirs.check_rate_limited_and_update(&namespace, context, 1).unwrap();
            !result.limited
        };

        let [ours, whole, prepared] = in_short_turns([
            &mut timer(&keys, |key| ours.check(&[("merchant", key)]).is_allowed()),
            &mut timer(&keys, |key| admits(&context(key))),
            &mut timer(&contexts, admits),
        ]);
        let counters = theirs.get_counters(&namespace).unwrap();
        assert_eq!(counters.len(), count, "Limitador counts each key");
        let ratio = format!("{:.0}x", whole.min(prepared) / ours);
        let [ours, whole, prepared] = [ours, whole, prepared].map(|nanos| format!("{nanos:.0}"));
        row(&[&count, &ours, &whole, &prepared, &ratio]);
    }
}
