//! What a scenario runs in, and the tools that it looks with.

use std::{ops::Range, sync::Arc, time::Duration};

use futures::{Stream, StreamExt, future::try_join_all};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::Backend;
use crate::{
    Bus, Error, ErrorKind, Event, Events, HandlerResult, Message, QueueBuilder, QueueName,
    QueueStats, Result, Retry, Subscription,
    transport::{Capability, Transport, shards::shard_of},
};

/// How long a condition may take to come true. Only a failing scenario waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

pub(super) const fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// A retry policy whose pauses are too short to matter.
pub(super) fn quickly(attempts: u32) -> Retry {
    Retry::attempts(attempts).backoff(millis(1), millis(5))
}

/// Exchanges that no other scenario uses, on the backend under test.
pub(super) struct World {
    backend: Box<dyn Backend>,
    exchanges: [String; 2],
    buses: Mutex<Vec<Bus>>,
}

impl World {
    pub(super) fn new(backend: Box<dyn Backend>) -> Self {
        let exchanges = [(); 2].map(|()| format!("conformance-{}", uuid::Uuid::new_v4().simple()));
        Self { backend, exchanges, buses: Mutex::default() }
    }

    async fn connect(&self) -> Result<Box<dyn Transport>> {
        self.backend.connect(&format!("exchange={}", self.exchanges[0])).await
    }

    /// A new client, without a bus: a transport for each shard.
    pub(super) async fn transports(&self) -> Result<Vec<Box<dyn Transport>>> {
        let mut first = self.connect().await?;
        let others = first.take_shards().map(|shards| shards.others);
        Ok([first].into_iter().chain(others.into_iter().flatten()).collect())
    }

    /// A new client of the shard that has the queue `q`, and the name of another queue there.
    pub(super) async fn transport_and_queue(&self) -> Result<(Box<dyn Transport>, QueueName)> {
        let mut all = self.transports().await?;
        let (count, mut names) = (all.len(), (0..).map(|n| QueueName::new(&format!("r{n}"))));
        let shard = shard_of(&"q".parse()?, count);
        let is_beside =
            |name: &Result<_>| name.as_ref().is_ok_and(|it| shard_of(it, count) == shard);
        let transport = all.swap_remove(shard);
        try_join_all(all.iter().map(|other| other.close())).await?;
        Ok((transport, names.find(is_beside).expect("names do not run out")?))
    }

    /// A new client of the shard that has the queue `q`.
    pub(super) async fn transport(&self) -> Result<Box<dyn Transport>> {
        self.transport_and_queue().await.map(|(transport, _)| transport)
    }

    pub(super) async fn has(&self, capability: Capability) -> Result<bool> {
        let transport = self.transport().await?;
        let has = transport.capabilities().contains(capability);
        transport.close().await.map(|()| has)
    }

    /// A new client.
    pub(super) async fn bus(&self) -> Result<Bus> {
        self.connect().await.map(|transport| self.keep(transport))
    }

    /// A new client with more URL options.
    pub(super) async fn bus_with(&self, options: &str) -> Result<Bus> {
        let options = format!("exchange={}&{options}", self.exchanges[0]);
        self.backend.connect(&options).await.map(|transport| self.keep(transport))
    }

    /// A client of another exchange on the same backend.
    pub(super) async fn neighbour(&self) -> Result<Bus> {
        let options = format!("exchange={}", self.exchanges[1]);
        self.backend.connect(&options).await.map(|transport| self.keep(transport))
    }

    fn keep(&self, transport: Box<dyn Transport>) -> Bus {
        let bus = Bus::on(transport);
        self.buses.lock().push(bus.clone());
        bus
    }

    /// Shuts every client down, and checks what must hold after any scenario.
    pub(super) async fn audit(&self) -> Result<()> {
        self.shut_down().await?;
        for queue in self.bus().await?.stats().await?.queues {
            assert!(queue.adds_up(), "the counters do not add up: {queue:#?}");
            assert!(!queue.name.is_private(), "a private queue outlived its bus: {queue:#?}");
            assert!(queue.consumers.is_empty(), "a consumer outlived its bus: {queue:#?}");
            assert_eq!(queue.in_flight, 0, "messages are held by nobody: {queue:#?}");
            assert_eq!(
                queue.bytes == 0,
                queue.ready + queue.scheduled == 0,
                "the bytes have drifted: {queue:#?}"
            );
        }
        Ok(())
    }

    async fn shut_down(&self) -> Result<()> {
        let buses = std::mem::take(&mut *self.buses.lock());
        try_join_all(buses.iter().map(|bus| bus.shutdown(Duration::ZERO))).await?;
        Ok(())
    }

    pub(super) async fn clean_up(&self) -> Result<()> {
        self.shut_down().await?;
        for exchange in &self.exchanges {
            self.backend.remove(exchange).await?;
        }
        Ok(())
    }
}

/// A list that handlers add to and a scenario waits on.
pub(super) struct Seen<T>(Arc<watch::Sender<Vec<T>>>);

impl<T> Clone for Seen<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T: Clone> Seen<T> {
    pub(super) fn new() -> Self {
        Self(Arc::default())
    }

    pub(super) fn push(&self, item: T) {
        self.0.send_modify(|items| items.push(item));
    }

    pub(super) fn all(&self) -> Vec<T> {
        self.0.borrow().clone()
    }

    pub(super) async fn at_least(&self, count: usize) -> Vec<T> {
        let mut items = self.0.subscribe();
        patiently("enough messages", items.wait_for(|items| items.len() >= count))
            .await
            .map(drop)
            .ok();
        self.all()
    }
}

/// Holds handlers until the scenario opens it.
#[derive(Clone, Default)]
pub(super) struct Gate(Arc<watch::Sender<bool>>);

impl Gate {
    pub(super) fn open(&self) {
        self.0.send_replace(true);
    }

    pub(super) async fn pass(&self) {
        self.0.subscribe().wait_for(|open| *open).await.ok();
    }
}

/// A subscription that notes each number, and then waits at a gate.
pub(super) struct Recorder {
    pub(super) seen: Seen<u32>,
    pub(super) gate: Gate,
    pub(super) subscription: Subscription,
}

pub(super) async fn record_gated(queue: QueueBuilder) -> Result<Recorder> {
    async fn note((seen, gate): (Seen<u32>, Gate), message: Message<u32>) -> HandlerResult {
        seen.push(*message.body());
        gate.pass().await;
        Ok(())
    }
    let (seen, gate) = (Seen::new(), Gate::default());
    let subscription = queue.handle_with((seen.clone(), gate.clone()), note).await?;
    Ok(Recorder { seen, gate, subscription })
}

/// Consumes numbers, and notes them.
pub(super) async fn record(queue: QueueBuilder) -> Result<Seen<u32>> {
    let recorder = record_gated(queue).await?;
    recorder.gate.open();
    Ok(recorder.seen)
}

/// Consumes numbers, and fails on each.
pub(super) async fn fail_all(queue: QueueBuilder) -> Result<Subscription> {
    queue.retry(quickly(1)).handle(|_: Message<u32>| async { Err("broken".into()) }).await
}

pub(super) fn numbers(range: Range<u32>) -> Vec<u32> {
    range.collect()
}

pub(super) fn sorted(mut numbers: Vec<u32>) -> Vec<u32> {
    numbers.sort_unstable();
    numbers
}

/// Publishes each number of `range`, in order.
pub(super) async fn publish(bus: &Bus, topic: &str, range: Range<u32>) -> Result<()> {
    let answers = bus.publish_all(numbers(range).iter().map(|number| (topic, number))).await;
    answers.into_iter().try_for_each(|answer| answer.map(drop))
}

/// The numbers that wait in a queue.
pub(super) async fn waiting(bus: &Bus, queue: impl AsRef<str>) -> Result<Vec<u32>> {
    bus.peek(queue, usize::MAX).await?.iter().map(|message| message.decode()).collect()
}

pub(super) async fn queue_stats(bus: &Bus, queue: impl AsRef<str>) -> Result<QueueStats> {
    let stats = bus.stats().await?.queue(queue).cloned().expect("the stats lack the queue");
    assert!(stats.adds_up(), "the counters do not add up: {stats:#?}");
    Ok(stats)
}

/// Waits until the stats of a queue meet a condition.
pub(super) async fn until(
    bus: &Bus,
    queue: &str,
    holds: impl Fn(&QueueStats) -> bool,
) -> Result<QueueStats> {
    let began = std::time::Instant::now();
    loop {
        let stats = queue_stats(bus, queue).await?;
        if holds(&stats) {
            return Ok(stats);
        }
        assert!(
            began.elapsed() < PATIENCE,
            "the queue never came to the expected state: {stats:#?}"
        );
        tokio::time::sleep(millis(5)).await;
    }
}

pub(super) async fn patiently<T>(what: &str, future: impl Future<Output = T>) -> T {
    let result = tokio::time::timeout(PATIENCE, future).await;
    result.unwrap_or_else(|_| panic!("waited {PATIENCE:?} in vain for {what}"))
}

pub(super) async fn next<S: Stream + Unpin>(stream: &mut S) -> S::Item {
    patiently("the next item", stream.next()).await.expect("the stream ended early")
}

/// The first event that `pick` makes something of.
pub(super) async fn event<T>(events: &mut Events, pick: impl Fn(Event) -> Option<T>) -> T {
    loop {
        if let Some(picked) = pick(next(events).await) {
            return picked;
        }
    }
}

/// The error of a call that must fail with this kind, and mention this text.
#[track_caller]
pub(super) fn refusal<T>(result: Result<T>, kind: ErrorKind, mention: &str) -> Error {
    let Err(error) = result else { panic!("expected {kind:?}, but the call succeeded") };
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(mention), "{mention:?} is missing from: {error}");
    error
}

/// The numbers in a queue's dead letters.
pub(super) async fn dead(bus: &Bus, queue: &str) -> Result<Vec<u32>> {
    bus.dead_letters(queue).list(usize::MAX).await?.iter().map(|it| it.message.decode()).collect()
}
