//! When a queue with a rate may hand out its next message.

use crate::{Rate, limits, timestamp::Timestamp};

/// Its times are in nanoseconds.
#[derive(Debug)]
pub(super) struct Pacing {
    pub(super) rate: Rate,
    interval: u128,
    next: u128,
}

fn nanos(time: Timestamp) -> u128 {
    u128::from(u64::from(time)) * 1_000
}

impl Pacing {
    /// A change of the rate does not make up for what the `earlier` one allowed.
    pub(super) fn new(rate: Rate, earlier: Option<&Self>) -> Self {
        let interval = (rate.period().as_nanos() / u128::from(rate.messages().max(1))).max(1);
        Self {
            rate,
            interval,
            next: earlier.map_or(0, |it| it.next - it.interval.min(it.next) + interval),
        }
    }

    /// The turn of the next message. Turns that were missed count for a short while, so that a late
    /// timer or a round trip costs none.
    fn turn(&self, now: u128) -> u128 {
        let tolerance = limits::RATE_TOLERANCE.as_nanos();
        // The second means that the clock has stepped back.
        if self.next + tolerance < now || self.next > now + self.interval + tolerance {
            return now.saturating_sub(tolerance / self.interval * self.interval);
        }
        self.next
    }

    /// How many it may hand out now.
    pub(super) fn allowance(&self, now: Timestamp) -> u64 {
        let late = nanos(now).checked_sub(self.turn(nanos(now)));
        late.map_or(0, |late| (late / self.interval + 1) as u64)
    }

    pub(super) fn spend(&mut self, now: Timestamp, messages: u64) {
        self.next = self.turn(nanos(now)) + u128::from(messages) * self.interval;
    }

    /// When it may hand out another, unless that is now.
    pub(super) fn next_turn(&self, now: Timestamp) -> Option<Timestamp> {
        (self.allowance(now) == 0).then(|| Timestamp::from(self.next.div_ceil(1_000) as u64))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// How many it hands out in ten seconds, if asked every so many milliseconds.
    fn in_ten_seconds(per_second: u64, step: usize) -> u64 {
        let mut pacing = Pacing::new(Rate::new(per_second, Duration::from_secs(1)), None);
        let take = |millis: u64| {
            let now = Timestamp::from(1_000 * millis);
            let allowance = pacing.allowance(now);
            pacing.spend(now, allowance);
            allowance
        };
        (5_000..15_000).step_by(step).map(take).sum()
    }

    #[test]
    fn a_late_timer_costs_nothing_and_idling_earns_little() {
        assert_eq!([1, 7, 40].map(|step| in_ten_seconds(100, step)), [1_005, 1_005, 1_002]);
        assert_eq!([1, 7, 40].map(|step| in_ten_seconds(1, step)), [10, 10, 10]);
        assert_eq!(in_ten_seconds(100, 5_000), 12);
    }
}
