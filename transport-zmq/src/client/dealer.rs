//! A DEALER socket with one peer, whose receiving half also tells when that peer has gone.

use dotroute_core::{Error, ErrorKind, Result};
use futures::{StreamExt, stream::BoxStream};
use zeromq::{DealerRecvHalf, DealerSendHalf, DealerSocket, Socket, SocketEvent, SocketRecv};

use crate::{
    endpoint::Endpoint,
    protocol::{self, Reply},
};

pub(super) struct Replies {
    socket: DealerRecvHalf,
    /// The only sign of a clean hang-up, after which `recv` waits for ever.
    events: BoxStream<'static, SocketEvent>,
}

pub(super) async fn connect(endpoint: &Endpoint) -> Result<(DealerSendHalf, Replies)> {
    let mut socket = DealerSocket::new();
    let events = socket.monitor().boxed();
    socket.connect(&endpoint.to_string()).await.map_err(fault)?;
    let (sender, socket) = socket.split();
    Ok((sender, Replies { socket, events }))
}

impl Replies {
    /// Cancel-safe. It must not be called again after an error.
    pub(super) async fn next(&mut self) -> Result<(u64, Reply)> {
        loop {
            tokio::select! {
                biased;
                message = self.socket.recv() => {
                    let message = message.map_err(fault)?;
                    return protocol::decode_reply(message.get(0).map_or(&[], |frame| frame));
                }
                event = self.events.next() => {
                    if matches!(event, Some(SocketEvent::Disconnected(_)) | None) {
                        return Err(fault("the other end hung up"));
                    }
                }
            }
        }
    }
}

fn fault(cause: impl ToString) -> Error {
    Error::new(ErrorKind::Disconnected, cause.to_string())
}
