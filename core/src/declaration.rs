//! How a declaration changes a queue.

use serde::{Deserialize, Serialize};

use crate::{
    Error, QueueName, QueueSpec, Rate, Result, capabilities::Capability, duration,
    refusals::queue_not_found,
};

/// What must hold for a [`Declaration`] to take effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Precondition {
    /// The queue exists.
    Exists,
    /// The queue does not exist, or has each stated option and label already.
    NewOrEqual,
}

/// A request to create a queue or to change it. It never touches the backlog.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Declaration {
    /// The queue.
    pub queue: QueueName,
    /// The bindings to add and the options to set.
    #[serde(default)]
    pub spec: QueueSpec,
    /// Whether the bindings that `spec` lacks are removed.
    #[serde(default)]
    pub exact: bool,
    /// What must hold for it to take effect.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub precondition: Option<Precondition>,
    /// Whether the bus makes it after a lapse or lost state.
    #[doc(hidden)]
    #[serde(skip)]
    pub is_restoring: bool,
}

impl Declaration {
    /// A declaration that adds the bindings of `spec` and sets its stated options.
    pub fn new(queue: QueueName, spec: QueueSpec) -> Self {
        Self { queue, spec, exact: false, precondition: None, is_restoring: false }
    }

    pub(crate) fn needs(&self) -> impl Iterator<Item = Capability> + use<> {
        self.spec.needs().chain(self.precondition.map(|_| Capability::Lifecycle))
    }

    /// What the queue becomes, given what it is. A declaration that states nothing creates nothing.
    ///
    /// A backend also refuses to change the partitions or priorities of a queue that has messages,
    /// with [`queue_not_empty`](crate::transport::queue_not_empty).
    pub fn apply(&self, current: Option<&QueueSpec>) -> Result<QueueSpec> {
        let stated = &self.spec;
        if [stated.capacity, stated.max_bytes, stated.dead_capacity, stated.dead_max_bytes]
            .contains(&Some(0))
        {
            let queue = &self.queue;
            return Err(Error::invalid(format!(
                "the queue {queue:?} could hold nothing; set its capacity and byte limit to 1 or more"
            )));
        }
        stated.ttl.map(|ttl| duration::check_lifetime("a ttl", ttl)).transpose()?;
        stated.rate.map(Rate::check).transpose()?;
        let must_exist = self.precondition == Some(Precondition::Exists)
            || (!self.exact && *stated == QueueSpec::default());
        if current.is_none() && must_exist {
            return Err(queue_not_found(&self.queue));
        }
        let spec = self.merge(current.unwrap_or(&QueueSpec::default()));
        current.map(|current| self.check_change(current, &spec)).transpose()?;
        spec.check(&self.queue).map(|()| spec)
    }

    fn check_change(&self, current: &QueueSpec, next: &QueueSpec) -> Result<()> {
        let conflict = if next.exclusive != current.exclusive {
            "is exclusive or not from the start; delete it first, or use another name"
        } else if self.precondition == Some(Precondition::NewOrEqual)
            && *current != (QueueSpec { bindings: current.bindings.clone(), ..next.clone() })
        {
            "exists with other options or labels; state the same, or delete it first"
        } else {
            return Ok(());
        };
        Err(Error::invalid(format!("the queue {:?} {conflict}", self.queue)))
    }

    fn merge(&self, current: &QueueSpec) -> QueueSpec {
        let (stated, mut bindings) = (&self.spec, self.spec.bindings.clone());
        if !self.exact {
            bindings.extend(current.bindings.iter().cloned());
        }
        QueueSpec {
            bindings,
            capacity: stated.capacity.or(current.capacity),
            max_bytes: stated.max_bytes.or(current.max_bytes),
            overflow: stated.overflow.or(current.overflow),
            single_active: stated.single_active.or(current.single_active),
            observer: stated.observer.or(current.observer),
            catch_unrouted: stated.catch_unrouted.or(current.catch_unrouted),
            ttl: stated.ttl.or(current.ttl),
            on_expiry: stated.on_expiry.or(current.on_expiry),
            partitions: stated.partitions.or(current.partitions),
            partition_by: stated.partition_by.clone().or_else(|| current.partition_by.clone()),
            priorities: stated.priorities.or(current.priorities),
            rate: stated.rate.or(current.rate).filter(|&rate| rate != Rate::UNLIMITED),
            paused: stated.paused.or(current.paused).filter(|&paused| paused),
            labels: current.labels.clone().into_iter().chain(stated.labels.clone()).collect(),
            exclusive: stated.exclusive.or(current.exclusive).filter(|&on| on),
            auto_delete: stated.auto_delete.or(current.auto_delete).filter(|&on| on),
            delivery_limit: stated.delivery_limit.or(current.delivery_limit),
            dead_capacity: stated.dead_capacity.or(current.dead_capacity),
            dead_max_bytes: stated.dead_max_bytes.or(current.dead_max_bytes),
        }
    }
}
