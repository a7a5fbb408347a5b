//! How fast a bucket can be drawn on while it keeps tokens in hand.
//!
//! A token bucket gives its whole rate, with a nudge that steers it back when its level leaves a band.
//! A window, a very small burst and a cold pace have no level to steer by. They give a part of their
//! rate, which falls with each request that they deny and creeps up while they deny none.

use super::flow::{Counts, SLOTS};
use crate::op::{BucketOp, Place};
use crate::{Fit, Micros, Operation, Quota, Timestamp};

/// The band, as parts of the burst or of a window's tokens if that is less. Leases hold up to half of
/// a bucket, which stops refilling there, so the band lies below that.
const BAND: (f64, f64) = (0.12, 0.25);
/// The windows in which a nudge would bring the level back. A fleet sees the level a lease late, and
/// would swing if this were much shorter.
const NUDGE_WINDOWS: f64 = 0.35;
/// A bucket that holds less than this part of a window's tokens has no level to steer by.
const BURST_MIN: f64 = 0.2;
/// The seconds that a cold pace saves at most, with a margin.
const COLD_SAVES: f64 = 0.07;
/// The bounds of the part that such a bucket gives.
const PART_MIN: f64 = 0.85;
const PART_MAX: f64 = 0.98;
/// The part rises by this in a window, and faster the longer nothing is denied.
const PART_RISE: f64 = 0.02;
/// It falls by this times the share of a window's tokens that is denied.
const PART_FALL: f64 = 8.0;

/// A quick test that every bucket which is [low](Reading::is_low) passes.
#[inline]
pub(crate) fn may_be_low(own: &impl Operation) -> bool {
    let remaining = own.verdict().level.remaining;
    match own.quota() {
        Quota::TokenBucket(bucket) => remaining < bucket.burst / 2,
        Quota::SlidingWindow(window) => remaining < window.limit / 4,
        _ => false,
    }
}

/// What one request has shown of its bucket.
#[derive(Clone, Copy)]
pub(super) struct Reading {
    /// Tokens a second, and tokens at once.
    rate: f64,
    size: f64,
    remaining: f64,
    /// The least part of its rate that it gives, if it has no level to steer by.
    part_min: Option<f64>,
    /// The most tokens that it can keep in hand for the flows within their shares.
    cushion: f64,
    /// Whether this node's outage share stood in for it.
    is_degraded: bool,
    /// Whether the node has only repeated what the store said of a window earlier.
    is_recalled: bool,
    /// Whether it may soon deny requests, or does.
    pub(super) is_low: bool,
    pub(super) is_denied: bool,
    /// Whether `on_failure` admits everything in its place.
    pub(super) is_waived: bool,
}

impl Reading {
    /// `None` if the operation and its warm-up's `pace` say nothing about the bucket's level.
    pub(super) fn of(
        own: &BucketOp<'_>,
        pace: Option<&BucketOp<'_>>,
        window: Micros,
    ) -> Option<Self> {
        let (quota, level) = (&own.charge.quota, own.verdict.level);
        let (rate, size) = (quota.rate()?.per_second(), quota.limit()? as f64);
        let fit = own.verdict.fit.max(pace.map_or(Fit::NOW, |pace| pace.verdict.fit));
        if fit >= Fit::TooLarge || own.place == Place::Share {
            return None;
        }
        let (mut remaining, earned) = (level.remaining as f64, rate * window.as_secs_f64());
        let is_tight = matches!(quota, Quota::SlidingWindow(_)) || size < earned * BURST_MIN;
        let mut part_min = is_tight.then_some(PART_MIN);
        let mut cushion = (size / 2.0).min(earned / 8.0);
        if let Some(pace) = pace
            && let Quota::WarmUp(warm_up) = pace.charge.quota
        {
            remaining = remaining.min(pace.verdict.level.remaining as f64);
            if pace.verdict.level.remaining as f64 <= rate * COLD_SAVES + 1.0 {
                part_min = Some(PART_MIN * PART_MIN * warm_up.cold_pace());
                cushion = cushion.min(rate * warm_up.cold_pace() * COLD_SAVES / 2.0);
            }
        }
        let is_denied = !fit.fits() && own.refusal == Micros::ZERO;
        Some(Self {
            rate,
            size,
            remaining,
            part_min,
            cushion,
            is_degraded: own.is_degraded(),
            is_recalled: own.place == Place::Answered && matches!(quota, Quota::SlidingWindow(_)),
            is_low: is_denied || may_be_low(own) && (level.remaining as f64) < earned,
            is_denied,
            is_waived: own.is_degraded() && level.remaining as f64 >= size,
        })
    }
}

/// What this node knows of a bucket.
#[derive(Default)]
pub(super) struct Supply {
    latest: Option<(Reading, Timestamp)>,
    /// The least that remained in each slot of the window, the latest first.
    lows: [Option<f64>; SLOTS + 1],
    pub(super) admitted: Counts,
    /// The tokens that it has denied since the last tick.
    denied: f64,
    /// The part of its rate that it gives, while it has no level to steer by.
    pub(super) part: Option<f64>,
    /// The windows since it last denied any.
    streak: f64,
}

impl Supply {
    /// Takes the reading of a request that asked the bucket for `tokens`, which is none if it was shed.
    pub(super) fn observe(&mut self, reading: &Reading, tokens: f64, now: Timestamp) {
        self.latest = self.latest.filter(|_| reading.is_recalled).or(Some((*reading, now)));
        self.lows[0] = Some(self.lows[0].unwrap_or(f64::MAX).min(reading.remaining));
        if reading.is_denied {
            self.denied += tokens;
        } else {
            self.admitted.add(tokens);
        }
    }

    /// Whether it has no level to steer by, and only enough left for the flows within their shares,
    /// which ask for `demand` tokens a second.
    pub(super) fn is_reserved(&self, demand: f64, window: f64, now: Timestamp) -> bool {
        let slot = window / SLOTS as f64;
        self.latest.is_some_and(|(reading, at)| {
            let needed = demand * slot / 2.0 + 2.5 * (demand * slot).sqrt();
            reading.part_min.is_some()
                && now.since(at).as_secs_f64() < slot / 2.0
                && reading.remaining < needed.min(reading.cushion)
        })
    }

    pub(super) fn is_degraded(&self) -> bool {
        self.latest.is_some_and(|(reading, _)| reading.is_degraded)
    }

    /// Starts so many new slots.
    pub(super) fn advance(&mut self, slots: usize) {
        self.admitted.advance(slots);
        self.lows.rotate_right(slots);
        self.lows[..slots].fill(None);
    }

    /// Moves the part after so many `windows`, towards that of the other nodes too. The bucket has
    /// `admitted` so many tokens a second in all.
    pub(super) fn adjust(&mut self, windows: f64, others: Option<f64>, admitted: f64, nodes: u32) {
        let denied = std::mem::take(&mut self.denied);
        self.streak = if denied > 0.0 { 0.0 } else { self.streak + windows };
        let Some((reading, _)) = self.latest else { return };
        self.part = reading.part_min.map(|least| {
            let used = admitted * self.divisor(nodes) / reading.rate;
            let least = least.max(PART_MIN * used.min(1.0));
            let own = self.part.unwrap_or(least);
            let part = own + (others.unwrap_or(own) - own) * windows.min(0.5);
            let fall = PART_FALL * denied / self.admitted.sum().max(1.0);
            (part * (1.0 - fall) + PART_RISE * windows * (1.0 + self.streak)).clamp(least, PART_MAX)
        });
    }

    /// What the bucket's figures are divided by to give those of what this node draws on.
    fn divisor(&self, nodes: u32) -> f64 {
        if self.is_degraded() { nodes.max(1).into() } else { 1.0 }
    }

    /// The tokens a second to share out, and a nudge to them; `None` until a request has shown that.
    pub(super) fn rate(&self, nodes: u32, window: f64, now: Timestamp) -> Option<(f64, f64)> {
        let (reading, at) = self.latest?;
        let (rate, size) = (reading.rate / self.divisor(nodes), reading.size / self.divisor(nodes));
        if let Some(least) = reading.part_min {
            return Some((rate * self.part.unwrap_or(least), 0.0));
        }
        let size = size.min(rate * window);
        let silence = (now.since(at).as_secs_f64() - window / SLOTS as f64).max(0.0);
        // After denials the nodes have yet to take their leases, which are best paid for at once.
        let aim = if self.streak < 1.0 { BAND.1 } else { BAND.0 };
        let lack = aim * size - (reading.remaining + rate * silence);
        // Demand that comes in clumps needs what it leaves in between, so only the lows show a surplus.
        let least = self.lows.iter().flatten().fold(reading.remaining, |least, &it| least.min(it));
        let surplus = least - BAND.1 * size;
        Some((rate, (surplus.max(0.0) - lack.max(0.0)) / (NUDGE_WINDOWS * window)))
    }
}
