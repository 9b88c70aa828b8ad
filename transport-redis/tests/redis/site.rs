//! A server of a test's own, with ways to reach it as a client and by hand.

use std::ops::Range;

use anyhow::{Context, Result};
use dotroute_redis::{
    Bus, Bytes, ContentType, Envelope, Headers, MessageId, QueueSpec, QueueStats, RedisTransport,
    transport::{
        Answer, Batch, Consumer, ConsumerSpec, Declaration, Outcome, Publication, Query,
        RawDelivery, Timestamp, Transport, Verdict,
    },
};
use dotroute_testkit::{Proxy, RedisServer, Server};
use redis::{FromRedisValue, InfoDict};

/// The one queue of most tests, bound to the topic [`JOB`].
pub(crate) const JOBS: &str = "jobs";
pub(crate) const JOB: &str = "job";
pub(crate) const JOBS_STREAM: &str = "dotroute:{default:0}:stream:jobs";

pub(crate) async fn connect(url: &str) -> dotroute_redis::Result<Bus> {
    RedisTransport::connect(url).await.map(Bus::new)
}

pub(crate) struct Site {
    pub(crate) server: RedisServer,
}

impl Site {
    pub(crate) fn start(arguments: &[&str]) -> Result<Self> {
        Ok(Self { server: RedisServer::start(arguments)? })
    }

    pub(crate) fn url(&self, options: &str) -> String {
        self.server.url(self.server.address(), options)
    }

    pub(crate) async fn bus(&self, options: &str) -> Result<Bus> {
        Ok(connect(&self.url(options)).await?)
    }

    pub(crate) async fn transport(&self, options: &str) -> Result<RedisTransport> {
        Ok(RedisTransport::connect(&self.url(options)).await?)
    }

    pub(crate) async fn proxied(&self, options: &str) -> Result<(RedisTransport, Proxy)> {
        let proxy = Proxy::start(self.server.address()).await?;
        Ok((RedisTransport::connect(&self.server.url(proxy.address(), options)).await?, proxy))
    }

    /// Runs a command, as an operator would in `redis-cli`.
    pub(crate) fn ask<T: FromRedisValue>(&self, words: &[&str]) -> Result<T> {
        self.run(redis::Cmd::new().arg(words))
    }

    pub(crate) fn run<T: FromRedisValue>(&self, command: &redis::Cmd) -> Result<T> {
        Ok(command.query(&mut redis::Client::open(self.url(""))?.get_connection()?)?)
    }

    /// The ids of the entries in [`JOBS_STREAM`].
    pub(crate) fn entries(&self) -> Result<Vec<String>> {
        let entries: Vec<(String, redis::Value)> = self.ask(&["XRANGE", JOBS_STREAM, "-", "+"])?;
        Ok(entries.into_iter().map(|(id, _)| id).collect())
    }

    pub(crate) fn tell(&self, words: &[&str]) -> Result<()> {
        self.ask(words)
    }

    pub(crate) fn figure(&self, name: &str) -> Result<u64> {
        self.ask::<InfoDict>(&["INFO"])?.get(name).with_context(|| format!("INFO has no {name}"))
    }
}

pub(crate) fn message(id: u32, topic: &str, bytes: usize) -> Result<Envelope> {
    let (id, payload) = (MessageId::new(&id.to_string())?, Bytes::from(vec![0xff; bytes]));
    let (topic, now) = (topic.parse()?, Timestamp::now());
    Ok(Envelope::new(id, topic, now, ContentType::BYTES, Headers::new(), payload)?)
}

/// Small messages to [`JOB`], whose ids are these numbers.
pub(crate) fn batch(sequence: u64, ids: Range<u32>) -> Result<Batch> {
    let mut batch = Batch::default();
    batch.sequence = sequence;
    for id in ids {
        batch.messages.push(Publication::new(message(id, JOB, 8)?, None));
    }
    Ok(batch)
}

pub(crate) fn bound(queue: &str, pattern: &str) -> Result<Declaration> {
    let mut spec = QueueSpec::default();
    spec.bindings.insert(pattern.parse()?);
    Ok(Declaration::new(queue.parse()?, spec))
}

/// Declares [`JOBS`], and attaches a consumer.
pub(crate) async fn consume_jobs(transport: &RedisTransport) -> Result<Box<dyn Consumer>> {
    transport.declare(&bound(JOBS, JOB)?).await?;
    Ok(transport.consume(&ConsumerSpec::new(JOBS.parse()?, 1, "worker")).await?)
}

pub(crate) fn ids(deliveries: &[RawDelivery]) -> Vec<u32> {
    deliveries.iter().filter_map(|it| it.message.id().with_str(|id| id.parse().ok())).collect()
}

pub(crate) fn acks(deliveries: &[RawDelivery]) -> Vec<Outcome> {
    deliveries.iter().map(|delivery| Outcome::new(delivery.tag, Verdict::Ack)).collect()
}

/// The stats of [`JOBS`], which must add up.
pub(crate) async fn jobs(transport: &RedisTransport) -> Result<QueueStats> {
    let Answer::Stats(stats) = transport.inspect(&Query::Stats).await? else {
        anyhow::bail!("the answer is no stats");
    };
    let queue = stats.queue(JOBS).context("the queue is gone")?;
    assert!(queue.adds_up(), "{queue:?}");
    Ok(queue.clone())
}
