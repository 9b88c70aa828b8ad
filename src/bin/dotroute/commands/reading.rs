//! What `tail` and `consume` share: when to stop, and printing a queue's messages.

use std::{num::NonZeroU32, time::Duration};

use anyhow::{Result, ensure};
use dotroute::{Deliveries, Delivery};
use futures::{FutureExt, StreamExt};
use tokio::time::sleep;

use crate::{output::Output, signals::Signals};

/// The most messages in one write. They are acknowledged, or come again, together.
const BATCH: usize = 256;
/// How long a write may go on after a signal.
const WRITE_GRACE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, clap::Args)]
pub(super) struct Until {
    /// Stop after so many messages
    #[arg(long, short = 'n', value_name = "N")]
    pub(super) count: Option<NonZeroU32>,
    /// Stop after so long without a message
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub(super) idle: Option<Duration>,
}

/// Reads `2`, `0.5` or, with a unit, `5m`.
pub(super) fn seconds(text: &str) -> Result<Duration> {
    let duration = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds)?,
        Err(_) => humantime::parse_duration(text)?,
    };
    ensure!(!duration.is_zero(), "it must be more than 0");
    Ok(duration)
}

/// Ends when a reader of standard output has held up a stop for too long.
pub(super) async fn write_timeout(signals: &Signals) {
    signals.stop().await;
    sleep(WRITE_GRACE).await;
}

/// Waits for a message, and takes those that have come with it, up to `most`. It is empty at the end.
pub(super) async fn next_batch(deliveries: &mut Deliveries, most: usize) -> Result<Vec<Delivery>> {
    let mut batch = Vec::from_iter(deliveries.next().await.transpose()?);
    while batch.len() < most.min(BATCH)
        && let Some(Some(delivery)) = deliveries.next().now_or_never()
    {
        batch.push(delivery?);
    }
    Ok(batch)
}

/// Prints messages, and acknowledges each only once it is written. `on_batch` follows each write.
pub(super) async fn print(
    deliveries: &mut Deliveries,
    until: Until,
    out: &mut Output,
    signals: &Signals,
    on_batch: impl Fn(),
) -> Result<()> {
    let mut left = until.count.map_or(usize::MAX, |count| count.get() as usize);
    while left > 0 {
        let batch = tokio::select! {
            biased;
            () = signals.stop() => break,
            batch = next_batch(deliveries, left) => batch?,
            () = sleep(until.idle.unwrap_or(Duration::MAX)) => break,
        };
        ensure!(!batch.is_empty(), "the subscription has ended");
        batch.iter().try_for_each(|delivery| out.message(delivery))?;
        tokio::select! {
            biased;
            written = out.flush() => written?,
            () = write_timeout(signals) => break,
        }
        left -= batch.len();
        batch.into_iter().for_each(Delivery::ack);
        on_batch();
    }
    Ok(())
}
