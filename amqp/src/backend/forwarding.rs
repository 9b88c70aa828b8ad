//! Publishing a queue's dead letters to its dead-letter exchange. One is removed only when that is
//! confirmed, and `once` keeps several gateways from each storing it.

use std::{
    collections::{BTreeSet, HashMap},
    time::{Duration, UNIX_EPOCH},
};

use dotroute_core::{DeadLetter, QueueStats, Role, limits::BATCH_MESSAGES};

use super::{host::VirtualHost, publishing::outcome};
use crate::{
    exception::{Code, Result, if_found},
    mapping::{
        arguments::{Arguments, DeadLetterRoute},
        death::{Forwarded, forwarded},
        exchange::Destination,
    },
    protocol::calls::Published,
};

/// Enough for a gateway to be restarted between the publish and the removal.
const ONCE_WINDOW: Duration = Duration::from_secs(600);
/// Few, since each can be large.
const LETTERS_AT_ONCE: usize = BATCH_MESSAGES / 4;

/// Forwards those that the queue had, and counts them. Those that cannot go stay dead letters.
pub(super) async fn forward(
    host: &VirtualHost,
    queue: &QueueStats,
    route: &DeadLetterRoute<'_>,
) -> Result<u64> {
    let (name, dead_letters) = (queue.name.as_str(), host.bus.dead_letters(&queue.name));
    let exchange = host.exchanges.find_cached(route.exchange).await?.ok_or_else(|| {
        let cause = format!(
            "no exchange '{}' for the dead letters of '{name}'; declare it",
            route.exchange
        );
        Code::NotFound.because(cause)
    })?;
    let (mut last, mut seen, mut moved, mut refusal) = (0, 0, 0, None);
    let mut reached = HashMap::new();
    while seen < queue.dead {
        let letters =
            if_found(dead_letters.list_after(last, LETTERS_AT_ONCE).await)?.unwrap_or_default();
        let Some(last_listed) = letters.last() else { break };
        (last, seen) = (last_listed.id, seen + letters.len() as u64);
        let (mut ids, mut messages) = (Vec::new(), Vec::new());
        for letter in &letters {
            let Forwarded { content, properties, cycle } = forwarded(letter, name, route)?;
            let destination = exchange.destination(route.exchange, &content.routing_key);
            let message = content.to_outgoing(&properties, &destination, &host.default_type)?;
            let message = message.id(forwarded_id(name, letter)).once(ONCE_WINDOW);
            let copies = match outside_of(&cycle, host, destination, &mut reached).await? {
                None => vec![message],
                Some(queues) => {
                    tracing::warn!(queue = name, id = ?letter.message.id(), "kept a dead letter from going round in a cycle");
                    queues.iter().map(|queue| message.clone().to_queue(queue)).collect()
                }
            };
            ids.extend(copies.iter().map(|_| letter.id));
            messages.extend(copies);
        }
        let mut gone = BTreeSet::from_iter(letters.iter().map(|letter| letter.id));
        for (id, result) in ids.into_iter().zip(host.bus.publish_all(messages).await) {
            let cause = result.as_ref().err().map(ToString::to_string);
            if !matches!(outcome(result), Published::Routed | Published::Unrouted) {
                gone.remove(&id);
                refusal = cause;
            }
        }
        moved += if_found(dead_letters.purge(gone).await)?.unwrap_or(0);
    }
    let held_up =
        |cause| Code::ResourceError.because(format!("'{name}' keeps dead letters: {cause}"));
    refusal.filter(|_| moved == 0).map_or(Ok(moved), |cause| Err(held_up(cause)))
}

/// For a queue that is about to go, and would take its dead letters with it.
pub(super) async fn forward_last(host: &VirtualHost, queue: &QueueStats) {
    let arguments = Arguments::of(&queue.spec);
    if let Some(route) =
        arguments.as_ref().and_then(Arguments::dead_letter_route).filter(|_| queue.dead > 0)
        && let Err(cause) = forward(host, queue, &route).await
    {
        tracing::warn!(queue = ?queue.name, cause = ?cause.to_string(), "a queue goes with its dead letters");
    }
}

/// The same in every gateway, and for no other letter.
fn forwarded_id(queue: &str, letter: &DeadLetter) -> String {
    let time = letter.time().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros();
    format!("dead-{:08x}-{}-{time}", crc32fast::hash(queue.as_bytes()), letter.id)
}

/// The other queues that a publish would reach, if it would reach one of the `cycle`.
async fn outside_of(
    cycle: &[String],
    host: &VirtualHost,
    destination: Destination,
    reached: &mut HashMap<Destination, Vec<String>>,
) -> Result<Option<Vec<String>>> {
    if cycle.is_empty() {
        return Ok(None);
    }
    let queues = match (reached.get(&destination), &destination) {
        (Some(queues), _) => queues.clone(),
        (None, Destination::Queue(queue)) => vec![queue.clone()],
        (None, Destination::Topic(topic)) => {
            let routes = host.bus.route(topic).await?.into_iter();
            routes
                .filter(|route| route.role == Role::Bound)
                .map(|route| route.queue.to_string())
                .collect()
        }
    };
    reached.insert(destination, queues.clone());
    let (inside, outside): (Vec<_>, _) =
        queues.into_iter().partition(|queue| cycle.contains(queue));
    Ok((!inside.is_empty()).then_some(outside))
}
