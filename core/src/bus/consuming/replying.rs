//! A handler whose result goes back to whoever sent the request.

use futures::TryFutureExt;
use serde::Serialize;

use super::{QueueBuilder, Subscription, replies::send};
use crate::{
    Envelope, ErrorKind, FromPayload, HandlerError, IntoPayload, Json, Message, Outgoing, Result,
};

/// Requests.
impl QueueBuilder {
    /// Runs `handler` for each [request](crate::Bus::request), as [`handle`](Self::handle) does, and sends back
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
