//! A DEALER socket with one peer. Any thread writes to it, and one task reads.

use std::{collections::VecDeque, io, sync::Arc, time::Instant};

use bytes::{Buf, Bytes, BytesMut};
use parking_lot::Mutex;
use tokio::{io::Interest, net::TcpStream, sync::Notify};

use crate::{
    endpoint::{self, Endpoint},
    zmtp::{self, Event, Framing, Guard},
};

const FRAMING: Framing =
    Framing { own_type: "DEALER", peer_types: &["ROUTER"], part_bytes: &[u32::MAX as usize] };
/// The least and the most room that a read is given.
const READ_BYTES: (usize, usize) = (64 * 1024, 32 * 1024 * 1024);
/// Far more than calls that are still awaited can have unsent.
const UNSENT_BYTES: usize = 256 * 1024 * 1024;

enum Stream {
    Tcp(TcpStream),
    #[cfg(unix)]
    Ipc(tokio::net::UnixStream),
}

/// Calls a method that both kinds of stream have.
macro_rules! on_stream {
    ($stream:expr, $it:ident => $call:expr) => {
        match $stream {
            Stream::Tcp($it) => $call,
            #[cfg(unix)]
            Stream::Ipc($it) => $call,
        }
    };
}

pub(super) struct Writer {
    stream: Arc<Stream>,
    unsent: Mutex<Unsent>,
    has_unsent: Notify,
}

#[derive(Default)]
struct Unsent {
    frames: VecDeque<Bytes>,
    bytes: usize,
    last_moved: Option<Instant>,
}

pub(super) struct Reader {
    stream: Arc<Stream>,
    guard: Guard,
    buffer: BytesMut,
}

/// Connects, and begins the handshake.
pub(super) async fn connect(endpoint: &Endpoint) -> io::Result<(Writer, Reader)> {
    let stream = Arc::new(match endpoint {
        Endpoint::Tcp(host, port) => {
            let stream = TcpStream::connect((host.as_str(), *port)).await?;
            endpoint::tune(&stream).map(|()| Stream::Tcp(stream))?
        }
        #[cfg(unix)]
        Endpoint::Ipc(location) => {
            let path = endpoint::abstract_path(location).unwrap_or_else(|| location.clone());
            Stream::Ipc(tokio::net::UnixStream::connect(path).await?)
        }
        #[cfg(not(unix))]
        Endpoint::Ipc(_) => return Err(io::ErrorKind::Unsupported.into()),
    });
    let writer =
        Writer { stream: Arc::clone(&stream), unsent: Mutex::default(), has_unsent: Notify::new() };
    let mut handshake = Vec::new();
    zmtp::write_handshake(&mut handshake, FRAMING.own_type);
    writer.send(handshake)?;
    Ok((writer, Reader { stream, guard: Guard::new(FRAMING), buffer: BytesMut::new() }))
}

impl Writer {
    /// Writes what the socket takes now, and leaves the rest to [`flush`](Self::flush).
    pub(super) fn send(&self, frame: Vec<u8>) -> io::Result<()> {
        let mut unsent = self.unsent.lock();
        if unsent.bytes > UNSENT_BYTES {
            return Err(io::Error::other("the hub does not read"));
        }
        unsent.bytes += frame.len();
        unsent.frames.push_back(frame.into());
        if unsent.frames.len() == 1 && !self.write(&mut unsent)? {
            self.has_unsent.notify_one();
        }
        Ok(())
    }

    /// Says whether all is written.
    fn write(&self, unsent: &mut Unsent) -> io::Result<bool> {
        while let Some(frame) = unsent.frames.front_mut() {
            let written = match on_stream!(&*self.stream, it => it.try_write(frame)) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(false),
                written => written?,
            };
            frame.advance(written);
            unsent.bytes -= written;
            unsent.frames.pop_front_if(|frame| frame.is_empty());
        }
        Ok(true)
    }

    /// Keeps writing what had to wait, until that fails.
    pub(super) async fn flush(&self) -> io::Error {
        loop {
            self.has_unsent.notified().await;
            loop {
                let ready = on_stream!(&*self.stream, it => it.ready(Interest::WRITABLE).await);
                let mut unsent = self.unsent.lock();
                let before = unsent.bytes;
                let is_done = ready.and_then(|_| self.write(&mut unsent));
                if unsent.bytes < before {
                    unsent.last_moved = Some(Instant::now());
                }
                match is_done {
                    Ok(true) => break,
                    Ok(false) => {}
                    Err(cause) => return cause,
                }
            }
        }
    }

    pub(super) fn is_busy(&self) -> bool {
        self.unsent.lock().bytes > 0
    }

    /// When something that had to wait last moved on.
    pub(super) fn last_moved(&self) -> Option<Instant> {
        self.unsent.lock().last_moved
    }
}

impl Reader {
    /// The next frame among the bytes that were read.
    pub(super) fn buffered(&mut self) -> io::Result<Option<Bytes>> {
        while let Some(event) = self.guard.next(&mut self.buffer).map_err(io::Error::other)? {
            if let Event::Message(mut parts) = event {
                return Ok(parts.pop());
            }
        }
        Ok(None)
    }

    /// Reads some more. It is cancel-safe.
    pub(super) async fn fill(&mut self) -> io::Result<()> {
        if self.buffer.is_empty() && self.buffer.try_reclaim(16 * READ_BYTES.0) {
            // It grew for a large frame.
            self.buffer = BytesMut::new();
        }
        let missing = self.guard.arriving().saturating_sub(self.buffer.len());
        self.buffer.reserve(missing.clamp(READ_BYTES.0, READ_BYTES.1));
        let before = self.buffer.len();
        while self.buffer.len() == before {
            on_stream!(&*self.stream, it => it.readable().await)?;
            let read = || match on_stream!(&*self.stream, it => it.try_read_buf(&mut self.buffer))?
            {
                0 => Err(io::Error::other("the other end hung up")),
                // A read that leaves room has emptied the socket, which saves a call to find that out.
                _ if self.buffer.len() < self.buffer.capacity() => {
                    Err(io::ErrorKind::WouldBlock.into())
                }
                _ => Ok(()),
            };
            match on_stream!(&*self.stream, it => it.try_io(Interest::READABLE, read)) {
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    pub(super) async fn next(&mut self) -> io::Result<Bytes> {
        loop {
            match self.buffered()? {
                Some(frame) => return Ok(frame),
                None => self.fill().await?,
            }
        }
    }
}
