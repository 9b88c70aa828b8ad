//! The workload's queues and messages, in core's terms.

use anyhow::{Context, Result};
use dotroute_chaos::workload::{Key, NAMED, PARTITIONS, PRIVATE_PATTERN, Queue};
use dotroute_core::{
    ContentType, Declaration, Envelope, Headers, MessageId, Overflow, QueueName, QueueSpec,
    transport::{Publication, Timestamp},
};

use crate::plan::Plan;

/// The topic of requests and the name of their queue, and the topic of replies.
pub(crate) const ASKED: &str = "asked";
pub(crate) const REPLIED: &str = "replied";

pub(crate) fn named(plan: &Plan) -> impl Iterator<Item = Queue> {
    NAMED.into_iter().filter(|&queue| queue != Queue::Partitioned || plan.is_timed)
}

pub(crate) fn name(queue: Queue) -> Result<QueueName> {
    Ok(match queue {
        Queue::Private(process, number) => format!("~{process}-{number}").parse()?,
        named => named.to_string().parse()?,
    })
}

pub(crate) fn declaration(queue: Queue, plan: &Plan) -> Result<Declaration> {
    let mut spec = QueueSpec::default();
    let patterns: &[&str] = match queue {
        Queue::Shared => &["work.#"],
        Queue::Ordered => {
            spec.single_active = Some(true);
            &["work.*.eu", "work.paid.*"]
        }
        Queue::Narrow => {
            (spec.capacity, spec.overflow) = (Some(plan.narrow_capacity), Some(Overflow::Wait));
            spec.delivery_limit = plan.delivery_limit.filter(|_| plan.is_timed);
            &["*.*.asia.#"]
        }
        Queue::Partitioned => {
            spec.partitions = Some(PARTITIONS);
            &["work.new.*"]
        }
        Queue::Private(..) => &[PRIVATE_PATTERN],
        Queue::OrderedFlood | Queue::SharedFlood => {
            anyhow::bail!("no simulation runs at full speed")
        }
    };
    spec.bindings = patterns.iter().map(|pattern| pattern.parse()).collect::<Result<_, _>>()?;
    Ok(Declaration::new(name(queue)?, spec))
}

pub(crate) fn publication(
    id: &str,
    topic: &str,
    payload: Vec<u8>,
    now: Timestamp,
) -> Result<Publication> {
    let (id, topic) = (MessageId::new(id)?, topic.parse()?);
    let message =
        Envelope::new(id, topic, now, ContentType::BYTES, Headers::new(), payload.into())?;
    Ok(Publication::new(message, None))
}

pub(crate) fn key_of(message: &Envelope) -> Result<Key> {
    let key = message.id().with_str(Key::parse).filter(|key| *message.topic() == key.topic());
    key.with_context(|| format!("a message arrived mangled: {message:?}"))
}
