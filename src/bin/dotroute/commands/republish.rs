//! `dotroute republish`

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use dotroute::{Bus, Deliveries, Delivery, QueueName, Role, Topic, limits};
use serde_json::json;
use tokio::time::sleep;

use super::{
    find_queue,
    publish::{copy, explain},
    reading::next_batch,
};
use crate::{
    connection,
    exit::Exit,
    format::text::{counted, route_command},
    output::Output,
    signals::Signals,
    terminal,
};

/// How long to wait for the next message before asking why it does not come.
const QUIET: Duration = Duration::from_secs(2);

/// Move the messages of a queue to where they belong, losing none
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  dotroute republish lost
  dotroute republish lost --rename order.craeted=order.created
  dotroute republish payments-old --queue payments

Each message that waits now is published again, with its id, headers, key, priority and bytes, and
leaves the queue only once that is confirmed. One that would reach no queue, or this one, stays.")]
pub(crate) struct Republish {
    /// The queue to take them from
    #[arg(value_name = "QUEUE")]
    source: QueueName,
    /// Correct topics that start with the words OLD. May be repeated; the first that fits is used
    #[arg(long = "rename", value_name = "OLD=NEW", value_parser = rename)]
    renames: Vec<(Topic, Topic)>,
    /// Give them all to this queue alone, whatever the bindings say
    #[arg(long, value_name = "NAME")]
    queue: Option<QueueName>,
}

fn rename(text: &str) -> Result<(Topic, Topic)> {
    let (old, new) = text.split_once('=').context("write it like order.craeted=order.created")?;
    Ok((old.parse()?, new.parse()?))
}

#[derive(Default)]
struct Progress {
    moved: u64,
    /// Held to the end, so that each is looked at once and then goes back to its place.
    kept: Vec<Delivery>,
}

impl Republish {
    pub(super) async fn run(self, bus: &Bus, out: &mut Output, signals: &Signals) -> Result<()> {
        let source = &self.source;
        if self.queue.as_ref() == Some(source) {
            bail!(Exit::Usage("--queue names the queue that they are in".to_owned()));
        }
        let start = async {
            let waiting = find_queue(bus, source).await?.ready;
            let name = format!("dotroute republish (pid {})", std::process::id());
            let queue = bus.queue(source).consumer_name(name).prefetch(limits::MAX_PREFETCH);
            Ok((waiting, queue.stream().await?))
        };
        let (waiting, mut deliveries) = signals.interrupt(start).await?;
        let mut progress = Progress::default();
        let result = tokio::select! {
            result = self.move_all(bus, &mut deliveries, waiting, &mut progress, signals) => result,
            () = signals.stop_now() => Err(anyhow::anyhow!("interrupted; the last may be in both places")),
        };

        let (moved, kept) = (progress.moved, progress.kept.len() as u64);
        if let Some(first) = progress.kept.first() {
            terminal::warn(format_args!(
                "{source} keeps {} with nowhere else to go; for the first, see `{}`",
                counted(kept, "message"),
                route_command(&self.renamed(first.topic())?),
            ));
        }
        drop(deliveries);
        drop(progress);
        out.answer(
            format_args!("republished {} from {source}", counted(moved, "message")),
            &json!({ "queue": source, "republished": moved, "kept": kept }),
        )?;
        result.and(connection::close_consumer(bus, signals).await)
    }

    async fn move_all(
        &self,
        bus: &Bus,
        deliveries: &mut Deliveries,
        waiting: u64,
        progress: &mut Progress,
        signals: &Signals,
    ) -> Result<()> {
        let mut was_quiet = false;
        while let left @ 1.. = waiting - progress.moved - progress.kept.len() as u64 {
            let batch = tokio::select! {
                biased;
                () = signals.stop() => bail!("interrupted; run it again for the rest"),
                batch = next_batch(deliveries, left.try_into().unwrap_or(usize::MAX)) => batch?,
                () = sleep(QUIET) => Vec::new(),
            };
            if !batch.is_empty() {
                was_quiet = false;
                self.move_batch(bus, batch, progress).await?;
                continue;
            }
            let now = signals.interrupt(async { Ok(find_queue(bus, &self.source).await?) }).await?;
            if now.ready == 0 && was_quiet {
                // Other consumers took the rest.
                break;
            }
            ensure!(
                !std::mem::replace(&mut was_quiet, true),
                "cannot get at the other {}: the queue is paused or has a low rate, another \
                 consumer is the single active one or has their partitions, or too many with nowhere to go are ahead, and need a binding or a --rename",
                counted(now.ready, "message"),
            );
        }
        Ok(())
    }

    async fn move_batch(
        &self,
        bus: &Bus,
        batch: Vec<Delivery>,
        progress: &mut Progress,
    ) -> Result<()> {
        let mut verdicts = BTreeMap::new();
        let (mut moving, mut copies) = (Vec::new(), Vec::new());
        for delivery in batch {
            let topic = self.renamed(delivery.topic())?;
            if !verdicts.contains_key(&topic) {
                verdicts.insert(topic.clone(), self.has_somewhere_to_go(bus, &topic).await?);
            }
            if verdicts[&topic] {
                // Mandatory, in case its binding has gone since.
                copies.push(copy(&delivery, &topic, self.queue.as_ref()).mandatory());
                moving.push(delivery);
            } else {
                progress.kept.push(delivery);
            }
        }
        let mut failure = None;
        for (delivery, answer) in moving.into_iter().zip(bus.publish_all(copies).await) {
            match answer {
                Ok(_) => {
                    delivery.ack();
                    progress.moved += 1;
                }
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        failure.map_or(Ok(()), |error| {
            Err(explain(&error).context(format!("the rest stay in {}", self.source)))
        })
    }

    async fn has_somewhere_to_go(&self, bus: &Bus, topic: &Topic) -> Result<bool> {
        if self.queue.is_some() {
            return Ok(true);
        }
        let routes = bus.route(topic).await?;
        Ok(routes.iter().any(|route| route.role == Role::Bound)
            && routes.iter().all(|route| route.queue != self.source))
    }

    fn renamed(&self, topic: &Topic) -> dotroute::Result<Topic> {
        let renamed = self.renames.iter().find_map(|(old, new)| {
            let rest = topic.as_str().strip_prefix(old.as_str())?;
            (rest.is_empty() || rest.starts_with('.')).then(|| Topic::new(&format!("{new}{rest}")))
        });
        renamed.unwrap_or_else(|| Ok(topic.clone()))
    }
}
