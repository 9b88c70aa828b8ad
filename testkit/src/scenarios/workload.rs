//! What a scenario publishes, and where to.

use std::ops::Range;

use anyhow::Result;
use dotroute_core::Bus;

/// The named queue of a scenario, and the one topic that it is bound to.
pub(super) const JOBS: &str = "jobs";
pub(super) const JOB: &str = "job";

/// Publishes each number to [`JOB`], and fails unless all are confirmed and routed.
pub(super) async fn publish(bus: &Bus, numbers: Range<u32>) -> Result<()> {
    let numbers: Vec<_> = numbers.collect();
    let receipts = bus.publish_all(numbers.iter().map(|number| (JOB, number))).await;
    for (number, receipt) in numbers.iter().zip(receipts) {
        assert_ne!(receipt?.queues(), 0, "message {number} reached no queue");
    }
    Ok(())
}
