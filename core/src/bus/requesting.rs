//! Requests, and the private queue on which their replies come.

use std::{fmt, marker::PhantomData, time::Duration};

use futures::{FutureExt, StreamExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::{sync::oneshot, time::timeout};

use super::{Bus, Deliveries, Outgoing, QueueBuilder, connection::now};
use crate::{
    Envelope, Error, FromPayload, IntoPayload, Message, MessageId, Overflow, QueueName, Raw,
    Result, limits,
    requester::{PendingRequest, REPLY_TO, Requester},
};

/// The queue keeps its bus alive, so it goes when it has been unused for this long.
const IDLE_LIMIT: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Requests {
    machine: Mutex<Requester<oneshot::Sender<Result<Envelope>>>>,
    opening: tokio::sync::Mutex<()>,
}

/// Stops waiting for a reply when it is dropped.
struct Waiting<'a>(&'a Requests, &'a str);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.machine.lock().forget(self.1);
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
    /// It fails at once with [`Unrouted`](crate::ErrorKind::Unrouted) if no queue is bound for `topic`, and with
    /// [`ReplierFailed`](crate::ErrorKind::ReplierFailed) once the handler has. Otherwise it fails at its
    /// [`timeout`](Request::timeout), when the message also expires.
    pub fn request<R: FromPayload>(
        &self,
        topic: impl AsRef<str>,
        body: impl IntoPayload,
    ) -> Request<'_, R> {
        let (topic, timeout) = (topic.as_ref().to_owned(), self.settings().timeout());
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
        self.inner.requests.machine.lock().late()
    }

    async fn inbox(&self) -> Result<QueueName> {
        let requests = &self.inner.requests;
        let _opening = requests.opening.lock().await;
        if let Some(inbox) = requests.machine.lock().inbox().cloned() {
            return Ok(inbox);
        }
        let name = self.inner.connections.reachable_private_name();
        let client = self.settings().client();
        let client = &client[..client.floor_char_boundary(limits::NAME_BYTES / 2)];
        let queue =
            QueueBuilder::new(self.clone(), Ok(name.clone())).overflow(Overflow::DropOldest);
        let queue =
            queue.consumer_name(format!("replies to {client}")).prefetch(limits::PACED_PREFETCH);
        let replies = queue.inbox().await?;
        requests.machine.lock().open_inbox(name.clone());
        tokio::spawn(self.clone().take_replies(replies));
        Ok(name)
    }

    async fn take_replies(self, mut replies: Deliveries) {
        loop {
            let next = timeout(IDLE_LIMIT, replies.next()).await;
            let mut machine = self.inner.requests.machine.lock();
            let (callers, answer) = match next {
                Ok(Some(Ok(reply))) => {
                    let (caller, answer) = (machine.caller_of(&reply), Envelope::clone(&reply));
                    reply.ack();
                    (Vec::from_iter(caller), Ok(answer))
                }
                Err(_) if machine.take_use() => continue,
                Ok(Some(Err(cause))) => (machine.close_inbox(), Err(cause)),
                Ok(None) | Err(_) => (machine.close_inbox(), Err(Error::closed())),
            };
            // One that has gone needs no answer.
            callers.into_iter().for_each(|caller| drop(caller.send(answer.clone())));
            if answer.is_err() {
                return;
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
        let inbox = {
            let mut machine = requests.machine.lock();
            machine.expect(id.clone(), sender);
            machine.inbox().cloned()
        };
        let _waiting = Waiting(requests, &id);
        let message = message.id(&id).expiring_in(now(), limit).mandatory();
        let mut request = PendingRequest::new(topic, limit);
        let publishing = async {
            let inbox = if let Some(inbox) = inbox { inbox } else { Box::pin(bus.inbox()).await? };
            request.published(bus.send(message.header(REPLY_TO, inbox.as_str())).await)
        };
        // The reply can come while the publish still waits for room in another queue.
        let asking = async {
            tokio::select! {
                biased;
                Err(error) = publishing => Err(error),
                reply = reply => reply.unwrap_or_else(|_| Err(Error::closed())),
            }
        };
        let reply = timeout(limit, asking).await.map_err(|_| request.timed_out())??;
        Message::open(request.replied(reply)?, 1, 1)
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
