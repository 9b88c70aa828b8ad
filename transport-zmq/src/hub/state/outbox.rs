//! The replies that wait for one connection.

use std::collections::VecDeque;

use dotroute_core::{
    Envelope, QueueSpec,
    transport::{Answer, RawDelivery},
};

use crate::protocol::{NO_CALL, Reply};

/// A write, and a frame of deliveries, ends with the item that reaches this weight.
const PARCEL_BYTES: u64 = 128 * 1024;
/// While this much waits, the connection's requests are not read.
const CONGESTED_BYTES: u64 = 1024 * 1024;
/// Roughly what a reply, or an item in one, takes beyond its texts and payload.
const ITEM_BYTES: u64 = 64;

/// Items to write at once, with roughly their size on the wire.
#[derive(Debug)]
pub(in crate::hub) struct Parcel<T> {
    pub(in crate::hub) items: Vec<T>,
    pub(in crate::hub) weight: u64,
}

impl<T> Parcel<T> {
    /// Draws from `weighed` until the parcel is heavy enough.
    pub(super) fn pack(mut weighed: impl Iterator<Item = (T, u64)>) -> Self {
        let mut parcel = Self { items: Vec::new(), weight: 0 };
        while parcel.weight < PARCEL_BYTES
            && let Some((item, weight)) = weighed.next()
        {
            parcel.items.push(item);
            parcel.weight += weight;
        }
        parcel
    }
}

/// Deliveries are bounded by the consumers' windows, and answers by not reading while congested.
#[derive(Debug, Default)]
pub(super) struct Outbox {
    replies: VecDeque<((u64, Reply), u64)>,
    weight: u64,
}

impl Outbox {
    pub(super) fn push(&mut self, call: u64, reply: Reply) {
        let weight = ITEM_BYTES + contents_weight(&reply);
        self.weight += weight;
        self.replies.push_back(((call, reply), weight));
    }

    pub(super) fn push_deliveries(&mut self, consumer: u64, deliveries: Vec<RawDelivery>) {
        if deliveries.iter().map(|delivery| weight(&delivery.message)).sum::<u64>() <= PARCEL_BYTES
        {
            return self.push(NO_CALL, Reply::Deliveries { consumer, deliveries });
        }
        let mut weighed = deliveries.into_iter().map(|delivery| {
            let weight = weight(&delivery.message);
            (delivery, weight)
        });
        while weighed.len() > 0 {
            let deliveries = Parcel::pack(&mut weighed).items;
            self.push(NO_CALL, Reply::Deliveries { consumer, deliveries });
        }
    }

    pub(super) fn take(&mut self) -> Parcel<(u64, Reply)> {
        let parcel = Parcel::pack(std::iter::from_fn(|| self.replies.pop_front()));
        self.weight -= parcel.weight;
        parcel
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

/// Roughly a message's size on the wire.
pub(in crate::hub) fn weight(message: &Envelope) -> u64 {
    ITEM_BYTES + message.size()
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
        Reply::Answer(Answer::Stats(stats)) => {
            let topics = stats.topics.iter().map(|row| text(row.topic.as_str()));
            let queues = stats.queues.iter().map(|queue| {
                let consumers = queue.consumers.iter().map(|consumer| text(&consumer.name));
                size_of_val(queue) as u64 + spec(&queue.spec) + consumers.sum::<u64>()
            });
            topics.chain(queues).sum()
        }
        Reply::Answer(Answer::Route(routes)) => {
            let bindings = routes.iter().flat_map(|route| &route.bindings).map(|b| b.as_str());
            routes.iter().map(|route| route.queue.as_str()).chain(bindings).map(text).sum()
        }
        Reply::Declared(declared) => spec(declared),
        Reply::Published(routings) => routings.weight(),
        Reply::Failed { message, .. } => text(message),
        _ => 0,
    }
}
