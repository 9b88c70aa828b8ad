//! An exchange behind a lock, with a doorbell for each consumer.

use std::{collections::HashMap, sync::Arc};

use dotroute_core::exchange::{ConsumerKey, Exchange};
use parking_lot::Mutex;
use tokio::sync::Notify;

#[derive(Debug, Default)]
pub(crate) struct SharedExchange(Mutex<State>);

#[derive(Debug, Default)]
pub(crate) struct State {
    pub(crate) exchange: Exchange,
    pub(crate) doorbells: HashMap<ConsumerKey, Arc<Notify>>,
}

impl SharedExchange {
    /// Runs `change` under the lock, and rings for the consumers that it concerns.
    pub(crate) fn with<R>(&self, change: impl FnOnce(&mut State) -> R) -> R {
        let mut state = self.0.lock();
        let result = change(&mut state);
        while let Some(consumer) = state.exchange.next_woken() {
            if let Some(doorbell) = state.doorbells.get(&consumer) {
                doorbell.notify_one();
            }
        }
        result
    }
}
