//! The scripts against core's exchange: the same random calls to both must get the same answers.

use std::{collections::HashMap, time::Duration};

use anyhow::{Context, Result};
use dotroute_redis::{
    Failure, MessageId, OnExpiry, Overflow, PartitionBy, QueueName, QueueSpec, RedisTransport,
    exchange::{ConsumerKey, Exchange},
    transport::{
        Answer, Batch, Command, Consumer, ConsumerSpec, Declaration, Deferral, Outcome,
        Publication, Query, RawDelivery, Tag, Timestamp, Timing, Transport, Verdict, Window,
    },
};
use fastrand::Rng;
use serde::Serialize;
use serde_json::{Value, json};

use crate::site::{Site, message};

const QUEUES: [&str; 3] = ["a", "{b}:c", "~d"];
const PATTERNS: [&str; 4] = ["x.*", "#", "y", "x.1"];
const TOPICS: [&str; 4] = ["x.1", "x.2", "y", ""];
/// Nothing falls due or expires during the test, since the two clocks differ.
const HOURS: [Duration; 3] =
    [Duration::from_hours(1), Duration::from_hours(3), Duration::from_hours(9)];

struct Attached {
    spec: ConsumerSpec,
    key: ConsumerKey,
    consumer: Box<dyn Consumer>,
    /// What it was handed, by the model's tag and by Redis's. Some have been settled already.
    tags: Vec<(Tag, Tag)>,
    window: Window,
}

#[derive(Clone, Copy, PartialEq)]
enum Lanes {
    Partitions,
    Priorities,
}

struct Twins {
    rng: Rng,
    url: String,
    model: Exchange,
    /// By session.
    clients: HashMap<u64, RedisTransport>,
    consumers: Vec<Attached>,
    /// Numbers sessions, consumers, batches and messages alike.
    serial: u32,
    deliveries: usize,
    handouts: usize,
    /// Whether it uses what needs the latest format.
    is_timed: bool,
    /// The lanes that it declares, and whether it pauses and evicts.
    lanes: Option<Lanes>,
}

/// An answer without what may differ: tags, and times taken from the backend's clock.
fn comparable<T: Serialize>(answer: &dotroute_redis::Result<T>) -> Value {
    fn blur(value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(blur),
            Value::Object(fields) => {
                for (name, field) in fields {
                    match name.as_str() {
                        "tag" | "time" | "oldest" | "due" | "next_due" | "serial" | "time_left"
                        | "id" | "held_for" | "stalled_for" | "undecodable_for" => {
                            *field = field.is_null().into()
                        }
                        // Redis estimates it from a sample.
                        "largest_partition" => *field = field.is_null().into(),
                        _ => blur(field),
                    }
                }
            }
            _ => {}
        }
    }
    let mut value = json!(answer.as_ref().map_err(|error| error.kind()));
    blur(&mut value);
    value
}

#[track_caller]
fn same<T: Serialize>(
    call: &impl std::fmt::Debug,
    model: &dotroute_redis::Result<T>,
    redis: &dotroute_redis::Result<T>,
) -> Result<()> {
    let (model, error, redis) = (comparable(model), redis.as_ref().err(), comparable(redis));
    anyhow::ensure!(model == redis, "{call:?}\nmodel: {model}\nRedis: {redis} {error:?}");
    Ok(())
}

impl Twins {
    fn next(&mut self) -> u32 {
        self.serial += 1;
        self.serial
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn sometimes<T: Copy>(&mut self, choices: &[T]) -> Option<T> {
        (self.rng.u8(..4) == 0).then(|| self.pick(choices))
    }

    fn if_timed<T: Copy>(&mut self, choices: &[T]) -> Option<T> {
        self.is_timed.then(|| self.sometimes(choices)).flatten()
    }

    /// So few that they meet.
    fn common_id(&mut self) -> u32 {
        u32::MAX - self.rng.u32(..6)
    }

    fn queue(&mut self) -> Result<QueueName> {
        Ok(self.pick(&QUEUES).parse()?)
    }

    async fn step(&mut self) -> Result<()> {
        while self.clients.len() < 2 {
            let session = self.next().into();
            self.clients.insert(session, RedisTransport::connect(&self.url).await?);
        }
        let mut sessions: Vec<_> = self.clients.keys().copied().collect();
        sessions.sort_unstable();
        let session = self.pick(&sessions);
        match self.rng.u8(..100) {
            0..8 => self.declare(session).await?,
            8..30 => self.publish(session).await?,
            30..40 => self.attach(session).await?,
            40..46 => self.manage(session).await?,
            46 => {
                self.model.end_session(Timestamp::now(), session);
                self.consumers.retain(|attached| attached.key.session != session);
                return Ok(self.clients.remove(&session).context("no client")?.close().await?);
            }
            _ if self.consumers.is_empty() => {}
            47..56 => {
                let mut attached = self.consumers.remove(self.rng.usize(..self.consumers.len()));
                self.model.close(Timestamp::now(), attached.key);
                attached.consumer.close().await?;
            }
            56..60 => self.resume().await?,
            _ => self.trade().await?,
        }
        self.inspect(session).await
    }

    async fn declare(&mut self, session: u64) -> Result<()> {
        let mut spec = QueueSpec::default();
        spec.bindings.insert(self.pick(&PATTERNS).parse()?);
        spec.capacity = self.sometimes(&[0, 3, 8, 400, u64::MAX]);
        spec.max_bytes = self.sometimes(&[100, 60_000, u64::MAX]);
        spec.overflow = self.sometimes(&[Overflow::Reject, Overflow::Wait, Overflow::DropOldest]);
        spec.single_active = self.sometimes(&[true, false]);
        spec.observer = self.sometimes(&[true, false, false]);
        spec.catch_unrouted = self.sometimes(&[true, false]);
        spec.ttl = self.if_timed(&[Duration::from_hours(2), Duration::from_hours(20)]);
        spec.on_expiry = self.if_timed(&[OnExpiry::Drop, OnExpiry::DeadLetter]);
        // Dead letters that are made at once have no order across lanes.
        spec.delivery_limit = self.if_timed(if self.lanes.is_some() { &[50] } else { &[1, 2, 50] });
        (spec.dead_capacity, spec.dead_max_bytes) =
            (self.if_timed(&[2, 900]), self.if_timed(&[200, 1 << 30]));
        spec.auto_delete = self.if_timed(&[true, false, false]);
        spec.exclusive = self.if_timed(&[true, false, false, false]);
        match self.lanes {
            Some(Lanes::Partitions) => {
                (spec.partitions, spec.single_active) = (Some(self.pick(&[1, 5, 5, 5, 40])), None);
                spec.partition_by = self.sometimes(&[2]).map(PartitionBy::Word);
            }
            Some(Lanes::Priorities) => spec.priorities = Some(self.pick(&[1, 3, 3, 3])),
            None => {}
        }
        let mut declaration = Declaration::new(self.queue()?, spec);
        declaration.exact = self.rng.u8(..4) == 0;
        let redis = self.clients[&session].declare(&declaration).await;
        same(&declaration, &self.model.declare(session, &declaration), &redis)
    }

    async fn publish(&mut self, session: u64) -> Result<()> {
        let mut batch = Batch::default();
        batch.sequence = self.next().into();
        batch.blocked.extend(self.sometimes(&QUEUES).map(str::parse).transpose()?);
        let large = self.sometimes(&[17_000]).unwrap_or(40);
        // Among the partitions of one batch there is no order, so each batch has only one.
        let (key, topic) = (
            self.rng.u8(..9).to_string(),
            (self.lanes == Some(Lanes::Partitions)).then_some("x.1"),
        );
        for _ in 0..self.pick(&[1, 2, 6, 6, 25]) {
            let mut timing = Timing::default();
            [timing.delay, timing.ttl, timing.once] = [(); 3].map(|()| self.if_timed(&HOURS));
            timing.ttl = timing.ttl.map(|ttl| ttl + Duration::from_mins(30));
            let id = if self.is_timed && self.rng.bool() { self.common_id() } else { self.next() };
            let mut message =
                message(id, topic.unwrap_or(self.pick(&TOPICS)), self.pick(&[0, 9, 40, large]))?;
            if self.lanes.is_some() {
                message = message.with_key(&key)?.with_priority(self.rng.u8(..4));
            }
            let queue = self.sometimes(&QUEUES).map(str::parse).transpose()?;
            let mut publication = Publication::new(message, queue);
            publication.timing = (timing != Timing::default()).then(|| Box::new(timing));
            batch.messages.push(publication);
        }
        let held = self.held(session).await?;
        let mut model = Ok(self.model.publish(Timestamp::now(), &batch));
        let mut redis = self.clients[&session].publish(&batch).await;
        for routing in [&mut model, &mut redis].into_iter().flatten().flatten() {
            routing.full.sort_by(|a, b| a.queue.cmp(&b.queue));
        }
        same(&batch, &model, &redis)?;
        for (name, after) in self.held(session).await? {
            if held.get(&name).is_some_and(|&before| before < after) {
                self.collect_handout(&name).await?;
            }
        }
        Ok(())
    }

    /// What each consumer holds in Redis, by name.
    async fn held(&self, session: u64) -> Result<HashMap<String, u64>> {
        let Answer::Stats(stats) = self.clients[&session].inspect(&Query::Stats).await? else {
            anyhow::bail!("the answer is no stats");
        };
        Ok(stats
            .queues
            .into_iter()
            .flat_map(|it| it.consumers)
            .map(|it| (it.name, it.held))
            .collect())
    }

    /// What a publish handed to a consumer must be what that would have got by trading.
    async fn collect_handout(&mut self, name: &str) -> Result<()> {
        let attached = self.consumers.iter_mut().find(|it| it.spec.name == name);
        let Attached { key, consumer, tags, window, .. } = attached.context("no such consumer")?;
        let mut trade = |window| self.model.trade(Timestamp::now(), *key, &[], window);
        let model = trade(*window).context("no queue")?;
        *window = Window::of(0);
        trade(*window);
        let redis = consumer.trade(&[], *window).await?;
        same(&name, &Ok(&model), &Ok(&redis))?;
        tags.extend(model.iter().zip(redis).map(|(a, b)| (a.tag, b.tag)));
        self.handouts += 1;
        Ok(())
    }

    async fn attach(&mut self, session: u64) -> Result<()> {
        let id = self.next();
        let mut spec = ConsumerSpec::new(self.queue()?, id.into(), format!("consumer {id}"));
        (spec.clears_suspects, spec.takes_one) = (self.rng.bool(), self.rng.u8(..4) == 0);
        self.consume(session, spec, Vec::new()).await
    }

    async fn resume(&mut self) -> Result<()> {
        let old = self.consumers.remove(self.rng.usize(..self.consumers.len()));
        let kept: Vec<_> = old.tags.into_iter().filter(|_| self.rng.bool()).collect();
        let mut spec = old.spec;
        spec.resume = Some(Vec::new());
        self.consume(old.key.session, spec, kept).await
    }

    async fn consume(
        &mut self,
        session: u64,
        mut spec: ConsumerSpec,
        tags: Vec<(Tag, Tag)>,
    ) -> Result<()> {
        let (in_model, in_redis) = tags.iter().copied().unzip();
        spec.resume = spec.resume.and(Some(in_model));
        let model = self.model.consume(session, &spec);
        spec.resume = spec.resume.and(Some(in_redis));
        match (model, self.clients[&session].consume(&spec).await) {
            (Ok(key), Ok(consumer)) => {
                self.consumers.push(Attached { spec, key, consumer, tags, window: Window::of(0) })
            }
            (model, redis) => same(&spec, &model.map(drop), &redis.map(drop))?,
        }
        Ok(())
    }

    async fn trade(&mut self) -> Result<()> {
        let mut attached = self.consumers.remove(self.rng.usize(..self.consumers.len()));
        let (mut in_model, mut in_redis) = (Vec::new(), Vec::new());
        let (only_acks, share) = (self.rng.bool(), self.pick(&[0, 5, 9]));
        for _ in 0..attached.tags.len() * share / 8 {
            let place = self.pick(&[0, 0, 0, 1, attached.tags.len() / 2]);
            let Some(&(model, redis)) = attached.tags.get(place) else { continue };
            if self.rng.u8(..8) > 0 {
                attached.tags.remove(place);
            }
            let failure = self.rng.bool().then(|| Failure::new("é \"\n", 3));
            let verdict = match self.rng.u8(..if self.is_timed { 7 } else { 4 }) {
                4 | 5 if !only_acks => {
                    Verdict::Defer(Box::new(Deferral::new(self.pick(&HOURS), failure.as_ref())))
                }
                6 if !only_acks => Verdict::Expire(failure.map(Box::new)),
                0 if !only_acks => Verdict::Release,
                1 | 2 if !only_acks => Verdict::DeadLetter(Box::new(Failure::new("é \"\n", 2))),
                _ => Verdict::Ack,
            };
            in_model.push(Outcome::new(model, verdict.clone()));
            in_redis.push(Outcome::new(redis, verdict));
        }
        let mut window = Window::of(self.pick(&[0, 1, 4, 20, 300]));
        window.bytes = self.sometimes(&[1, 90, 20_000]).unwrap_or(window.bytes);
        window.idle = self.pick(&[0, 2, 500]);

        let model = self.model.trade(Timestamp::now(), attached.key, &in_model, window);
        let model = model.ok_or(dotroute_redis::transport::queue_not_found(&attached.spec.queue));
        let redis = attached.consumer.trade(&in_redis, window).await;
        same(&(&attached.spec, in_model, window), &model, &redis)?;
        if let (Ok(model), Ok(redis)) = (model, redis) {
            (self.deliveries, attached.window) = (self.deliveries + model.len(), window);
            attached.tags.extend(model.iter().zip(redis).map(|(a, b)| (a.tag, b.tag)));
            self.consumers.push(attached);
        }
        Ok(())
    }

    async fn manage(&mut self, session: u64) -> Result<()> {
        let queue = self.queue()?;
        if self.lanes.is_some() && self.rng.u8(..3) == 0 {
            return self.interfere(session, queue).await;
        }
        let ids = self.rng.bool().then(|| (0..9).map(|_| self.rng.u64(..20)).collect());
        let command = match self.rng.u8(..if self.is_timed { 24 } else { 12 }) {
            12.. => Command::Cancel(MessageId::new(&self.common_id().to_string())?),
            0 => Command::Delete(queue),
            1 | 2 => Command::Purge(queue),
            3 | 4 => Command::PurgeDead { queue, ids },
            5 | 6 => Command::Unbind { queue, pattern: self.pick(&PATTERNS).parse()? },
            _ => Command::Redrive { queue, ids },
        };
        let redis = self.clients[&session].manage(&command).await;
        same(&command, &self.model.manage(Timestamp::now(), &command), &redis)
    }

    async fn interfere(&mut self, session: u64, queue: QueueName) -> Result<()> {
        let (model, redis) = (
            self.model.inspect(Timestamp::now(), &Query::Stats),
            self.clients[&session].inspect(&Query::Stats).await,
        );
        let (evicts, paused) = (self.rng.bool(), self.rng.u8(..4) == 0);
        let command = |stats| match (stats, queue.clone()) {
            (Ok(Answer::Stats(stats)), queue) if evicts => {
                let last = stats.queue(&queue).and_then(|it| it.consumers.last());
                Command::Evict { consumer: last.map(|it| it.id.clone()).unwrap_or_default(), queue }
            }
            (_, queue) => Command::Pause { queue, paused },
        };
        let (in_model, in_redis) = (command(model), command(redis));
        let redis = self.clients[&session].manage(&in_redis).await;
        same(&in_model, &self.model.manage(Timestamp::now(), &in_model), &redis)
    }

    async fn inspect(&mut self, session: u64) -> Result<()> {
        let (queue, limit) = (self.queue()?, self.pick(&[0, 2, 6]));
        let query = match self.rng.u8(..7) {
            6 => Query::Scheduled { queue, after: None, limit },
            0 => Query::Route(self.pick(&TOPICS).parse()?),
            1 => Query::Depth(vec![queue, self.queue()?]),
            2 => Query::DeadLetters { queue, after: self.rng.u64(..6), limit },
            3 => return self.peek_twice(session, queue, limit).await,
            _ => {
                // Each client reports its own publishes before it answers.
                for client in self.clients.values() {
                    client.inspect(&Query::Stats).await?;
                }
                Query::Stats
            }
        };
        let redis = self.clients[&session].inspect(&query).await;
        same(&query, &self.model.inspect(Timestamp::now(), &query), &redis)
    }

    async fn peek_twice(&mut self, session: u64, queue: QueueName, limit: usize) -> Result<()> {
        let (mut in_model, mut in_redis) = (None, None);
        let peek = |after| Query::Peek { queue: queue.clone(), after, limit };
        let last = |answer| match answer {
            Ok(Answer::Peek(page)) => page.last().map(|delivery: &RawDelivery| delivery.tag),
            _ => None,
        };
        for _ in 0..2 {
            let model = self.model.inspect(Timestamp::now(), &peek(in_model));
            let redis = self.clients[&session].inspect(&peek(in_redis)).await;
            same(&peek(in_model), &model, &redis)?;
            (in_model, in_redis) = (last(model), last(redis));
        }
        Ok(())
    }
}

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn redis_answers_as_cores_exchange_does() -> Result<()> {
    let site = Site::start(&["--enable-debug-command", "local"])?;
    let (mut deliveries, mut handouts) = (0, 0);
    for seed in 0..12 {
        let mut twins = Twins {
            rng: Rng::with_seed(seed),
            url: site.url(&format!("exchange={seed}")),
            model: Exchange::default(),
            clients: HashMap::new(),
            consumers: Vec::new(),
            serial: 0,
            deliveries: 0,
            handouts: 0,
            is_timed: seed >= 3 && seed % 3 > 0,
            lanes: [None, None, Some(Lanes::Partitions), Some(Lanes::Priorities)]
                [seed as usize / 3],
        };
        for step in 0..700 {
            twins.step().await.with_context(|| format!("seed {seed}, step {step}"))?;
            // Whatever the scripts leave, Redis must be able to save and load.
            if step % 100 == 99 {
                site.tell(&["DEBUG", "RELOAD"]).with_context(|| format!("seed {seed}"))?;
            }
        }
        (deliveries, handouts) = (deliveries + twins.deliveries, handouts + twins.handouts);
    }
    assert!(deliveries > 500, "only {deliveries} deliveries were compared");
    assert!(handouts > 10, "only {handouts} handouts were compared");
    Ok(())
}
