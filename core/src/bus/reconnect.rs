//! The task that replaces a lost connection and restores what was lost with it.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep, timeout};

use super::{
    Event,
    link::{Connection, Link},
    throttle::Throttle,
};
use crate::{
    Error, ErrorKind, QueueSpec, Result, Retry, limits,
    transport::{Declaration, Reconnection},
};

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const SHORTEST_ATTEMPT: Duration = Duration::from_secs(1);
const LONGEST_ATTEMPT: Duration = Duration::from_secs(5);

/// The pause after so many failures in a row to reach the backend.
pub(super) fn pause_after(failures: u32) -> Duration {
    let pause =
        Retry::forever().backoff(FIRST_PAUSE, limits::RECONNECT_PERIOD).pause_after(failures);
    pause.unwrap_or(limits::RECONNECT_PERIOD)
}

pub(super) async fn stay_connected(link: Arc<Link>) {
    tokio::select! {
        biased;
        _ = link.closed() => {}
        () = supervise(&link) => {}
    }
}

async fn supervise(link: &Link) {
    let mut connection = Connection::default();
    let mut failures = 0_u32;
    let log = Throttle::default();
    loop {
        let began = Instant::now();
        let watch =
            async { Err::<std::convert::Infallible, _>(link.transport.disconnected().await) };
        let Err(cause) = link.attempt(connection, watch).await;
        // Another thread can close the link between the caller's look at it and this one.
        if link.is_closed() {
            return;
        }
        link.set_down(cause.clone());
        tracing::warn!(%cause, "disconnected; reconnecting");
        link.events.announce(Event::Disconnected { cause });
        // A connection that breaks at once must not reset the backoff, or it would spin.
        if began.elapsed() > limits::RECONNECT_PERIOD {
            failures = 0;
        }
        let mut found = Reconnection::Resumed;
        // An attempt that meets silence must leave time for another before the session lapses.
        let mut patience =
            (link.transport.settings().liveness() / 4).clamp(SHORTEST_ATTEMPT, LONGEST_ATTEMPT);
        loop {
            failures = failures.saturating_add(1);
            sleep(pause_after(failures)).await;
            let Err(cause) = reconnect(link, &mut patience, &mut found).await else { break };
            if let Some(skipped) = log.admit() {
                tracing::warn!(%cause, skipped, "cannot reconnect yet");
            }
            link.set_down(cause);
        }
        connection = follow(link, connection, found);
        link.set_up(connection);
        tracing::info!("reconnected");
        link.events.announce(Event::Reconnected);
    }
}

/// One attempt. `found` keeps the worst news of all attempts, since a transport tells it only once.
async fn reconnect(link: &Link, patience: &mut Duration, found: &mut Reconnection) -> Result<()> {
    let Ok(news) = timeout(*patience, link.transport.reconnect()).await else {
        let cause = format!(
            "the backend gave no answer in {patience:?}; check that it runs and can be reached"
        );
        // Later attempts get longer, or a slow link could be made once and never again.
        *patience = (*patience * 2).min(LONGEST_ATTEMPT);
        return Err(Error::new(ErrorKind::Disconnected, cause));
    };
    let news = news?;
    if *found != Reconnection::StateLost && news != Reconnection::Resumed {
        *found = news;
    }
    let mut lost = link.declared.lock().clone();
    lost.retain(|queue, _| match *found {
        Reconnection::Resumed => false,
        Reconnection::Lapsed => queue.is_private(),
        Reconnection::StateLost => true,
    });
    for (queue, mut spec) in lost {
        if spec == QueueSpec::default() {
            // Stating nothing creates nothing, and `exact` could remove what others have restored.
            spec.observer = Some(false);
        }
        let declaration = Declaration::new(queue, spec);
        match link.in_time("declaring again", link.transport.declare(&declaration)).await {
            Err(cause) if cause.is_transient() => return Err(cause),
            Err(cause) => {
                tracing::error!(queue = ?declaration.queue, %cause, "cannot restore a queue")
            }
            Ok(_) => {}
        }
    }
    Ok(())
}

/// Announces what was found, and describes the connection that follows `last`.
fn follow(link: &Link, last: Connection, found: Reconnection) -> Connection {
    let mut next = Connection { number: last.number + 1, ..last };
    match found {
        Reconnection::Resumed => return next,
        Reconnection::Lapsed => {
            tracing::error!(
                "the session lapsed: held messages come again, and private queues start empty"
            );
            link.events.announce(Event::Lapsed);
        }
        Reconnection::StateLost => {
            tracing::error!("the backend lost its state: queued messages may be gone");
            link.events.announce(Event::StateLost);
            // Other clients need this long to come back and bind their queues again.
            next.publishes_held_until = Some(Instant::now() + 2 * limits::RECONNECT_PERIOD);
        }
    }
    next.session += 1;
    next
}
