//! Spotting a key whose demand jumps far above its own history.
//!
//! Demand is counted in requests a second, denied ones included. A second is *hot* for a key if its
//! demand is over `factor` times its usual, and its rise is also well beyond that of all other keys
//! together, which is what tells one bad caller from a sale. [`HOT_SECONDS`] in a row tighten the key
//! to twice its usual demand, and [`CALM_SECONDS`] in a row release it.

use std::fmt;

use super::Anomaly;

const HOT_SECONDS: u8 = 2;
const CALM_SECONDS: u8 = 5;
/// A key is judged once it has this many seconds of history, or half of a shorter `history`.
const AGE_MIN: f64 = 10.0;
/// A rarer caller is treated as if it usually sent this many requests a second.
const USUAL_MIN: f64 = 1.0;
/// A tightened key is allowed this many times its usual demand.
const ALLOWANCE: f64 = 2.0;
/// A tightened key's history moves this many times slower, so that a retry loop takes long to become
/// usual, and lasting growth does in the end.
const TIGHTENED_SLOWNESS: f64 = 4.0;

/// Mean requests a second: over all seconds seen, until there are more than `history` of them.
#[derive(Clone, Copy, Debug, Default)]
struct Usual {
    mean: f64,
    seconds: f64,
}

impl Usual {
    fn learn(&mut self, demand: f64, seconds: f64, history: f64) {
        let young = seconds.min(history - self.seconds).max(0.0);
        let kept = if young > 0.0 { self.seconds / (self.seconds + young) } else { 1.0 };
        self.blend(demand, kept * ((young - seconds) / history).exp());
        self.seconds += young;
    }

    fn blend(&mut self, demand: f64, kept: f64) {
        self.mean = self.mean * kept + demand * (1.0 - kept);
    }
}

/// The demand of all of a rule's keys that are not tightened. Seconds are numbered from the epoch.
#[derive(Clone, Copy, Debug, Default)]
pub struct RuleBaseline {
    /// The second being counted.
    second: u64,
    /// The demand in the one before, and what was usual until then.
    last: (f64, f64),
    usual: Usual,
    /// The last second with any demand.
    busy_second: u64,
}

impl RuleBaseline {
    /// The second being counted.
    #[inline]
    pub fn second(&self) -> u64 {
        self.second
    }

    /// Ends the second being counted, in which `requests` came, and starts the later one `next`.
    pub fn advance(&mut self, settings: &Anomaly, requests: u64, next: u64) {
        let history = settings.history.as_secs_f64();
        self.last = (requests as f64, self.usual.mean);
        if requests > 0 {
            self.busy_second = self.second;
        }
        if requests > 0 || self.usual.seconds > 0.0 {
            self.usual.learn(requests as f64, 1.0, history);
            self.usual.learn(0.0, (next - self.second - 1) as f64, history);
        }
        // By now every key has been forgotten too.
        if is_forgotten(settings, self.busy_second, next) {
            self.usual = Usual::default();
        }
        self.second = next;
    }

    /// How many times their usual the other keys asked for in the last second; at least 1.
    fn rise_without(&self, demand: f64, usual: f64) -> f64 {
        ((self.last.0 - demand) / (self.last.1 - usual).max(USUAL_MIN)).max(1.0)
    }
}

fn is_forgotten(settings: &Anomaly, busy_second: u64, second: u64) -> bool {
    second.saturating_sub(busy_second) > settings.history.secs_up().max(CALM_SECONDS.into())
}

/// A change in how a key is treated, which displays as its reason.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shift {
    /// It is tightened.
    Tightened {
        /// Its requests in the last second.
        demand: f64,
        /// Its usual requests a second.
        usual: f64,
    },
    /// It is released.
    Released,
}

impl fmt::Display for Shift {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tightened { demand, usual } => {
                write!(f, "{demand} requests a second, where {usual:.1} are usual")
            }
            Self::Released => write!(f, "its demand has been ordinary for {CALM_SECONDS} s"),
        }
    }
}

/// One key's demand and history.
#[derive(Clone, Copy, Debug)]
pub struct KeyBaseline {
    /// The second being counted, and its requests.
    second: u64,
    requests: u64,
    busy_second: u64,
    usual: Usual,
    /// The hot seconds in a row or, while it is tightened, the calm ones.
    streak: u8,
    allowance: Option<u64>,
}

impl KeyBaseline {
    /// A key that is first seen now.
    pub fn new(crowd: &RuleBaseline) -> Self {
        let second = crowd.second;
        let usual = Usual::default();
        Self { second, requests: 0, busy_second: second, usual, streak: 0, allowance: None }
    }

    /// The second being counted.
    #[inline]
    pub fn second(&self) -> u64 {
        self.second
    }

    /// Counts a request in the second that it has [caught up](Self::catch_up) with.
    #[inline]
    pub fn count(&mut self) {
        self.requests += 1;
        self.busy_second = self.second;
    }

    /// The requests a second that the key is held to, if it is tightened.
    #[inline]
    pub fn allowance(&self) -> Option<u64> {
        self.allowance
    }

    /// Its usual requests a second.
    pub fn usual(&self) -> f64 {
        self.usual.mean
    }

    /// About how many requests its history rests on.
    pub fn evidence(&self) -> f64 {
        self.usual.mean * self.usual.seconds + self.requests as f64
    }

    /// Whether the key has been silent for a whole `history`.
    pub fn is_stale(&self, settings: &Anomaly, crowd: &RuleBaseline) -> bool {
        is_forgotten(settings, self.busy_second, crowd.second)
    }

    /// Judges the seconds that have ended since the key was last looked at.
    #[inline]
    pub fn catch_up(&mut self, settings: &Anomaly, crowd: &RuleBaseline) -> Option<Shift> {
        if self.second < crowd.second { self.judge(settings, crowd) } else { None }
    }

    fn judge(&mut self, settings: &Anomaly, crowd: &RuleBaseline) -> Option<Shift> {
        if self.is_stale(settings, crowd) {
            return std::mem::replace(self, Self::new(crowd)).allowance.map(|_| Shift::Released);
        }
        let history = settings.history.as_secs_f64();
        let silent = crowd.second - self.second - 1;
        let demand = std::mem::take(&mut self.requests) as f64;
        self.second = crowd.second;

        let usual = self.usual.mean.max(USUAL_MIN);
        let in_crowd = if self.allowance.is_some() { 0.0 } else { demand };
        let rise = crowd.rise_without(in_crowd, self.usual.mean);
        let threshold = usual * settings.factor.max(rise * (settings.factor / 2.0).max(2.0));
        let allowance = (usual * rise * ALLOWANCE).ceil() as u64;

        if let Some(held_to) = &mut self.allowance {
            let is_calm = demand <= (threshold / 2.0).max(allowance as f64);
            let calm = if is_calm { u64::from(self.streak) + 1 } else { 0 } + silent;
            self.usual
                .blend(demand.min(*held_to as f64), (-1.0 / TIGHTENED_SLOWNESS / history).exp());
            if calm < CALM_SECONDS.into() {
                (*held_to, self.streak) = (allowance, calm as u8);
                return None;
            }
            (self.allowance, self.streak) = (None, 0);
            return Some(Shift::Released);
        }
        if silent > 0 || demand <= threshold || self.usual.seconds < AGE_MIN.min(history / 2.0) {
            self.streak = 0;
            self.usual.learn(demand, 1.0, history);
            self.usual.learn(0.0, silent as f64, history);
            return None;
        }
        self.streak += 1;
        (self.streak == HOT_SECONDS).then(|| {
            (self.allowance, self.streak) = (Some(allowance), 0);
            Shift::Tightened { demand, usual: self.usual.mean }
        })
    }
}
