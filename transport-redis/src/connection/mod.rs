//! A client's connection to the server that has its exchange, and calls to scripts over it.
//!
//! The modules here find that server, and keep the client's session alive on it.

mod cluster;
mod endpoint;
mod node;
mod refusal;
mod replicas;
mod sentinel;
pub(crate) mod session;
mod signals;
mod timeout;
mod tls;
pub(crate) mod url;

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use dotroute_core::{
    Error, ErrorKind, Failure, QueueName, Result, exchange::log_dropped_dead_letters,
};
use redis::{Arg, Cmd, FromRedisValue, RedisError, ToRedisArgs, Value, aio::MultiplexedConnection};

use self::{
    endpoint::Endpoint, node::Server, replicas::Replicas, signals::Signals, timeout::within,
};
use crate::{
    format::{unreadable, write_json},
    lua::Lua,
};

/// Who calls a script. Redis obeys only a client's latest connection, which fences off whatever is
/// still on its way over an earlier one.
#[derive(Clone)]
pub(crate) struct Caller {
    /// What all keys of the exchange start with.
    pub(crate) prefix: String,
    pub(crate) client: String,
    pub(crate) connection: u64,
}

impl Caller {
    pub(crate) fn new(exchange: &str) -> Self {
        // Escaped, so that no name can end the hash tag or reach into another exchange.
        let exchange: String = form_urlencoded::byte_serialize(exchange.as_bytes()).collect();
        Self { prefix: format!("dotroute:{{{exchange}:0}}:"), client: random_id(), connection: 0 }
    }

    fn key(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }
}

pub(crate) fn random_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

/// Whether a client is subscribed to its wake-ups. If not, its heartbeats fetch them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Listening {
    Yes,
    /// Redis 8 takes no subscription while its memory is full.
    NotYet,
    Forbidden,
}

/// The sockets of one attempt to connect, which are lost and replaced together.
pub(crate) struct Connection {
    caller: Caller,
    /// The name of the server that it leads to.
    pub(crate) endpoint: Arc<str>,
    bulk: MultiplexedConnection,
    /// For heartbeats and wake-ups, which must not queue behind large messages. Redis also cuts a
    /// subscribed connection that is sent a large reply.
    control: MultiplexedConnection,
    replicas: Option<Replicas>,
    pub(crate) signals: Arc<Signals>,
    /// The most steps that Redis has confirmed: see `reply` in `call.lua`.
    steps: AtomicU64,
}

impl Connection {
    /// `timeout` is how long a publish waits for replicas.
    pub(crate) async fn open(
        endpoint: &mut Endpoint,
        caller: Caller,
        timeout: Duration,
    ) -> Result<(Self, Server)> {
        let node = endpoint.locate(&caller.key("meta")).await?;
        let (wanted, endpoint) = (endpoint.replicas, Arc::clone(&node.name));
        let signals = Arc::new(Signals::new(Arc::clone(&endpoint)));
        let connect = || node.connect(Arc::clone(&signals));
        let (mut bulk, control) = tokio::try_join!(connect(), connect())?;
        node.check(&mut bulk).await?;
        let server = node.describe(&mut bulk).await?;
        let replicas = match wanted {
            0 => None,
            _ => Some(Replicas { wanted, timeout, connection: connect().await? }),
        };
        if let Some(replicas) = &replicas {
            replicas.check(&endpoint).await?;
        }
        let steps = AtomicU64::new(0);
        Ok((Self { caller, endpoint, bulk, control, replicas, signals, steps }, server))
    }

    /// Subscribes to this client's wake-ups.
    pub(crate) async fn listen(&self) -> Result<Listening> {
        let channel = format!("{}wake:{}", self.caller.prefix, self.caller.client);
        match redis::cmd("SSUBSCRIBE").arg(channel).exec_async(&mut self.control.clone()).await {
            Ok(()) => Ok(Listening::Yes),
            Err(error) if error.code() == Some("NOPERM") => Ok(Listening::Forbidden),
            Err(error) if error.code() == Some("OOM") => Ok(Listening::NotYet),
            Err(error) => Err(self.explain(&error, None)),
        }
    }

    /// Fails unless the connections that carry messages answer within `limit`, not counting a wait
    /// for replicas.
    pub(crate) async fn ping(&self, limit: Duration) -> Result<()> {
        let ping = async |mut connection: MultiplexedConnection| {
            match redis::cmd("PING").exec_async(&mut connection).await {
                // A refusal is an answer too.
                Err(error) if error.code().is_none() => Err(self.explain(&error, None)),
                _ => Ok(()),
            }
        };
        within(limit, &self.endpoint, ping(self.bulk.clone())).await?;
        match &self.replicas {
            Some(Replicas { timeout, connection, .. }) => {
                within(limit + *timeout, &self.endpoint, ping(connection.clone())).await
            }
            None => Ok(()),
        }
    }

    pub(crate) fn call<'a>(&'a self, script: &'a Lua) -> Call<'a> {
        let caller = &self.caller;
        let mut command = redis::cmd("EVALSHA");
        command.arg(&script.hash).arg(2).arg(caller.key("meta")).arg(caller.key("absent"));
        command.arg(&caller.client).arg(caller.connection);
        Call { connection: self, socket: &self.bulk, script, command, queue: None }
    }

    /// Returns once as many replicas as the URL asks for hold what was sent
    /// [for them](Call::for_replicas).
    pub(crate) async fn await_replicas(&self) -> Result<()> {
        match &self.replicas {
            Some(replicas) => self.unless_lost(replicas.confirm(&self.endpoint)).await,
            None => Ok(()),
        }
    }

    /// Awaits `work` unless the connection is lost first, and gives the connection up if `work` finds it lost.
    async fn unless_lost<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let result = tokio::select! {
            biased;
            cause = self.signals.lost() => Err(cause),
            result = work => result,
        };
        result.inspect_err(|error| {
            if error.kind() == ErrorKind::Disconnected {
                self.signals.mark_lost(error.clone());
            }
        })
    }

    /// Which of its client's attempts to connect this is.
    pub(crate) fn number(&self) -> u64 {
        self.caller.connection
    }

    pub(crate) fn steps(&self) -> u64 {
        self.steps.load(Ordering::Relaxed)
    }

    fn explain(&self, error: &RedisError, queue: Option<&QueueName>) -> Error {
        refusal::explain(error, &self.endpoint, queue)
    }
}

/// A call to a script, with the arguments so far.
pub(crate) struct Call<'a> {
    connection: &'a Connection,
    socket: &'a MultiplexedConnection,
    script: &'a Lua,
    command: Cmd,
    queue: Option<&'a QueueName>,
}

impl<'a> Call<'a> {
    pub(crate) fn arg(mut self, argument: impl ToRedisArgs) -> Self {
        self.command.arg(argument);
        self
    }

    /// Adds one argument, in JSON.
    pub(crate) fn json(mut self, value: &impl serde::Serialize) -> Self {
        write_json(&mut self.command, value);
        self
    }

    /// Adds the arguments that `write` does.
    pub(crate) fn args(mut self, write: impl FnOnce(&mut Cmd)) -> Self {
        write(&mut self.command);
        self
    }

    /// Names the queue that errors are about.
    pub(crate) fn about(mut self, queue: &'a QueueName) -> Self {
        self.queue = Some(queue);
        self
    }

    /// Adds a queue as the next argument, and names it in errors.
    pub(crate) fn queue(self, queue: &'a QueueName) -> Self {
        self.about(queue).arg(queue.as_str())
    }

    pub(crate) fn on_control(mut self) -> Self {
        self.socket = &self.connection.control;
        self
    }

    /// Sends it where [`Connection::await_replicas`] covers it.
    pub(crate) fn for_replicas(mut self) -> Self {
        if let Some(replicas) = &self.connection.replicas {
            self.socket = &replicas.connection;
        }
        self
    }

    /// Runs the script, unless the connection is lost first.
    pub(crate) async fn run<T: FromRedisValue>(self) -> Result<T> {
        self.connection.unless_lost(self.run_even_if_lost()).await
    }

    /// Runs the script even on a connection that has been given up.
    pub(crate) async fn run_even_if_lost<T: FromRedisValue>(self) -> Result<T> {
        let reply =
            self.send().await.map_err(|error| self.connection.explain(&error, self.queue))?;
        // A parser's error would quote the reply, payloads and all.
        let (steps, notes, result): (u64, Vec<Note>, T) =
            redis::from_redis_value(reply).map_err(|_| unreadable("Redis's answer"))?;
        self.connection.steps.fetch_max(steps, Ordering::Relaxed);
        notes.into_iter().try_for_each(log)?;
        Ok(result)
    }

    async fn send(&self) -> redis::RedisResult<Value> {
        let mut socket = self.socket.clone();
        match self.command.query_async(&mut socket).await {
            // Other calls may overtake this one now, but none that waits for it.
            Err(error) if error.code() == Some("NOSCRIPT") => {
                let mut in_full = redis::cmd("EVAL");
                in_full.arg(&self.script.source);
                for argument in self.command.args_iter().skip(2) {
                    if let Arg::Simple(bytes) = argument {
                        in_full.arg(bytes);
                    }
                }
                in_full.query_async(&mut socket).await
            }
            reply => reply,
        }
    }
}

/// What happened, to which queue, and a figure before and after.
type Note = (String, String, u64, u64);

fn log((what, queue, before, after): Note) -> Result<()> {
    let queue = QueueName::new(&queue)?;
    match what.as_str() {
        "dead_dropped" => log_dropped_dead_letters(&queue, before, after),
        "abandoned" => {
            tracing::error!(?queue, letter = after, "dead letter: {}", Failure::abandoned().reason);
        }
        _ => tracing::warn!(
            ?queue,
            left = after,
            "a private queue went with its session, not yet empty"
        ),
    }
    Ok(())
}
