//! A bare tokio channel for each subscriber: no routing, no acknowledgement and no bound.
//!
//! A typed message goes through dotroute's own codec: encoded once, and decoded by each subscriber.

use std::sync::Arc;

use anyhow::Result;
use dotroute::{Bytes, ContentType, FromPayload, IntoPayload, transport::async_trait};
use tokio::{sync::mpsc, task::coop};

use super::Route;
use crate::{
    counter::Counter,
    workload::{Order, Workload},
};

pub(super) struct Channels {
    senders: Vec<mpsc::UnboundedSender<Bytes>>,
    workload: Workload,
}

pub(super) fn open(workload: Workload, counters: &[Arc<Counter>]) -> Channels {
    let channel = |counter: &Arc<Counter>| {
        let (sender, mut receiver) = mpsc::unbounded_channel::<Bytes>();
        let received = Arc::clone(counter);
        counter.spawn_subscriber(async move {
            while let Some(payload) = receiver.recv().await {
                if workload.typed {
                    let order = Order::from_payload(&ContentType::MESSAGE_PACK, &payload)?;
                    received.receive_marked(order.id, order.cents);
                } else {
                    received.receive(&payload);
                }
            }
            Ok(())
        });
        sender
    };
    Channels { senders: counters.iter().map(channel).collect(), workload }
}

#[async_trait]
impl Route for Channels {
    async fn publish(&self, _: usize, payloads: Vec<Bytes>) -> Result<()> {
        let mut order = Order::new();
        let recipients = self.senders.chunks(self.workload.copies());
        let recipients: Vec<_> = recipients.filter_map(<[_]>::split_last).collect();
        for (mut payload, &(last, others)) in payloads.into_iter().zip(recipients.iter().cycle()) {
            if self.workload.typed {
                (_, payload) = order.represent(&payload).into_payload()?;
            }
            for sender in others {
                sender.send(payload.clone())?;
            }
            last.send(payload)?;
            // A send never waits, so this lets the receivers run, as dotroute's publish does.
            coop::consume_budget().await;
        }
        Ok(())
    }

    async fn acknowledged(&self) -> Result<()> {
        Ok(())
    }
}
