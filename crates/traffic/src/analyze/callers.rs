//! Who calls: each caller's volume and peaks, and which of them are out of character.

use serde::Serialize;
use sluicegate::{Micros, Timestamp};
use sluicegate_core::Key;

use super::pace::{Histogram, Pace, Percentiles};
use crate::keys::{Keys, Weighed};
use crate::text::rfc3339;

/// How many callers of one attribute are followed exactly, in about 40 MiB.
const CALLERS_MAX: usize = 200_000;
const SHOWN_CALLERS: usize = 10;
/// One page with its pictures takes this many requests, so nobody stands out with fewer in a minute.
const UNREMARKABLE_PER_MINUTE: u64 = 30;
/// A caller this many times busier than the next one down is not of the same crowd.
const GAP: u64 = 3;
/// Nor is one this many times busier than nine callers in ten, or than its own usual minute.
const FAR: u64 = 10;
/// A caller has a usual minute only if it was active in this many besides its busiest.
const HISTORY_MINUTES_MIN: u64 = 3;

/// The callers that one attribute tells apart.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Callers {
    /// Such as `user` or `ip`.
    pub attribute: String,
    /// How many callers there were.
    pub distinct: u64,
    /// Whether there were so many that light ones were forgotten, and counted anew when they came back.
    pub approximate: bool,
    /// Across callers, the requests in each one's busiest second.
    pub peak_per_second: Percentiles,
    /// Across callers, the requests in each one's busiest minute.
    pub peak_per_minute: Percentiles,
    /// How many callers stand far above the crowd.
    pub outliers: u64,
    /// The busiest minute of 99% of the others is no busier than this.
    pub ordinary_per_minute: u64,
    /// Those with the most requests.
    pub heaviest: Vec<Caller>,
    /// Those far above the crowd or their own usual, busiest minute first.
    pub out_of_character: Vec<Caller>,
    #[serde(skip)]
    pub(super) minute_peaks: Histogram,
}

/// One caller's traffic.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Caller {
    /// The key, with secrets hashed and control characters escaped.
    pub key: String,
    /// How many requests it sent.
    pub requests: u64,
    /// How many in its busiest second.
    pub peak_per_second: u64,
    /// How many in its busiest minute.
    pub peak_per_minute: u64,
    /// When that minute started.
    #[serde(serialize_with = "rfc3339")]
    pub peak_at: Timestamp,
    /// The mean of its other active minutes, if it had a few.
    pub usual_per_minute: Option<u64>,
    /// Whether its busiest minute is far above the other callers'.
    pub above_crowd: bool,
    /// Whether its busiest minute is far above its own usual.
    pub above_usual: bool,
}

#[derive(Default)]
struct History {
    requests: u64,
    seconds: Pace,
    minutes: Pace,
}

impl Weighed for History {
    fn weight(&self) -> u64 {
        self.requests
    }
}

impl History {
    fn usual_per_minute(&self) -> Option<u64> {
        let others = self.minutes.active - 1;
        (others >= HISTORY_MINUTES_MIN)
            .then(|| (self.requests - self.minutes.peak).div_ceil(others))
    }

    fn is_above_usual(&self) -> bool {
        let peak = self.minutes.peak;
        peak > UNREMARKABLE_PER_MINUTE
            && self.usual_per_minute().is_some_and(|usual| peak >= FAR * usual)
    }
}

/// The peaks of all callers, forgotten ones included.
#[derive(Default)]
struct Peaks {
    seconds: Histogram,
    minutes: Histogram,
}

impl Peaks {
    fn add(&mut self, history: &History) {
        self.seconds.extend([history.seconds.peak]);
        self.minutes.extend([history.minutes.peak]);
    }
}

pub(super) struct Crowd {
    histories: Keys<History>,
    peaks: Peaks,
}

impl Crowd {
    pub fn new() -> Self {
        Self { histories: Keys::with_room_for(CALLERS_MAX), peaks: Peaks::default() }
    }

    #[inline]
    pub fn add(&mut self, key: &Key<'_>, second: u64, requests: u64) {
        let history = self.histories.entry(key.as_bytes(), |forgotten| self.peaks.add(&forgotten));
        history.requests += requests;
        history.seconds.add(second, requests);
        history.minutes.add(second / 60, requests);
    }

    pub fn finish(mut self, attribute: &str, show: impl Fn(&Key<'_>) -> String) -> Callers {
        let (distinct, approximate) = (self.histories.distinct(), self.histories.is_approximate());
        let ranking = self.histories.into_ranking();
        ranking.iter().for_each(|(_, history)| self.peaks.add(history));
        let minute_peaks = self.peaks.minutes;
        let (ordinary, fence) = ordinary_callers(&minute_peaks);
        let caller = |(key, history): &(Box<[u8]>, History)| Caller {
            key: show(&Key::from_bytes(key)),
            requests: history.requests,
            peak_per_second: history.seconds.peak,
            peak_per_minute: history.minutes.peak,
            peak_at: Timestamp::EPOCH + Micros::from_secs(history.minutes.peak_period * 60),
            usual_per_minute: history.usual_per_minute(),
            above_crowd: history.minutes.peak > fence,
            above_usual: history.is_above_usual(),
        };
        let mut odd: Vec<_> =
            ranking.iter().filter(|(_, h)| h.minutes.peak > fence || h.is_above_usual()).collect();
        odd.sort_by_key(|(_, history)| std::cmp::Reverse(history.minutes.peak));
        Callers {
            attribute: attribute.to_owned(),
            distinct,
            approximate,
            peak_per_second: self.peaks.seconds.percentiles(),
            peak_per_minute: minute_peaks.percentiles(),
            outliers: minute_peaks.total() - ordinary,
            ordinary_per_minute: minute_peaks.percentile(99, ordinary),
            heaviest: ranking.iter().take(SHOWN_CALLERS).map(caller).collect(),
            out_of_character: odd.into_iter().take(2 * SHOWN_CALLERS).map(caller).collect(),
            minute_peaks,
        }
    }
}

/// How many callers are ordinary, and the busiest minute of any of them. Each caller has one vote,
/// however much it sends, and at least three in four are ordinary.
fn ordinary_callers(peaks: &Histogram) -> (u64, u64) {
    let far = FAR * peaks.percentile(90, peaks.total());
    let (mut ordinary, mut fence) = (0, 0);
    for (peak, callers) in peaks.iter() {
        let is_few = ordinary >= 2 && (peaks.total() - ordinary) <= (peaks.total() / 4).max(1);
        if is_few && peak > UNREMARKABLE_PER_MINUTE && (peak >= GAP * fence || peak > far) {
            break;
        }
        (ordinary, fence) = (ordinary + callers, peak);
    }
    // Peaks above 1,024 are rounded up in the histogram, so no ordinary caller's exceeds the fence.
    (ordinary, fence)
}
