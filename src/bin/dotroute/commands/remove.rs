//! `dotroute unbind`, `dotroute purge` and `dotroute delete`

use anyhow::{Result, bail};
use dotroute::{Bus, Pattern, QueueName};
use serde_json::json;

use super::find_queue;
use crate::{
    format::text::{counted, sources},
    output::Output,
    terminal::Consent,
};

/// Remove bindings from a queue. Queued messages stay
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  dotroute unbind payments 'order.*.uk.#'")]
pub(crate) struct Unbind {
    /// The queue's name
    queue: QueueName,
    /// A binding, exactly as `stats` shows it
    #[arg(required = true, value_name = "PATTERN")]
    patterns: Vec<Pattern>,
    /// It destroys nothing and so never asks, but a script may pass this to all three alike.
    #[arg(long = "yes", short = 'y', hide = true)]
    _yes: bool,
}

impl Unbind {
    pub(super) async fn run(self, bus: &Bus, out: &mut Output) -> Result<()> {
        let Self { queue, patterns, .. } = self;
        let mut spec = find_queue(bus, &queue).await?.spec;
        if let Some(stranger) = patterns.iter().find(|pattern| !spec.bindings.contains(*pattern)) {
            let sources = sources(&spec);
            bail!(
                "{queue} has no binding {stranger:?}, so none was removed; it receives {sources}"
            );
        }
        for pattern in &patterns {
            bus.unbind(&queue, pattern).await?;
            spec.bindings.remove(pattern);
        }
        out.answer(
            format_args!("{queue} now receives {}", sources(&spec)),
            &json!({ "queue": queue, "unbound": patterns, "bindings": spec.bindings }),
        )
    }
}

/// Discard the messages that wait in a queue, scheduled ones included
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  dotroute purge payments --yes

Consumers keep the messages that they hold, and dead letters stay.")]
pub(crate) struct Purge {
    /// The queue's name
    queue: QueueName,
    #[command(flatten)]
    consent: Consent,
}

impl Purge {
    pub(super) async fn run(self, bus: &Bus, out: &mut Output) -> Result<()> {
        let queue = self.queue;
        let now = find_queue(bus, &queue).await?;
        let waiting = counted(now.ready + now.scheduled, "message");
        self.consent.to(format!("discard all that waits in {queue}, now {waiting}")).await?;
        let purged = bus.purge(&queue).await?;
        out.answer(
            format_args!("purged {} from {queue}", counted(purged, "message")),
            &json!({ "queue": queue, "purged": purged }),
        )
    }
}

/// Delete a queue with its messages, dead letters and bindings
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  dotroute delete payments --yes

Its consumers end with an error.")]
pub(crate) struct Delete {
    /// The queue's name
    queue: QueueName,
    #[command(flatten)]
    consent: Consent,
}

impl Delete {
    pub(super) async fn run(self, bus: &Bus, out: &mut Output) -> Result<()> {
        let queue = self.queue;
        let now = find_queue(bus, &queue).await?;
        let action = format!(
            "delete {queue}, which has {}, {} and {}",
            counted(now.depth() + now.scheduled, "message"),
            counted(now.dead, "dead letter"),
            counted(now.consumers.len() as u64, "consumer"),
        );
        self.consent.to(action).await?;
        let discarded = bus.delete(&queue).await?;
        out.answer(
            format_args!("deleted {queue} with {}", counted(discarded, "message")),
            &json!({ "queue": queue, "discarded": discarded }),
        )
    }
}
