//! Waiting that ends in a failure rather than a hang.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::{sleep, timeout};

/// Far more than anything needs on a loaded machine. Only a failing test waits this long.
pub(crate) const WAIT_TIMEOUT: Duration = Duration::from_secs(30);
pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Awaits `work`, or fails after 30 seconds with an error that says `what` was expected.
pub async fn in_time<T>(what: &str, work: impl IntoFuture<Output = T>) -> Result<T> {
    timeout(WAIT_TIMEOUT, work).await.with_context(|| format!("waited {WAIT_TIMEOUT:?} for {what}"))
}

/// Looks again and again until `holds`, [`in_time`].
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    in_time(what, async {
        while !holds().await.with_context(|| format!("while waiting for {what}"))? {
            sleep(POLL_INTERVAL).await;
        }
        Ok(())
    })
    .await?
}
