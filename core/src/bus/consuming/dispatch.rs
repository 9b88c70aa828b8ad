//! Several handlers on one queue, each for its own pattern and type.

use std::future::ready;

use futures::{FutureExt, TryFutureExt, future::BoxFuture};
use hashbrown::HashMap;
use parking_lot::Mutex;

use super::{
    QueueBuilder, Subscription,
    any_handler::{AnyHandler, erase},
};
use crate::{Error, FromPayload, HandlerError, HandlerResult, Message, Pattern, Result, Topic};

/// For so many topics it is remembered which handler they have.
const REMEMBERED_TOPICS: usize = 1_024;

/// A handler for each pattern.
impl QueueBuilder {
    /// Binds `pattern`, and gives its messages to `handler`, unless an earlier `on` matches them too. End
    /// with [`start`](Self::start). All handlers share the queue's order, concurrency and retries.
    ///
    /// A message that none matches, by another binding, is treated as one that cannot be decoded.
    pub fn on<T, F, H>(mut self, pattern: impl AsRef<str>, handler: H) -> Self
    where
        H: Fn(Message<T>) -> F + Send + Sync + 'static,
        F: Future<Output = HandlerResult> + Send + 'static, // For another error type, use `fallible`.
        T: FromPayload + Send + 'static,
    {
        // `bind` reports one that is wrong.
        self.routes.extend(Pattern::new(pattern.as_ref()).map(|it| (it, erase(handler))));
        self.bind(pattern)
    }

    /// Like [`on`](Self::on), for a handler that takes a clone of `state` and has an error type of its own.
    pub fn on_with<S, T, E, F, H>(self, pattern: impl AsRef<str>, state: S, handler: H) -> Self
    where
        H: Fn(S, Message<T>) -> F + Send + Sync + 'static,
        F: Future<Output = Result<(), E>> + Send + 'static,
        S: Clone + Send + Sync + 'static,
        T: FromPayload + Send + 'static,
        E: Into<HandlerError> + 'static,
    {
        self.on(pattern, move |message| handler(state.clone(), message).err_into())
    }

    /// Runs the handlers that [`on`](Self::on) was given, as [`handle`](Self::handle) runs one.
    pub async fn start(mut self) -> Result<Subscription> {
        let routes = std::mem::take(&mut self.routes);
        self.declaration.as_ref().map_err(Error::clone)?;
        if routes.is_empty() {
            return Err(Error::invalid("`start` has no handler to run; add one with `on`"));
        }
        let dispatcher = Dispatcher { routes, known: Mutex::default() };
        self.handle(move |message| dispatcher.call(message)).await
    }
}

struct Dispatcher {
    routes: Vec<(Pattern, AnyHandler)>,
    known: Mutex<HashMap<Topic, usize>>,
}

impl Dispatcher {
    fn call(&self, message: Message) -> BoxFuture<'static, HandlerResult> {
        let Some(place) = self.place_of(message.topic()) else {
            let error = format!(
                "no handler matches the topic {:?}; add an `on` for it, or unbind it",
                message.topic()
            );
            return ready(Err(HandlerError::from(error).undecodable())).boxed();
        };
        self.routes[place].1(message)
    }

    fn place_of(&self, topic: &Topic) -> Option<usize> {
        let mut known = self.known.lock();
        known.get(topic).copied().or_else(|| {
            let place = self.routes.iter().position(|(pattern, _)| pattern.matches(topic))?;
            if known.len() < REMEMBERED_TOPICS {
                known.insert(topic.clone(), place);
            }
            Some(place)
        })
    }
}
