//! The last day of traffic, in memory: about 35 KB for each rule that has had any.

use std::collections::{HashMap, VecDeque};

use serde::{Deserialize, Serialize};
use sluicegate::Micros;
use sluicegate::metrics::{RuleSnapshot, Snapshot};

/// How far back to look.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
pub(crate) enum Range {
    #[default]
    #[serde(rename = "5min")]
    Minutes,
    #[serde(rename = "1h")]
    Hour,
    #[serde(rename = "24h")]
    Day,
}

impl Range {
    const ALL: [Self; 3] = [Self::Minutes, Self::Hour, Self::Day];

    /// Its length in seconds.
    pub(crate) fn seconds(self) -> u64 {
        [300, 3600, 86_400][self as usize]
    }

    /// The seconds that one point stands for.
    pub(crate) fn step(self) -> u64 {
        [1, 15, 300][self as usize]
    }
}

/// The means over one step: so many a second, but for `use`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub(crate) struct Point {
    /// The step's start, in seconds since the Unix epoch.
    pub(crate) at: u64,
    #[serde(skip)]
    samples: u16,
    requests: f32,
    denied: f32,
    /// Tokens; for all rules together, requests.
    pub(crate) demanded: f32,
    pub(crate) issued: f32,
    /// The one rate that the rule held all nodes to at the end of the step, if it has one.
    pub(crate) limit: Option<f32>,
    /// The share of its limit that the fullest bucket used, at the most.
    #[serde(rename = "use")]
    pub(crate) used: f32,
}

impl Point {
    fn of_rule(rule: &RuleSnapshot) -> Self {
        Self {
            requests: rule.per_second.requests() as f32,
            denied: rule.per_second.denied as f32,
            demanded: rule.per_second.tokens_demanded as f32,
            issued: rule.per_second.tokens_issued as f32,
            limit: rule.fleet_limit.map(|limit| limit as f32),
            used: rule.fullest.as_ref().map_or(0.0, |fullest| fullest.share()),
            ..Self::default()
        }
    }

    fn of_all(snapshot: &Snapshot) -> Self {
        let issued = snapshot.nodes.iter().map(|node| node.allowed_per_second as f32).sum();
        let denied = snapshot.nodes.iter().map(|node| node.denied_per_second as f32).sum();
        let requests = issued + denied;
        Self { requests, denied, demanded: requests, issued, ..Self::default() }
    }

    fn blend(&mut self, next: &Self) {
        self.samples = self.samples.saturating_add(1);
        let toward = |mean: f32, value: f32| mean + (value - mean) / f32::from(self.samples);
        *self = Self {
            requests: toward(self.requests, next.requests),
            denied: toward(self.denied, next.denied),
            demanded: toward(self.demanded, next.demanded),
            issued: toward(self.issued, next.issued),
            limit: next.limit,
            used: self.used.max(next.used),
            ..*self
        };
    }
}

/// One line of points for each range, the oldest first.
#[derive(Default)]
struct Track([VecDeque<Point>; Range::ALL.len()]);

impl Track {
    fn push(&mut self, point: Point, second: u64) {
        for (range, points) in Range::ALL.into_iter().zip(&mut self.0) {
            let at = second - second % range.step();
            match points.back_mut() {
                Some(last) if last.at >= at => last.blend(&point),
                _ => points.push_back(Point { at, samples: 1, ..point }),
            }
            while points.pop_front_if(|first| first.at + range.seconds() < second).is_some() {}
        }
    }
}

#[derive(Default)]
pub(super) struct History {
    all: Track,
    rules: HashMap<String, Track>,
    /// Every rule's limit now, which stands for that of a rule with no traffic yet.
    limits: HashMap<String, Option<f32>>,
    /// Whether the latest points are of this node alone.
    is_partial: bool,
}

impl History {
    /// Called once a second.
    pub(super) fn push(&mut self, snapshot: &Snapshot) {
        // One line must not be this node's traffic up to some point, and the fleet's from then on.
        if std::mem::replace(&mut self.is_partial, !snapshot.covers_fleet) && snapshot.covers_fleet
        {
            *self = Self::default();
        }
        let second = snapshot.second.0 / Micros::SECOND.0;
        self.all.push(Point::of_all(snapshot), second);
        let limit = |rule: &RuleSnapshot| (rule.name.clone(), Point::of_rule(rule).limit);
        self.limits = snapshot.rules.iter().map(limit).collect();
        self.rules.retain(|name, _| self.limits.contains_key(name));
        for rule in &snapshot.rules {
            let point = Point::of_rule(rule);
            match self.rules.get_mut(&rule.name) {
                Some(track) => track.push(point, second),
                None if point.requests > 0.0 => {
                    self.rules.entry(rule.name.clone()).or_default().push(point, second);
                }
                None => {}
            }
        }
    }

    /// The points of one rule, or of all together. Before a rule's first traffic they are zero.
    pub(super) fn points(&self, rule: Option<&str>, range: Range) -> Vec<Point> {
        let all = self.all.0[range as usize].iter();
        let Some(rule) = rule else { return all.copied().collect() };
        let own = self.rules.get(rule).map(|track| &track.0[range as usize]);
        let first = own.and_then(VecDeque::front);
        let limit = first.map_or(self.limits.get(rule).copied().flatten(), |first| first.limit);
        all.take_while(|point| first.is_none_or(|first| point.at < first.at))
            .map(|point| Point { at: point.at, limit, ..Point::default() })
            .chain(own.into_iter().flatten().copied())
            .collect()
    }

    /// The requests that a rule denied in the last `seconds`, and all that it matched.
    pub(super) fn denied_of(&self, rule: &str, seconds: usize) -> (f64, f64) {
        let points = self.rules.get(rule).map(|track| &track.0[Range::Minutes as usize]);
        points.into_iter().flatten().rev().take(seconds).fold((0.0, 0.0), |(denied, all), point| {
            (denied + f64::from(point.denied), all + f64::from(point.requests))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn longer_ranges_hold_means_and_none_outgrows_its_length() {
        let mut track = Track::default();
        for second in 0..200_000 {
            track.push(Point { issued: (second % 15) as f32, ..Point::default() }, second);
        }
        assert_eq!(track.0.each_ref().map(VecDeque::len), [301, 240, 288]);
        assert_eq!(track.0[Range::Hour as usize][0].issued, 7.0);
    }
}
