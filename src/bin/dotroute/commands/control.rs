//! `dotroute pause`, `dotroute resume` and `dotroute evict`

use anyhow::Result;
use dotroute::{Bus, QueueName};
use serde_json::json;

use crate::{format::text::counted, output::Output};

/// Stop a queue's deliveries. Publishes go on
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  dotroute pause payments

Consumers finish what they have started, and hand back the rest. Only `resume` ends the pause.")]
pub(crate) struct Pause {
    /// The queue's name
    queue: QueueName,
}

impl Pause {
    pub(super) async fn run(self, bus: &Bus, out: &mut Output) -> Result<()> {
        let (changed, queue) = (bus.pause(&self.queue).await?, self.queue);
        let state = if changed { "is paused" } else { "was paused already" };
        out.answer(
            format_args!("{queue} {state}"),
            &json!({ "queue": queue, "paused": true, "changed": changed }),
        )
    }
}

/// Let a paused queue deliver again
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  dotroute resume payments")]
pub(crate) struct Resume {
    /// The queue's name
    queue: QueueName,
}

impl Resume {
    pub(super) async fn run(self, bus: &Bus, out: &mut Output) -> Result<()> {
        let (changed, queue) = (bus.resume(&self.queue).await?, self.queue);
        let state = if changed { "delivers again" } else { "was not paused" };
        out.answer(
            format_args!("{queue} {state}"),
            &json!({ "queue": queue, "paused": false, "changed": changed }),
        )
    }
}

/// Take back all that one consumer holds, and end its subscription
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  dotroute evict payments till-7

What it held is delivered again, marked as such. Its handlers are aborted once its process hears.")]
pub(crate) struct Evict {
    /// The queue's name
    queue: QueueName,
    /// Its id in `stats`, or a name that no other consumer of the queue has
    consumer: String,
    /// It destroys nothing and so never asks, but a script may pass this all the same.
    #[arg(long = "yes", short = 'y', hide = true)]
    _yes: bool,
}

impl Evict {
    pub(super) async fn run(self, bus: &Bus, out: &mut Output) -> Result<()> {
        let Self { queue, consumer, .. } = self;
        let held = bus.evict(&queue, &consumer).await?;
        out.answer(
            format_args!(
                "evicted {consumer} from {queue}, and took back {}",
                counted(held, "message")
            ),
            &json!({ "queue": queue, "consumer": consumer, "taken_back": held }),
        )
    }
}
