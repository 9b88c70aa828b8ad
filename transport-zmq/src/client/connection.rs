//! One connection to a hub: calls out, answers and deliveries in, heartbeats both ways.

use std::{collections::HashMap, fmt::Display, sync::Arc, time::Duration};

use dotroute_core::{Error, ErrorKind, Result};
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::{
    sync::{SetOnce, oneshot},
    time::{MissedTickBehavior, interval},
};
use zeromq::{DealerSendHalf, SocketSend};

use super::{dealer::Replies, inbox::Inbox};
use crate::protocol::{self, NO_CALL, Reply, Request, Welcome};

/// A connection is never repaired: after any fault the transport dials a new one.
pub(super) struct HubConnection {
    hub: String,
    pub(super) welcome: Welcome,
    /// `None` once the connection is lost.
    sender: Mutex<Option<DealerSendHalf>>,
    calls: Mutex<Calls>,
    /// Where the deliveries for each consumer go.
    pub(super) inboxes: Mutex<HashMap<u64, Arc<Inbox>>>,
    lost: SetOnce<Error>,
}

#[derive(Default)]
struct Calls {
    last: u64,
    unanswered: HashMap<u64, oneshot::Sender<Reply>>,
}

impl HubConnection {
    pub(super) fn start(
        hub: String,
        (sender, replies): (DealerSendHalf, Replies),
        welcome: Welcome,
        liveness: Duration,
    ) -> Arc<Self> {
        let connection = Arc::new(Self {
            hub,
            welcome,
            sender: Mutex::new(Some(sender)),
            calls: Mutex::default(),
            inboxes: Mutex::default(),
            lost: SetOnce::new(),
        });
        tokio::spawn(Arc::clone(&connection).listen(replies, liveness));
        connection
    }

    /// Sends a request and waits for its answer. The request goes whole or not at all, whenever
    /// this is dropped.
    pub(super) async fn call(&self, request: Request<'_>) -> Result<Reply> {
        let (answer, answered) = oneshot::channel();
        let call = {
            let mut calls = self.calls.lock();
            calls.last += 1;
            let call = calls.last;
            calls.unanswered.insert(call, answer);
            call
        };
        if let Err(error) = self.send(call, &request) {
            self.calls.lock().unanswered.remove(&call);
            return Err(error);
        }
        match answered.await {
            Ok(Reply::Failed { kind, message }) => Err(Error::new(kind, message)),
            Ok(reply) => Ok(reply),
            Err(_) => Err(self.lost().await),
        }
    }

    pub(super) fn send(&self, call: u64, request: &Request<'_>) -> Result<()> {
        let mut frame = Vec::with_capacity(request.size_hint());
        protocol::encode(&(call, request), &mut frame)?;
        protocol::check_request_size(&frame, self.welcome.max_request_bytes)?;
        // The crate's `send` is not cancel-safe, but it waits only when 100,000 frames are queued.
        let sent = self.sender.lock().as_mut().and_then(|to| to.send(frame.into()).now_or_never());
        match sent {
            Some(Ok(())) => Ok(()),
            Some(Err(cause)) => Err(self.lose(cause)),
            None => Err(self.lose("the hub does not read")),
        }
    }

    /// Gives the connection up, fails whatever waits on it, and returns the first cause.
    pub(super) fn lose(&self, cause: impl Display) -> Error {
        let message = format!("lost the connection to the hub at {}: {cause}", self.hub);
        let error = Error::new(ErrorKind::Disconnected, message);
        if self.lost.set(error.clone()).is_ok() {
            self.sender.lock().take();
            self.calls.lock().unanswered.clear();
        }
        self.lost.get().cloned().unwrap_or(error)
    }

    pub(super) fn misanswered(&self) -> Error {
        self.lose("an answer does not fit its request")
    }

    pub(super) async fn lost(&self) -> Error {
        self.lost.wait().await.clone()
    }

    async fn listen(self: Arc<Self>, mut replies: Replies, liveness: Duration) {
        let period = protocol::heartbeat_period(liveness);
        let mut beats = interval(period);
        beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        // Counted in beats, so that a pause of this process does not pass for the hub's silence.
        let mut silence = Duration::ZERO;
        while !self.lost.initialized() {
            let step = tokio::select! {
                _ = self.lost.wait() => return,
                reply = replies.next() => {
                    silence = Duration::ZERO;
                    reply.and_then(|reply| self.dispatch(reply))
                }
                _ = beats.tick() => {
                    silence += period;
                    // Half the limit leaves the other half for resuming the session.
                    if silence > liveness / 2 {
                        Err(self.lose(format_args!("it was silent for {:?}", liveness / 2)))
                    } else {
                        self.send(NO_CALL, &Request::Heartbeat)
                    }
                }
            };
            if let Err(cause) = step {
                self.lose(cause);
            }
        }
    }

    fn dispatch(&self, (call, reply): (u64, Reply)) -> Result<()> {
        let inbox = |consumer| self.inboxes.lock().get(&consumer).cloned();
        match (call, reply) {
            (NO_CALL, Reply::Failed { message, .. }) => return Err(self.lose(message)),
            // Without an inbox the consumer was dropped. Resuming it releases what it missed.
            (NO_CALL, Reply::Deliveries { consumer, deliveries }) => {
                if let Some(inbox) = inbox(consumer) {
                    inbox.put(deliveries);
                }
            }
            (NO_CALL, Reply::Gone { consumer }) => {
                if let Some(inbox) = inbox(consumer) {
                    inbox.end();
                }
            }
            (NO_CALL, _) => {}
            (call, reply) => {
                if let Some(caller) = self.calls.lock().unanswered.remove(&call) {
                    // The caller may have stopped waiting.
                    drop(caller.send(reply));
                }
            }
        }
        Ok(())
    }
}
