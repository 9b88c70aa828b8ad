//! A broker behind a lock, with a way to wake each consumer.

use std::{collections::HashMap, sync::Arc};

use dotroute_core::{
    exchange::ConsumerKey,
    internal::{Broker, SessionId},
};
use parking_lot::Mutex;
use tokio::sync::Notify;

/// It has one exchange, so that each has a lock of its own.
#[derive(Debug)]
pub(crate) struct SharedBroker(pub(crate) Mutex<State>);

#[derive(Debug)]
pub(crate) struct State {
    pub(crate) broker: Broker,
    pub(crate) wakers: HashMap<ConsumerKey, Arc<Notify>>,
}

impl Default for SharedBroker {
    fn default() -> Self {
        Self(Mutex::new(State { broker: Broker::new(None), wakers: HashMap::new() }))
    }
}

/// One client's session.
#[derive(Clone, Debug)]
pub(crate) struct Session {
    shared: Arc<SharedBroker>,
    pub(crate) id: SessionId,
}

impl Session {
    pub(crate) fn begin(shared: Arc<SharedBroker>, exchange: &str) -> Self {
        let id = shared.0.lock().broker.begin_local_session(exchange);
        Self { shared, id }
    }

    /// Runs `change` under the lock, and wakes the consumers that it concerns.
    #[inline]
    pub(crate) fn with_state<R>(&self, change: impl FnOnce(&mut State) -> R) -> R {
        let mut state = self.shared.0.lock();
        let result = change(&mut state);
        while let Some(consumer) = state.broker.next_woken(self.id) {
            if let Some(waker) = state.wakers.get(&consumer) {
                waker.notify_one();
            }
        }
        let deferred = state.broker.take_deferred(self.id);
        drop(state);
        drop(deferred);
        result
    }

    #[inline]
    pub(crate) fn with<R>(&self, change: impl FnOnce(&mut Broker, SessionId) -> R) -> R {
        self.with_state(|state| change(&mut state.broker, self.id))
    }
}
