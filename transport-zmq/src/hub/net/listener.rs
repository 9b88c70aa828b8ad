//! A bound TCP or Unix socket.

use std::io;

use dotroute_core::{Error, ErrorKind, Result};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
};

use crate::endpoint::{self, Endpoint};

pub(in crate::hub) struct Listener {
    socket: Socket,
    /// As bound: an IP address and the real port, or a path.
    endpoint: Endpoint,
}

enum Socket {
    Tcp(TcpListener),
    #[cfg(unix)]
    Ipc(ipc::SocketFile),
}

/// An accepted connection.
pub(super) struct Stream {
    pub(super) reader: Box<dyn AsyncRead + Send + Unpin>,
    pub(super) writer: Box<dyn AsyncWrite + Send + Unpin>,
    /// Where it comes from, for the log.
    pub(super) origin: String,
}

impl Listener {
    pub(in crate::hub) async fn bind(endpoint: &Endpoint) -> Result<Self> {
        Self::try_bind(endpoint).await.map_err(|cause| {
            let way_out = match cause.kind() {
                io::ErrorKind::AddrInUse => "stop what uses it, or choose another address",
                _ => "choose another address",
            };
            let message = format!("the hub cannot listen on {endpoint}: {cause}; {way_out}");
            Error::new(ErrorKind::Backend, message)
        })
    }

    async fn try_bind(endpoint: &Endpoint) -> io::Result<Self> {
        match endpoint {
            Endpoint::Tcp(host, port) => {
                let socket = TcpListener::bind((host.as_str(), *port)).await?;
                let endpoint = Endpoint::from(socket.local_addr()?);
                Ok(Self { socket: Socket::Tcp(socket), endpoint })
            }
            #[cfg(unix)]
            Endpoint::Ipc(location) => {
                let socket = Socket::Ipc(ipc::SocketFile::bind(location).await?);
                Ok(Self { socket, endpoint: endpoint.clone() })
            }
            #[cfg(not(unix))]
            Endpoint::Ipc(_) => Err(io::ErrorKind::Unsupported.into()),
        }
    }

    pub(in crate::hub) fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// Whether only this machine can connect.
    pub(in crate::hub) fn is_local(&self) -> bool {
        match &self.socket {
            Socket::Tcp(socket) => socket.local_addr().is_ok_and(|bound| bound.ip().is_loopback()),
            #[cfg(unix)]
            Socket::Ipc(_) => true,
        }
    }

    pub(super) async fn accept(&self) -> io::Result<Stream> {
        match &self.socket {
            Socket::Tcp(socket) => {
                let (stream, origin) = socket.accept().await?;
                endpoint::tune(&stream)?;
                // A plain peer may rightly be silent for ever, so only this finds one that is dead.
                socket2::SockRef::from(&stream).set_keepalive(true)?;
                let (reader, writer) = stream.into_split();
                let origin = origin.to_string();
                Ok(Stream { reader: Box::new(reader), writer: Box::new(writer), origin })
            }
            #[cfg(unix)]
            Socket::Ipc(file) => {
                let (reader, writer) = file.socket.accept().await?.0.into_split();
                let origin = self.endpoint.to_string();
                Ok(Stream { reader: Box::new(reader), writer: Box::new(writer), origin })
            }
        }
    }
}

#[cfg(unix)]
mod ipc {
    use std::{
        fs, io,
        os::unix::fs::FileTypeExt,
        path::{Path, PathBuf},
    };

    use tokio::net::{UnixListener, UnixStream};

    /// A listening socket that takes its file with it.
    pub(super) struct SocketFile {
        pub(super) socket: UnixListener,
        /// An abstract socket has none.
        path: Option<PathBuf>,
    }

    impl SocketFile {
        pub(super) async fn bind(location: &str) -> io::Result<Self> {
            if let Some(name) = crate::endpoint::abstract_path(location) {
                return Ok(Self { socket: UnixListener::bind(name)?, path: None });
            }
            let path = Path::new(location);
            if is_stale(path).await {
                fs::remove_file(path)?;
            }
            Ok(Self { socket: UnixListener::bind(path)?, path: Some(std::path::absolute(path)?) })
        }
    }

    /// Whether a hub that was killed left this behind. An ordinary file refuses connections too.
    async fn is_stale(path: &Path) -> bool {
        let is_refusal = |cause: io::Error| cause.kind() == io::ErrorKind::ConnectionRefused;
        fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket())
            && UnixStream::connect(path).await.is_err_and(is_refusal)
    }

    impl Drop for SocketFile {
        fn drop(&mut self) {
            if let Some(Err(cause)) = self.path.as_ref().map(fs::remove_file) {
                tracing::warn!(path = ?self.path, %cause, "cannot remove the hub's socket file");
            }
        }
    }
}
