//! Consumers, their deliveries, and how the client settles those.

use amq_protocol::protocol::{AMQPClass, basic};

use super::{
    Connection,
    answering::{Caller, Reply},
    calls::{Call, Consume, ConsumerId, DIRECT_REPLIES, Delivery, Settlement},
    channel::Consumer,
    methods::{MethodId, method},
};
use crate::{
    exception::{Code, Result},
    mapping::arguments::integer,
    short_string::short,
};

impl<D> Connection<D> {
    pub(super) fn receive_consuming(&mut self, channel: u16, method: AMQPClass) -> Result<()> {
        let (id, state) = (MethodId::of(&method), self.channel(channel)?);
        let (call, reply) = match method {
            method!(Basic::Qos { prefetch_count, global }) => {
                *if global { &mut state.shared_prefetch } else { &mut state.prefetch } =
                    prefetch_count;
                let limited = state.consumers.iter().filter(|(_, consumer)| consumer.acknowledges);
                let consumers = limited.map(|(&id, _)| id).collect();
                let call = Call::SetPrefetch { consumers, prefetch: state.consumer_prefetch() };
                (call, Reply::Method(method!(Basic::QosOk {})))
            }
            method!(Basic::Consume(consume)) => self.consume(channel, &consume)?,
            method!(Basic::Cancel { consumer_tag, nowait }) => {
                let consumer = state.consumer_with(consumer_tag.as_str());
                consumer.inspect(|&consumer| drop(self.forget_consumer(consumer)));
                let consumers = Vec::from_iter(consumer);
                let reply = method!(Basic::CancelOk { consumer_tag: short(consumer_tag.as_str()) });
                (
                    Call::Cancel { consumers, unacknowledged: Vec::new() },
                    Reply::Method(reply).unless(nowait),
                )
            }
            // The answer to a cancel of the gateway's, which asks for none.
            method!(Basic::CancelOk(_)) => return Ok(()),
            method!(Basic::Get { queue, no_ack }) => {
                let queue = state.queue_name(queue.as_str())?;
                (Call::Get { queue }, Reply::Got { acknowledges: !no_ack })
            }
            method!(Basic::Recover { requeue }) | method!(Basic::RecoverAsync { requeue }) => {
                Code::NotImplemented.unless(requeue, || "requeue=false; recover with requeue")?;
                let nowait = matches!(method, method!(Basic::RecoverAsync(_)));
                let unacknowledged = state.unacknowledged.take_all();
                self.settlements
                    .extend(unacknowledged.into_iter().map(|it| (it, Settlement::Requeue)));
                if !nowait {
                    self.output.method(channel, method!(Basic::RecoverOk {}));
                }
                return Ok(());
            }
            _ => return Err(id.unexpected()),
        };
        self.calls.push_back((call, Caller { channel, id, reply }));
        Ok(())
    }

    fn consume(&mut self, channel: u16, consume: &basic::Consume) -> Result<(Call<D>, Reply)> {
        let priority = consume.arguments.inner().get("x-priority").map(integer);
        Code::NotImplemented.unless(priority.is_none_or(|it| it == Some(0)), || {
            "dotroute's consumers have no priorities; leave out x-priority, or use x-single-active-consumer"
        })?;
        let made_tag = self.make_name("amq.ctag-");
        let id = ConsumerId { channel, number: self.names_made };
        let tag = if consume.consumer_tag.is_empty() {
            made_tag
        } else {
            consume.consumer_tag.to_string()
        };
        let reply_queue = (consume.queue.as_str() == DIRECT_REPLIES)
            .then(|| self.make_name(&format!("{DIRECT_REPLIES}.")));
        let state = self.channel(channel)?;
        Code::NotAllowed.unless(state.consumer_with(&tag).is_none(), || {
            format!("attempt to reuse consumer tag '{tag}'")
        })?;
        if reply_queue.is_some() {
            Code::PreconditionFailed
                .unless(consume.no_ack, || "reply consumer cannot acknowledge")?;
            Code::PreconditionFailed
                .unless(state.reply_queue().is_none(), || "reply consumer already set")?;
        }
        let call = Call::Consume(Consume {
            id,
            queue: state.queue_name(reply_queue.as_deref().unwrap_or(consume.queue.as_str()))?,
            prefetch: (!consume.no_ack).then(|| state.consumer_prefetch()),
            is_exclusive: consume.exclusive,
            makes_queue: reply_queue.is_some(),
        });
        let consumer = Consumer { tag, acknowledges: !consume.no_ack, reply_queue };
        Ok((call, Reply::Consuming { id, consumer, nowait: consume.nowait }))
    }

    fn forget_consumer(&mut self, id: ConsumerId) -> Option<Consumer> {
        let channel = self.channels.get_mut(&id.channel)?;
        let (own, others) =
            std::mem::take(&mut channel.held_back).into_iter().partition(|it| it.0 == id);
        channel.held_back = others;
        self.settlements.extend(own.into_iter().map(|(_, it)| (it.unsettled, Settlement::Release)));
        channel.consumers.remove(&id)
    }

    /// The backend has ended a consumer, as when its queue is deleted.
    pub(crate) fn consumer_ended(&mut self, id: ConsumerId) {
        if let Some(consumer) = self.forget_consumer(id).filter(|_| self.client.hears_cancel) {
            let cancel =
                method!(Basic::Cancel { consumer_tag: short(&consumer.tag), nowait: true });
            self.output.method(id.channel, cancel);
        }
    }

    /// How many more bytes of deliveries it wants now.
    pub(crate) fn room_for_deliveries(&self) -> usize {
        self.output.room_for_deliveries()
    }

    pub(crate) fn deliver(&mut self, id: ConsumerId, delivery: Delivery<D>) {
        match self.channels.get_mut(&id.channel) {
            Some(channel)
                if (!channel.has_room() || !channel.held_back.is_empty())
                    && channel.consumers.get(&id).is_some_and(|it| it.acknowledges) =>
            {
                channel.held_back.push_back((id, delivery));
                self.held_back.insert(id.channel);
            }
            _ => self.send_delivery(id, delivery),
        }
    }

    pub(super) fn send_held_back(&mut self) {
        for id in std::mem::take(&mut self.held_back) {
            while let Some(channel) =
                self.channels.get_mut(&id).filter(|it| !it.held_back.is_empty())
            {
                let has_room = channel.has_room() && self.output.room_for_deliveries() > 0;
                let Some((consumer, delivery)) = channel.held_back.pop_front_if(|_| has_room)
                else {
                    self.held_back.insert(id);
                    break;
                };
                self.send_delivery(consumer, delivery);
            }
        }
    }

    fn send_delivery(&mut self, id: ConsumerId, delivery: Delivery<D>) {
        let Delivery { unsettled, content, redelivered } = delivery;
        let channel = self.channels.get(&id.channel);
        let Some(consumer) = channel.and_then(|channel| channel.consumers.get(&id)) else {
            return self.settlements.push((unsettled, Settlement::Release));
        };
        let (consumer_tag, acknowledges) = (short(&consumer.tag), consumer.acknowledges);
        let Some(delivery_tag) = self.tag(id.channel, unsettled, acknowledges, true) else {
            return;
        };
        let (exchange, routing_key) = (short(&content.exchange), short(&content.routing_key));
        let deliver = method!(Basic::Deliver {
            consumer_tag,
            delivery_tag,
            redelivered,
            exchange,
            routing_key
        });
        self.output.message(id.channel, deliver, &content);
    }

    pub(super) fn send_taken(
        &mut self,
        channel: u16,
        delivery: Delivery<D>,
        acknowledges: bool,
        left: u32,
    ) {
        let Delivery { unsettled, content, redelivered } = delivery;
        let Some(delivery_tag) = self.tag(channel, unsettled, acknowledges, false) else { return };
        let (exchange, routing_key) = (short(&content.exchange), short(&content.routing_key));
        let got = method!(Basic::GetOk {
            delivery_tag,
            redelivered,
            exchange,
            routing_key,
            message_count: left
        });
        self.output.message(channel, got, &content);
    }

    /// Gives a delivery its tag, or releases it if the channel has gone.
    fn tag(
        &mut self,
        channel: u16,
        unsettled: D,
        acknowledges: bool,
        is_prefetched: bool,
    ) -> Option<u64> {
        let Some(channel) = self.channels.get_mut(&channel).filter(|it| !it.is_closing) else {
            self.settlements.push((unsettled, Settlement::Release));
            return None;
        };
        if acknowledges {
            return Some(channel.unacknowledged.tag(Some(unsettled), is_prefetched));
        }
        self.settlements.push((unsettled, Settlement::Acknowledge));
        Some(channel.unacknowledged.tag(None, is_prefetched))
    }

    pub(super) fn settle(
        &mut self,
        channel: u16,
        tag: u64,
        multiple: bool,
        how: Settlement,
    ) -> Result<()> {
        let settled = self.channel(channel)?.unacknowledged.take(tag, multiple)?;
        self.settlements.extend(settled.into_iter().map(|unsettled| (unsettled, how)));
        Ok(())
    }
}
