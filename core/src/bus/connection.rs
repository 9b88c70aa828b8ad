//! The [`Connection`] machine behind a lock, and calls to the transport through it.

use std::{future::poll_fn, pin::Pin, sync::Arc, task::Poll};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, Sleep, sleep_until, timeout},
};

use super::events::EventSender;
use crate::{
    Error, ErrorKind, QueueSpec, Result, Stats,
    connection::{Connected, Connection, Status},
    notice::Notice,
    transport::{Answer, Command, Declaration, Query, Transport},
};

/// Tokio's clock, which a test can pause.
#[inline]
pub(super) fn now() -> std::time::Instant {
    Instant::now().into_std()
}

/// Kept while its deadline stays, since setting a near timer wakes another thread. Boxed, because most waits
/// have none and an idle subscription pays for their size.
#[derive(Default)]
pub(super) struct Timer(Option<Pin<Box<Sleep>>>);

impl Timer {
    /// Sleeps until `deadline`, or without one for ever.
    pub(super) fn until(
        &mut self,
        deadline: Option<std::time::Instant>,
    ) -> impl Future<Output = ()> {
        if self.0.as_ref().map(|it| it.deadline().into_std()) != deadline {
            self.0 = deadline.map(|deadline| Box::pin(sleep_until(deadline.into())));
        }
        poll_fn(|cx| {
            let Some(sleep) = &mut self.0 else { return Poll::Pending };
            sleep.as_mut().poll(cx).map(|()| self.0 = None)
        })
    }
}

pub(super) struct SharedConnection {
    pub(super) transport: Box<dyn Transport>,
    pub(super) events: Arc<EventSender>,
    /// Notified after each declaration, which can make a refresh due.
    pub(super) has_declared: Notify,
    machine: Mutex<Connection>,
    /// A copy of the machine's, to wait on.
    status: watch::Sender<Status>,
}

impl SharedConnection {
    pub(super) fn new(
        transport: Box<dyn Transport>,
        shard: usize,
        events: Arc<EventSender>,
    ) -> Self {
        let (settings, capabilities) = (transport.settings(), transport.capabilities());
        let mut machine = Connection::new(now(), settings, capabilities, fastrand::u64(..));
        machine.shard = shard;
        let status = watch::Sender::new(machine.status().clone());
        Self {
            transport,
            events,
            has_declared: Notify::new(),
            machine: Mutex::new(machine),
            status,
        }
    }

    /// Changes the machine, and passes on what follows from that.
    pub(super) fn update<R>(&self, change: impl FnOnce(&mut Connection) -> R) -> R {
        let mut machine = self.machine.lock();
        let result = change(&mut machine);
        let notices = machine.take_notices();
        self.status.send_if_modified(|status| {
            // Under the status's lock, so that nobody who knows of either can miss the other.
            let events = notices.iter().filter_map(Notice::event);
            events.for_each(|event| self.events.send(event.clone()));
            let before = std::mem::replace(status, machine.status().clone());
            let stage = |of: &Status| (of.connected().map(|it| it.number), of.is_closed());
            stage(&before) != stage(status)
        });
        drop(machine);
        notices.iter().for_each(Notice::log);
        result
    }

    /// Logs what another machine has to say, and announces it if it is an event.
    pub(super) fn report(&self, notice: &Notice) {
        notice.log();
        if let Some(event) = notice.event() {
            self.events.send(event.clone());
        }
    }

    pub(super) fn status(&self) -> Status {
        self.status.borrow().clone()
    }

    /// It changes when a connection begins or ends, and when the bus is closed.
    pub(super) fn watch(&self) -> watch::Receiver<Status> {
        self.status.subscribe()
    }

    pub(super) async fn wait_for(&self, holds: impl Fn(&Status) -> bool) -> Status {
        self.watch().wait_for(holds).await.map_or_else(|_| self.status(), |status| status.clone())
    }

    /// Waits for a connection.
    pub(super) async fn up(&self) -> Result<Arc<Connected>> {
        let status = self.wait_for(|status| !matches!(status, Status::Down(_))).await;
        status
            .connected()
            .cloned()
            .ok_or_else(|| status.closure().cloned().unwrap_or_else(Error::closed))
    }

    /// Runs `call` for as long as the connection of this number lasts. `None` means that it ended
    /// first, perhaps by this call.
    pub(super) async fn call_on<T>(
        &self,
        number: u64,
        call: impl Future<Output = Result<T>>,
    ) -> Option<Result<T>> {
        let result = tokio::select! {
            biased;
            _ = self.wait_for(|status| !status.is_on(number)) => return None,
            result = call => result,
        };
        let Err(error) = &result else { return Some(result) };
        if error.kind() == ErrorKind::Disconnected {
            self.update(|machine| machine.lost(now(), number, error.clone()));
        }
        // What a call met after its connection ended says nothing of the exchange.
        self.status.borrow().is_on(number).then_some(result)
    }

    /// Runs `call` on one connection after another, until it is answered.
    pub(super) async fn call_until_answered<T, F>(&self, mut call: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        loop {
            if let Some(answer) = self.call_on(self.up().await?.number, call()).await {
                return answer;
            }
        }
    }

    /// Gives `work` the bus's timeout.
    pub(super) async fn in_time<T>(
        &self,
        what: &str,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let limit = self.transport.settings().timeout();
        let timed_out =
            |_| Error::new(ErrorKind::Timeout, self.status().explain_timeout(what, limit));
        timeout(limit, work).await.map_err(timed_out)?
    }

    /// One attempt to declare a queue.
    pub(super) async fn declare(&self, declaration: &Declaration) -> Result<QueueSpec> {
        self.transport.capabilities().allow(declaration.needs())?;
        let began = self.machine.lock().declared.begin_declaring();
        let spec = self.transport.declare(declaration).await?;
        self.machine.lock().declared.remember(declaration.queue.clone(), spec.clone(), began);
        self.has_declared.notify_one();
        Ok(spec)
    }

    pub(super) async fn inspect(&self, query: &Query) -> Result<Answer> {
        let ask = || async {
            self.transport.capabilities().allow(query.needs())?;
            self.transport.inspect(query).await
        };
        self.in_time("the query", self.call_until_answered(ask)).await
    }

    pub(super) async fn stats(&self) -> Result<Stats> {
        let Answer::Stats(mut stats) = self.inspect(&Query::Stats).await? else {
            return Err(Error::wrong_answer());
        };
        // For a backend that does not keep the time.
        let found = self.update(|machine| machine.status().connected()?.state_lost);
        stats.state_lost = stats.state_lost.or(found.map(|at| now() - at));
        Ok(stats)
    }

    /// Sends a command once: a second purge or redrive could take messages that came in between.
    pub(super) async fn manage(&self, command: &Command) -> Result<u64> {
        let interrupted = || match self.status() {
            Status::Up(_) => Error::new(ErrorKind::Disconnected, "the connection was lost"),
            Status::Down(cause) => {
                Error::new(ErrorKind::Disconnected, cause.to_string()).with_source(cause)
            }
            Status::Closed(cause) => cause,
        };
        let once = async {
            let connected = self.up().await?;
            connected.capabilities.allow(command.needs())?;
            let answer = self.call_on(connected.number, self.transport.manage(command)).await;
            answer.ok_or_else(interrupted)?
        };
        self.in_time("the command", once).await.map_err(|error| match error.kind() {
            ErrorKind::Disconnected | ErrorKind::Timeout => error.reworded(format!(
                "{error}; the command may have been carried out, so check the stats"
            )),
            _ => error,
        })
    }

    /// Resolves once there has been no connection for the bus's timeout.
    pub(super) async fn away(&self, what: &str) -> Error {
        let limit = self.transport.settings().timeout();
        loop {
            self.wait_for(|status| matches!(status, Status::Down(_))).await;
            if timeout(limit, self.up()).await.is_err() {
                return Error::new(ErrorKind::Timeout, self.status().explain_timeout(what, limit));
            }
        }
    }
}
