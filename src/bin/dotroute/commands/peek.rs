//! `dotroute peek`

use anyhow::Result;
use dotroute::{Bus, QueueName, Scheduled};
use serde::Serialize;

use crate::{
    format::{json_line::Written, message, text},
    output::Output,
    terminal,
};

/// Show the next messages of a queue, and take none
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  dotroute peek payments
  dotroute peek webhooks --scheduled
  dotroute peek payments --limit 1000 --json > sample.jsonl")]
pub(crate) struct Peek {
    /// The queue's name
    queue: QueueName,
    /// Show at most so many
    #[arg(long, short = 'n', alias = "count", value_name = "N", default_value = "10")]
    limit: std::num::NonZeroUsize,
    /// Show those that wait for their time or for a retry, soonest first
    #[arg(long)]
    scheduled: bool,
}

#[derive(Serialize)]
struct ScheduledJson<'a> {
    #[serde(flatten)]
    message: Written<'a>,
    due: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    attempts: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'a str>,
}

impl Peek {
    pub(super) async fn run(self, bus: &Bus, out: &mut Output) -> Result<()> {
        if self.scheduled {
            let all = bus.scheduled(&self.queue, self.limit.get()).await?;
            if all.is_empty() {
                terminal::note(format_args!("no message is scheduled in {}", self.queue));
            }
            return all.iter().try_for_each(|scheduled| show(scheduled, out));
        }
        let messages = bus.peek(&self.queue, self.limit.get()).await?;
        if messages.is_empty() {
            terminal::note(format_args!("no message waits in {}", self.queue));
        }
        messages.iter().try_for_each(|waiting| out.message(waiting))
    }
}

fn show(scheduled: &Scheduled, out: &mut Output) -> Result<()> {
    let (Scheduled { message, failure, .. }, due) = (scheduled, text::time(scheduled.due()));
    let (attempts, reason) = failure.as_ref().map(|it| (it.attempts, it.reason.as_str())).unzip();
    if out.is_json() {
        return out.object(&ScheduledJson {
            message: Written::new(message, None),
            due,
            attempts,
            reason,
        });
    }
    let (id, topic, payload) = (message.id(), message.topic(), message::payload(message));
    out.line(format_args!("due {due}  {id}  {topic}  {payload}"));
    if let Some((attempts, reason)) = attempts.zip(reason) {
        out.line(format_args!("  after {}: {reason}", text::counted(attempts.into(), "attempt")));
    }
    Ok(())
}
