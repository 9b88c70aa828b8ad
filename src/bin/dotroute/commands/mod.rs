//! One module for each command: its arguments, its help and its work.

mod amqp;
mod cancel;
mod completions;
mod consume;
mod control;
mod dashboard;
mod dead;
mod declare;
mod findings;
mod hub;
mod matching;
mod peek;
mod publish;
mod reading;
mod records;
mod remove;
mod republish;
mod request;
mod route;
mod stats;
mod tail;

use anyhow::{Result, anyhow};
use clap::Subcommand;
use dotroute::{Bus, QueueName, QueueStats, transport::queue_not_found};

use crate::{connection, output::Output, signals::Signals};

#[derive(Subcommand)]
pub(crate) enum Command {
    Match(matching::Match),
    #[command(flatten)]
    OnBus(OnBus),
    Hub(hub::Hub),
    Amqp(amqp::Amqp),
    Completions(completions::Completions),
}

#[derive(Subcommand)]
pub(crate) enum OnBus {
    Publish(publish::Publish),
    Request(request::Ask),
    Cancel(cancel::Cancel),
    Tail(tail::Tail),
    Declare(declare::Declare),
    Peek(peek::Peek),
    Consume(consume::Consume),
    Route(route::Route),
    Stats(stats::Stats),
    Records(records::Records),
    #[command(subcommand)]
    Dead(dead::Dead),
    Republish(republish::Republish),
    Pause(control::Pause),
    Resume(control::Resume),
    Evict(control::Evict),
    Unbind(remove::Unbind),
    Purge(remove::Purge),
    Delete(remove::Delete),
    Dashboard(dashboard::Dashboard),
}

impl Command {
    pub(crate) async fn run(self, url: &str, out: &mut Output, signals: &Signals) -> Result<()> {
        let result = match self {
            Self::Match(command) => command.run(out),
            Self::OnBus(command) => command.connect_and_run(url, out, signals).await,
            Self::Hub(command) => command.run(out, signals).await,
            Self::Amqp(command) => command.run(url, out, signals).await,
            Self::Completions(command) => command.run(out),
        };
        // A command that fails may still have said how far it came.
        let flushed = tokio::select! {
            biased;
            flushed = out.flush() => flushed,
            () = reading::write_timeout(signals) => Err(anyhow!("interrupted; the output is cut short")),
        };
        result.and(flushed)
    }
}

impl OnBus {
    async fn connect_and_run(self, url: &str, out: &mut Output, signals: &Signals) -> Result<()> {
        if let Self::Publish(command) = &self {
            command.check_usage()?;
        }
        let bus = &signals.interrupt(connection::open(url)).await?;
        let result = match self {
            // These have work to finish when a signal comes.
            Self::Publish(command) => command.run(bus, out, signals).await,
            Self::Tail(command) => command.run(bus, out, signals).await,
            Self::Consume(command) => command.run(bus, out, signals).await,
            Self::Republish(command) => command.run(bus, out, signals).await,
            Self::Dashboard(command) => command.run(bus, out, signals).await,

            Self::Request(command) => signals.interrupt(command.run(bus, out)).await,
            Self::Cancel(command) => signals.interrupt(command.run(bus, out)).await,
            Self::Declare(command) => signals.interrupt(command.run(bus, out)).await,
            Self::Peek(command) => signals.interrupt(command.run(bus, out)).await,
            Self::Route(command) => signals.interrupt(command.run(bus, out)).await,
            Self::Stats(command) => signals.interrupt(command.run(bus, out)).await,
            Self::Records(command) => signals.interrupt(command.run(bus, out)).await,
            Self::Dead(command) => signals.interrupt(command.run(bus, out)).await,
            Self::Pause(command) => signals.interrupt(command.run(bus, out)).await,
            Self::Resume(command) => signals.interrupt(command.run(bus, out)).await,
            Self::Evict(command) => signals.interrupt(command.run(bus, out)).await,
            Self::Unbind(command) => signals.interrupt(command.run(bus, out)).await,
            Self::Purge(command) => signals.interrupt(command.run(bus, out)).await,
            Self::Delete(command) => signals.interrupt(command.run(bus, out)).await,
        };
        result.and(connection::close(bus, signals).await.map(drop))
    }
}

async fn find_queue(bus: &Bus, name: &QueueName) -> dotroute::Result<QueueStats> {
    let stats = bus.stats().await?;
    match stats.queue(name) {
        Some(queue) => Ok(queue.clone()),
        None => stats.complete().and(Err(queue_not_found(name))),
    }
}
