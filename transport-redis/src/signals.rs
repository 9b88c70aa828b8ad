//! What a client hears without asking: that a consumer has news, or that the link is lost.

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
    doorbells: Mutex<HashMap<u64, Weak<Notify>>>,
    loss: SetOnce<Error>,
}

impl Signals {
    pub(crate) fn new(endpoint: Arc<str>) -> Self {
        Self { endpoint, doorbells: Mutex::default(), loss: SetOnce::new() }
    }

    pub(crate) fn hang_doorbell(&self, consumer: u64) -> Arc<Notify> {
        let doorbell = Arc::default();
        self.doorbells.lock().insert(consumer, Arc::downgrade(&doorbell));
        doorbell
    }

    /// Does nothing if the consumer has been resumed since, and hung another.
    pub(crate) fn take_down(&self, consumer: u64, doorbell: &Arc<Notify>) {
        let mut doorbells = self.doorbells.lock();
        if doorbells.get(&consumer).is_some_and(|hung| hung.as_ptr() == Arc::as_ptr(doorbell)) {
            doorbells.remove(&consumer);
        }
    }

    pub(crate) fn ring(&self, consumer: u64) {
        if let Some(doorbell) = self.doorbells.lock().get(&consumer).and_then(Weak::upgrade) {
            doorbell.notify_one();
        }
    }

    /// Ends the link. The first cause stands, as later ones follow from it.
    pub(crate) fn lose(&self, cause: Error) {
        _ = self.loss.set(cause);
    }

    pub(crate) async fn lost(&self) -> Error {
        self.loss.wait().await.clone()
    }
}

impl AsyncPushSender for Signals {
    fn send(&self, push: PushInfo) -> Result<(), SendError> {
        match (push.kind, push.data.last()) {
            (PushKind::SMessage, Some(news)) => {
                self.ring(redis::from_redis_value_ref(news).map_err(|_| SendError)?);
            }
            (PushKind::Disconnection | PushKind::SUnsubscribe, _) => {
                let message = format!("the connection to Redis at {} was closed", self.endpoint);
                self.lose(Error::new(ErrorKind::Disconnected, message));
            }
            _ => {}
        }
        Ok(())
    }
}
