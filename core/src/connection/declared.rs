//! The queues that a client uses, as it last knew them, to declare again if they are lost.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Declaration, Pattern, QueueName, QueueSpec};

#[derive(Debug, Default)]
pub struct Declared {
    specs: BTreeMap<QueueName, QueueSpec>,
    /// The queues that the backend was asked about, less those that this client has changed since.
    asked: BTreeSet<QueueName>,
    refreshes: u64,
}

impl Declared {
    /// Notes what a queue was when this client declared it.
    pub fn remember(&mut self, queue: QueueName, spec: QueueSpec) {
        self.asked.remove(&queue);
        self.specs.insert(queue, spec);
    }

    /// Notes that a queue is not to be restored.
    pub fn forget(&mut self, queue: &QueueName) {
        self.asked.remove(queue);
        self.specs.remove(queue);
    }

    /// Notes that a binding is not to be restored.
    pub fn forget_binding(&mut self, queue: &QueueName, pattern: &Pattern) {
        self.asked.remove(queue);
        if let Some(spec) = self.specs.get_mut(queue) {
            spec.bindings.remove(pattern);
        }
    }

    /// The queues that others can change, to ask the backend about.
    pub fn begin_refresh(&mut self) -> Vec<QueueName> {
        self.refreshes += 1;
        self.asked = self.specs.keys().filter(|queue| !queue.is_private()).cloned().collect();
        self.asked.iter().cloned().collect()
    }

    /// How many have begun. A queue that is being declared meanwhile can be left out of one.
    pub(crate) fn refreshes(&self) -> u64 {
        self.refreshes
    }

    /// Takes in what one of those is now. Returns false if that may be out of date already.
    pub fn refresh(&mut self, queue: &QueueName, spec: Option<QueueSpec>) -> bool {
        let is_current = self.asked.remove(queue);
        match spec {
            _ if !is_current => {}
            Some(spec) => self.remember(queue.clone(), spec),
            None => self.forget(queue),
        }
        is_current
    }

    pub(super) fn declarations(
        &self,
        is_lost: impl Fn(&QueueName) -> bool,
    ) -> impl Iterator<Item = Declaration> {
        self.specs.iter().filter(move |(queue, _)| is_lost(queue)).map(|(queue, spec)| {
            let mut spec = spec.clone();
            if spec == QueueSpec::default() {
                // Stating nothing creates nothing, and `exact` could remove what others have restored.
                spec.observer = Some(false);
            }
            Declaration::new(queue.clone(), spec)
        })
    }
}
