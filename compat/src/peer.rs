//! A test's handle on a peer process.

use std::{path::Path, process::Stdio};

use anyhow::{Context, Result, ensure};
use dotroute::{QueueStats, Stats};
use dotroute_testkit::{eventually, in_time};
use serde::de::DeserializeOwned;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdin, ChildStdout, Command},
};

use crate::request::{DeadLetter, Received, Request, Sample};

/// A client or a hub of either version, which is killed when this is dropped. Most methods make the
/// [`Request`] of their name, with messages given by their [numbers](Sample::order).
#[derive(Debug)]
pub struct Peer {
    process: Child,
    input: ChildStdin,
    output: Lines<BufReader<ChildStdout>>,
}

impl Peer {
    /// Starts a client, and waits until it is connected.
    pub async fn client(program: &Path, url: &str) -> Result<Self> {
        let mut peer = Self::start(program, url)?;
        peer.read::<()>("a peer to connect").await?;
        Ok(peer)
    }

    /// Starts a hub, and returns it with its URL.
    pub async fn hub(program: &Path) -> Result<(Self, String)> {
        let mut peer = Self::start(program, "hub")?;
        let url = peer.read("a hub to listen").await?;
        Ok((peer, url))
    }

    fn start(program: &Path, argument: &str) -> Result<Self> {
        let mut command = Command::new(program);
        command.arg(argument).stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
        let mut process = command.spawn().with_context(|| format!("cannot start {program:?}"))?;
        let input = process.stdin.take().context("the peer has no input")?;
        let output = process.stdout.take().context("the peer has no output")?;
        Ok(Self { process, input, output: BufReader::new(output).lines() })
    }

    async fn read<T: DeserializeOwned>(&mut self, what: &str) -> Result<T> {
        let line = in_time(what, self.output.next_line()).await??;
        let line = line.with_context(|| format!("the peer ended during the wait for {what}"))?;
        serde_json::from_str(&line).with_context(|| format!("the peer answered {line}"))
    }

    /// Makes a request, and returns its answer.
    pub async fn ask<T: DeserializeOwned>(&mut self, request: Request) -> Result<T> {
        self.input.write_all((serde_json::to_string(&request)? + "\n").as_bytes()).await?;
        self.read(&format!("the answer to {request:?}")).await
    }

    /// Sends SIGKILL, and waits until it is gone.
    pub async fn kill(mut self) -> Result<()> {
        Ok(self.process.kill().await?)
    }

    /// Declares a queue.
    pub async fn declare(
        &mut self,
        queue: &str,
        bind: &[&str],
        capacity: Option<u64>,
    ) -> Result<()> {
        let bindings = bind.iter().map(ToString::to_string).collect();
        self.ask(Request::Declare { queue: queue.into(), bindings, capacity }).await
    }

    /// Publishes a batch, and returns for each message its count of queues or its kind of error.
    pub async fn try_publish(&mut self, batch: Vec<Sample>) -> Result<Vec<Result<usize, String>>> {
        self.ask(Request::Publish(batch)).await
    }

    /// Publishes a batch, all of which must be routed.
    pub async fn publish(&mut self, numbers: impl IntoIterator<Item = u8>) -> Result<()> {
        let results = self.try_publish(numbers.into_iter().map(Sample::order).collect()).await?;
        ensure!(results.iter().all(|it| matches!(it, Ok(1..))), "publishing gave {results:?}");
        Ok(())
    }

    /// Opens a stream on a named queue.
    pub async fn consume(&mut self, queue: &str, prefetch: usize) -> Result<()> {
        self.ask(Request::Consume { queue: queue.into(), prefetch }).await
    }

    /// Takes deliveries, and holds them.
    pub async fn take(&mut self, count: usize) -> Result<Vec<Received>> {
        self.ask(Request::Take(count)).await
    }

    /// Acknowledges held messages.
    pub async fn ack(&mut self, numbers: impl IntoIterator<Item = u8>) -> Result<()> {
        self.ask(Request::Ack(numbers.into_iter().map(|it| Sample::order(it).id).collect())).await
    }

    /// Makes a held message a dead letter.
    pub async fn reject(&mut self, number: u8, reason: &str) -> Result<()> {
        self.ask(Request::Reject { id: Sample::order(number).id, reason: reason.into() }).await
    }

    /// The dead letters of a queue.
    pub async fn dead_letters(&mut self, queue: &str) -> Result<Vec<DeadLetter>> {
        self.ask(Request::DeadLetters { queue: queue.into() }).await
    }

    /// The exchange's stats.
    pub async fn stats(&mut self) -> Result<Stats> {
        self.ask(Request::Stats).await
    }

    /// Waits until a queue has so many ready messages, held messages and dead letters.
    pub async fn wait_for(&mut self, queue: &str, counts: [u64; 3]) -> Result<QueueStats> {
        let mut last = None;
        let what = format!("{queue} to have {counts:?} ready, held and dead");
        let waited = eventually(&what, async || {
            last = self.stats().await?.queue(queue).cloned();
            Ok(last.as_ref().is_some_and(|it| [it.ready, it.in_flight, it.dead] == counts))
        });
        waited.await.with_context(|| format!("the queue was last {last:?}"))?;
        last.filter(QueueStats::adds_up).context("the queue's counters do not add up")
    }
}
