//! What a client hears without asking: that a consumer may have messages, that queues have
//! changed, or that the connection is lost.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use dotroute_core::{Error, ErrorKind};
use parking_lot::Mutex;
use redis::{
    PushInfo, PushKind,
    aio::{AsyncPushSender, SendError},
};
use tokio::sync::{Notify, SetOnce};

pub(crate) struct Signals {
    endpoint: Arc<str>,
    wake_ups: Mutex<HashMap<u64, Weak<Notify>>>,
    /// The exchange's revision at the last heartbeat.
    revision: Mutex<Option<u64>>,
    pub(crate) revised: Notify,
    loss: SetOnce<Error>,
}

impl Signals {
    pub(crate) fn new(endpoint: Arc<str>) -> Self {
        Self {
            endpoint,
            wake_ups: Mutex::default(),
            revision: Mutex::default(),
            revised: Notify::new(),
            loss: SetOnce::new(),
        }
    }

    pub(crate) fn register(&self, consumer: u64) -> Arc<Notify> {
        let wake_up = Arc::default();
        self.wake_ups.lock().insert(consumer, Arc::downgrade(&wake_up));
        wake_up
    }

    /// Does nothing if the consumer has been resumed since, and registered another.
    pub(crate) fn unregister(&self, consumer: u64, wake_up: &Arc<Notify>) {
        let mut wake_ups = self.wake_ups.lock();
        if wake_ups.get(&consumer).is_some_and(|current| current.as_ptr() == Arc::as_ptr(wake_up)) {
            wake_ups.remove(&consumer);
        }
    }

    pub(crate) fn wake(&self, consumer: u64) {
        if let Some(wake_up) = self.wake_ups.lock().get(&consumer).and_then(Weak::upgrade) {
            wake_up.notify_one();
        }
    }

    pub(crate) fn note_revision(&self, revision: u64) {
        if self.revision.lock().replace(revision).is_some_and(|last| last != revision) {
            self.revised.notify_one();
        }
    }

    /// Ends the connection. The first cause stands, as later ones follow from it.
    pub(crate) fn mark_lost(&self, cause: Error) {
        _ = self.loss.set(cause);
    }

    pub(crate) async fn lost(&self) -> Error {
        self.loss.wait().await.clone()
    }
}

impl AsyncPushSender for Signals {
    fn send(&self, push: PushInfo) -> Result<(), SendError> {
        match (push.kind, push.data.last()) {
            (PushKind::SMessage, Some(consumer)) => {
                self.wake(redis::from_redis_value_ref(consumer).map_err(|_| SendError)?);
            }
            (PushKind::Disconnection | PushKind::SUnsubscribe, _) => {
                let message = format!("the connection to Redis at {} was closed", self.endpoint);
                self.mark_lost(Error::new(ErrorKind::Disconnected, message));
            }
            _ => {}
        }
        Ok(())
    }
}
