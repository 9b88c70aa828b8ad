//! A virtual host: one dotroute exchange, and what its connections share.

use std::{
    collections::HashMap,
    sync::atomic::{AtomicBool, Ordering},
};

use dotroute_core::{Bus, ConsumerStats, ContentType, QueueStats, Subscription};
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::exchanges::Exchanges;
use crate::exception::{Exception, Result, if_found};

/// The name of the consumer that holds a message for `basic.get`.
pub(super) const TAKER: &str = "AMQP basic.get";

pub(crate) struct VirtualHost {
    pub(super) bus: Bus,
    pub(super) exchanges: Exchanges,
    pub(super) default_type: ContentType,
    /// Each change is a reason to close the connections that there are.
    pub(super) interruptions: watch::Sender<Option<Exception>>,
    /// Whether any queue had a dead-letter exchange of late. It can lag, so it only hurries housekeeping.
    pub(super) forwards: AtomicBool,
    pub(super) wake_housekeeping: Notify,
    /// By name. The backend knows them as consumers until their deliveries are settled.
    cancelled: Mutex<HashMap<String, Subscription>>,
}

pub(super) fn has_finished(subscription: &Subscription) -> bool {
    tokio::task::unconstrained(subscription.finished()).now_or_never().is_some()
}

impl VirtualHost {
    pub(super) fn new(bus: Bus, default_type: ContentType) -> Self {
        let (interruptions, forwards, wake_housekeeping, cancelled) = Default::default();
        let exchanges = Exchanges::new(bus.clone());
        Self { bus, exchanges, default_type, interruptions, forwards, wake_housekeeping, cancelled }
    }

    pub(super) async fn find_queue(&self, name: &str) -> Result<Option<QueueStats>> {
        if_found(self.bus.queue_stats(name).await)
    }

    /// Those that AMQP counts, in the order in which they came.
    pub(super) fn consumers<'a>(&self, queue: &'a QueueStats) -> Vec<&'a ConsumerStats> {
        let cancelled = self.cancelled.lock();
        let counts = |it: &&ConsumerStats| it.name != TAKER && !cancelled.contains_key(&it.name);
        queue.consumers.iter().filter(counts).collect()
    }

    pub(super) fn note_cancelled(&self, name: String, subscription: Subscription) {
        self.cancelled.lock().insert(name, subscription);
    }

    pub(super) fn forget_finished(&self) {
        self.cancelled.lock().retain(|_, subscription| !has_finished(subscription));
    }

    /// Something has happened that may lead to a dead letter.
    pub(super) fn expect_dead_letters(&self) {
        if self.forwards.load(Ordering::Relaxed) {
            self.wake_housekeeping.notify_one();
        }
    }
}
