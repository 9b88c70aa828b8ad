//! One connection's calls on queues and their bindings.

use std::{
    collections::BTreeSet,
    sync::atomic::Ordering,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use amq_protocol::protocol::queue::{Declare, Delete};
use dotroute_core::{DeleteIf, ErrorKind, Precondition, QueueBuilder, QueueStats};
use parking_lot::Mutex;

use super::{
    exchanges::{no_exchange, refuse_default},
    forwarding::forward_last,
    host::VirtualHost,
};
use crate::{
    exception::{Code, Exception, Result, if_found},
    limits,
    mapping::arguments::{Arguments, OWNER, USED},
    protocol::calls::{Answer, Binding, DIRECT_REPLIES},
};

pub(super) struct Queues {
    /// The connection's id.
    owner: String,
    /// The names of those that it may own.
    exclusive: Mutex<BTreeSet<String>>,
}

pub(super) fn count(messages: u64) -> u32 {
    messages.try_into().unwrap_or(u32::MAX)
}

/// A use that follows another within this time is not recorded, so a queue is given that much longer.
pub(super) fn renewal_period(expires: Duration) -> Duration {
    (expires / 4).min(Duration::from_secs(1))
}

fn counts<D>(messages: u64, consumers: usize) -> Answer<D> {
    Answer::Counts { messages: count(messages), consumers: count(consumers as u64) }
}

fn no_queue(name: &str) -> Exception {
    Code::NotFound.because(format!("no queue '{name}'; declare it first"))
}

fn locked(name: &str) -> Exception {
    Code::ResourceLocked.because(format!(
        "cannot obtain exclusive access to locked queue '{name}': it is another connection's, or was declared otherwise"
    ))
}

pub(super) fn existing(host: &VirtualHost, name: &str) -> QueueBuilder {
    host.bus.queue(name).only_if(Precondition::Exists)
}

/// Tells all gateways that a queue with `x-expires` is in use.
pub(super) async fn renew(host: &VirtualHost, queue: &QueueStats) -> Result<()> {
    let Some(expires) = Arguments::of(&queue.spec).and_then(|it| it.expires()) else {
        return Ok(());
    };
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis();
    let used = queue.spec.labels.get(USED).and_then(|used| used.parse().ok());
    if used.is_none_or(|used| now.abs_diff(used) >= renewal_period(expires).as_millis()) {
        existing(host, queue.name.as_str()).label(USED, now.to_string()).declare().await?;
    }
    Ok(())
}

impl Queues {
    pub(super) fn new(owner: String) -> Self {
        Self { owner, exclusive: Mutex::default() }
    }

    fn owns(&self, queue: &QueueStats) -> bool {
        queue.spec.labels.get(OWNER) == Some(&self.owner)
    }

    fn unless_locked(&self, queue: QueueStats) -> Result<QueueStats> {
        let is_locked = (queue.spec.exclusive() || queue.name.is_private()) && !self.owns(&queue);
        if is_locked { Err(locked(queue.name.as_str())) } else { Ok(queue) }
    }

    /// Fails if it is somebody else's.
    async fn find(&self, host: &VirtualHost, name: &str) -> Result<Option<QueueStats>> {
        host.find_queue(name).await?.map(|queue| self.unless_locked(queue)).transpose()
    }

    pub(super) async fn get(&self, host: &VirtualHost, name: &str) -> Result<QueueStats> {
        self.find(host, name).await?.ok_or_else(|| no_queue(name))
    }

    pub(super) async fn declare<D>(
        &self,
        host: &VirtualHost,
        declare: &Declare,
    ) -> Result<Answer<D>> {
        let name = declare.queue.as_str();
        let queue = if declare.passive && name.starts_with(DIRECT_REPLIES) {
            // That is how a replier asks whether the requester is still there.
            host.find_queue(name).await?.ok_or_else(|| no_queue(name))?
        } else if declare.passive {
            self.get(host, name).await?
        } else if let Some(queue) = self.find(host, name).await? {
            check_equivalent(&queue, declare)?;
            queue
        } else {
            self.create(host, declare).await?;
            return Ok(counts(0, 0));
        };
        renew(host, &queue).await?;
        Ok(counts(queue.ready, host.consumers(&queue).len()))
    }

    pub(super) async fn create(&self, host: &VirtualHost, declare: &Declare) -> Result<()> {
        let (name, arguments) = (declare.queue.as_str(), Arguments::stated(declare)?);
        let mut queue = arguments.state(host.bus.queue(name)).exclusive(declare.exclusive);
        if declare.exclusive {
            self.make_room(host).await?;
            self.exclusive.lock().insert(name.to_owned());
            queue = queue.label(OWNER, &self.owner);
        }
        host.forwards.fetch_or(arguments.dead_letter_route().is_some(), Ordering::Relaxed);
        let Err(error) = queue.only_if(Precondition::NewOrEqual).declare().await else {
            return Ok(());
        };
        // Another client may have come first.
        let rival = if error.is_transient() { None } else { self.find(host, name).await? };
        rival.map_or(Err(error.into()), |queue| check_equivalent(&queue, declare))
    }

    async fn make_room(&self, host: &VirtualHost) -> Result<()> {
        let has_room = || self.exclusive.lock().len() < limits::EXCLUSIVE_QUEUES;
        if !has_room() {
            let stats = host.bus.stats().await?.complete()?;
            let own = stats.queues.iter().filter(|queue| self.owns(queue));
            *self.exclusive.lock() = own.map(|queue| queue.name.to_string()).collect();
        }
        Code::ResourceError.unless(has_room(), || {
            format!(
                "a connection has up to {} exclusive queues; delete some",
                limits::EXCLUSIVE_QUEUES
            )
        })
    }

    pub(super) async fn bind(&self, host: &VirtualHost, binding: &Binding) -> Result<()> {
        let Binding { queue, exchange: name, key } = binding;
        refuse_default(name)?;
        let exchange = host.exchanges.find(name).await?.ok_or_else(|| no_exchange(name))?;
        self.get(host, queue).await?;
        existing(host, queue).bind(exchange.pattern(name, key)).declare().await?;
        host.exchanges.note_bound(name, exchange).await
    }

    pub(super) async fn unbind(&self, host: &VirtualHost, binding: &Binding) -> Result<()> {
        let Binding { queue, exchange: name, key } = binding;
        refuse_default(name)?;
        let Some(exchange) = host.exchanges.find(name).await? else { return Ok(()) };
        let pattern = exchange.pattern(name, key);
        let is_bound = |queue: &QueueStats| queue.spec.bindings.contains(pattern.as_str());
        if let Some(queue) = host.find_queue(queue).await?.filter(is_bound) {
            if_found(host.bus.unbind(&self.unless_locked(queue)?.name, pattern).await)?;
            host.exchanges.delete_if_abandoned(name).await?;
        }
        Ok(())
    }

    pub(super) async fn purge<D>(&self, host: &VirtualHost, name: &str) -> Result<Answer<D>> {
        self.get(host, name).await?;
        Ok(counts(host.bus.purge(name).await?, 0))
    }

    pub(super) async fn delete<D>(&self, host: &VirtualHost, delete: &Delete) -> Result<Answer<D>> {
        let name = delete.queue.as_str();
        let Some(queue) = self.find(host, name).await? else { return Ok(counts(0, 0)) };
        let is_used = !host.consumers(&queue).is_empty();
        Code::PreconditionFailed
            .unless(!(delete.if_unused && is_used), || format!("queue '{name}' in use"))?;
        forward_last(host, &queue).await;
        // The backend would count consumers that are cancelled.
        let deleted = match (delete.if_unused && queue.consumers.is_empty(), delete.if_empty) {
            (false, false) => host.bus.delete(name).await,
            (false, true) => host.bus.delete_if(name, DeleteIf::Empty).await,
            (true, false) => host.bus.delete_if(name, DeleteIf::Unused).await,
            (true, true) => host.bus.delete_if(name, DeleteIf::UnusedAndEmpty).await,
        };
        if_found(deleted)?;
        self.exclusive.lock().remove(name);
        Ok(counts(queue.ready, 0))
    }

    /// It waits for a backend that is away, since no one else would delete them.
    pub(super) async fn delete_exclusive(&self, host: &VirtualHost) -> Result<()> {
        let names = std::mem::take(&mut *self.exclusive.lock());
        for name in names {
            let delete = async || match host.bus.queue_stats(&name).await? {
                queue if self.owns(&queue) => {
                    forward_last(host, &queue).await;
                    host.bus.delete(&name).await.map(drop)
                }
                _ => Ok(()),
            };
            loop {
                match delete().await {
                    Err(error) if error.kind() == ErrorKind::Timeout => {}
                    Err(error) if error.is_transient() => {
                        tokio::time::sleep(Duration::from_secs(1)).await
                    }
                    deleted => break if_found(deleted).map(drop)?,
                }
            }
        }
        Ok(())
    }
}

fn check_equivalent(queue: &QueueStats, declare: &Declare) -> Result<()> {
    let name = queue.name.as_str();
    if queue.spec.exclusive() != declare.exclusive {
        return Err(locked(name));
    }
    let stated = Arguments::stated(declare)?;
    match Arguments::of(&queue.spec) {
        Some(current) => current.check_equivalent(name, &stated),
        None => Code::PreconditionFailed.unless(stated.are_plain(), || {
            format!("queue '{name}' is a native program's, with its own options; declare it with no arguments")
        }),
    }
}
