//! Giving a server's own rules to the fleet, and noticing the servers that differ.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;
use sluicegate_core::rules::Rules;
use sluicegate_core::{Micros, Timestamp};

use super::Node;
use super::sets::{LocalSet, Origin};
use crate::control::{Control, FleetSet};
use crate::election::{Offer, Server, successor};
use crate::host::Owner;
use crate::report::{Dissenter, LiveError, Mismatch};

/// The topic of each [`Server`].
const SERVERS_TOPIC: &str = "rule-sets";
/// How long other rules must lead before they replace the fleet's, so that a server which restarts
/// or misses some heartbeats does not lose its place. A fresh edit of the fleet's rules does not wait.
const LEAD_MIN: Duration = Duration::from_secs(5);
/// A server whose rules a push has replaced is a newcomer if it is away for longer.
const RETURN_WAIT: Micros = Micros::from_secs(86_400);
/// A new client has the document before the reports, so for this long it goes by the document.
const REPORTS_WAIT: Duration = Duration::from_secs(1);

/// A server's own rules for one set.
pub(super) struct OwnRules {
    set: String,
    origin: Origin,
    rules: Arc<Rules>,
    /// The fleet's version that they are to replace.
    seen: u64,
}

impl OwnRules {
    fn add_to<'c>(
        &self,
        control: &'c mut Control,
        by: &str,
        note: &str,
        now: Timestamp,
    ) -> &'c mut FleetSet {
        let set = control.add_version(&self.set, self.rules.text(), now, by, note);
        (set.publisher, set.displaced) = (self.origin.edit_at().map(str::to_owned), None);
        set
    }
}

impl Node {
    pub(super) fn hear_servers(&mut self) {
        let membership = self.host.membership();
        if self.is_server {
            let offer = |(name, set): (&str, &LocalSet)| {
                let digest = set.good.as_ref().map(|good| good.digest.clone());
                let source = set.origin.edit_at()?.to_owned();
                Some((name.to_owned(), Offer { source, digest, held: set.held.clone() }))
            };
            let offers = self.sets.iter().filter_map(offer).collect();
            membership.publish(SERVERS_TOPIC, &Server { name: self.host.name(), offers });
        }
        self.servers = membership.read(SERVERS_TOPIC).into_values().collect();
    }

    fn own_rules(&self, name: &str) -> Option<OwnRules> {
        let set =
            self.sets.get(name).filter(|set| self.is_server && set.origin != Origin::Store)?;
        let rules = Arc::clone(&set.good.as_ref()?.rules);
        Some(OwnRules {
            set: name.to_owned(),
            origin: set.origin.clone(),
            rules,
            seen: self.version(name),
        })
    }

    /// The sets in which this server's rules should now replace the fleet's.
    pub(super) fn sets_to_publish(&mut self) -> Vec<OwnRules> {
        let mut own: Vec<_> =
            self.sets.iter().filter_map(|(name, _)| self.own_rules(name)).collect();
        own.retain(|own| self.is_due(&own.set));
        own
    }

    fn is_due(&mut self, name: &str) -> bool {
        let (fleet, set) = (self.control.sets.get(name), self.sets.entry(name));
        let digest = set.good.as_ref().map(|good| good.digest.as_str());
        let (published, now) =
            (fleet.filter(|it| it.publisher.is_some()), self.logs.store.clock.now());
        if self.owner == Owner::ThisNode {
            let own = (digest, set.origin.edit_at());
            return published
                .is_none_or(|it| (Some(it.digest.as_str()), it.publisher.as_deref()) != own);
        }
        // A push that got in while the source of truth was away gives way to it.
        let displaced = fleet.and_then(|fleet| fleet.displaced.as_ref());
        let is_back = displaced.is_some_and(|(digest, at)| {
            set.held.as_ref() == Some(digest) && now.since(*at) < RETURN_WAIT
        });
        if self.control.sets.is_empty() || is_back {
            return true;
        } else if successor(&self.servers, name, fleet, now) != digest {
            set.outvoted_at = Some(Instant::now());
            return false;
        }
        let age = set.good.as_ref().map(|good| self.host.now().since(good.loaded_at));
        let is_edit = published.is_some_and(|fleet| set.held.as_ref() == Some(&fleet.digest))
            && age < Some(LEAD_MIN.into());
        let has_led = set.outvoted_at.is_none_or(|at| at.elapsed() >= LEAD_MIN);
        let unseated = fleet.and_then(|fleet| fleet.unseated.as_ref());
        let was_unseated = unseated.is_some_and(|(digest, _)| set.held.as_ref() == Some(digest));
        self.contact.has_heard_all() && (is_edit || has_led || was_unseated)
    }

    pub(super) fn publish(&mut self, due: &[OwnRules]) -> Result<(), LiveError> {
        let now = self.logs.store.clock.now();
        let held: Vec<_> = due.iter().map(|own| self.sets.entry(&own.set).held.clone()).collect();
        let offers = self.servers.iter().flat_map(|server| server.offers.values());
        let present: Vec<_> =
            offers.flat_map(|it| [it.digest.clone(), it.held.clone()]).flatten().collect();
        self.commit(|control| {
            for (own, held) in due.iter().zip(&held) {
                let before = control.sets.get(&own.set);
                let latest = before.map_or(0, |set| set.history.version());
                if latest != own.seen {
                    return Err(LiveError::Conflict { seen: own.seen, latest });
                }
                let is_edit = before.is_some_and(|set| held.as_ref() == Some(&set.digest));
                let absent =
                    before.filter(|set| set.publisher.is_some() && !present.contains(&set.digest));
                let unseated = absent.map(|set| (set.digest.clone(), now));
                let set = own.add_to(control, own.origin.name(), "loaded", now);
                (set.is_pinned, set.unseated) = (set.is_pinned && is_edit, unseated);
            }
            control.check_sets()
        })?;
        for own in due.iter().filter(|_| self.owner == Owner::Nodes) {
            let set = &self.control.sets[&own.set];
            let details =
                json!({ "set": own.set, "version": set.history.version(), "digest": set.digest });
            self.logs.trail.record(own.origin.name(), "publish", &details);
        }
        Ok(())
    }

    /// Makes this server's rules the fleet's, whatever was pushed and whatever the others have. Gives
    /// the text that they replace.
    pub(crate) fn hand_over(&mut self, name: &str, by: &str) -> Result<String, LiveError> {
        self.receive();
        let own = self.own_rules(name).ok_or_else(|| {
            LiveError::BadRequest(format!(
                "this node has no rules of its own to give for the set {name:?}; ask the server that has"
            ))
        })?;
        let (now, note) =
            (self.logs.store.clock.now(), format!("handed over to {}", own.origin.name()));
        self.commit(|control| {
            let before = control
                .sets
                .get(name)
                .and_then(|set| set.history.text())
                .unwrap_or_default()
                .to_owned();
            let set = own.add_to(control, by, &note, now);
            set.is_pinned = true;
            set.choose(now);
            control.check_sets().map(|()| before)
        })
    }

    /// Where a set is to be edited, unless it is by a push.
    pub(crate) fn edit_at(&self, name: &str) -> Option<String> {
        if let Some(own) = self.sets.origin(name).edit_at() {
            return Some(own.to_owned());
        }
        let fleet = self.control.sets.get(name).filter(|_| self.owner != Owner::ThisNode)?;
        let publisher = fleet.publisher.as_ref()?;
        let offers = self.servers.iter().filter_map(|server| server.offers.get(name));
        let offer = offers.max_by_key(|offer| offer.digest.as_ref() == Some(&fleet.digest));
        let is_new = self.owner == Owner::TokenServer && self.started.0.elapsed() < REPORTS_WAIT;
        let source = offer.map(|offer| &offer.source).or(is_new.then_some(publisher))?;
        Some(format!("{source} on another node"))
    }

    pub(super) fn mismatches(&self) -> Vec<Mismatch> {
        let fleet_digest = |set: &str| self.control.sets.get(set).map(|set| &set.digest);
        let mut dissenters = BTreeMap::<&str, Vec<Dissenter>>::new();
        for server in &self.servers {
            for (set, Offer { source, digest, .. }) in &server.offers {
                if let Some(digest) = digest.as_ref().filter(|it| Some(*it) != fleet_digest(set)) {
                    let (name, source, digest) =
                        (server.name.clone(), source.clone(), digest.clone());
                    dissenters.entry(set).or_default().push(Dissenter { name, source, digest });
                }
            }
        }
        let mismatch = |(set, mut nodes): (&str, Vec<_>)| {
            nodes.sort();
            Mismatch { set: set.to_owned(), fleet_digest: fleet_digest(set).cloned(), nodes }
        };
        dissenters.into_iter().map(mismatch).collect()
    }
}
