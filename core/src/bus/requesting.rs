//! Requests, and the private queue on which their replies come.

use std::{fmt, marker::PhantomData, time::Duration};

use futures::{FutureExt, StreamExt, future::BoxFuture};
use hashbrown::HashMap;
use parking_lot::Mutex;
use tokio::{sync::oneshot, time::timeout};

use super::{
    Bus, Deliveries, Outgoing, QueueBuilder,
    connection::now,
    reply_headers::{CORRELATION_ID, FAILED, REPLY_STATUS, REPLY_TO},
};
use crate::{
    Envelope, Error, ErrorKind, FromPayload, IntoPayload, Message, MessageId, Overflow, QueueName,
    Raw, Result, limits,
};

/// The queue keeps its bus alive, so it goes when it has been unused for this long.
const IDLE_LIMIT: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Requests {
    state: Mutex<State>,
    opening: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    inbox: Option<QueueName>,
    /// An entry lasts only as long as the future of its request.
    waiting: HashMap<String, oneshot::Sender<Result<Envelope>>>,
    has_asked: bool,
    late: u64,
}

/// Stops waiting for a reply when it is dropped.
struct Waiting<'a>(&'a Requests, &'a str);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let waiting = &mut self.0.state.lock().waiting;
        waiting.remove(self.1);
        if waiting.is_empty() {
            waiting.shrink_to(64);
        }
    }
}

/// A request: add to it, then await its reply.
#[must_use = "nothing is asked unless this is awaited"]
pub struct Request<'bus, R = Raw> {
    bus: &'bus Bus,
    topic: String,
    message: Outgoing,
    timeout: Duration,
    reply: PhantomData<fn() -> R>,
}

/// Asking.
impl Bus {
    /// Publishes a message, and waits for the first [reply](QueueBuilder::reply) to it.
    ///
    /// It fails at once with [`ErrorKind::Unrouted`] if no queue is bound for `topic`, and with
    /// [`ErrorKind::ReplierFailed`] once the handler has. Otherwise it fails at its
    /// [`timeout`](Request::timeout), when the message also expires.
    pub fn request<R: FromPayload>(
        &self,
        topic: impl AsRef<str>,
        body: impl IntoPayload,
    ) -> Request<'_, R> {
        let (topic, timeout) =
            (topic.as_ref().to_owned(), self.inner.connection.transport.settings().timeout());
        Request {
            bus: self,
            message: Outgoing::new(&topic, body),
            topic,
            timeout,
            reply: PhantomData,
        }
    }

    /// How many replies this bus has dropped because nobody waited for them: those that came after the
    /// timeout, and any after the first.
    pub fn late_replies(&self) -> u64 {
        self.inner.requests.state.lock().late
    }

    async fn inbox(&self) -> Result<QueueName> {
        let requests = &self.inner.requests;
        let _opening = requests.opening.lock().await;
        if let Some(inbox) = requests.state.lock().inbox.clone() {
            return Ok(inbox);
        }
        let (name, client) =
            (QueueName::new_private(), self.inner.connection.transport.settings().client());
        let client = &client[..client.floor_char_boundary(limits::NAME_BYTES / 2)];
        let queue =
            QueueBuilder::new(self.clone(), Ok(name.clone())).overflow(Overflow::DropOldest);
        let queue =
            queue.consumer_name(format!("replies to {client}")).prefetch(limits::PACED_PREFETCH);
        let replies = queue.inbox().await?;
        requests.state.lock().inbox = Some(name.clone());
        tokio::spawn(self.clone().take_replies(replies));
        Ok(name)
    }

    async fn take_replies(self, mut replies: Deliveries) {
        loop {
            let next = timeout(IDLE_LIMIT, replies.next()).await;
            let mut state = self.inner.requests.state.lock();
            match next.map(|next| next.unwrap_or_else(|| Err(Error::closed()))) {
                Ok(Ok(reply)) => {
                    let waiting =
                        reply.header(CORRELATION_ID).and_then(|id| state.waiting.remove(id));
                    let is_taken =
                        waiting.is_some_and(|it| it.send(Ok(Envelope::clone(&reply))).is_ok());
                    state.late += u64::from(!is_taken);
                    reply.ack();
                }
                Err(_) if std::mem::take(&mut state.has_asked) || !state.waiting.is_empty() => {}
                ended => {
                    if let Ok(Err(cause)) = ended {
                        // One that has gone needs no answer.
                        state.waiting.drain().for_each(|(_, it)| drop(it.send(Err(cause.clone()))));
                    }
                    state.inbox = None;
                    return;
                }
            }
        }
    }
}

impl<R: FromPayload> Request<'_, R> {
    /// How long to wait for the reply: the URL's `timeout` unless set.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// See [`Outgoing::header`].
    pub fn header(self, name: impl Into<String>, value: impl Into<String>) -> Self {
        Self { message: self.message.header(name, value), ..self }
    }

    /// See [`Outgoing::key`].
    pub fn key(self, key: impl fmt::Display) -> Self {
        Self { message: self.message.key(key), ..self }
    }

    /// See [`Outgoing::priority`].
    pub fn priority(self, priority: u8) -> Self {
        Self { message: self.message.priority(priority), ..self }
    }

    async fn ask(self) -> Result<Message<R>> {
        let Self { bus, topic, message, timeout: limit, .. } = self;
        crate::duration::check_lifetime("a timeout", limit)?;
        let (id, (sender, reply), requests) =
            (MessageId::generate().to_string(), oneshot::channel(), &bus.inner.requests);
        // First, so that the queue cannot go for being unused.
        let inbox = {
            let mut state = requests.state.lock();
            state.waiting.insert(id.clone(), sender);
            state.has_asked = true;
            state.inbox.clone()
        };
        let _waiting = Waiting(requests, &id);
        let (message, mut refusal) = (message.id(&id).expiring_in(now(), limit).mandatory(), None);
        let publishing = async {
            let inbox = if let Some(inbox) = inbox { inbox } else { Box::pin(bus.inbox()).await? };
            match bus.send(message.header(REPLY_TO, inbox.as_str())).await {
                Ok(receipt) if receipt.queues() == 0 => {
                    let cause =
                        format!("no queue is bound for the request {topic:?}; start its replier");
                    return Err(Error::new(ErrorKind::Unrouted, cause));
                }
                // The replier may be among the queues that took it.
                Err(error) if error.receipt().is_some_and(|it| it.queues() > 0) => {
                    refusal = Some(error)
                }
                published => drop(published?),
            }
            Ok(())
        };
        // The reply can come while the publish still waits for room in another queue.
        let asking = async {
            tokio::select! {
                biased;
                Err(error) = publishing => Err(error),
                reply = reply => reply.unwrap_or_else(|_| Err(Error::closed())),
            }
        };
        let reply = timeout(limit, asking).await.unwrap_or_else(|_| {
            let advice = refusal
                .map_or("check that its replier runs, or allow it longer".to_owned(), |it| {
                    it.to_string()
                });
            let cause = format!("the request {topic:?} had no reply in {limit:?}; {advice}");
            Err(Error::new(ErrorKind::Timeout, cause).perhaps_stored())
        })?;
        if reply.header(REPLY_STATUS) == Some(FAILED) {
            let reason = reply
                .decode()
                .unwrap_or_else(|_| String::from_utf8_lossy(reply.payload()).into_owned());
            return Err(Error::new(
                ErrorKind::ReplierFailed,
                format!("the request {topic:?} failed: {reason}"),
            ));
        }
        Message::open(reply, 1, 1)
    }
}

impl<'bus, R: FromPayload + 'bus> IntoFuture for Request<'bus, R> {
    type Output = Result<Message<R>>;
    type IntoFuture = BoxFuture<'bus, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        self.ask().boxed()
    }
}

impl<R> fmt::Debug for Request<'_, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").field("message", &self.message).finish_non_exhaustive()
    }
}
