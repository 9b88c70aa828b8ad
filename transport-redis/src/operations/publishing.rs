//! Routes a batch here, and has Redis store it in one step.

use std::sync::atomic::{AtomicU64, Ordering};

use dotroute_core::{
    Error, ErrorKind, Overflow, QueueName, Result,
    transport::{Batch, FullQueue, Routing},
};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::catalog::Catalog;
use crate::{
    connection::Connection,
    format::{pack::Packer, unreadable},
    lua,
};

/// A script holds up every other client, so a step ends with the message whose copies reach either
/// of these: some tens of milliseconds' work.
const STEP_COPIES: usize = 8_192;
const STEP_BYTES: u64 = 32 * 1024 * 1024;

/// Which queues get which messages.
#[derive(Serialize)]
struct Plan {
    /// Of the bindings that it was made from.
    revision: u64,
    /// Whether those were read during this publish, and so are new enough whatever came since.
    just_read: bool,
    /// See [`Batch::follows`].
    #[serde(skip_serializing_if = "Option::is_none")]
    follows: Option<u64>,
    /// Whether it leaves out the end of the batch.
    partial: bool,
    targets: Vec<Target>,
    /// Each message's [`Routing::matched`] and [`Routing::catchers`].
    #[serde(skip)]
    routed: Vec<(u32, u32)>,
}

#[derive(Serialize)]
struct Target {
    name: QueueName,
    /// Its messages are in these packs, and so many, and count for these bytes.
    packs: Vec<usize>,
    count: usize,
    bytes: u64,
    /// Whether it is among [`Batch::blocked`].
    blocked: bool,
    /// Whether its copies count as routes.
    counted: bool,
    /// Whether a message is offered to it by name.
    direct: bool,
}

/// A target that did not simply take its messages.
#[derive(Deserialize)]
struct Exception {
    queue: QueueName,
    /// The policy that it followed, being full. `None` if it had been unbound or deleted.
    overflow: Option<Overflow>,
    messages: Vec<usize>,
}

impl Plan {
    /// Also returns the numbers of each target's messages, which are yet to be packed.
    fn new(catalog: &mut Catalog, batch: &Batch, just_read: bool) -> (Self, Vec<Vec<usize>>) {
        let (mut lists, mut targets, mut routed) = (Vec::new(), Vec::<Target>::new(), Vec::new());
        let (mut copies, mut bytes) = (0, 0);
        for (number, publication) in (1..).zip(&batch.messages) {
            let size = publication.message.size();
            let routing = catalog.router.route(publication, |queue| {
                if targets.get(queue.state).is_none_or(|target| target.name != *queue.name()) {
                    queue.state = targets.len();
                    lists.push(Vec::new());
                    targets.push(Target {
                        name: queue.name().clone(),
                        packs: Vec::new(),
                        count: 0,
                        bytes: 0,
                        blocked: batch.blocked.contains(queue.name()),
                        counted: !queue.spec().observer(),
                        direct: false,
                    });
                }
                lists[queue.state].push(number);
                let target = &mut targets[queue.state];
                (target.count, target.bytes) = (target.count + 1, target.bytes + size);
                target.direct |= publication.queue.is_some();
                (copies, bytes) = (copies + 1, bytes + size);
            });
            routed.push((routing.matched, routing.catchers));
            if copies >= STEP_COPIES || bytes >= STEP_BYTES {
                break;
            }
        }
        let (revision, follows) = (catalog.revision, batch.follows);
        let partial = routed.len() < batch.messages.len();
        (Self { revision, just_read, follows, partial, targets, routed }, lists)
    }
}

#[derive(Default)]
pub(crate) struct Publisher {
    /// Its lock is fair, which keeps batches in order.
    pub(crate) catalog: Mutex<Catalog>,
    /// The highest sequence sent. Redis may have stored any up to it, though no answer came.
    sent: AtomicU64,
}

impl Publisher {
    pub(crate) async fn publish(
        &self,
        connection: &Connection,
        batch: &Batch,
    ) -> Result<Vec<Routing>> {
        let is_repeat = self.sent.fetch_max(batch.sequence, Ordering::Relaxed) >= batch.sequence;
        // A script that fails half-way keeps what it wrote.
        let is_in_doubt = |error: &Error| is_repeat || error.kind() == ErrorKind::Backend;
        let result = self.store(connection, batch).await;
        result.map_err(|error| if is_in_doubt(&error) { error.perhaps_stored() } else { error })
    }

    async fn store(&self, connection: &Connection, batch: &Batch) -> Result<Vec<Routing>> {
        let mut just_read = false;
        loop {
            let (mut plan, lists) = Plan::new(&mut *self.catalog.lock().await, batch, just_read);
            let mut packer = Packer::new(&batch.messages[..plan.routed.len()]);
            for (target, messages) in plan.targets.iter_mut().zip(&lists) {
                target.packs = packer.pack(messages);
            }
            let call = connection.call(&lua::PUBLISH).for_replicas().arg(batch.sequence);
            let call = call.json(&plan).json(&plan.routed).args(|command| packer.write(command));
            drop(packer);
            let (state, first_routed, exceptions): (String, String, String) = call.run().await?;
            let routed = match state.as_str() {
                "stored" => Some(plan.routed),
                "repeat" => serde_json::from_str(&first_routed).ok(),
                "skipped" => return Ok(Vec::new()),
                "again" => continue,
                _ => {
                    self.catalog.lock().await.refresh(connection).await?;
                    just_read = true;
                    continue;
                }
            };
            let routings = routed.and_then(|routed| routings(routed, &exceptions));
            return routings.ok_or_else(|| unreadable("a publish's answer"));
        }
    }
}

/// For a repeat, both arguments are those of the first attempt.
fn routings(routed: Vec<(u32, u32)>, exceptions: &str) -> Option<Vec<Routing>> {
    let unhindered = |(matched, catchers)| {
        let mut routing = Routing::default();
        (routing.matched, routing.catchers) = (matched, catchers);
        routing
    };
    let mut routings: Vec<_> = routed.into_iter().map(unhindered).collect();
    for exception in serde_json::from_str::<Vec<Exception>>(exceptions).ok()? {
        for number in exception.messages {
            let routing = routings.get_mut(number.checked_sub(1)?)?;
            match exception.overflow {
                Some(policy) => routing.full.push(FullQueue::new(exception.queue.clone(), policy)),
                None if routing.matched > 0 => routing.matched -= 1,
                None => routing.catchers = routing.catchers.checked_sub(1)?,
            }
        }
    }
    Some(routings)
}
