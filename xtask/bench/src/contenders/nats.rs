//! Core NATS, which confirms and acknowledges nothing.

use std::sync::Arc;

use anyhow::Result;
use async_nats::{Client, ConnectOptions, Subject};
use dotroute::{Bytes, transport::async_trait};
use futures::StreamExt;

use super::Route;
use crate::{
    counter::Counter,
    workload::{NATS_PATTERN, TOPIC, Workload},
};

pub(super) struct CoreNats {
    publishers: Vec<Client>,
    _subscribers: Client,
}

pub(super) async fn open(
    url: &str,
    workload: Workload,
    counters: &[Arc<Counter>],
) -> Result<CoreNats> {
    // The client drops what does not fit a subscription's buffer.
    let options = ConnectOptions::new().subscription_capacity(workload.largest_burst());
    let subscribers = options.connect(url).await?;
    for counter in counters {
        let mut messages = subscribers.subscribe(NATS_PATTERN).await?;
        let received = Arc::clone(counter);
        counter.spawn_subscriber(async move {
            while let Some(message) = messages.next().await {
                received.receive(&message.payload);
            }
            Ok(())
        });
    }
    // The server has the subscriptions once a message sent after them has come back.
    let mut echo = subscribers.subscribe("echo").await?;
    subscribers.publish("echo", Bytes::new()).await?;
    echo.next().await;

    let mut publishers = Vec::new();
    for _ in 0..workload.publishers {
        publishers.push(async_nats::connect(url).await?);
    }
    Ok(CoreNats { publishers, _subscribers: subscribers })
}

#[async_trait]
impl Route for CoreNats {
    async fn publish(&self, publisher: usize, payloads: Vec<Bytes>) -> Result<()> {
        for payload in payloads {
            self.publishers[publisher].publish(Subject::from_static(TOPIC), payload).await?;
        }
        Ok(())
    }

    async fn acknowledged(&self) -> Result<()> {
        Ok(())
    }
}
