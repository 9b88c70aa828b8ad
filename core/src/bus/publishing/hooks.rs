//! The program's functions that add headers to each publish.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use parking_lot::Mutex;

use super::outgoing::Outgoing;
use crate::{Headers, Topic};

pub(in crate::bus) type Hook = Arc<dyn Fn(&Topic, &mut Headers) + Send + Sync>;

#[derive(Default)]
pub(super) struct Hooks {
    /// Replaced whole, so that none runs under the lock.
    all: Mutex<Arc<[Hook]>>,
    has_any: AtomicBool,
}

impl Hooks {
    pub(super) fn add(&self, hook: Hook) {
        let mut all = self.all.lock();
        *all = all.iter().cloned().chain([hook]).collect();
        self.has_any.store(true, Ordering::Release);
    }

    #[inline]
    pub(super) fn has_any(&self) -> bool {
        self.has_any.load(Ordering::Acquire)
    }

    pub(super) fn run(&self, message: &mut Outgoing) {
        if !self.has_any() {
            return;
        }
        let all = Arc::clone(&self.all.lock());
        message.change_headers(|topic, headers| all.iter().for_each(|hook| hook(topic, headers)));
    }
}
