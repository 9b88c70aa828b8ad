//! A call to one of the scripts.

use std::{
    collections::HashMap,
    sync::{Arc, atomic::Ordering},
    time::Instant,
};

use dotroute_core::{Failure, QueueName, Result, internal::Notice};
use parking_lot::Mutex;
use redis::{Arg, Cmd, FromRedisValue, RedisResult, ToRedisArgs, Value};

use super::{Connection, socket::Socket};
use crate::{
    format::{unreadable, write_json},
    lua::Lua,
};

/// What an argument takes on the wire beyond its bytes, at most.
const ARGUMENT_BYTES: usize = 16;

/// When each script, by its hash, was last sent in full. One call at a time does that.
pub(super) type ScriptLoads =
    Mutex<HashMap<&'static str, Arc<tokio::sync::Mutex<Option<Instant>>>>>;

/// A call to a script, with the arguments so far.
pub(crate) struct Call<'a> {
    connection: &'a Connection,
    socket: &'a Socket,
    script: &'static Lua,
    command: Cmd,
    queue: Option<&'a QueueName>,
}

impl<'a> Call<'a> {
    pub(super) fn new(connection: &'a Connection, script: &'static Lua) -> Self {
        let caller = &connection.caller;
        let mut command = redis::cmd("EVALSHA");
        command.arg(&script.hash).arg(2).arg(caller.key("meta")).arg(caller.key("absent"));
        command.arg(&caller.client).arg(connection.number());
        Self { connection, socket: &connection.bulk, script, command, queue: None }
    }

    /// Its length on the wire, at most.
    pub(crate) fn bytes(&self) -> usize {
        let bytes = |argument: Arg<&[u8]>| match argument {
            Arg::Simple(bytes) => ARGUMENT_BYTES + bytes.len(),
            _ => ARGUMENT_BYTES,
        };
        self.script.source.len() + self.command.args_iter().map(bytes).sum::<usize>()
    }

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
        self.connection.check_size(self.bytes()).await?;
        let reply =
            self.send().await.map_err(|error| self.connection.explain(&error, self.queue))?;
        // A parser's error would quote the reply, payloads and all.
        let (steps, notes, result): (u64, Vec<Note>, T) =
            redis::from_redis_value(reply).map_err(|_| unreadable("Redis's answer"))?;
        self.connection.steps.fetch_max(steps, Ordering::Relaxed);
        notes.into_iter().try_for_each(log)?;
        Ok(result)
    }

    async fn send(&self) -> RedisResult<Value> {
        let mut socket = self.socket.clone();
        loop {
            let sent = Instant::now();
            match self.command.query_async(&mut *socket).await {
                Err(error) if error.code() == Some("NOSCRIPT") => {}
                reply => return reply,
            }
            // Other calls may overtake this one now, but none that waits for it.
            let load =
                Arc::clone(self.connection.loads.lock().entry(&self.script.hash).or_default());
            let mut loaded = load.lock().await;
            if *loaded < Some(sent) {
                let reply = self.in_full().query_async(&mut *socket).await;
                *loaded = Some(Instant::now());
                return reply;
            }
        }
    }

    fn in_full(&self) -> Cmd {
        let mut command = redis::cmd("EVAL");
        command.arg(&self.script.source);
        for argument in self.command.args_iter().skip(2) {
            if let Arg::Simple(bytes) = argument {
                command.arg(bytes);
            }
        }
        command
    }
}

/// What happened, to which queue, and a figure before and after.
type Note = (String, String, u64, u64);

fn log((what, queue, before, after): Note) -> Result<()> {
    let queue = QueueName::new(&queue)?;
    match what.as_str() {
        "dead_dropped" => Notice::dead_dropped(&queue, before, after).iter().for_each(Notice::log),
        "expired" => Notice::expired(&queue, before, after).iter().for_each(Notice::log),
        "ids_forgotten" => {
            Notice::ids_forgotten(&queue, before, after).iter().for_each(Notice::log)
        }
        "schedule_damaged" => tracing::error!(
            ?queue,
            counted = before,
            found = after,
            "a key of this queue was missing, so its scheduled messages were counted anew; check \
             that maxmemory-policy is noeviction"
        ),
        "rebuilt" => tracing::error!(
            ?queue,
            messages = after,
            "a key of this queue was missing, so its subscriptions end and all in its stream is \
             delivered again; check that maxmemory-policy is noeviction"
        ),
        "abandoned" => {
            tracing::error!(?queue, letter = after, "dead letter: {}", Failure::abandoned().reason);
        }
        _ => Notice::LeftBehind { queue, left: after }.log(),
    }
    Ok(())
}
