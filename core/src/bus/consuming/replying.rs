//! A handler whose result goes back to whoever sent the request.

use std::panic::AssertUnwindSafe;

use futures::{FutureExt, TryFutureExt};
use serde::Serialize;

use super::{QueueBuilder, Subscription};
use crate::{
    Bus, Envelope, ErrorKind, Failure, FromPayload, HandlerError, IntoPayload, Json, Message,
    Outgoing, Result,
    bus::requesting::{CORRELATION_ID, FAILED, REPLY_STATUS, REPLY_TO},
};

/// Requests.
impl QueueBuilder {
    /// Runs `handler` for each [request](Bus::request), as [`handle`](Self::handle) does, and sends back
    /// what it returns: as JSON if the request was, and otherwise as MessagePack. When a request becomes a
    /// dead letter through its handler, the error is sent back.
    pub async fn reply<T, R, F, H>(self, handler: H) -> Result<Subscription>
    where
        H: Fn(Message<T>) -> F + Send + Sync + 'static,
        F: Future<Output = Result<R, HandlerError>> + Send + 'static, // For another error type, use `fallible`.
        T: FromPayload + Send + 'static,
        R: Serialize,
    {
        let (bus, replier) = (self.bus.clone(), Some(self.bus.clone()));
        let answer = move |message: Message<T>| {
            let (bus, request) = (bus.clone(), Envelope::clone(&message));
            let is_json = request.content_type().is_json();
            let encode = move |value: R| {
                if is_json { Json(value).into_payload() } else { (&value).into_payload() }
            };
            let encoded = handler(message).map_ok(encode);
            async move {
                let payload = encoded.await?.map_err(crate::permanent)?;
                let sent = send(&bus, &request, Outgoing::new(request.topic(), payload)).await;
                sent.map_err(|error| match error.kind() {
                    ErrorKind::TooLarge | ErrorKind::InvalidInput => crate::permanent(error).into(),
                    _ => error.into(),
                })
            }
        };
        self.run_in_layers(answer, replier).await
    }

    /// Like [`reply`](Self::reply), for a handler that takes a clone of `state` and has an error type of
    /// its own.
    pub async fn reply_with<S, T, R, E, F, H>(self, state: S, handler: H) -> Result<Subscription>
    where
        H: Fn(S, Message<T>) -> F + Send + Sync + 'static,
        F: Future<Output = Result<R, E>> + Send + 'static,
        S: Clone + Send + Sync + 'static,
        T: FromPayload + Send + 'static,
        R: Serialize,
        E: Into<HandlerError> + 'static,
    {
        self.reply(move |message| handler(state.clone(), message).err_into()).await
    }
}

/// It is no fault if nobody asked for a reply, or the asker has gone.
async fn send(bus: &Bus, request: &Envelope, reply: Outgoing) -> Result<()> {
    let Some(queue) = request.header(REPLY_TO) else { return Ok(()) };
    let reply = reply.to_queue(queue).header(CORRELATION_ID, request.id().to_string());
    match bus.send(reply).await {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            tracing::debug!(id = ?request.id(), "a reply was dropped, since its requester has gone");
            Ok(())
        }
        sent => sent.map(drop),
    }
}

pub(super) async fn send_failure(bus: &Bus, request: &Envelope, error: &HandlerError) {
    let reason = Json(Failure::new(&error.reason, 0).reason);
    let reply = Outgoing::new(request.topic(), reason).header(REPLY_STATUS, FAILED);
    // It runs the program's hooks.
    let sent = AssertUnwindSafe(send(bus, request, reply).err_into()).catch_unwind().await;
    if let Err(cause) = sent.unwrap_or_else(|panic| Err(HandlerError::from_panic(&*panic))) {
        tracing::warn!(id = ?request.id(), %cause, "cannot tell a requester that its request failed");
    }
}
