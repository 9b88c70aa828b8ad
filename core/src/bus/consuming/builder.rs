//! Describing a queue and how to consume it.

use std::{
    fmt,
    hash::{BuildHasher, Hash, RandomState},
    sync::Arc,
    time::Duration,
};

use futures::TryFutureExt;

use super::{
    any_handler::{AnyHandler, Wrapper, erase},
    driver::{Driver, KeyFn},
    runner::Runner,
    shared::{SharedSubscriber, StopOnDrop},
    stream::{Deliveries, Delivery, take_one},
    subscription::Subscription,
};
use crate::{
    Bus, Error, FromPayload, HandlerError, HandlerResult, Message, Pattern, QueueName, QueueSpec,
    Result, Retry,
    duration::check_lifetime,
    name::check_name,
    subscriber::{Phase, Subscriber},
    transport::{ConsumerSpec, Declaration},
    worker::{WorkerOptions, check_count},
};

const NAMED_QUEUE_ATTEMPTS: u32 = 5;

/// A queue and how to consume it, from [`Bus::subscribe`] or [`Bus::queue`].
///
/// It ends in [`handle`](Self::handle), [`start`](Self::start), [`handle_batch`](Self::handle_batch),
/// [`reply`](Self::reply), [`stream`](Self::stream) or [`declare`](Self::declare), which also report any mistake made on the way. Once one of those
/// has returned, every publish from any client is routed by the queue's bindings.
#[must_use = "end it with `handle`, `start`, `stream`, `declare` or the like"]
pub struct QueueBuilder {
    pub(super) bus: Bus,
    pub(super) declaration: Result<Declaration>,
    consumer_name: Option<String>,
    pub(super) prefetch: Option<usize>,
    pub(super) concurrency: Option<usize>,
    retry: Option<Retry>,
    pub(super) timeout: Option<Duration>,
    pub(super) key: Option<KeyFn>,
    defers_undecodable: Option<Duration>,
    pub(super) routes: Vec<(Pattern, AnyHandler)>,
    /// The innermost first.
    pub(super) layers: Vec<Wrapper>,
}

impl QueueBuilder {
    pub(in crate::bus) fn new(bus: Bus, queue: Result<QueueName>) -> Self {
        Self {
            bus,
            declaration: queue.map(|queue| Declaration::new(queue, QueueSpec::default())),
            consumer_name: None,
            prefetch: None,
            concurrency: None,
            retry: None,
            timeout: None,
            key: None,
            defers_undecodable: None,
            routes: Vec::new(),
            layers: Vec::new(),
        }
    }
}

/// The consumer. These hold for this subscription alone.
impl QueueBuilder {
    /// What stats call this consumer: the URL's `client` unless set.
    pub fn consumer_name(self, name: impl Into<String>) -> Self {
        Self { consumer_name: Some(name.into()), ..self }
    }

    /// The most messages that it holds unacknowledged. Unless set, that follows its pace, up to 1,024,
    /// or across a network 4,096 and more with the round trip.
    /// Either way it fetches no more while it holds 16 MiB.
    pub fn prefetch(self, messages: usize) -> Self {
        Self { prefetch: Some(messages), ..self }
    }

    /// How many handlers run at once. With 1, the default, messages are handled in order.
    pub fn concurrency(self, handlers: usize) -> Self {
        Self { concurrency: Some(handlers), ..self }
    }

    /// How a failing handler is retried. Unless set, a named queue gives it five attempts and a
    /// private queue one.
    pub fn retry(self, retry: Retry) -> Self {
        Self { retry: Some(retry), ..self }
    }

    /// Drops a handler that runs longer than this, and counts that as a failed attempt.
    pub fn timeout(self, limit: Duration) -> Self {
        Self { timeout: Some(limit), ..self }
    }

    /// Puts off a message that it cannot decode, for other consumers to take. Only if it still gets that
    /// message after `time` does it make it a dead letter. It cannot go with a promise of order.
    pub fn defer_undecodable(self, time: Duration) -> Self {
        let declaration = check_lifetime("a time for other consumers", time).and(self.declaration);
        Self { declaration, defers_undecodable: Some(time), ..self }
    }

    /// Handles the messages of each key in order, while other keys move on. It makes a named queue
    /// [`single_active`](Self::single_active).
    ///
    /// A key function that takes `&Message` reads the topic or a header without decoding the payload.
    pub fn order_by<T: FromPayload, K: Hash>(
        self,
        key: impl Fn(&Message<T>) -> K + Send + Sync + 'static,
    ) -> Self {
        let hasher = RandomState::new();
        let key: KeyFn = Box::new(move |envelope, deliveries| {
            Ok(hasher.hash_one(key(&Message::open(envelope.clone(), deliveries, 1)?)))
        });
        Self { key: Some(key), ..self }
    }
}

/// The ends.
impl QueueBuilder {
    /// Runs `handler` for each message, in a task of its own. `Ok` acknowledges the message. An error
    /// or a panic is [retried](Self::retry), and in the end makes it a dead letter.
    pub async fn handle<T, F, H>(self, handler: H) -> Result<Subscription>
    where
        H: Fn(Message<T>) -> F + Send + Sync + 'static,
        F: Future<Output = HandlerResult> + Send + 'static, // For another error type, use `fallible`.
        T: FromPayload + Send + 'static,
    {
        self.run_in_layers(handler, None).await
    }

    /// See [`Runner::replier`].
    pub(super) async fn run_in_layers<T, F, H>(
        mut self,
        handler: H,
        replier: Option<Bus>,
    ) -> Result<Subscription>
    where
        H: Fn(Message<T>) -> F + Send + Sync + 'static,
        F: Future<Output = HandlerResult> + Send + 'static,
        T: FromPayload + Send + 'static,
    {
        if self.layers.is_empty() {
            return self.run(handler, replier).await;
        }
        let handler = self.layers.drain(..).fold(erase(handler), |inner, wrap| wrap(inner));
        self.run(handler, replier).await
    }

    async fn run<T, F, H>(self, handler: H, replier: Option<Bus>) -> Result<Subscription>
    where
        H: Fn(Message<T>) -> F + Send + Sync + 'static,
        F: Future<Output = HandlerResult> + Send + 'static,
        T: FromPayload + Send + 'static,
    {
        let (concurrency, timeout) = (self.concurrency.unwrap_or(1), self.timeout);
        let subscription = self.attach(Reader::Handlers(concurrency)).await?;
        let runner = Runner { subscriber: Arc::clone(&subscription.0), handler, timeout, replier };
        let task = match concurrency {
            1 => tokio::spawn(runner.one_at_a_time()),
            _ => tokio::spawn(runner.concurrently()),
        };
        subscription.0.runner.get_or_init(|| task.abort_handle());
        Ok(subscription)
    }

    /// Like [`handle`](Self::handle), for a handler that takes a clone of `state` and has an error
    /// type of its own, such as `async fn charge(Db, Message<Order>) -> anyhow::Result<()>`.
    pub async fn handle_with<S, T, E, F, H>(self, state: S, handler: H) -> Result<Subscription>
    where
        H: Fn(S, Message<T>) -> F + Send + Sync + 'static,
        F: Future<Output = Result<(), E>> + Send + 'static,
        S: Clone + Send + Sync + 'static,
        T: FromPayload + Send + 'static,
        E: Into<HandlerError> + 'static,
    {
        self.handle(move |message| handler(state.clone(), message).err_into()).await
    }

    /// Gives the messages as a stream, for the caller to settle.
    pub async fn stream<T: FromPayload>(self) -> Result<Deliveries<T>> {
        self.refuse_handler_options("a stream")?;
        self.attach(Reader::Stream).await.map(Deliveries::new)
    }

    /// Takes the next message, if one is ready now. Until it is settled, its taker shows as a consumer.
    pub async fn take(self) -> Result<Option<Delivery>> {
        self.refuse_handler_options("`take`")?;
        take_one(self.prefetch(1).attach(Reader::One).await?).await
    }

    /// The stream of the replies to this bus's requests.
    pub(in crate::bus) async fn inbox(self) -> Result<Deliveries> {
        self.attach(Reader::Inbox).await.map(Deliveries::new)
    }

    /// Creates or changes a named queue, which then keeps messages until someone consumes it.
    pub async fn declare(self) -> Result<()> {
        self.refuse_handler_options("`declare`")?;
        if self.defers_undecodable.is_some() {
            return Err(Error::invalid(
                "`defer_undecodable` governs a consumer; remove it, or end with `handle` or `stream`",
            ));
        }
        let declaration = self.declaration?;
        let connection = self.bus.inner.connections.of(&declaration.queue);
        if declaration.queue.is_private() {
            return Err(Error::invalid(
                "a private queue needs a consumer; declare a named one with `queue(name)`",
            ));
        }
        let declaring = connection.call_until_answered(|| connection.declare(&declaration));
        connection.in_time("declaring", declaring).await.map(drop)
    }

    fn refuse_handler_options(&self, what: &str) -> Result<()> {
        if self.concurrency.is_some()
            || self.retry.is_some()
            || self.timeout.is_some()
            || self.key.is_some()
            || !(self.routes.is_empty() && self.layers.is_empty())
        {
            return Err(Error::invalid(format!(
                "`concurrency`, `retry`, `timeout`, `order_by`, `on` and `layer` govern a handler, not {what}; \
                 remove them, or end with `handle`"
            )));
        }
        Ok(())
    }

    pub(super) async fn attach(self, reader: Reader) -> Result<Subscription> {
        if !self.routes.is_empty() {
            return Err(Error::invalid(
                "after `on`, end with `start`; for all other topics, add `on(\"#\", …)`",
            ));
        }
        let (concurrency, batch) = match reader {
            Reader::Handlers(concurrency) => (Some(concurrency), None),
            Reader::Batches(size) => (None, Some(size)),
            Reader::Stream | Reader::One | Reader::Inbox => (None, None),
        };
        let Self {
            bus, declaration, consumer_name, prefetch, retry, key, defers_undecodable, ..
        } = self;
        let name = consumer_name.unwrap_or_else(|| bus.settings().client().to_owned());
        check_name("consumer name", &name)?;
        check_count("prefetch", prefetch)?;
        check_count("concurrency", concurrency)?;

        let declaration = declaration?;
        let queue = declaration.queue.clone();
        let connection = Arc::clone(bus.inner.connections.of(&queue));
        let (named, keyed) = (!queue.is_private(), key.is_some());
        let mut declarations = vec![declaration];
        if named && keyed {
            // Apart from the first, so that it does not create a queue whose name was mistyped.
            let spec = QueueSpec { single_active: Some(true), ..QueueSpec::default() };
            declarations.push(Declaration::new(queue.clone(), spec));
        }
        let attempts = if named && (concurrency.is_some() || batch.is_some()) {
            NAMED_QUEUE_ATTEMPTS
        } else {
            1
        };
        let retry = retry.unwrap_or(Retry::attempts(attempts));
        retry.check()?;
        let (retry, liveness) = (retry.into(), connection.transport.settings().liveness());
        let shared = named && !keyed;
        let options = WorkerOptions {
            concurrency,
            batch,
            prefetch,
            retry,
            keyed,
            shared,
            defers_undecodable,
            liveness,
        };
        let stated = &declarations[0].spec;
        options.check(stated.partitions.is_some(), stated.single_active())?;

        let subscribe = async {
            connection.up().await?;
            let is_listed = !matches!(reader, Reader::Inbox);
            let (id, subscriber) = bus.inner.subscriptions.lock().add(is_listed, |id| {
                let mut consumer = ConsumerSpec::new(queue, id, name);
                consumer.takes_one = matches!(reader, Reader::One);
                let mut machine =
                    Subscriber::new(declarations, consumer, options, fastrand::u64(..));
                if connection.transport.is_remote() {
                    machine.set_remote();
                }
                if !is_listed {
                    machine.delay_reports();
                }
                SharedSubscriber::new(machine, Arc::clone(&connection))
            })?;
            // The driver does the rest, so that it can clean up if this call is dropped.
            let mut unless_started = StopOnDrop(Some(Arc::clone(&subscriber)));
            let inner = Arc::clone(&bus.inner);
            let driver =
                Driver { bus, id, subscriber: Arc::clone(&subscriber), key, consumer: None };
            tokio::spawn(Box::new(driver).run());
            subscriber.reached(Phase::Consuming).await?;
            unless_started.0 = None;
            inner.subscriptions.lock().failed.retain(|(queue, _)| *queue != subscriber.queue);
            Ok(Subscription(subscriber))
        };
        connection.in_time("subscribing", subscribe).await
    }
}

/// What takes a subscription's messages.
#[derive(Clone, Copy)]
pub(super) enum Reader {
    /// So many at a time.
    Handlers(usize),
    /// A handler of so many messages.
    Batches(u16),
    Stream,
    /// The caller, for one message.
    One,
    /// The bus itself.
    Inbox,
}

impl fmt::Debug for QueueBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QueueBuilder")
            .field("declaration", &self.declaration)
            .finish_non_exhaustive()
    }
}
