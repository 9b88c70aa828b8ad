//! A TCP proxy that fails on demand.

use std::{
    fmt, io,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::{mpsc, watch},
    task::{JoinHandle, JoinSet},
    time::{Instant, sleep_until},
};

const CHUNK_BYTES: usize = 16 * 1024;
/// How many chunks can be on their way in one direction of a connection.
const CHUNKS_IN_FLIGHT: usize = 1_024;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Mode {
    #[default]
    Healthy,
    Refusing,
    Silent,
    LosingReplies,
}

/// Connections are numbered from 0, so a fault of all that exist is a bound on the number.
#[derive(Clone, Copy, Debug, Default)]
struct Faults {
    mode: Mode,
    cut_below: u64,
    stranded_below: u64,
    delay: Duration,
    /// One way.
    latency: Duration,
    bytes_a_second: Option<u64>,
}

/// Says whether a connection is from the other side, by its source and the text of its first bytes.
pub type IsAcross = Arc<dyn Fn(IpAddr, &str) -> bool + Send + Sync>;

struct Partition(Option<IsAcross>);

impl fmt::Debug for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Partition").field(&self.0.is_some()).finish()
    }
}

/// A loopback port that leads to a server, through faults that a test turns on and off.
///
/// Like TCP, it never lets a connection go on with bytes missing. Dropping it closes them all.
#[derive(Debug)]
pub struct Proxy {
    address: SocketAddr,
    faults: watch::Sender<Faults>,
    partition: watch::Sender<Partition>,
    accepted: Arc<AtomicU64>,
    task: JoinHandle<()>,
}

impl Proxy {
    /// Listens on a free port. While `server` is down, each new connection is closed at once.
    ///
    /// Only a [`partition`](Self::partition) touches the connections of other servers, which come from their
    /// own [addresses](crate::RedisNode::source).
    pub async fn start(server: SocketAddr) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        let (faults, watched) = watch::channel(Faults::default());
        let (accepted, (partition, sides)) = (Arc::default(), watch::channel(Partition(None)));
        let task = tokio::spawn(accept(listener, server, watched, sides, Arc::clone(&accepted)));
        Ok(Self { address, faults, partition, accepted, task })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// How many connections clients have opened so far, refused ones included.
    pub fn connections(&self) -> u64 {
        self.accepted.load(Ordering::SeqCst)
    }

    /// Closes the connections that exist, and discards what they held back.
    pub fn cut(&self) {
        self.faults.send_modify(|faults| faults.cut_below = self.connections());
    }

    /// Closes the connections that exist, and until [`heal`](Self::heal) each new one.
    pub fn refuse(&self) {
        self.enter(Mode::Refusing);
    }

    /// Passes nothing on, not even a close, on old connections or new. What was held back arrives
    /// late after [`heal`](Self::heal), as it does when a partition ends.
    pub fn silence(&self) {
        self.enter(Mode::Silent);
    }

    /// Silences only the connections that exist, as a firewall that has forgotten them does.
    pub fn strand(&self) {
        self.faults.send_modify(|faults| faults.stranded_below = self.connections());
    }

    /// Passes on what clients send, and discards what the server sends. A connection that lost
    /// something is closed when this fault ends.
    pub fn lose_replies(&self) {
        self.enter(Mode::LosingReplies);
    }

    /// Makes each new connection wait so long before anything passes, as a slow link does.
    pub fn delay(&self, delay: Duration) {
        self.faults.send_modify(|faults| faults.delay = delay);
    }

    /// Makes all bytes take half of `time` to pass, in each direction.
    pub fn round_trip(&self, time: Duration) {
        self.faults.send_modify(|faults| faults.latency = time / 2);
    }

    /// Lets all connections together pass so many bytes a second, in each direction.
    pub fn bandwidth(&self, bytes_a_second: u64) {
        self.faults.send_modify(|faults| faults.bytes_a_second = Some(bytes_a_second));
    }

    /// Ends those two.
    pub fn speed_up(&self) {
        self.faults.send_modify(|it| (it.latency, it.bytes_a_second) = (Duration::ZERO, None));
    }

    /// Silences the connections that `is_across`, until it is called with `None`.
    pub fn partition(&self, is_across: Option<IsAcross>) {
        self.partition.send_replace(Partition(is_across));
    }

    /// Ends every other fault. The round trip and the bandwidth stay.
    pub fn heal(&self) {
        self.faults.send_modify(|faults| {
            let Faults { cut_below, latency, bytes_a_second, .. } = *faults;
            *faults = Faults { cut_below, latency, bytes_a_second, ..Faults::default() }
        });
    }

    fn enter(&self, mode: Mode) {
        self.faults.send_modify(|faults| {
            faults.mode = mode;
            // A connection's task might not run again before the next change of mode.
            if mode == Mode::Refusing {
                faults.cut_below = self.connections();
            }
        });
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn accept(
    listener: TcpListener,
    server: SocketAddr,
    faults: watch::Receiver<Faults>,
    partition: watch::Receiver<Partition>,
    accepted: Arc<AtomicU64>,
) {
    let mut connections = JoinSet::new();
    let lines = Arc::new([(); 2].map(|()| Mutex::new(Instant::now())));
    let no_faults = watch::Sender::new(Faults::default());
    loop {
        let (client, from) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
            Err(error) => return eprintln!("the proxy stops, as it cannot accept: {error}"),
        };
        let number = accepted.fetch_add(1, Ordering::SeqCst);
        // A failure on one side has closed the other, which is all the report that it needs.
        while connections.try_join_next().is_some() {}
        let (source, partition, lines) = (from.ip(), partition.clone(), Arc::clone(&lines));
        let faults =
            if source == Ipv4Addr::LOCALHOST { faults.clone() } else { no_faults.subscribe() };
        let connection =
            Connection { number, source, greeting: OnceLock::new(), faults, partition, lines };
        connections.spawn(connection.serve(client, server));
    }
}

struct Connection {
    number: u64,
    source: IpAddr,
    /// What the client sent first.
    greeting: OnceLock<String>,
    faults: watch::Receiver<Faults>,
    partition: watch::Receiver<Partition>,
    /// For requests and for replies: when all that the proxy has taken so far has been sent.
    lines: Arc<[Mutex<Instant>; 2]>,
}

impl Connection {
    async fn serve(self, mut client: TcpStream, server: SocketAddr) -> io::Result<()> {
        let relay = async {
            let delay = self.faults.borrow().delay;
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
            self.not_silenced().await;
            let mut server = TcpStream::connect(server).await?;
            client.set_nodelay(true)?;
            server.set_nodelay(true)?;
            if self.faults.borrow().bytes_a_second.is_some() {
                // Loopback's buffers would hide many seconds of a slow link from the sender.
                for stream in [&client, &server] {
                    socket2::SockRef::from(stream).set_recv_buffer_size(8 * CHUNK_BYTES)?;
                }
            }
            let ((from_client, to_client), (from_server, to_server)) =
                (client.split(), server.split());
            let requests = self.forward(from_client, to_server, false);
            tokio::try_join!(requests, self.forward(from_server, to_client, true)).map(drop)
        };
        tokio::select! {
            biased;
            _ = self.until(|faults| self.is_cut(faults)) => Ok(()),
            ended = relay => ended,
        }
    }

    async fn forward(
        &self,
        mut from: ReadHalf<'_>,
        mut to: WriteHalf<'_>,
        carries_replies: bool,
    ) -> io::Result<()> {
        let (taken, mut in_flight) = mpsc::channel::<(Instant, Vec<u8>)>(CHUNKS_IN_FLIGHT);
        let deliver = async {
            while let Some((due, chunk)) = in_flight.recv().await {
                if due > Instant::now() {
                    sleep_until(due).await;
                }
                to.write_all(&chunk).await?;
            }
            to.shutdown().await
        };
        tokio::try_join!(self.take(&mut from, taken, carries_replies), deliver).map(drop)
    }

    /// Reads chunks, and passes each on with the time when it is to arrive.
    async fn take(
        &self,
        from: &mut ReadHalf<'_>,
        taken: mpsc::Sender<(Instant, Vec<u8>)>,
        carries_replies: bool,
    ) -> io::Result<()> {
        let mut chunk = vec![0; CHUNK_BYTES];
        loop {
            let read = from.read(&mut chunk).await;
            let start = &chunk[..*read.as_ref().unwrap_or(&0).min(&256)];
            self.not_parted(self.greeting.get_or_init(|| String::from_utf8_lossy(start).into()))
                .await;
            if self.not_silenced().await == Mode::LosingReplies && carries_replies {
                let mut sink = tokio::io::sink();
                tokio::select! {
                    Err(error) = tokio::io::copy(from, &mut sink) => return Err(error),
                    _ = self.until(|faults| matches!(faults.mode, Mode::Healthy | Mode::Refusing)) => {}
                }
                return Err(io::ErrorKind::ConnectionAborted.into());
            }
            let length @ 1.. = read? else { return Ok(()) };
            let Faults { latency, bytes_a_second, .. } = *self.faults.borrow();
            if let Some(rate) = bytes_a_second {
                let sent = {
                    let mut free = self.lines[usize::from(carries_replies)].lock();
                    *free = Instant::now().max(*free)
                        + Duration::from_secs_f64(length as f64 / rate as f64);
                    *free
                };
                sleep_until(sent).await;
            }
            let arrival = (Instant::now() + latency, chunk[..length].to_vec());
            taken.send(arrival).await.map_err(io::Error::other)?;
        }
    }

    fn is_cut(&self, faults: &Faults) -> bool {
        faults.mode == Mode::Refusing || self.number < faults.cut_below
    }

    async fn not_parted(&self, greeting: &str) {
        let is_joined = |it: &Partition| {
            it.0.as_ref().is_none_or(|is_across| !is_across(self.source, greeting))
        };
        // Without a proxy to end it, this task is about to be aborted.
        self.partition.clone().wait_for(is_joined).await.ok();
    }

    /// Waits until bytes may pass.
    async fn not_silenced(&self) -> Mode {
        self.until(|faults| {
            let is_silent = faults.mode == Mode::Silent || self.number < faults.stranded_below;
            !is_silent && !self.is_cut(faults)
        })
        .await
    }

    async fn until(&self, holds: impl Fn(&Faults) -> bool) -> Mode {
        // Without a proxy to change the faults, this task is about to be aborted.
        self.faults.clone().wait_for(holds).await.map_or(Mode::Refusing, |faults| faults.mode)
    }
}
