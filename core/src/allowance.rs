//! How many bytes may be on their way at once, so that nothing waits long behind them.

use std::time::Duration;

/// How much longer than its quickest a round trip may take because of the bytes in it.
const DELAY: Duration = Duration::from_millis(250);
const LEAST: u64 = 64 * 1024;
/// The time of a smaller transfer says nothing about the link.
const SMALLEST_SAMPLE: u64 = LEAST / 4;
const FASTEST_GROWTH: u64 = 4;

#[derive(Debug)]
pub(crate) struct Allowance {
    bytes: u64,
    most: u64,
    quickest: Duration,
}

impl Allowance {
    pub(crate) fn new(bytes: u64, most: u64) -> Self {
        Self { bytes, most, quickest: Duration::MAX }
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The quickest so far, or zero before any.
    pub(crate) fn round_trip(&self) -> Duration {
        if self.quickest == Duration::MAX { Duration::ZERO } else { self.quickest }
    }

    /// Notes a round trip that carried `bytes`.
    pub(crate) fn observe(&mut self, bytes: u64, took: Duration) {
        if bytes < SMALLEST_SAMPLE {
            self.quickest = self.quickest.min(took);
            return;
        }
        let wanted = DELAY + if self.quickest == Duration::MAX { DELAY } else { self.quickest };
        let fitting = (bytes as f64 * wanted.div_duration_f64(took)) as u64;
        let bytes = match took > wanted {
            true => fitting,
            false => fitting.clamp(self.bytes, self.bytes * FASTEST_GROWTH),
        };
        self.bytes = bytes.clamp(LEAST, self.most);
    }
}

#[test]
fn it_follows_the_link_down_and_up() {
    let mut allowance = Allowance::new(1 << 20, 16 << 20);
    let mut settle = |bytes_a_second: f64| {
        let latency = Duration::from_millis(100);
        allowance.observe(0, latency);
        for _ in 0..20 {
            let sending = Duration::from_secs_f64(allowance.bytes() as f64 / bytes_a_second);
            allowance.observe(allowance.bytes(), latency + sending);
        }
        allowance.bytes()
    };
    assert!((100_000..150_000).contains(&settle(500_000.0)));
    assert_eq!(settle(1e9), 16 << 20);
    assert_eq!(settle(1_000.0), LEAST);
}
