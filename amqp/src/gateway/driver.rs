//! Moves bytes, calls and deliveries between one socket, its state machine and its backend.

use std::{io, net::SocketAddr, pin::pin, sync::Arc, time::Instant};

use bytes::BytesMut;
use futures::{FutureExt, future::Fuse};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    sync::watch,
    time::{sleep_until, timeout},
};

use super::shared::Shared;
use crate::{
    backend::{Arrival, Session, Unsettled},
    exception::Code,
    limits,
    protocol::Connection,
};

/// A read that fills the buffer doubles it, so an idle connection keeps a small one.
const LEAST_READ: usize = 2 * 1024;

/// Returns why the connection ended, unless its client or a shutdown closed it.
pub(super) async fn drive(
    shared: &Shared,
    socket: impl AsyncRead + AsyncWrite,
    peer: SocketAddr,
    accepted: Instant,
    mut running: watch::Receiver<()>,
) -> Option<String> {
    let id = uuid::Uuid::new_v4().simple().to_string();
    let session = Session::new(&shared.hosts, &id, peer);
    let mut machine = Connection::<Unsettled>::new(accepted, id, Arc::clone(&shared.users));
    let (mut reader, mut writer) = tokio::io::split(socket);
    let (mut input, mut read_size, mut has_ended, mut is_flushed) =
        (BytesMut::new(), LEAST_READ, false, true);
    let (mut calling, mut publishing) = (Fuse::terminated(), Fuse::terminated());
    let mut interruption = pin!(session.interruption().fuse());
    let (mut stopped, mut is_stopping) = (pin!(running.changed().fuse()), false);
    let mut timer = pin!(sleep_until(accepted.into()));
    loop {
        let now = Instant::now();
        machine.receive(&mut input, has_ended);
        let listens = input.len() < limits::INPUT_BYTES;
        if !listens {
            machine.heard(now);
        }
        let due = machine.advance(now);
        session.settle(machine.take_settlements());
        if let Some(call) = machine.next_call() {
            calling = session.call(call).boxed().fuse();
        }
        if let Some(batch) = machine.next_batch(now) {
            publishing = session.publish(batch).boxed().fuse();
        }
        if machine.is_finished() {
            break;
        }
        // One that is early costs only a turn of this loop, and moving it for every frame would cost more.
        if let Some(due) =
            due.filter(|&due| timer.is_elapsed() || due < timer.deadline().into_std())
        {
            timer.as_mut().reset(due.into());
        }
        input.reserve(read_size);
        let (output, room) = (machine.output(), machine.room_for_deliveries());
        tokio::select! {
            read = reader.read_buf(&mut input), if listens && !has_ended => {
                // Either way, what has been read is still to be done.
                let read = read.inspect_err(|cause| tracing::debug!(%peer, %cause, "cannot read")).unwrap_or(0);
                read_size = (2 * read).clamp(LEAST_READ, limits::FRAME_BYTES as usize);
                has_ended = read == 0;
                machine.heard(Instant::now());
            }
            written = write(&mut writer, output), if !output.is_empty() || !is_flushed => match written {
                Ok(bytes) => {
                    is_flushed = bytes == 0;
                    machine.sent(Instant::now(), bytes);
                }
                Err(cause) => {
                    tracing::debug!(%peer, %cause, "cannot write");
                    is_flushed = true;
                    machine.cannot_send();
                }
            },
            answer = &mut calling => machine.answered(answer),
            outcomes = &mut publishing => machine.published(Instant::now(), outcomes),
            arrivals = session.arrivals(room) => {
                for arrival in arrivals {
                    match arrival {
                        Arrival::Delivery(consumer, delivery) => machine.deliver(consumer, delivery),
                        Arrival::Ended(consumer) => machine.consumer_ended(consumer),
                        Arrival::Failed(cause) => machine.force_close(&cause),
                    }
                }
            }
            cause = &mut interruption => machine.force_close(&cause),
            _ = &mut stopped => {
                is_stopping = true;
                machine.force_close(&Code::ConnectionForced.because("the gateway is shutting down"));
            }
            () = &mut timer, if due.is_some() => {}
        }
    }
    if let Ok(Err(cause)) = timeout(limits::CLOSING, writer.shutdown()).await {
        tracing::debug!(%peer, %cause, "cannot close");
    }
    machine.failure().filter(|_| !is_stopping).map(str::to_owned)
}

/// With nothing to write it flushes, since TLS keeps some bytes back.
async fn write(writer: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<usize> {
    match bytes {
        [] => writer.flush().await.map(|()| 0),
        _ => match writer.write(bytes).await? {
            0 => Err(io::ErrorKind::WriteZero.into()),
            written => Ok(written),
        },
    }
}
