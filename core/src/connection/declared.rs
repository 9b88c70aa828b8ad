//! The queues that a client uses, as it last knew them, to declare again if they are lost.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Declaration, Pattern, QueueName, QueueSpec};

/// A spec in little memory, since there is one for each idle subscription.
#[derive(Debug)]
struct Remembered {
    bindings: Vec<Pattern>,
    /// The rest, unless it states nothing.
    options: Option<Box<QueueSpec>>,
}

impl Remembered {
    fn new(mut spec: QueueSpec) -> Self {
        let mut bindings = Vec::from_iter(std::mem::take(&mut spec.bindings));
        bindings.shrink_to_fit();
        Self { bindings, options: (spec != QueueSpec::default()).then(|| Box::new(spec)) }
    }

    fn spec(&self) -> QueueSpec {
        let options = self.options.as_deref().cloned().unwrap_or_default();
        QueueSpec { bindings: self.bindings.iter().cloned().collect(), ..options }
    }
}

#[derive(Debug, Default)]
pub struct Declared {
    specs: BTreeMap<QueueName, Remembered>,
    /// The queues that the backend was asked about, less those that this client has changed since.
    asked: BTreeSet<QueueName>,
    refreshes: u64,
    /// Whether others may have changed a queue since the last refresh began.
    is_stale: bool,
}

impl Declared {
    /// What to pass to [`remember`](Self::remember) for a declaration that is sent now.
    pub fn begin_declaring(&self) -> u64 {
        self.refreshes
    }

    /// Notes what a queue was when this client declared it.
    pub fn remember(&mut self, queue: QueueName, spec: QueueSpec, began: u64) {
        // Restored for a consumer that has gone meanwhile, it would stay for good.
        if (spec.exclusive() || spec.auto_delete()) && !queue.is_private() {
            return self.forget(&queue);
        }
        // A refresh that began meanwhile left it out, and the answers can come in any order.
        self.is_stale |= began != self.refreshes && !queue.is_private();
        self.asked.remove(&queue);
        self.specs.insert(queue, Remembered::new(spec));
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
            spec.bindings.retain(|other| other != pattern);
        }
    }

    /// Notes that a queue is to be restored as paused, or not.
    pub fn set_paused(&mut self, queue: &QueueName, paused: bool) {
        self.asked.remove(queue);
        if let Some(spec) = self.specs.get_mut(queue) {
            spec.options.get_or_insert_default().paused = paused.then_some(true);
        }
    }

    /// What a queue is taken to be.
    pub fn get(&self, queue: &QueueName) -> Option<QueueSpec> {
        self.specs.get(queue).map(Remembered::spec)
    }

    /// Notes that others may have changed a queue.
    pub fn note_change(&mut self) {
        self.is_stale = true;
    }

    /// The queues to ask the backend about, if that is due.
    pub fn begin_refresh(&mut self) -> Option<Vec<QueueName>> {
        std::mem::take(&mut self.is_stale).then(|| {
            self.refreshes += 1;
            self.asked = self.specs.keys().filter(|queue| !queue.is_private()).cloned().collect();
            self.asked.iter().cloned().collect()
        })
    }

    /// Takes in what one of those is now.
    pub fn refresh(&mut self, queue: &QueueName, spec: Option<QueueSpec>) {
        let is_current = self.asked.remove(queue);
        self.is_stale |= !is_current;
        match spec {
            _ if !is_current => {}
            Some(spec) => self.remember(queue.clone(), spec, self.refreshes),
            None => self.forget(queue),
        }
    }

    pub(super) fn declarations(
        &self,
        is_lost: impl Fn(&QueueName) -> bool,
    ) -> impl Iterator<Item = Declaration> {
        self.specs.iter().filter(move |(queue, _)| is_lost(queue)).map(|(queue, spec)| {
            let mut spec = spec.spec();
            if spec == QueueSpec::default() {
                // Stating nothing creates nothing, and `exact` could remove what others have restored.
                spec.observer = Some(false);
            }
            Declaration { is_restoring: true, ..Declaration::new(queue.clone(), spec) }
        })
    }
}
