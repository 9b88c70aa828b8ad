//! `dotroute tail`

use std::{convert::Infallible, num::NonZeroU64, time::Duration};

use anyhow::Result;
use dotroute::{Bus, Pattern, QueueName};
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use super::{
    declare::warn_of_false_wildcards,
    find_queue,
    reading::{self, Until},
};
use crate::{connection, format::text::counted, output::Output, signals::Signals, terminal};

/// A forgotten `tail` must not take the memory that real queues need.
const BUFFER_BYTES: u64 = 64 << 20;
/// The shortest time between two looks at how many messages were dropped.
const IDLE_CHECK_INTERVAL: Duration = Duration::from_secs(30);
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const LAST_CHECK_TIMEOUT: Duration = Duration::from_secs(5);

/// Watch messages go by. It takes none from a queue, and hides no unrouted one
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  dotroute tail '#'
  dotroute tail 'order.#' 'refund.#' --count 100 --json > sample.jsonl

It prints `ready` on standard error once it is bound.")]
pub(crate) struct Tail {
    /// The word * matches one word, and # zero or more
    #[arg(required = true, value_name = "PATTERN")]
    patterns: Vec<Pattern>,
    #[command(flatten)]
    until: Until,
    /// How far it may fall behind before the oldest messages are dropped
    #[arg(long, value_name = "N", default_value = "100000")]
    capacity: NonZeroU64,
}

impl Tail {
    pub(super) async fn run(self, bus: &Bus, out: &mut Output, signals: &Signals) -> Result<()> {
        self.patterns.iter().for_each(warn_of_false_wildcards);
        let first = bus.subscribe(&self.patterns[0]);
        let queue = (self.patterns.iter().fold(first, |queue, pattern| queue.bind(pattern)))
            .observer(true)
            .capacity(self.capacity.get())
            .max_bytes(BUFFER_BYTES)
            .consumer_name(format!("dotroute tail (pid {})", std::process::id()));
        let mut deliveries = signals.interrupt(async { Ok(queue.stream().await?) }).await?;
        terminal::ready();

        let mut drops =
            Drops { bus, queue: deliveries.subscription().queue().clone(), reported: 0 };
        let printed = Notify::new();
        tokio::select! {
            result = reading::print(&mut deliveries, self.until, out, signals, || printed.notify_one()) => result?,
            never = drops.watch(&printed) => match never {},
        }
        if timeout(LAST_CHECK_TIMEOUT, drops.check()).await.is_err() {
            terminal::warn("cannot tell whether messages were dropped: the backend is silent");
        }
        drop(deliveries);
        connection::close_consumer(bus, signals).await
    }
}

/// The messages that the queue dropped because this command was too slow.
struct Drops<'a> {
    bus: &'a Bus,
    queue: QueueName,
    reported: u64,
}

impl Drops<'_> {
    /// Looks seldom unless messages flow, since stats cost the backend more than a message does.
    async fn watch(&mut self, printed: &Notify) -> Infallible {
        loop {
            // Delayed messages can fill the queue, so that nothing is printed.
            _ = timeout(IDLE_CHECK_INTERVAL, printed.notified()).await;
            sleep(CHECK_INTERVAL).await;
            self.check().await;
        }
    }

    async fn check(&mut self) {
        let dropped = match find_queue(self.bus, &self.queue).await {
            Ok(queue) => queue.counters.dropped,
            Err(error) => {
                return terminal::warn(format!(
                    "cannot tell whether messages were dropped: {error}"
                ));
            }
        };
        // The count starts again when the queue does, after a lapse.
        let newly_dropped = dropped.checked_sub(self.reported).unwrap_or(dropped);
        self.reported = dropped;
        if newly_dropped > 0 {
            terminal::warn(format_args!(
                "fell behind, and dropped {}; narrow the patterns, or raise --capacity",
                counted(newly_dropped, "message")
            ));
        }
    }
}
