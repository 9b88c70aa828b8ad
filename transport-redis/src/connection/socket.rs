//! One connection to a server, which knows whether its bytes move.

use std::{
    io,
    ops::{Deref, DerefMut},
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll},
    time::Instant,
};

use parking_lot::Mutex;
use redis::{
    AsyncConnectionConfig, ConnectionAddr, ConnectionInfo, RedisResult,
    aio::{AsyncPushSender, MultiplexedConnection},
};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    task::JoinSet,
};
use tokio_rustls::TlsConnector;

/// When a write that had to wait for the link last went on.
pub(crate) type LastUpload = Arc<Mutex<Option<Instant>>>;

/// It never times out or reconnects by itself, and runs on the runtime that opened it.
#[derive(Clone)]
pub(crate) struct Socket {
    connection: MultiplexedConnection,
    has_moved: Arc<AtomicBool>,
    _driver: Arc<JoinSet<()>>,
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

impl Socket {
    /// Tells `listener` what the server pushes, and when the connection breaks.
    pub(super) async fn open(
        info: &ConnectionInfo,
        tls: Option<TlsConnector>,
        listener: impl AsyncPushSender,
        last_upload: LastUpload,
    ) -> RedisResult<Self> {
        let has_moved = Arc::<AtomicBool>::default();
        let stream = dial(info.addr()).await?;
        let stream =
            Watched { stream, is_waiting: false, has_moved: Arc::clone(&has_moved), last_upload };
        let stream: Box<dyn Stream> = match (tls, info.addr()) {
            (Some(tls), ConnectionAddr::Tcp(host, _)) => {
                let name = host.clone().try_into().map_err(io::Error::other)?;
                Box::new(tls.connect(name, stream).await?)
            }
            _ => Box::new(stream),
        };
        let config =
            AsyncConnectionConfig::new().set_response_timeout(None).set_push_sender(listener);
        let (connection, work) =
            MultiplexedConnection::new_with_config(info.redis_settings(), stream, config).await?;
        let mut driver = JoinSet::new();
        driver.spawn(work);
        Ok(Self { connection, has_moved, _driver: Arc::new(driver) })
    }

    /// Whether bytes have come, or bytes that had to wait have gone, since the last call.
    pub(super) fn has_moved(&self) -> bool {
        self.has_moved.swap(false, Ordering::Relaxed)
    }
}

impl Deref for Socket {
    type Target = MultiplexedConnection;

    fn deref(&self) -> &MultiplexedConnection {
        &self.connection
    }
}

impl DerefMut for Socket {
    fn deref_mut(&mut self) -> &mut MultiplexedConnection {
        &mut self.connection
    }
}

async fn dial(address: &ConnectionAddr) -> io::Result<Box<dyn Stream>> {
    match address {
        ConnectionAddr::Tcp(host, port) => {
            let stream = TcpStream::connect((host.as_str(), *port)).await?;
            stream.set_nodelay(true)?;
            // With little waiting in the kernel, a write that goes on shows that the link does.
            #[cfg(target_os = "linux")]
            socket2::SockRef::from(&stream).set_tcp_notsent_lowat(256 * 1024)?;
            Ok(Box::new(stream))
        }
        #[cfg(unix)]
        ConnectionAddr::Unix(path) => Ok(Box::new(tokio::net::UnixStream::connect(path).await?)),
        _ => Err(io::ErrorKind::Unsupported.into()),
    }
}

struct Watched {
    stream: Box<dyn Stream>,
    is_waiting: bool,
    has_moved: Arc<AtomicBool>,
    last_upload: LastUpload,
}

impl AsyncRead for Watched {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let poll = Pin::new(&mut self.stream).poll_read(cx, into);
        if poll.is_ready() {
            self.has_moved.store(true, Ordering::Relaxed);
        }
        poll
    }
}

impl AsyncWrite for Watched {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let poll = Pin::new(&mut self.stream).poll_write(cx, bytes);
        // A write that finds room at once says nothing of the other end.
        if std::mem::replace(&mut self.is_waiting, poll.is_pending()) && poll.is_ready() {
            self.has_moved.store(true, Ordering::Relaxed);
            *self.last_upload.lock() = Some(Instant::now());
        }
        poll
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
