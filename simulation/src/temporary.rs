//! Named queues that go with their session or their last consumer, and the judge of when they go.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use dotroute_core::{Declaration, QueueName, QueueSpec, QueueStats};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Lifetime {
    Exclusive,
    AutoDelete,
}

pub(crate) fn declaration(name: &str, lifetime: Lifetime) -> Result<Declaration> {
    let mut spec = QueueSpec::default();
    match lifetime {
        Lifetime::Exclusive => spec.exclusive = Some(true),
        Lifetime::AutoDelete => spec.auto_delete = Some(true),
    }
    Ok(Declaration::new(name.parse()?, spec))
}

/// An auto-delete queue may rightly stay without a consumer: if its first never came, or if the hub restarted.
#[derive(Default)]
pub(crate) struct AutoDeleted {
    /// Those that nobody is still declaring.
    subscribed: BTreeSet<QueueName>,
    /// Those of them that the present hub was seen to have with a consumer.
    consumed: BTreeSet<QueueName>,
}

impl AutoDeleted {
    pub(crate) fn note_subscribed(&mut self, queue: &QueueName) {
        self.subscribed.insert(queue.clone());
    }

    pub(crate) fn note_hub_started(&mut self) {
        self.consumed.clear();
    }

    pub(crate) fn check(&mut self, queue: &QueueStats) -> Result<()> {
        let name = &queue.name;
        if queue.consumers.is_empty() {
            ensure!(!self.consumed.contains(name), "{name} outlived its last consumer");
        } else if queue.spec.auto_delete() && self.subscribed.contains(name) {
            self.consumed.insert(name.clone());
        }
        Ok(())
    }
}
