//! The two directions of a connection, each bounded in memory and in time.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use bytes::{BufMut, BytesMut};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    sync::{Semaphore, SemaphorePermit, watch},
    time::{Instant, timeout, timeout_at},
};

use super::{HangUp, Port, listener::Stream, port::POOL_BYTES};
use crate::zmtp::{self, Event, Framing, Guard, Parts};

/// What a connection may buffer in each direction without drawing on its port's pool. A peer in the
/// middle of something larger must move this much within the port's patience.
const OWN_BYTES: usize = 256 * 1024;
/// The least room that a read is given.
const READ_BYTES: usize = 16 * 1024;

pub(super) struct Inbound<'a> {
    port: &'a Port,
    reader: Box<dyn AsyncRead + Send + Unpin>,
    guard: Guard,
    buffer: BytesMut,
    /// Pays for the large frame of the current message.
    permit: Option<SemaphorePermit<'a>>,
    /// While a message is incomplete: by when more of it must have come, and how much more.
    due: Option<(Instant, usize)>,
    pings: watch::Sender<Vec<u8>>,
}

pub(super) struct Outbound<'a> {
    port: &'a Port,
    writer: Box<dyn AsyncWrite + Send + Unpin>,
    buffer: Vec<u8>,
    /// Set whenever the peer has taken more.
    pub(super) has_moved: Arc<AtomicBool>,
    /// Holds only the latest, so pings cannot pile up.
    pings: watch::Receiver<Vec<u8>>,
}

/// Completes the ZMTP handshake.
pub(super) async fn greet(
    port: &Port,
    Stream { reader, writer, .. }: Stream,
    framing: Framing,
) -> Result<(Inbound<'_>, Outbound<'_>), HangUp> {
    let (pings, pinged) = watch::channel(Vec::new());
    let (guard, buffer) = (Guard::new(framing), BytesMut::new());
    let mut inbound = Inbound { port, reader, guard, buffer, permit: None, due: None, pings };
    let mut outbound =
        Outbound { port, writer, buffer: Vec::new(), has_moved: Arc::default(), pings: pinged };
    let handshake = async {
        outbound.send(0, |out| zmtp::write_handshake(out, framing.own_type)).await?;
        while inbound.guard.next(&mut inbound.buffer)? != Some(Event::Ready) {
            inbound.fill().await?;
        }
        Ok::<_, HangUp>(())
    };
    timeout(port.patience, handshake).await.map_err(|_| HangUp::Slow("greet"))??;
    Ok((inbound, outbound))
}

/// Waits until the pool can spare `bytes`, unless they are few.
async fn reserve(pool: &Semaphore, bytes: usize) -> Option<SemaphorePermit<'_>> {
    if bytes <= OWN_BYTES {
        return None;
    }
    pool.acquire_many(bytes.min(POOL_BYTES) as u32).await.ok()
}

impl Inbound<'_> {
    pub(super) fn allow(&mut self, part_bytes: &'static [usize]) {
        self.guard.framing.part_bytes = part_bytes;
    }

    /// The next message among the bytes that were read.
    pub(super) fn buffered(&mut self) -> Result<Option<Parts>, HangUp> {
        while let Some(event) = self.guard.next(&mut self.buffer)? {
            match event {
                Event::Message(parts) => {
                    self.due = None;
                    return Ok(Some(parts));
                }
                Event::Ping(context) => {
                    self.due = self.due.filter(|_| self.guard.is_mid_message());
                    self.pings.send_replace(context);
                }
                Event::Ready => {}
            }
        }
        Ok(None)
    }

    pub(super) fn is_mid_message(&self) -> bool {
        !self.buffer.is_empty() || self.guard.is_mid_message()
    }

    pub(super) async fn next(&mut self) -> Result<Parts, HangUp> {
        loop {
            match self.buffered()? {
                Some(parts) => return Ok(parts),
                None => self.fill().await?,
            }
        }
    }

    /// Reads once. Call it when nothing more is [`buffered`](Self::buffered).
    pub(super) async fn fill(&mut self) -> Result<(), HangUp> {
        self.make_room().await;
        if !self.is_mid_message() {
            self.due = None;
        } else if self.due.is_none_or(|(_, owed)| owed == 0) {
            self.due = Some((Instant::now() + self.port.patience, OWN_BYTES));
        }
        let mut room = (&mut self.buffer).limit(OWN_BYTES);
        let read = self.reader.read_buf(&mut room);
        let count = match &mut self.due {
            None => read.await?,
            Some((deadline, owed)) => {
                let read = timeout_at(*deadline, read).await;
                let count = read.map_err(|_| HangUp::Slow("finish a message"))??;
                *owed = owed.saturating_sub(count);
                count
            }
        };
        if count == 0 { Err(HangUp::Ended) } else { Ok(()) }
    }

    /// Waits until the port can spare the memory for the frame that is arriving.
    pub(super) async fn make_room(&mut self) {
        let arriving = self.guard.arriving();
        // The message that the permit was for is complete, so its large buffer goes too.
        if self.permit.is_some() && self.due.is_none() {
            self.buffer = BytesMut::from(&self.buffer[..]);
            self.permit = None;
        }
        if self.permit.is_none() && arriving > OWN_BYTES {
            self.permit = reserve(&self.port.read_pool, arriving).await;
            // The wait was not the peer's doing.
            self.due = Some((Instant::now() + self.port.patience, OWN_BYTES));
        }
        let missing = arriving.saturating_sub(self.buffer.len());
        self.buffer.reserve(if missing > 0 { missing } else { READ_BYTES });
    }
}

impl Outbound<'_> {
    /// Writes the frames that `fill` appends, which are to take about `weight` bytes.
    pub(super) async fn send<R>(
        &mut self,
        weight: u64,
        fill: impl FnOnce(&mut Vec<u8>) -> R,
    ) -> Result<R, HangUp> {
        let permit = reserve(&self.port.write_pool, weight as usize).await;
        self.buffer.clear();
        // Doubling would take the buffer past what a connection keeps.
        self.buffer.reserve_exact(weight as usize);
        if self.pings.has_changed().unwrap_or(false) {
            zmtp::write_pong(&mut self.buffer, &self.pings.borrow_and_update());
        }
        let filled = fill(&mut self.buffer);
        for part in self.buffer.chunks(OWN_BYTES) {
            let written = timeout(self.port.patience, self.writer.write_all(part)).await;
            written.map_err(|_| HangUp::Slow("read what it was sent"))??;
            self.has_moved.store(true, Ordering::Relaxed);
        }
        if self.buffer.capacity() > OWN_BYTES {
            self.buffer = Vec::new();
        }
        drop(permit);
        Ok(filled)
    }

    /// Answers pings until `news` resolves.
    pub(super) async fn rest_until<T>(
        &mut self,
        news: impl Future<Output = T>,
    ) -> Result<T, HangUp> {
        let mut news = std::pin::pin!(news);
        loop {
            tokio::select! {
                biased;
                news = &mut news => return Ok(news),
                Ok(()) = self.pings.changed() => self.pings.mark_changed(),
            }
            self.send(0, |_| ()).await?;
        }
    }
}
