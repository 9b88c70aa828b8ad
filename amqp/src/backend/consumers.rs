//! One connection's subscriptions: those of its consumers, and one for each message that it has taken.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicU64, Ordering},
    task::{Context, Poll},
};

use amq_protocol::protocol::queue::Declare;
use dotroute_core::{ErrorKind, QueueStats, Raw, Subscription};
use futures::{
    StreamExt,
    future::join_all,
    stream::{BoxStream, SelectAll},
};
use parking_lot::Mutex;

use super::{
    forwarding::forward_last,
    host::{TAKER, VirtualHost, has_finished},
    queues::{Queues, count, existing, renew},
};
use crate::{
    exception::{Code, Exception, Result, if_found},
    limits,
    mapping::{arguments::Arguments, message::Content},
    protocol::calls::{Answer, Consume, ConsumerId, Delivery, Settlement},
    short_string::short,
};

/// It ends the name of an exclusive consumer, so that all gateways know.
const EXCLUSIVE: &str = ", exclusive";

#[derive(Debug)]
pub(crate) struct Unsettled {
    delivery: dotroute_core::Delivery,
    /// The number of its subscription.
    source: u64,
}

#[expect(clippy::large_enum_variant, reason = "nearly all are deliveries")]
pub(crate) enum Arrival {
    Delivery(ConsumerId, Delivery<Unsettled>),
    Ended(ConsumerId),
    Failed(Exception),
}

struct Consumer {
    name: String,
    subscription: Subscription,
    is_auto_delete: bool,
    has_dead_letter_route: bool,
}

pub(super) struct Consumers {
    /// What stats call the connection.
    name: String,
    last_number: AtomicU64,
    active: Mutex<BTreeMap<ConsumerId, Consumer>>,
    /// All that may not have finished.
    subscriptions: Mutex<Vec<Subscription>>,
    /// Those with settlements that the backend may not have yet.
    unflushed: Mutex<BTreeMap<u64, Subscription>>,
    arrivals: Mutex<SelectAll<BoxStream<'static, Arrival>>>,
}

fn to_amqp(delivery: dotroute_core::Delivery, source: u64) -> Result<Delivery<Unsettled>> {
    let (content, redelivered) = (Content::of(&delivery)?, delivery.redelivered());
    Ok(Delivery { unsettled: Unsettled { delivery, source }, content, redelivered })
}

/// Fails if a consumer that came before the one with this `name` rules it out.
fn check_exclusion(host: &VirtualHost, queue: &QueueStats, name: &str) -> Result<()> {
    let mut earlier = host.consumers(queue).into_iter().take_while(|it| it.name != name);
    let is_excluded = earlier.any(|it| name.ends_with(EXCLUSIVE) || it.name.ends_with(EXCLUSIVE));
    Code::AccessRefused.unless(!is_excluded, || format!("queue '{}' in exclusive use", queue.name))
}

impl Consumers {
    pub(super) fn new(name: String) -> Self {
        let (last_number, active, subscriptions, unflushed, arrivals) = Default::default();
        Self { name, last_number, active, subscriptions, unflushed, arrivals }
    }

    /// The number for one more subscription, if there is room for it.
    fn admit(&self) -> Result<u64> {
        let mut subscriptions = self.subscriptions.lock();
        if subscriptions.len() >= subscriptions.capacity().min(limits::SUBSCRIPTIONS) {
            subscriptions.retain(|subscription| !has_finished(subscription));
        }
        Code::ResourceError.unless(subscriptions.len() < limits::SUBSCRIPTIONS, || {
            let most = limits::SUBSCRIPTIONS;
            format!("a connection has up to {most} consumers and unacknowledged gets; end some")
        })?;
        Ok(self.last_number.fetch_add(1, Ordering::Relaxed) + 1)
    }

    pub(super) async fn consume(
        &self,
        host: &VirtualHost,
        queues: &Queues,
        consume: Consume,
    ) -> Result<()> {
        let Consume { id, queue, prefetch, is_exclusive, makes_queue } = consume;
        let number = self.admit()?;
        if makes_queue {
            let declare = Declare {
                queue: short(&queue),
                exclusive: true,
                auto_delete: true,
                ..Declare::default()
            };
            queues.create(host, &declare).await?;
        }
        let name = format!("{}/{number}{}", self.name, if is_exclusive { EXCLUSIVE } else { "" });
        let stats = queues.get(host, &queue).await?;
        check_exclusion(host, &stats, &name)?;
        renew(host, &stats).await?;
        let builder = existing(host, &queue).consumer_name(&name);
        let builder = prefetch.into_iter().fold(builder, |it, most| it.prefetch(most.into()));
        let deliveries = builder.stream::<Raw>().await?;
        if is_exclusive {
            // A rival may have passed the first check at the same time.
            check_exclusion(host, &queues.get(host, &queue).await?, &name)?;
        }
        let (subscription, is_auto_delete) =
            (deliveries.subscription().clone(), stats.spec.auto_delete());
        self.subscriptions.lock().push(subscription.clone());
        let has_dead_letter_route =
            Arguments::of(&stats.spec).is_some_and(|it| it.dead_letter_route().is_some());
        let consumer = Consumer { name, subscription, is_auto_delete, has_dead_letter_route };
        self.active.lock().insert(id, consumer);
        let arrivals = deliveries.map(move |delivery| match delivery {
            Ok(delivery) => to_amqp(delivery, number)
                .map_or_else(Arrival::Failed, |it| Arrival::Delivery(id, it)),
            Err(end) if matches!(end.kind(), ErrorKind::NotFound | ErrorKind::Evicted) => {
                Arrival::Ended(id)
            }
            Err(cause) => Arrival::Failed(cause.into()),
        });
        self.arrivals.lock().push(arrivals.boxed());
        Ok(())
    }

    pub(super) async fn take(
        &self,
        host: &VirtualHost,
        queues: &Queues,
        queue: &str,
    ) -> Result<Answer<Unsettled>> {
        let number = self.admit()?;
        let stats = queues.get(host, queue).await?;
        renew(host, &stats).await?;
        if stats.ready == 0 {
            return Ok(Answer::Done);
        }
        let Some(taken) = existing(host, queue).consumer_name(TAKER).take().await? else {
            return Ok(Answer::Done);
        };
        self.subscriptions.lock().push(taken.subscription());
        Ok(Answer::Taken { delivery: to_amqp(taken, number)?, left: count(stats.ready - 1) })
    }

    pub(super) fn set_prefetch(&self, consumers: &[ConsumerId], prefetch: u16) -> Result<()> {
        let active = self.active.lock();
        let mut consumers = consumers.iter().filter_map(|id| active.get(id));
        Ok(consumers.try_for_each(|it| it.subscription.set_prefetch(prefetch.into()))?)
    }

    pub(super) async fn cancel(
        &self,
        host: &VirtualHost,
        consumers: &[ConsumerId],
        unacknowledged: Vec<Unsettled>,
    ) -> Result<()> {
        let consumers =
            Vec::from_iter(consumers.iter().filter_map(|id| self.active.lock().remove(id)));
        let forwarded = self.forward_before_leaving(host, &consumers).await;
        let stopped = join_all(consumers.iter().map(|it| it.subscription.unsubscribe())).await;
        self.settle(unacknowledged.into_iter().map(|it| (it, Settlement::Requeue)));
        for Consumer { name, subscription, .. } in &consumers {
            host.note_cancelled(name.clone(), subscription.clone());
        }
        forwarded?;
        stopped.into_iter().try_for_each(|stopped| if_found(stopped).map(drop))?;
        self.flush().await?;
        // The backend would wait until their deliveries are settled.
        for consumer in
            consumers.iter().filter(|it| it.is_auto_delete && !has_finished(&it.subscription))
        {
            let queue = host.find_queue(consumer.subscription.queue().as_str()).await?;
            let is_last = |queue: &QueueStats| {
                queue.consumers.iter().any(|it| it.name == consumer.name)
                    && host.consumers(queue).is_empty()
            };
            if let Some(queue) = queue.filter(is_last) {
                if_found(host.bus.delete(&queue.name).await)?;
            }
        }
        Ok(())
    }

    async fn forward_before_leaving(
        &self,
        host: &VirtualHost,
        consumers: &[Consumer],
    ) -> Result<()> {
        for consumer in consumers.iter().filter(|it| it.is_auto_delete && it.has_dead_letter_route)
        {
            self.flush().await?;
            if let Some(queue) = host.find_queue(consumer.subscription.queue().as_str()).await? {
                forward_last(host, &queue).await;
            }
        }
        Ok(())
    }

    pub(super) fn settle(&self, settlements: impl IntoIterator<Item = (Unsettled, Settlement)>) {
        let mut unflushed = self.unflushed.lock();
        for (Unsettled { delivery, source }, settlement) in settlements {
            unflushed.entry(source).or_insert_with(|| delivery.subscription());
            match settlement {
                Settlement::Acknowledge => delivery.ack(),
                Settlement::Reject => delivery.reject("rejected by an AMQP client"),
                Settlement::Requeue => delivery.requeue(),
                Settlement::Release => delivery.release(),
            }
        }
    }

    /// Waits until the backend has all settlements so far.
    pub(super) async fn flush(&self) -> Result<()> {
        let unflushed = std::mem::take(&mut *self.unflushed.lock());
        for subscription in unflushed.into_values() {
            subscription.flush().await?;
        }
        Ok(())
    }

    /// What has arrived, up to the message that reaches so many bytes.
    pub(super) fn poll_arrivals(
        &self,
        cx: &mut Context<'_>,
        mut bytes: usize,
    ) -> Poll<Vec<Arrival>> {
        /// About what the frames of a delivery add.
        const OVERHEAD: usize = 128;
        let (mut streams, mut arrivals) = (self.arrivals.lock(), Vec::new());
        while bytes > 0
            && let Poll::Ready(Some(arrival)) = streams.poll_next_unpin(cx)
        {
            match &arrival {
                Arrival::Delivery(_, Delivery { content, .. }) => {
                    bytes = bytes
                        .saturating_sub(OVERHEAD + content.properties.len() + content.body.len());
                }
                Arrival::Ended(id) => drop(self.active.lock().remove(id)),
                Arrival::Failed(_) => {}
            }
            arrivals.push(arrival);
        }
        if arrivals.is_empty() { Poll::Pending } else { Poll::Ready(arrivals) }
    }
}
