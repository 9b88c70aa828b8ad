//! A batch of AMQP publishes as one `publish_all`.

use std::{collections::BTreeMap, sync::Arc};

use dotroute_core::{ErrorKind, Outgoing, Receipt};

use super::{exchanges::no_exchange, host::VirtualHost};
use crate::{
    exception::{Code, Exception, Result},
    mapping::exchange::{Destination, Exchange},
    protocol::calls::{Publish, Published},
};

pub(super) async fn publish(host: &VirtualHost, batch: &[Arc<Publish>]) -> Vec<Published> {
    let (mut messages, mut known) =
        (Vec::with_capacity(batch.len()), Vec::with_capacity(batch.len()));
    let mut closed_channels = BTreeMap::<u16, Exception>::new();
    let mut last_exchange = None;
    for publish in batch {
        let prepared = match closed_channels.get(&publish.channel) {
            Some(exception) => Err(exception.clone()),
            None => prepare(host, publish, &mut last_exchange).await,
        };
        known.push(match prepared {
            Ok(Some(message)) => {
                messages.push(message);
                None
            }
            Ok(None) => Some(Published::Unrouted),
            Err(exception) => {
                closed_channels.insert(publish.channel, exception.clone());
                Some(Published::Invalid(exception))
            }
        });
    }
    let mut stored = host.bus.publish_all(messages).await.into_iter().map(outcome);
    host.expect_dead_letters();
    known.into_iter().filter_map(|known| known.or_else(|| stored.next())).collect()
}

/// `None` if it can reach no queue.
async fn prepare<'a>(
    host: &VirtualHost,
    Publish { content, properties, mistake, .. }: &'a Publish,
    last_exchange: &mut Option<(&'a str, Exchange)>,
) -> Result<Option<Outgoing>> {
    let name = content.exchange.as_str();
    let exchange = match *last_exchange {
        Some((last, exchange)) if last == name => exchange,
        _ => host.exchanges.find_cached(name).await?.ok_or_else(|| no_exchange(name))?,
    };
    *last_exchange = Some((name, exchange));
    Code::AccessRefused
        .unless(!exchange.internal, || format!("cannot publish to internal exchange '{name}'"))?;
    mistake.clone().map_or(Ok(()), Err)?;
    match exchange.destination(name, &content.routing_key) {
        Destination::Queue(queue) if queue.is_empty() => Ok(None),
        destination => content.to_outgoing(properties, &destination, &host.default_type).map(Some),
    }
}

pub(super) fn outcome(result: dotroute_core::Result<Receipt>) -> Published {
    let error = match result {
        Ok(receipt) if receipt.queues() > 0 || receipt.caught() => return Published::Routed,
        Ok(_) => return Published::Unrouted,
        Err(error) => error,
    };
    match error.kind() {
        ErrorKind::NotFound => Published::Unrouted,
        ErrorKind::QueueFull => Published::Refused,
        ErrorKind::BackendFull if !error.may_be_stored() => Published::Blocked(error.to_string()),
        ErrorKind::InvalidInput | ErrorKind::TooLarge | ErrorKind::Unsupported => {
            Published::Invalid(error.into())
        }
        _ => {
            Published::Failed(Code::ConnectionForced.because(format!("a publish failed: {error}")))
        }
    }
}
