//! A client's connection to the server that has its exchange, and calls to scripts over it.
//!
//! The modules here find that server, and keep the client's session alive on it.

mod call;
pub(crate) mod cluster;
pub(crate) mod endpoint;
mod inbox;
mod latest;
mod liveness;
pub(crate) mod node;
mod refusal;
mod replicas;
mod sentinel;
pub(crate) mod session;
mod signals;
mod socket;
pub(crate) mod timeout;
mod tls;
pub(crate) mod url;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use call::{Call, ScriptLoads};
use dotroute_core::{Error, ErrorKind, QueueName, Result, transport::background};
pub(crate) use inbox::Inbox;
pub(crate) use latest::LatestConnection;
use redis::{Pipeline, RedisError, Value};
use tokio::time::timeout;

use self::{
    endpoint::Endpoint,
    node::{Node, Server, no_listener},
    replicas::Replicas,
    signals::Signals,
    socket::{LastUpload, Socket},
};
use crate::lua::Lua;

/// No server's `client-query-buffer-limit` or `proto-max-bulk-len` can be set below 1 MiB.
const ALWAYS_TAKEN_BYTES: usize = 1_000_000;
/// A server is asked about this much more than is needed, since the next may be a little longer.
const SPARE_BYTES: usize = 4 * 1024;
const TICK: Duration = Duration::from_millis(250);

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
    /// For the shard with this `tag`.
    pub(crate) fn new(exchange: &str, tag: u32) -> Self {
        Self { prefix: Self::prefix(exchange, tag), client: random_id(), connection: 0 }
    }

    fn prefix(exchange: &str, tag: u32) -> String {
        // Escaped, so that no name can end the hash tag or reach into another exchange.
        let exchange: String = form_urlencoded::byte_serialize(exchange.as_bytes()).collect();
        format!("dotroute:{{{exchange}:{tag}}}:")
    }

    pub(crate) fn meta_key(exchange: &str, tag: u32) -> String {
        Self::prefix(exchange, tag) + "meta"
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
    node: Node,
    bulk: Socket,
    /// For heartbeats and wake-ups, which must not queue behind large messages. Redis also cuts a
    /// subscribed connection that is sent a large reply. It runs on the background runtime.
    control: Socket,
    replicas: Option<Replicas>,
    pub(crate) signals: Arc<Signals>,
    /// The most steps that Redis has confirmed: see `reply` in `call.lua`.
    steps: AtomicU64,
    /// False if Redis took no writes when this connected. It can then only read.
    has_session: AtomicBool,
    /// Whether its shard's copies of the bindings have been brought up to date since it was made.
    pub(crate) has_all_bindings: AtomicBool,
    /// The longest command that the server is known to take.
    taken_bytes: AtomicUsize,
    last_upload: LastUpload,
    loads: ScriptLoads,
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
        let last_upload = LastUpload::default();
        let connect = || node.connect_for_uploads(Arc::clone(&signals), Arc::clone(&last_upload));
        let (server, listener) = (node.clone(), Arc::clone(&signals));
        let control = background::run(async move { server.connect(listener).await });
        let (bulk, control) = tokio::try_join!(connect(), control)?;
        let (mut first, mut second) = (bulk.clone(), bulk.clone());
        let ((), server) =
            tokio::try_join!(biased; node.check_master(&mut first), node.describe(&mut second))?;
        let replicas = match wanted {
            0 => None,
            _ => Some(Replicas { wanted, timeout, connection: connect().await? }),
        };
        if let Some(replicas) = &replicas {
            replicas.check(&endpoint).await?;
        }
        let (steps, loads, has_all_bindings) = Default::default();
        let (has_session, taken_bytes) = (true.into(), ALWAYS_TAKEN_BYTES.into());
        let connection = Self {
            caller,
            endpoint,
            node,
            bulk,
            control,
            replicas,
            signals,
            steps,
            has_session,
            has_all_bindings,
            taken_bytes,
            last_upload,
            loads,
        };
        Ok((connection, server))
    }

    /// Subscribes to this client's wake-ups.
    pub(crate) async fn listen(&self) -> Result<Listening> {
        let channel = format!("{}wake:{}", self.caller.prefix, self.caller.client);
        match redis::cmd("SSUBSCRIBE").arg(channel).exec_async(&mut *self.control.clone()).await {
            Ok(()) => {
                self.signals.note_listening();
                Ok(Listening::Yes)
            }
            Err(error) if error.code() == Some("NOPERM") => Ok(Listening::Forbidden),
            Err(error) if error.code() == Some("OOM") => Ok(Listening::NotYet),
            Err(error) => Err(self.explain(&error, None)),
        }
    }

    /// Fails if a connection that carries messages neither answers nor moves for `limit`, not counting
    /// a wait for replicas, or if the server has become a replica.
    pub(crate) async fn ping(&self, limit: Duration) -> Result<()> {
        let ping = async |socket: &Socket| {
            match redis::cmd("PING").exec_async(&mut *socket.clone()).await {
                // A refusal is an answer too.
                Err(error) if error.code().is_none() => Err(self.explain(&error, None)),
                _ => Ok(()),
            }
        };
        let of_bulk = async {
            ping(&self.bulk).await?;
            self.node.check_master(&mut self.bulk.clone()).await
        };
        self.while_moving(&self.bulk, limit, of_bulk).await?;
        match &self.replicas {
            Some(Replicas { timeout, connection, .. }) => {
                self.while_moving(connection, limit + *timeout, ping(connection)).await
            }
            None => Ok(()),
        }
    }

    async fn while_moving(
        &self,
        socket: &Socket,
        limit: Duration,
        work: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        // Counted in ticks, so that a blocked runtime does not pass for the server's silence.
        let (mut work, mut silence) = (std::pin::pin!(work), Duration::ZERO);
        while silence <= limit {
            if let Ok(result) = timeout(TICK, &mut work).await {
                return result;
            }
            silence = if socket.has_moved() { Duration::ZERO } else { silence + TICK };
        }
        Err(timeout::no_answer(limit, &self.endpoint))
    }

    pub(crate) fn last_upload(&self) -> Option<Instant> {
        *self.last_upload.lock()
    }

    pub(crate) fn taken_bytes(&self) -> usize {
        self.taken_bytes.load(Ordering::Relaxed)
    }

    /// Makes sure that the server takes a command of so many bytes. It hangs up on one that is too
    /// long, so this tries a harmless one on a connection of its own.
    async fn check_size(&self, bytes: usize) -> Result<()> {
        if bytes <= self.taken_bytes() {
            return Ok(());
        }
        let mut trial = redis::cmd("HGET");
        trial.arg(self.caller.key("meta")).arg(vec![0_u8; bytes + SPARE_BYTES].as_slice());
        // Twice, since a connection can also break by chance.
        for _ in 0..2 {
            let mut socket =
                self.node.connect_for_uploads(no_listener, Arc::clone(&self.last_upload)).await?;
            match trial.exec_async(&mut *socket).await {
                Err(error)
                    if error.code().is_none() || error.to_string().contains("Protocol error") => {}
                _ => {
                    self.taken_bytes.fetch_max(bytes + SPARE_BYTES, Ordering::Relaxed);
                    return Ok(());
                }
            }
        }
        let message = format!(
            "Redis at {} hangs up on a command of {bytes} bytes; raise its \
             client-query-buffer-limit and proto-max-bulk-len, or send less",
            self.endpoint
        );
        Err(Error::new(ErrorKind::TooLarge, message))
    }

    pub(crate) fn call<'a>(&'a self, script: &'static Lua) -> Call<'a> {
        Call::new(self, script)
    }

    /// Runs commands that only read, with no script.
    pub(crate) async fn read(&self, commands: &Pipeline) -> Result<Vec<Value>> {
        let mut socket = self.bulk.clone();
        let answers = commands.query_async(&mut *socket);
        self.unless_lost(async { answers.await.map_err(|error| self.explain(&error, None)) }).await
    }

    pub(crate) fn stream_key(&self, queue: &QueueName) -> String {
        self.caller.key(&format!("stream:{queue}"))
    }

    pub(crate) fn consumer_key(&self, consumer: u64) -> String {
        self.caller.key(&format!("consumer:{}:{consumer}", self.caller.client))
    }

    pub(crate) fn waits_for_replicas(&self) -> bool {
        self.replicas.is_some()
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
    pub(crate) async fn unless_lost<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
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

    /// Which of its client's attempts to connect this is, or 0 if it has no session.
    pub(crate) fn number(&self) -> u64 {
        if self.has_session.load(Ordering::Relaxed) { self.caller.connection } else { 0 }
    }

    pub(crate) fn steps(&self) -> u64 {
        self.steps.load(Ordering::Relaxed)
    }

    fn explain(&self, error: &RedisError, queue: Option<&QueueName>) -> Error {
        refusal::explain(error, &self.endpoint, queue)
    }
}
