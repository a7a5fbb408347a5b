//! One rule's busiest, most denied and fullest keys of the last minute.

use std::collections::VecDeque;
use std::hash::BuildHasher;

use serde::{Deserialize, Serialize};
use sluicegate_core::{Charge, Fit, Key, Printable, Quota, Verdict};

use super::sketch::{Entry, Sketch, Weight};
use crate::{Micros, Timestamp};

/// The sketches are emptied this often. A key's pace is measured over one to two of these.
pub(super) const GENERATION: Micros = Micros::from_secs(5);
/// How far back the lists go.
const MEMORY: Micros = Micros::from_secs(60);
/// The keys kept of each past generation.
const KEPT: usize = 20;
/// The fullest buckets that are remembered.
const FILLS: usize = 10;
/// A longer key is shown with a checksum in place of its middle, which keeps it apart from others.
const LABEL_CHARS_MAX: usize = 96;

/// A rule's most notable keys of the last minute, heaviest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TopKeys {
    /// By requests.
    pub busiest: Vec<KeyCount>,
    /// By requests that the rule denied, or in shadow mode would have.
    pub most_denied: Vec<KeyCount>,
    /// By how much of their limit they use now.
    pub fullest: Vec<KeyUse>,
}

/// A key's requests: exact at low traffic, else estimated from samples.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct KeyCount {
    /// The key, as text without control characters.
    pub key: String,
    /// How many.
    pub requests: u64,
}

/// How near a key is to its limit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct KeyUse {
    /// The key, as text without control characters.
    pub key: String,
    /// For a bucket that recovers within seconds: demand as a share of its rate, which may exceed 1.
    /// The nodes' paces add up.
    pub pace: f32,
    /// For a slower bucket, or a concurrency limit: the share that is used. Every node sees the same.
    pub fill: f32,
}

impl KeyUse {
    /// The share of its limit that the key uses.
    pub fn share(&self) -> f32 {
        self.pace.max(self.fill)
    }
}

impl TopKeys {
    /// The length of each list.
    pub const LENGTH: usize = 10;

    /// Adds what another node saw. [`rank`](Self::rank) puts the lists back in order.
    pub(super) fn merge(&mut self, other: &Self) {
        for (ours, theirs) in
            [(&mut self.busiest, &other.busiest), (&mut self.most_denied, &other.most_denied)]
        {
            for count in theirs {
                match ours.iter_mut().find(|ours| ours.key == count.key) {
                    Some(ours) => ours.requests = ours.requests.saturating_add(count.requests),
                    None => ours.push(count.clone()),
                }
            }
        }
        merge_uses(&mut self.fullest, &other.fullest);
    }

    /// Sorts each list and cuts it to `length`.
    pub(super) fn rank(&mut self, length: usize) {
        for counts in [&mut self.busiest, &mut self.most_denied] {
            counts.sort_by(|a, b| b.requests.cmp(&a.requests).then_with(|| a.key.cmp(&b.key)));
            counts.truncate(length);
        }
        rank_uses(&mut self.fullest, length);
    }
}

pub(super) fn merge_uses(ours: &mut Vec<KeyUse>, theirs: &[KeyUse]) {
    for used in theirs {
        match ours.iter_mut().find(|ours| ours.key == used.key) {
            Some(ours) => {
                (ours.pace, ours.fill) = (ours.pace + used.pace, ours.fill.max(used.fill))
            }
            None => ours.push(used.clone()),
        }
    }
}

pub(super) fn rank_uses(uses: &mut Vec<KeyUse>, length: usize) {
    uses.sort_by(|a, b| b.share().total_cmp(&a.share()).then_with(|| a.key.cmp(&b.key)));
    uses.truncate(length);
}

/// Another node's text, short and without control characters.
pub(super) fn printable(text: &str) -> String {
    label(Printable(text.as_bytes()).to_string())
}

/// Turns a key into text that shows no secret.
pub(super) type Show<'a> = &'a dyn Fn(&Key<'_>) -> String;

fn label(text: String) -> String {
    let length = text.chars().count();
    if length <= LABEL_CHARS_MAX {
        return text;
    }
    let middle = format!("…{:08x}…", crc32fast::hash(text.as_bytes()));
    let end = (LABEL_CHARS_MAX - middle.chars().count()) / 2;
    text.chars().take(end).chain(middle.chars()).chain(text.chars().skip(length - end)).collect()
}

/// One request, standing for `weight` like it.
pub(super) struct Sample<'a> {
    pub(super) key: &'a Key<'a>,
    pub(super) charge: &'a Charge,
    pub(super) verdict: &'a Verdict,
    /// False if another rule denied the request, which then used nothing of this one.
    pub(super) presses: bool,
    /// Whether the verdict's level is that of an outage share, and not of the bucket.
    pub(super) is_degraded: bool,
    pub(super) weight: u64,
    pub(super) at: Timestamp,
}

/// How full a bucket was when it was last seen.
struct Fill {
    key: Key<'static>,
    share: f32,
    at: Timestamp,
    /// When it will be empty if it drains steadily.
    drained_in: Option<Micros>,
    /// When this stops saying anything.
    until: Timestamp,
}

impl Fill {
    fn share_at(&self, now: Timestamp) -> f32 {
        let gone = |time: Micros| now.since(self.at).0 as f32 / time.0 as f32;
        if now < self.until { self.share * (1.0 - self.drained_in.map_or(0.0, gone)) } else { 0.0 }
    }
}

struct Generation {
    began: Timestamp,
    busiest: Box<[Entry]>,
    denied: Box<[Entry]>,
}

/// What the samples of one rule have shown.
#[derive(Default)]
pub(super) struct Keys {
    hasher: foldhash::fast::RandomState,
    began: Timestamp,
    busiest: Sketch,
    denied: Sketch,
    /// The newest first.
    past: VecDeque<Generation>,
    fills: Vec<Fill>,
}

impl Keys {
    pub(super) fn add(&mut self, sample: &Sample<'_>) {
        let Sample { key, charge, verdict, .. } = *sample;
        let is_quick = charge.quota.period().is_some_and(|period| period <= GENERATION);
        let paces = is_quick && sample.presses && verdict.fit != Fit::TooLarge;
        let rate = charge.quota.rate().filter(|_| paces);
        let seconds = rate.map_or(0.0, |rate| charge.tokens as f64 / rate.per_second());
        let weight = Weight::of_sample(sample.weight, seconds);
        let weight = if *key == Key::SHARED { weight.certain() } else { weight };
        let hash = self.hasher.hash_one(key.as_bytes());
        self.busiest.add(hash, key, weight);
        if !verdict.fit.fits() {
            self.denied.add(hash, key, weight);
        }
        if !is_quick && !sample.is_degraded {
            self.note_fill(sample);
        }
    }

    fn note_fill(&mut self, &Sample { key, charge, verdict, at, .. }: &Sample<'_>) {
        let Some(limit) = charge.quota.limit().filter(|&limit| limit > 0) else { return };
        let share = limit.saturating_sub(verdict.level.remaining) as f32 / limit as f32;
        let reset = verdict.level.reset;
        let life = match charge.quota {
            // Holds end when their callers say so, which no later sample may show.
            Quota::Concurrency(_) => reset.min(GENERATION),
            _ if *key == Key::SHARED => reset,
            _ => reset.min(MEMORY),
        };
        let drains = !matches!(charge.quota, Quota::Concurrency(_) | Quota::FixedWindow(_));
        let fill = || Fill {
            key: key.clone().into_owned(),
            share,
            at,
            drained_in: drains.then_some(reset),
            until: at + life,
        };
        if let Some(known) = self.fills.iter_mut().find(|known| known.key == *key) {
            *known = fill();
        } else if self.fills.len() < FILLS {
            self.fills.push(fill());
        } else if let Some(least) =
            self.fills.iter_mut().min_by(|a, b| a.share_at(at).total_cmp(&b.share_at(at)))
            && least.share_at(at) < share
        {
            *least = fill();
        }
    }

    /// Forgets how full the buckets were, when their limit has changed.
    pub(super) fn forget_fills(&mut self) {
        self.fills.clear();
    }

    /// Moves on to a new generation if this one is over, and forgets what is too old.
    pub(super) fn age(&mut self, now: Timestamp) {
        self.fills.retain(|fill| now < fill.until);
        if self.began == Timestamp::EPOCH || now < self.began {
            self.began = now;
        }
        if now.since(self.began) < GENERATION {
            return;
        }
        let began = std::mem::replace(&mut self.began, now);
        if !self.is_empty() {
            self.past.push_front(Generation {
                began,
                busiest: self.busiest.take_heaviest(KEPT),
                denied: self.denied.take_heaviest(KEPT),
            });
        }
        self.past.retain(|past| now.since(past.began) < MEMORY);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.fills.is_empty()
            && self.busiest.entries().is_empty()
            && self.past.iter().all(|past| past.busiest.is_empty())
    }

    pub(super) fn fullest(&self, length: usize, show: Show<'_>, now: Timestamp) -> Vec<KeyUse> {
        let last = self.past.front();
        let watched = now.since(last.map_or(self.began, |last| last.began)).max(GENERATION);
        let recent =
            self.busiest.entries().iter().chain(last.iter().flat_map(|last| &last.busiest));
        let paces = summed(recent).map(|(key, weight)| {
            (key, (weight.seconds_at_least() / watched.as_secs_f64()) as f32, 0.0)
        });
        let fills = self.fills.iter().map(|fill| (&fill.key, 0.0, fill.share_at(now)));
        let mut uses: Vec<_> = paces.chain(fills).filter(|(_, a, b)| a + b > 0.0).collect();
        uses.sort_by(|a, b| (b.1 + b.2).total_cmp(&(a.1 + a.2)));
        let named = |(key, pace, fill)| KeyUse { key: label(show(key)), pace, fill };
        uses.into_iter().take(length).map(named).collect()
    }

    pub(super) fn top(&self, length: usize, show: Show<'_>, now: Timestamp) -> TopKeys {
        let heaviest = |sketch: &Sketch, kept: fn(&Generation) -> &[Entry]| {
            let entries = sketch.entries().iter().chain(self.past.iter().flat_map(kept));
            let mut counts: Vec<_> = summed(entries).collect();
            counts
                .sort_by_key(|(key, weight)| (std::cmp::Reverse(weight.requests), key.as_bytes()));
            let named = |(key, weight): (_, Weight)| KeyCount {
                key: label(show(key)),
                requests: weight.requests,
            };
            counts.into_iter().take(length).map(named).collect()
        };
        TopKeys {
            busiest: heaviest(&self.busiest, |past| &past.busiest),
            most_denied: heaviest(&self.denied, |past| &past.denied),
            fullest: self.fullest(length, show, now),
        }
    }
}

/// Each key with its total weight.
fn summed<'a>(
    entries: impl Iterator<Item = &'a Entry>,
) -> impl Iterator<Item = (&'a Key<'static>, Weight)> {
    let mut sums = foldhash::HashMap::<_, Weight>::default();
    entries.for_each(|entry| sums.entry(&entry.key).or_default().add(entry.weight));
    sums.into_iter()
}
