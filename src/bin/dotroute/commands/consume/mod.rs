//! `dotroute consume`

mod child;
mod running;

use std::{
    ffi::OsString,
    io::{IsTerminal, stdout},
    num::{NonZeroU16, NonZeroU32},
    time::Duration,
};

use anyhow::Result;
use dotroute::{Bus, QueueName};

use super::reading::{self, Until, seconds};
use crate::{
    connection,
    format::{text::shell_word, timing},
    output::Output,
    signals::Signals,
    terminal::{self, Consent},
};

/// Take messages from a queue: print each, or run a command for each
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  dotroute consume payments --json --idle 2 > backlog.jsonl
  dotroute consume payments --attempts 3 --concurrency 8 -- ./charge.sh --live
  dotroute consume webhooks --backoff 1s,1m,1h -- ./deliver.sh

A printed message is acknowledged once it is written. A command runs without a shell, with the
payload on its standard input and DOTROUTE_TOPIC and DOTROUTE_ID in its environment. Exit 0
acknowledges the message; anything else is retried, and in the end makes it a dead letter.")]
pub(crate) struct Consume {
    /// The queue's name
    queue: QueueName,
    #[command(flatten)]
    until: Until,
    /// How often the command is tried for one message
    #[arg(long, value_name = "N", default_value = "5", requires = "command")]
    attempts: NonZeroU32,
    /// Retry after these pauses, with the message back in its queue meanwhile, and then give up
    #[arg(long, value_name = "1s,1m,1h", value_delimiter = ',', value_parser = timing::delay)]
    #[arg(requires = "command", conflicts_with = "attempts")]
    backoff: Vec<Duration>,
    /// How many commands run at once. With 1, messages are handled in order
    #[arg(long, value_name = "N", default_value = "1", requires = "command")]
    concurrency: NonZeroU16,
    /// Kill a command that runs longer, and count that as a failed attempt
    #[arg(long, value_name = "SECONDS", value_parser = seconds, requires = "command")]
    timeout: Option<Duration>,
    /// What `stats` calls this consumer [default: its process id]
    #[arg(long)]
    name: Option<String>,
    #[command(flatten)]
    consent: Consent,
    /// The program to run, and its arguments
    #[arg(last = true)]
    command: Vec<OsString>,
}

impl Consume {
    pub(super) async fn run(self, bus: &Bus, out: &mut Output, signals: &Signals) -> Result<()> {
        let by_pid = || format!("dotroute consume (pid {})", std::process::id());
        let queue = bus.queue(&self.queue).consumer_name(self.name.clone().unwrap_or_else(by_pid));
        if let Some((program, arguments)) = self.command.split_first() {
            let program = child::Program::new(program, arguments, self.timeout);
            running::run(queue, program, &self, signals).await?;
        } else {
            let subscribe = async {
                self.ask_if_on_a_terminal().await?;
                Ok(queue.stream().await?)
            };
            let mut deliveries = signals.interrupt(subscribe).await?;
            terminal::ready();
            reading::print(&mut deliveries, self.until, out, signals, || ()).await?;
        }
        connection::close_consumer(bus, signals).await
    }

    async fn ask_if_on_a_terminal(&self) -> Result<()> {
        if !stdout().is_terminal() {
            return Ok(());
        }
        let queue = shell_word(&self.queue);
        let action = format!(
            "take messages from {queue} for good, only to show them (`dotroute peek {queue}` takes none)"
        );
        self.consent.to(action).await
    }
}
