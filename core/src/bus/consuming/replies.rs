//! Sending a reply to the queue that its request names.

use std::panic::AssertUnwindSafe;

use futures::{FutureExt, TryFutureExt};

use crate::{
    Bus, Envelope, ErrorKind, Failure, HandlerError, Json, Outgoing, Result,
    requester::{CORRELATION_ID, FAILED, REPLY_STATUS, REPLY_TO},
};

/// It is no fault if nobody asked for a reply, or the asker has gone.
pub(super) async fn send(bus: &Bus, request: &Envelope, reply: Outgoing) -> Result<()> {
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
