//! dotroute, through its public API with default options.

use std::{future::ready, sync::Arc};

use anyhow::{Result, ensure};
use dotroute::{Bus, Bytes, Message, QueueBuilder, Subscription, transport::async_trait};

use super::{Contender, Route, Transport, keep_in_flight};
use crate::{
    counter::Counter,
    workload::{Order, Workload},
};

const BINDINGS_A_QUEUE: usize = 10;

pub(super) struct Dotroute {
    publishers: Vec<Bus>,
    subscribers: Bus,
    topics: Vec<String>,
    typed: bool,
    window: usize,
}

pub(super) async fn open(
    contender: Contender,
    url: &str,
    workload: Workload,
    counters: &[Arc<Counter>],
) -> Result<Dotroute> {
    let subscribers = dotroute::connect(url).await?;
    bind_unrelated(&subscribers, workload.unrelated_bindings).await?;
    for (subscriber, counter) in counters.iter().enumerate() {
        let queue = match (contender, workload.pattern(subscriber)) {
            (Contender::Dotroute(_), pattern) => subscribers.subscribe(pattern),
            // Only a named queue is kept on disk.
            (_, pattern) => subscribers.queue(format!("subscriber-{subscriber}")).bind(pattern),
        };
        if workload.typed {
            count_orders_into(queue, counter).await?;
        } else {
            count_into(queue, counter).await?;
        }
    }
    let mut publishers = Vec::new();
    for _ in 0..workload.publishers {
        publishers.push(dotroute::connect(url).await?);
    }
    let topics = workload.topic_cycle();
    let reached = subscribers.route(topics[0].as_str()).await?.len();
    ensure!(reached == workload.copies(), "the topic reaches {reached} queues");

    let window =
        if contender == Contender::Dotroute(Transport::Memory) { 1 } else { workload.window() };
    Ok(Dotroute { publishers, subscribers, topics, typed: workload.typed, window })
}

pub(crate) async fn count_into(
    queue: QueueBuilder,
    counter: &Arc<Counter>,
) -> Result<Subscription> {
    let counter = Arc::clone(counter);
    let handler = move |message: Message| {
        counter.receive(message.payload());
        ready(Ok(()))
    };
    Ok(queue.handle(handler).await?)
}

async fn count_orders_into(queue: QueueBuilder, counter: &Arc<Counter>) -> Result<Subscription> {
    let counter = Arc::clone(counter);
    let handler = move |order: Message<Order>| {
        counter.receive_marked(order.body().id, order.body().cents);
        ready(Ok(()))
    };
    Ok(queue.handle(handler).await?)
}

pub(crate) async fn publish_each(
    bus: &Bus,
    messages: impl IntoIterator<Item = (&str, Bytes)>,
    window: usize,
) -> Result<()> {
    Ok(keep_in_flight(window, messages, |(topic, payload)| bus.publish(topic, payload)).await?)
}

/// Most of these share words with the topic, so that they lie along its way through the matcher.
async fn bind_unrelated(bus: &Bus, bindings: usize) -> Result<()> {
    let pattern = |n: usize| match n % 5 {
        0 => format!("order.created.eu.shop{n}"),
        1 => format!("order.*.zone{n}.#"),
        2 => format!("*.event{n}.eu.*"),
        3 => format!("#.audit{n}"),
        _ => format!("service{n}.#"),
    };
    let declare = |first: usize| {
        let queue = bus.queue(format!("unrelated-{first}"));
        (first..first + BINDINGS_A_QUEUE).map(pattern).fold(queue, QueueBuilder::bind).declare()
    };
    Ok(keep_in_flight(50, (0..bindings).step_by(BINDINGS_A_QUEUE), declare).await?)
}

#[async_trait]
impl Route for Dotroute {
    async fn publish(&self, publisher: usize, payloads: Vec<Bytes>) -> Result<()> {
        let bus = &self.publishers[publisher];
        let messages = self.topics.iter().map(String::as_str).cycle().zip(payloads);
        if self.typed {
            let mut order = Order::new();
            for (topic, payload) in messages {
                bus.publish(topic, order.represent(&payload)).await?;
            }
        } else if self.window == 1 {
            for (topic, payload) in messages {
                bus.publish(topic, payload).await?;
            }
        } else {
            publish_each(bus, messages, self.window).await?;
        }
        Ok(())
    }

    async fn acknowledged(&self) -> Result<()> {
        Ok(self.subscribers.idle().await?)
    }
}
