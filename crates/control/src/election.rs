//! Whose rules the fleet follows when its servers differ.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sluicegate_core::{Micros, Timestamp};

use crate::control::FleetSet;

/// A server that is back within this time wins a tie, as it would have if it had never been away.
const ABSENCE_MAX: Micros = Micros::from_secs(600);

/// What a server tells the others of its rules.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Server {
    pub(crate) name: String,
    /// For each set that it has a source for.
    pub(crate) offers: BTreeMap<String, Offer>,
}

/// One server's own rules for one set.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Offer {
    /// Where they are edited.
    pub(crate) source: String,
    /// `None` until the source has given rules.
    pub(crate) digest: Option<String>,
    /// The digest of the last rules that this server had while they were the fleet's.
    pub(crate) held: Option<String>,
}

/// The digest of the rules that should replace the fleet's version of a set, if any should.
///
/// The rules that most servers have win. A tie keeps those in force, or else goes to an edit of them.
/// Pushed rules are not up for election, and for a new set the servers without it vote against.
pub(crate) fn successor<'s>(
    servers: &'s [Server],
    name: &str,
    fleet: Option<&FleetSet>,
    now: Timestamp,
) -> Option<&'s str> {
    if fleet.is_some_and(|set| set.publisher.is_none()) {
        return None;
    }
    let in_force = fleet.map(|set| set.digest.as_str());
    let is_incumbent = |offer: &Offer| {
        in_force.is_some() && [offer.digest.as_deref(), offer.held.as_deref()].contains(&in_force)
    };
    let offers = || servers.iter().filter_map(|server| server.offers.get(name));
    let is_pinned = fleet.is_some_and(|set| set.is_pinned) && offers().any(is_incumbent);

    let unseated = fleet.and_then(|set| set.unseated.as_ref());
    let unseated =
        unseated.filter(|(_, at)| now.since(*at) < ABSENCE_MAX).map(|(digest, _)| digest);
    let is_back = |offer: &Offer| offer.digest == offer.held && offer.held.as_ref() == unseated;

    // For each digest: the votes, whether its server is back, whether it is in force, and whether an
    // incumbent has it.
    let mut tally = BTreeMap::<Option<&str>, (usize, bool, bool, bool)>::new();
    if fleet.is_none() {
        tally.insert(None, (servers.len() - offers().count(), false, true, false));
    }
    for offer in offers().filter(|it| it.digest.is_some() && (!is_pinned || is_incumbent(it))) {
        let digest = offer.digest.as_deref();
        let rank = tally.entry(digest).or_default();
        *rank = (
            rank.0 + 1,
            rank.1 || is_back(offer),
            digest == in_force,
            rank.3 || is_incumbent(offer),
        );
    }
    let (&winner, best) = tally.iter().max_by_key(|(_, rank)| **rank)?;
    let is_tie = tally.values().filter(|rank| *rank == best).count() > 1;
    winner.filter(|_| !is_tie && winner != in_force)
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Timestamp = Timestamp(1 << 40);

    /// A server is its digest, after `held>` if it has edited the fleet's; `-` has no source.
    fn elect(fleet: Option<&FleetSet>, servers: &str) -> Option<String> {
        let server = |text: &str| {
            let (held, digest) = text.split_once('>').map_or((None, text), |(a, b)| (Some(a), b));
            let (held, digest) = (held.map(str::to_owned), Some(digest.to_owned()));
            let offer = ("s".to_owned(), Offer { source: String::new(), digest, held });
            Server {
                name: String::new(),
                offers: (text != "-").then_some(offer).into_iter().collect(),
            }
        };
        let servers: Vec<_> = servers.split_whitespace().map(server).collect();
        successor(&servers, "s", fleet, NOW).map(str::to_owned)
    }

    fn published() -> FleetSet {
        FleetSet { digest: "a".into(), publisher: Some("file".into()), ..FleetSet::default() }
    }

    #[test]
    fn most_servers_win_and_a_tie_keeps_the_rules_in_force() {
        for (servers, expected) in [
            ("", None),
            ("a b", None),
            ("a a>b", None),
            ("a a b b", None),
            ("b c", None),
            ("a>b a>c", None),
            ("b", Some("b")),
            ("a b b", Some("b")),
            ("a>b c", Some("b")),
            ("a>b - -", Some("b")),
        ] {
            assert_eq!(elect(Some(&published()), servers).as_deref(), expected, "{servers}");
        }
    }

    #[test]
    fn a_server_that_was_away_for_a_while_takes_its_place_back_on_a_tie() {
        let since = |ago| FleetSet { unseated: Some(("b".into(), NOW - ago)), ..published() };
        let lately = since(Micros::SECOND);
        assert_eq!(elect(Some(&lately), "a b>b").as_deref(), Some("b"));
        assert_eq!(elect(Some(&lately), "a b"), None, "a newcomer with the same rules");
        assert_eq!(elect(Some(&lately), "a a b>b"), None);
        assert_eq!(elect(Some(&since(ABSENCE_MAX)), "a b>b"), None);
    }

    #[test]
    fn no_majority_replaces_pushed_rules() {
        assert_eq!(elect(Some(&FleetSet { publisher: None, ..published() }), "b b b"), None);
    }

    #[test]
    fn an_operators_choice_holds_while_its_server_runs() {
        let pinned = FleetSet { is_pinned: true, ..published() };
        assert_eq!(elect(Some(&pinned), "a b b"), None);
        assert_eq!(elect(Some(&pinned), "a>c b b").as_deref(), Some("c"));
        assert_eq!(elect(Some(&pinned), "b b").as_deref(), Some("b"));
    }

    #[test]
    fn a_new_set_needs_more_servers_than_lack_it() {
        assert_eq!(elect(None, "a -"), None);
        assert_eq!(elect(None, "a a -").as_deref(), Some("a"));
    }
}
