//! What RabbitMQ does unasked: it forwards dead letters, and deletes queues and exchanges that are unused.
//! Every gateway does it all, so none depends on another.

use std::{
    collections::HashMap,
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use dotroute_core::{DeleteIf, ErrorKind, QueueName, QueueStats, internal::Throttle};
use tokio::time::{sleep, timeout};

use super::{forwarding::forward, host::VirtualHost, queues::renewal_period};
use crate::{
    exception::{Exception, Result},
    mapping::arguments::{Arguments, USED},
};

/// Between rounds, while a dead letter is to be expected, and otherwise.
const BUSY_PAUSE: Duration = Duration::from_millis(50);
const IDLE_PAUSE: Duration = Duration::from_secs(1);
/// A pause is also this many times as long as it took to look, which bounds the load on a large backend.
const PAUSE_RATIO: u32 = 20;

#[derive(Default)]
struct Housekeeping {
    /// The queues with `x-expires` and no consumer: their last use, and since when that has been the last.
    unused: HashMap<QueueName, (Option<String>, Instant)>,
    exchanges_checked: Option<Instant>,
    /// Whether a queue with a dead-letter exchange has messages.
    is_busy: bool,
    looking: Duration,
    warnings: Throttle,
}

pub(super) async fn run(host: Arc<VirtualHost>) {
    let mut housekeeping = Housekeeping::default();
    loop {
        if let Err(exception) = housekeeping.round(&host).await {
            housekeeping.warn(&exception);
        }
        sleep(BUSY_PAUSE.max((PAUSE_RATIO * housekeeping.looking).min(10 * IDLE_PAUSE))).await;
        if !housekeeping.is_busy {
            timeout(IDLE_PAUSE, host.wake_housekeeping.notified()).await.unwrap_or_default();
        }
    }
}

impl Housekeeping {
    fn warn(&mut self, exception: &Exception) {
        if let Some(skipped) = self.warnings.admit(Instant::now()) {
            tracing::warn!(cause = ?exception.to_string(), skipped, "the gateway's housekeeping is held up");
        }
    }

    async fn round(&mut self, host: &VirtualHost) -> Result<()> {
        let (began, mut earlier) = (Instant::now(), std::mem::take(&mut self.unused));
        self.is_busy = false;
        host.forget_finished();
        host.exchanges.forget_stale();
        let stats = host.bus.stats().await?;
        self.looking = began.elapsed();
        let mut forwards = false;
        for queue in &stats.queues {
            let Some(arguments) = Arguments::of(&queue.spec) else { continue };
            if let Some(route) = arguments.dead_letter_route() {
                forwards = true;
                let moved = if queue.dead > 0 { forward(host, queue, &route).await } else { Ok(0) };
                let moved = moved.inspect_err(|exception| self.warn(exception)).unwrap_or(0);
                self.is_busy |= moved + queue.ready + queue.in_flight > 0;
            }
            if let Some(expires) = arguments.expires().filter(|_| host.consumers(queue).is_empty())
            {
                let used = queue.spec.labels.get(USED).cloned();
                let same = earlier.remove(&queue.name).filter(|(last, _)| *last == used);
                let since = same.map_or_else(Instant::now, |(_, since)| since);
                self.unused.insert(queue.name.clone(), (used, since));
                let has_letters_to_forward =
                    queue.dead > 0 && arguments.dead_letter_route().is_some();
                if began >= since + expires + renewal_period(expires) && !has_letters_to_forward {
                    expire(host, queue).await?;
                    self.unused.remove(&queue.name);
                }
            }
        }
        host.forwards.store(forwards, Ordering::Relaxed);
        if self.exchanges_checked.is_none_or(|checked| checked.elapsed() >= IDLE_PAUSE) {
            self.exchanges_checked = Some(began);
            host.exchanges.delete_all_abandoned().await?;
        }
        Ok(())
    }
}

async fn expire(host: &VirtualHost, queue: &QueueStats) -> Result<()> {
    // The backend would count consumers that are cancelled.
    let deleted = if queue.consumers.is_empty() {
        host.bus.delete_if(&queue.name, DeleteIf::Unused).await
    } else {
        host.bus.delete(&queue.name).await
    };
    match deleted {
        Ok(0) => {}
        Ok(left) => tracing::warn!(queue = ?queue.name, left, "a queue expired, not yet empty"),
        // Another gateway was first, or a consumer has just come.
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::InvalidInput) => {}
        Err(error) => return Err(error.into()),
    }
    Ok(())
}
