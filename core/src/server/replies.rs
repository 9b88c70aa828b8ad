//! The replies that wait for one connection.

use std::collections::VecDeque;

use super::protocol::{NO_CALL, Reply};
use crate::{
    QueueSpec, Scheduled,
    broker::{Chunk, ITEM_BYTES, weight},
    transport::{Answer, RawDelivery},
};

/// While this much waits, the connection's requests are not read.
const CONGESTED_BYTES: u64 = 1024 * 1024;

/// Deliveries are bounded by the consumers' windows, and answers by not reading while congested.
#[derive(Debug, Default)]
pub(super) struct ReplyQueue {
    replies: VecDeque<((u64, Reply), u64)>,
    weight: u64,
}

impl ReplyQueue {
    pub(super) fn push(&mut self, call: u64, reply: Reply) {
        let weight = ITEM_BYTES + contents_weight(&reply);
        self.weight += weight;
        self.replies.push_back(((call, reply), weight));
    }

    pub(super) fn push_deliveries(&mut self, consumer: u64, deliveries: Vec<RawDelivery>) {
        let whole: u64 = deliveries.iter().map(|delivery| weight(&delivery.message)).sum();
        if whole <= Chunk::<RawDelivery>::BYTES {
            return self.push(NO_CALL, Reply::Deliveries { consumer, deliveries });
        }
        let mut weighed = deliveries.into_iter().map(|delivery| {
            let weight = weight(&delivery.message);
            (delivery, weight)
        });
        while weighed.len() > 0 {
            let deliveries = Chunk::fill(&mut weighed).items;
            self.push(NO_CALL, Reply::Deliveries { consumer, deliveries });
        }
    }

    pub(super) fn take(&mut self) -> Chunk<(u64, Reply)> {
        let chunk = Chunk::fill(std::iter::from_fn(|| self.replies.pop_front()));
        self.weight -= chunk.weight;
        chunk
    }

    pub(super) fn keep_only_answers(&mut self) {
        self.replies.retain(|((call, _), _)| *call != NO_CALL);
        self.weight = self.replies.iter().map(|(_, weight)| weight).sum();
    }

    pub(super) fn is_empty(&self) -> bool {
        self.replies.is_empty()
    }

    pub(super) fn is_congested(&self) -> bool {
        self.weight >= CONGESTED_BYTES
    }
}

fn contents_weight(reply: &Reply) -> u64 {
    let text = |text: &str| ITEM_BYTES + text.len() as u64;
    let spec = |spec: &QueueSpec| spec.bindings.iter().map(|b| text(b.as_str())).sum::<u64>();
    match reply {
        Reply::Deliveries { deliveries, .. } | Reply::Answer(Answer::Peek(deliveries)) => {
            deliveries.iter().map(|delivery| weight(&delivery.message)).sum()
        }
        Reply::Answer(Answer::DeadLetters(letters)) => {
            letters.iter().map(|dead| weight(&dead.message) + text(&dead.failure.reason)).sum()
        }
        Reply::Answer(Answer::Scheduled(all)) => {
            let reason = |it: &Scheduled| it.failure.as_ref().map_or(0, |it| text(&it.reason));
            all.iter().map(|it| weight(&it.message) + reason(it)).sum()
        }
        Reply::Answer(Answer::Stats(stats)) => {
            let topics = stats.topics.iter().map(|row| text(row.topic.as_str()));
            let queues = stats.queues.iter().map(|queue| {
                let consumers = queue.consumers.iter().map(|it| text(&it.name) + text(&it.id));
                size_of_val(queue) as u64
                    + 4 * u64::from(queue.spec.partitions.unwrap_or(0))
                    + spec(&queue.spec)
                    + consumers.sum::<u64>()
            });
            topics.chain(queues).sum()
        }
        Reply::Answer(Answer::Route(routes)) => {
            let bindings = routes.iter().flat_map(|route| &route.bindings).map(|b| b.as_str());
            routes.iter().map(|route| route.queue.as_str()).chain(bindings).map(text).sum()
        }
        Reply::Answer(Answer::Specs(specs)) => specs.iter().flatten().map(spec).sum(),
        Reply::Declared(declared) => spec(declared),
        Reply::Published(routings) => routings.weight(),
        Reply::Failed { message, .. } => text(message),
        _ => 0,
    }
}
