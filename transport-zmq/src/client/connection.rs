//! One connection to a hub: calls out, answers and deliveries in, heartbeats both ways.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use dotroute_core::{
    Error, ErrorKind, Result,
    internal::protocol::Seen,
    transport::{Run, background},
};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, SetOnce, oneshot},
    time::{MissedTickBehavior, interval},
};

use super::{
    inbox::Inbox,
    socket::{Reader, Writer},
};
use crate::{
    protocol::{self, NO_CALL, Reply, Request, Welcome},
    zmtp,
};

/// A connection is never repaired: after any fault the transport dials a new one.
pub(super) struct HubConnection {
    hub: String,
    pub(super) welcome: Welcome,
    /// The last of the hub's commits that it was told of.
    commit: AtomicU64,
    /// `None` once the connection is lost.
    writer: Mutex<Option<Arc<Writer>>>,
    calls: Mutex<Calls>,
    /// Where the deliveries for each consumer go.
    pub(super) inboxes: Mutex<HashMap<u64, Arc<Inbox>>>,
    pub(super) queues_changed: Notify,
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
        (writer, reader): (Writer, Reader),
        welcome: Welcome,
        liveness: Duration,
    ) -> Result<Arc<Self>> {
        let writer = Arc::new(writer);
        let connection = Arc::new(Self {
            hub,
            commit: welcome.commit.into(),
            welcome,
            writer: Mutex::new(Some(Arc::clone(&writer))),
            calls: Mutex::default(),
            inboxes: Mutex::default(),
            queues_changed: Notify::new(),
            lost: SetOnce::new(),
        });
        background::handle()?.spawn(Arc::clone(&connection).serve(writer, reader, liveness));
        Ok(connection)
    }

    /// Sends a request and waits for its answer. The request goes whole or not at all, whenever
    /// this is dropped.
    pub(super) async fn call(&self, request: Request<'_>) -> Result<Reply> {
        self.start_call(request)?.await
    }

    /// Sends a request now, and returns the wait for its answer.
    pub(super) fn start_call<'a>(
        &'a self,
        request: Request<'_>,
    ) -> Result<impl Future<Output = Result<Reply>> + use<'a>> {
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
        Ok(async {
            match answered.await {
                Ok(Reply::Failed { kind, message }) => Err(Error::new(kind, message)),
                Ok(reply) => Ok(reply),
                Err(_) => Err(self.lost().await),
            }
        })
    }

    pub(super) fn send(&self, call: u64, request: &Request<'_>) -> Result<()> {
        let mut frame = Vec::with_capacity(request.size_hint());
        zmtp::write_message_with(&mut frame, |frame| {
            let header = frame.len();
            protocol::encode(&(call, request), frame)?;
            protocol::check_request_size(&frame[header..], self.welcome.max_request_bytes)
        })?;
        let writer = self.writer.lock().clone();
        writer
            .ok_or_else(|| self.lose("it has ended"))?
            .send(frame)
            .map_err(|cause| self.lose(cause))
    }

    pub(super) fn seen(&self) -> Seen {
        Seen { epoch: self.welcome.epoch.clone(), commit: self.commit.load(Ordering::Acquire) }
    }

    pub(super) fn last_upload(&self) -> Option<Instant> {
        self.writer.lock().as_ref()?.last_moved()
    }

    /// Gives the connection up, fails whatever waits on it, and returns the first cause.
    pub(super) fn lose(&self, cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
        let cause = cause.into();
        let message = format!("lost the connection to the hub at {}: {cause}", self.hub);
        let error = Error::new(ErrorKind::Disconnected, message).with_source(cause);
        if self.lost.set(error.clone()).is_ok() {
            self.writer.lock().take();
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

    async fn serve(self: Arc<Self>, writer: Arc<Writer>, reader: Reader, liveness: Duration) {
        tokio::select! {
            biased;
            _ = self.lost.wait() => {}
            Err(cause) = self.listen(&writer, reader, liveness) => drop(self.lose(cause)),
            cause = writer.flush() => drop(self.lose(cause)),
        }
    }

    /// Any byte is a sign of life, in either direction: a heartbeat would only wait behind it.
    async fn listen(
        &self,
        writer: &Writer,
        mut reader: Reader,
        liveness: Duration,
    ) -> Result<Infallible> {
        let period = protocol::heartbeat_period(liveness);
        let mut beats = interval(period);
        beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        // Counted in beats, so that a pause of this process does not pass for the hub's silence.
        let mut silence = Duration::ZERO;
        loop {
            while let Some(frame) = reader.buffered().map_err(|cause| self.lose(cause))? {
                self.dispatch(protocol::decode_reply(&frame)?)?;
            }
            // Other connections share this thread.
            tokio::task::coop::consume_budget().await;
            tokio::select! {
                biased;
                _ = beats.tick() => {
                    silence += period;
                    // Half the limit leaves the other half for resuming the session.
                    if silence > liveness / 2 {
                        return Err(self.lose(format!("it was silent for {:?}", liveness / 2)));
                    } else if !writer.is_busy() {
                        self.send(NO_CALL, &Request::Heartbeat)?;
                    }
                }
                read = reader.fill() => {
                    read.map_err(|cause| self.lose(cause))?;
                    silence = Duration::ZERO;
                }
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
                    inbox.put(Run::group(deliveries));
                }
            }
            (NO_CALL, Reply::Runs { consumer, runs }) => {
                if let Some(inbox) = inbox(consumer) {
                    inbox.put(runs);
                }
            }
            (NO_CALL, Reply::Gone { consumer }) => {
                if let Some(inbox) = inbox(consumer) {
                    inbox.end();
                }
            }
            (NO_CALL, Reply::Terms { consumer, terms }) => {
                if let Some(inbox) = inbox(consumer) {
                    inbox.put_terms(terms);
                }
            }
            (NO_CALL, Reply::QueuesChanged) => self.queues_changed.notify_one(),
            (NO_CALL, Reply::Commit(number)) => self.commit.store(number, Ordering::Release),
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
