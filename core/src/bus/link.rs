//! The transport as the rest of the bus uses it: calls that wait for a connection, and end with it.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};

use super::events::Announcer;
use crate::{
    Error, ErrorKind, QueueName, QueueSpec, Result,
    transport::{Answer, Command, Declaration, Query, Transport},
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Connection {
    pub(super) number: u64,
    /// Rises when the backend has forgotten what this bus held.
    pub(super) session: u64,
    pub(super) publishes_held_until: Option<Instant>,
}

#[derive(Debug)]
enum State {
    Up(Connection),
    Down(Error),
    Closed,
}

impl State {
    fn is(&self, connection: Connection) -> bool {
        matches!(self, Self::Up(current) if *current == connection)
    }

    fn error(&self) -> Error {
        match self {
            Self::Up(_) => Error::new(ErrorKind::Disconnected, "the connection was lost"),
            Self::Down(cause) => Error::new(ErrorKind::Disconnected, cause.to_string()),
            Self::Closed => Error::closed(),
        }
    }
}

pub(super) struct Link {
    pub(super) transport: Box<dyn Transport>,
    pub(super) events: Announcer,
    /// The queues that this bus uses, as it last saw them, to declare again if they are lost.
    pub(super) declared: Mutex<BTreeMap<QueueName, QueueSpec>>,
    state: watch::Sender<State>,
}

impl Link {
    pub(super) fn new(transport: Box<dyn Transport>) -> Self {
        let state = watch::Sender::new(State::Up(Connection::default()));
        Self { transport, events: Announcer::new(), declared: Mutex::default(), state }
    }

    /// Moves to `next` if the state is one that it may `follow`. Closed is final.
    fn change(&self, follow: impl FnOnce(&State) -> bool, next: State) {
        self.state.send_if_modified(|state| {
            let changes = !matches!(state, State::Closed) && follow(state);
            if changes {
                *state = next;
            }
            changes
        });
    }

    pub(super) fn set_up(&self, connection: Connection) {
        self.change(|_| true, State::Up(connection));
    }

    pub(super) fn set_down(&self, cause: Error) {
        self.change(|_| true, State::Down(cause));
    }

    pub(super) fn close(&self) {
        self.change(|_| true, State::Closed);
    }

    pub(super) fn is_closed(&self) -> bool {
        matches!(*self.state.borrow(), State::Closed)
    }

    async fn wait_for<T>(&self, find: impl Fn(&State) -> Option<T>) -> Result<T> {
        let mut state = self.state.subscribe();
        let found = state.wait_for(|state| find(state).is_some()).await;
        found.ok().and_then(|state| find(&state)).ok_or_else(Error::closed)
    }

    /// Waits for a connection.
    pub(super) async fn up(&self) -> Result<Connection> {
        self.wait_for(|state| match state {
            State::Up(connection) => Some(Ok(*connection)),
            State::Down(_) => None,
            State::Closed => Some(Err(Error::closed())),
        })
        .await?
    }

    pub(super) async fn closed(&self) -> Error {
        let closed = self.wait_for(|state| matches!(state, State::Closed).then(Error::closed));
        closed.await.unwrap_or_else(|error| error)
    }

    /// Runs `call` for as long as `connection` lasts, and ends that connection if `call` loses it.
    pub(super) async fn attempt<T>(
        &self,
        connection: Connection,
        call: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let result = tokio::select! {
            biased;
            lost = self.wait_for(|state| (!state.is(connection)).then(|| state.error())) => Err(lost?),
            result = call => result,
        };
        result.map_err(|error| {
            if error.kind() == ErrorKind::Disconnected {
                self.change(|state| state.is(connection), State::Down(error.clone()));
            }
            // What a call met after its connection ended says nothing of the exchange.
            let state = self.state.borrow();
            if state.is(connection) { error } else { state.error() }
        })
    }

    /// Runs `call` on one connection after another, until it is answered.
    pub(super) async fn insist<T, F>(&self, mut call: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        loop {
            let connection = self.up().await?;
            match self.attempt(connection, call()).await {
                Err(error) if error.kind() == ErrorKind::Disconnected => {}
                answer => return answer,
            }
        }
    }

    pub(super) fn deadline(&self) -> Instant {
        Instant::now() + self.transport.settings().timeout()
    }

    /// Gives `work` the bus's timeout.
    pub(super) async fn in_time<T>(
        &self,
        what: &str,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let result = tokio::time::timeout_at(self.deadline(), work).await;
        result.unwrap_or_else(|_| Err(Error::new(ErrorKind::Timeout, self.explain_timeout(what))))
    }

    pub(super) fn explain_timeout(&self, what: &str) -> String {
        let timeout = self.transport.settings().timeout();
        match &*self.state.borrow() {
            State::Down(cause) => {
                format!("{what} timed out after {timeout:?} with no connection ({cause})")
            }
            _ => format!(
                "{what} timed out after {timeout:?}; check the backend, or raise `timeout` in the URL"
            ),
        }
    }

    /// One attempt to declare a queue.
    pub(super) async fn declare(&self, declaration: &Declaration) -> Result<()> {
        let spec = self.transport.declare(declaration).await?;
        self.declared.lock().insert(declaration.queue.clone(), spec);
        Ok(())
    }

    pub(super) async fn inspect(&self, query: &Query) -> Result<Answer> {
        self.in_time("the query", self.insist(|| self.transport.inspect(query))).await
    }

    /// Sends a command once: a second purge or redrive could take messages that came in between.
    pub(super) async fn manage(&self, command: &Command) -> Result<u64> {
        let once = async { self.attempt(self.up().await?, self.transport.manage(command)).await };
        self.in_time("the command", once).await.map_err(|error| match error.kind() {
            kind @ (ErrorKind::Disconnected | ErrorKind::Timeout) => Error::new(
                kind,
                format!("{error}; the command may have been carried out, so check the stats"),
            ),
            _ => error,
        })
    }
}

/// The error for a transport that answers a question that it was not asked.
pub(super) fn wrong_answer() -> Error {
    Error::new(
        ErrorKind::Backend,
        "the transport's answer does not fit the request; report this to its author",
    )
}
