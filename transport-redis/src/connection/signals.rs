//! What a client hears without asking: that a consumer may have messages, that queues have
//! changed, or that the connection is lost.

use std::{
    collections::HashMap,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
};

use dotroute_core::{Error, ErrorKind};
use parking_lot::Mutex;
use redis::{
    PushInfo, PushKind, Value,
    aio::{AsyncPushSender, SendError},
};
use tokio::sync::{Notify, SetOnce};

use super::inbox::Inbox;
use crate::format::handout;

pub(crate) struct Signals {
    endpoint: Arc<str>,
    inboxes: Mutex<HashMap<u64, Weak<Inbox>>>,
    is_listening: AtomicBool,
    /// How many handouts Redis has said that the client has had.
    handouts: AtomicU64,
    /// The exchange's revision at the last heartbeat.
    revision: Mutex<Option<u64>>,
    pub(crate) revised: Notify,
    loss: SetOnce<Error>,
}

impl Signals {
    pub(crate) fn new(endpoint: Arc<str>) -> Self {
        Self {
            endpoint,
            inboxes: Mutex::default(),
            is_listening: AtomicBool::new(false),
            handouts: AtomicU64::new(0),
            revision: Mutex::default(),
            revised: Notify::new(),
            loss: SetOnce::new(),
        }
    }

    /// How many consumers share the client's channel, if it is subscribed to that.
    pub(crate) fn listeners(&self) -> Option<u64> {
        self.is_listening.load(Ordering::Relaxed).then(|| self.inboxes.lock().len().max(1) as u64)
    }

    pub(super) fn handouts(&self) -> u64 {
        self.handouts.load(Ordering::Relaxed)
    }

    pub(super) fn note_listening(&self) {
        self.is_listening.store(true, Ordering::Relaxed);
    }

    /// For a consumer that has had so many `handouts` before.
    pub(crate) fn register(&self, consumer: u64, handouts: u64) -> Arc<Inbox> {
        let inbox = Arc::new(Inbox::new(handouts));
        self.inboxes.lock().insert(consumer, Arc::downgrade(&inbox));
        inbox
    }

    /// Does nothing if the consumer has been resumed since, and registered another.
    pub(crate) fn unregister(&self, consumer: u64, inbox: &Arc<Inbox>) {
        let mut inboxes = self.inboxes.lock();
        if inboxes.get(&consumer).is_some_and(|current| current.as_ptr() == Arc::as_ptr(inbox)) {
            inboxes.remove(&consumer);
        }
    }

    /// Without one the consumer was dropped. Resuming it releases what it missed.
    fn inbox(&self, consumer: u64) -> Option<Arc<Inbox>> {
        self.inboxes.lock().get(&consumer).and_then(Weak::upgrade)
    }

    pub(crate) fn wake(&self, consumer: u64) {
        self.inbox(consumer).inspect(|inbox| inbox.wake());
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

    pub(crate) fn loss(&self) -> Option<Error> {
        self.loss.get().cloned()
    }

    pub(crate) async fn lost(&self) -> Error {
        self.loss.wait().await.clone()
    }
}

impl AsyncPushSender for Signals {
    fn send(&self, push: PushInfo) -> Result<(), SendError> {
        match (push.kind, push.data.last()) {
            (PushKind::SMessage, Some(Value::BulkString(text))) => {
                match handout::read(text).ok_or(SendError)? {
                    (consumer, None) => self.wake(consumer),
                    (consumer, Some(handout)) => {
                        self.handouts.fetch_max(handout.total, Ordering::Relaxed);
                        if let Some(inbox) = self.inbox(consumer) {
                            inbox.put(handout);
                        }
                    }
                }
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
