//! `dotroute peek`

use anyhow::Result;
use dotroute::{Bus, QueueName};

use crate::{output::Output, terminal};

/// Show the next messages of a queue, and take none
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  dotroute peek payments
  dotroute peek payments --limit 1000 --json > sample.jsonl")]
pub(crate) struct Peek {
    /// The queue's name
    queue: QueueName,
    /// Show at most so many
    #[arg(long, short = 'n', alias = "count", value_name = "N", default_value = "10")]
    limit: std::num::NonZeroUsize,
}

impl Peek {
    pub(super) async fn run(self, bus: &Bus, out: &mut Output) -> Result<()> {
        let messages = bus.peek(&self.queue, self.limit.get()).await?;
        if messages.is_empty() {
            terminal::note(format_args!("no message waits in {}", self.queue));
        }
        messages.iter().try_for_each(|waiting| out.message(waiting))
    }
}
