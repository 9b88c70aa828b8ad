//! A TCP proxy that fails on demand.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::watch,
    task::{JoinHandle, JoinSet},
};

const CHUNK_BYTES: usize = 16 * 1024;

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
}

/// A loopback port that leads to a server, through faults that a test turns on and off.
///
/// Like TCP, it never lets a connection go on with bytes missing. Dropping it closes them all.
#[derive(Debug)]
pub struct Proxy {
    address: SocketAddr,
    faults: watch::Sender<Faults>,
    accepted: Arc<AtomicU64>,
    task: JoinHandle<()>,
}

impl Proxy {
    /// Listens on a free port. While `server` is down, each new connection is closed at once.
    pub async fn start(server: SocketAddr) -> io::Result<Self> {
        Self::sparing(server, None).await
    }

    /// Like [`start`](Self::start), but no fault touches the connections that come from `spared`.
    pub async fn sparing(server: SocketAddr, spared: Option<IpAddr>) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        let (faults, watched) = watch::channel(Faults::default());
        let accepted = Arc::default();
        let task = tokio::spawn(accept(listener, server, spared, watched, Arc::clone(&accepted)));
        Ok(Self { address, faults, accepted, task })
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

    /// Ends every fault.
    pub fn heal(&self) {
        self.faults.send_modify(|faults| {
            *faults = Faults { cut_below: faults.cut_below, ..Faults::default() }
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
    spared: Option<IpAddr>,
    faults: watch::Receiver<Faults>,
    accepted: Arc<AtomicU64>,
) {
    let mut connections = JoinSet::new();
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
        let faults = if Some(from.ip()) == spared { no_faults.subscribe() } else { faults.clone() };
        connections.spawn(Connection { number, faults }.serve(client, server));
    }
}

struct Connection {
    number: u64,
    faults: watch::Receiver<Faults>,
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
        let mut chunk = vec![0; CHUNK_BYTES];
        loop {
            let read = from.read(&mut chunk).await;
            if self.not_silenced().await == Mode::LosingReplies && carries_replies {
                let mut sink = tokio::io::sink();
                tokio::select! {
                    Err(error) = tokio::io::copy(&mut from, &mut sink) => return Err(error),
                    _ = self.until(|faults| matches!(faults.mode, Mode::Healthy | Mode::Refusing)) => {}
                }
                return Err(io::ErrorKind::ConnectionAborted.into());
            }
            match read? {
                0 => return to.shutdown().await,
                length => to.write_all(&chunk[..length]).await?,
            }
        }
    }

    fn is_cut(&self, faults: &Faults) -> bool {
        faults.mode == Mode::Refusing || self.number < faults.cut_below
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
