//! Where a limiter's time comes from.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use sluicegate_core::Now;
use sluicegate_core::algorithm::CLOCK_STEP_MIN;

use crate::{Micros, Timestamp};

/// The most that one correction moves the clock: 0.05% of the time between two, as NTP slews.
const SLEW_MAX: Micros = Micros(50);
/// A wall clock that is this far off was set, or the machine slept.
const STEP_MIN: Micros = Micros::SECOND;
/// Far longer than a check runs between reading the clock and its buckets.
const CHECK_TIME_MAX: Duration = Duration::from_millis(20);

/// A clock that moves only when it is told to, for tests and replays. Clones share their time.
///
/// ```
/// use std::time::Duration;
/// use sluicegate::{Limiter, ManualClock, Rules};
///
/// let clock = ManualClock::default();
/// let rules = Rules::parse("rules: [{name: all, limit: 1/min}]")?;
/// let limiter = Limiter::builder().rules(rules).clock(clock.clone()).build()?;
/// assert!(limiter.check(&[("api", "pay")]).is_allowed());
/// clock.advance(Duration::from_secs(59));
/// assert_eq!(limiter.check(&[("api", "pay")]).retry_after(), Some(Duration::from_secs(1)));
/// # Ok::<(), sluicegate::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct ManualClock(Arc<AtomicU64>);

impl ManualClock {
    /// A clock that stands at `now`. The default one stands at the Unix epoch.
    pub fn at(now: Timestamp) -> Self {
        Self(Arc::new(AtomicU64::new(now.0)))
    }

    /// The time it stands at.
    #[inline]
    pub fn now(&self) -> Timestamp {
        Timestamp(self.0.load(Relaxed))
    }

    /// Moves it forwards or back to `now`.
    #[inline]
    pub fn set(&self, now: Timestamp) {
        self.0.store(now.0, Relaxed);
    }

    /// Moves it forwards.
    pub fn advance(&self, by: Duration) {
        self.0.fetch_add(Micros::from(by).0, Relaxed);
    }
}

/// A limiter's clock. Clones agree.
///
/// It reads the processor's counter, which is cheaper than the system's clock, and is kept near wall
/// time by [`correct`](Clock::correct). Leases must run out as the store's clock moves on, so the steady
/// time is the counter's even under a manual clock.
#[derive(Clone)]
pub(crate) struct Clock {
    counter: quanta::Clock,
    /// Microseconds a count, in units of 2^-64.
    scale: u64,
    /// The steady time at count 0, which may wrap.
    steady_origin: u64,
    wall: Arc<Wall>,
    manual: Option<ManualClock>,
}

#[derive(Default)]
struct Wall {
    /// The wall time at count 0, which may wrap.
    origin: AtomicU64,
    /// Since when the system's clock has been a step away, and whether it is ahead.
    doubt: Mutex<Option<(Timestamp, bool)>>,
}

fn system_time() -> Timestamp {
    Timestamp::EPOCH + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().into()
}

impl Clock {
    pub(crate) fn new(manual: Option<ManualClock>) -> Self {
        let counter = quanta::Clock::new();
        let scale = ((u128::from(counter.delta_as_nanos(0, 1 << 48)) << 16) / 1000) as u64;
        let mut clock = Self { counter, scale, steady_origin: 0, wall: Arc::default(), manual };
        clock.steady_origin = system_time().0.wrapping_sub(clock.now().steady.0);
        clock.wall.origin.store(clock.steady_origin, Relaxed);
        clock
    }

    #[inline(always)]
    pub(crate) fn is_manual(&self) -> bool {
        self.manual.is_some()
    }

    #[inline(always)]
    pub(crate) fn now(&self) -> Now {
        let micros =
            ((u128::from(self.counter.raw()) * u128::from(self.scale)) >> u64::BITS) as u64;
        let wall = match &self.manual {
            Some(manual) => manual.now(),
            None => Timestamp(self.wall.origin.load(Relaxed).wrapping_add(micros)),
        };
        Now { wall, steady: Timestamp(self.steady_origin.wrapping_add(micros)) }
    }

    /// Nudges the clock towards the system's, and follows a step that has lasted. For a step back it
    /// gives `follow_back` the time, the step and the function that makes it.
    pub(crate) fn correct(&self, follow_back: impl FnOnce(Timestamp, Micros, &dyn Fn())) {
        if !self.is_manual() {
            // Our reading lies between two of the system's, so being descheduled here misleads nobody.
            let (before, now, after) = (system_time(), self.now(), system_time());
            self.wall.correct(before.since(now.wall), now.wall.since(after), now, follow_back);
        }
    }

    /// Waits for `time` to pass; a manual clock is moved on instead.
    pub(crate) async fn sleep(&self, time: Duration) {
        match &self.manual {
            _ if time.is_zero() => {}
            Some(clock) => clock.advance(time),
            None => futures_timer::Delay::new(time).await,
        }
    }
}

impl Wall {
    /// Corrects a clock that is `behind` or `ahead` of the system's.
    fn correct(
        &self,
        behind: Micros,
        ahead: Micros,
        now: Now,
        follow_back: impl FnOnce(Timestamp, Micros, &dyn Fn()),
    ) {
        let (step, is_forward, doubt) =
            (behind.max(ahead), behind > ahead, &mut *self.doubt.lock());
        if step < STEP_MIN {
            *doubt = None;
            self.origin
                .fetch_add(behind.min(SLEW_MAX).0.wrapping_sub(ahead.min(SLEW_MAX).0), Relaxed);
            return;
        }
        let (since, _) = doubt
            .filter(|&(_, was_forward)| was_forward == is_forward)
            .unwrap_or((now.steady, is_forward));
        *doubt = (now.steady.since(since) < CLOCK_STEP_MIN).then_some((since, is_forward));
        if doubt.is_some() {
            return;
        }
        let (way, seconds) = (if is_forward { "forward" } else { "back" }, step.as_secs_f64());
        tracing::warn!(seconds, "the system's clock has been set {way}; following it");
        if is_forward {
            self.origin.fetch_add(step.0, Relaxed);
        } else {
            follow_back(now.wall, step, &|| {
                self.origin.fetch_sub(step.0, Relaxed);
                std::thread::sleep(CHECK_TIME_MAX);
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: i64 = 86_400;

    /// How far the clock has moved after each second in which the system's is so many seconds ahead of
    /// true time, and the steps back that buckets were told of.
    fn follow(offsets: impl IntoIterator<Item = i64>) -> (Vec<i64>, Vec<u64>) {
        let (wall, mut told) = (Wall::default(), Vec::new());
        let moved = || wall.origin.load(Relaxed) as i64 / 1_000_000;
        let step = |(second, offset): (u64, i64)| {
            let seconds = |off: i64| Micros::from_secs(off.max(0) as u64);
            let (off, now) = (offset - moved(), Now::from(Timestamp(second * 1_000_000)));
            wall.correct(seconds(off), seconds(-off), now, |_, step, set_back| {
                told.push(step.secs_up());
                set_back();
            });
            moved()
        };
        ((0..).zip(offsets).map(step).collect(), told)
    }

    #[test]
    fn a_clock_that_is_wrong_for_under_ten_seconds_changes_nothing() {
        let wrong = [[DAY; 10], [-DAY; 10], [0; 10], [-DAY; 10]].concat();
        assert_eq!(follow(wrong), (vec![0; 40], vec![]));
    }

    #[test]
    fn a_clock_that_stays_is_followed_either_way() {
        let (moved, told) = follow([[DAY; 12], [-3600; 12]].concat());
        assert_eq!([moved[9], moved[10], moved[21], moved[22]], [0, DAY, DAY, -3600]);
        assert_eq!(told, [DAY as u64 + 3600]);
    }
}
