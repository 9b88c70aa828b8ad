//! The connection of a dotroute client, to which the hub is a ROUTER.

use std::{
    convert::Infallible,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use dotroute_core::{ErrorKind, internal::Server};
use tokio::{
    sync::Notify,
    task::{coop::consume_budget, yield_now},
    time::{Instant, MissedTickBehavior, interval_at, sleep, timeout},
};

use super::{
    HangUp, Port,
    listener::Stream,
    peer::{self, Inbound, Outbound},
};
use crate::{
    hub::shared::{Admitted, Shared},
    protocol::{self, NO_CALL, Reply},
    zmtp::{self, Framing},
};

const FRAMING: Framing =
    Framing { own_type: "ROUTER", peer_types: &["DEALER"], part_bytes: &[protocol::HELLO_BYTES] };

/// How long the hub waits after its last word for the client to hang up first. A ZeroMQ socket may
/// discard what it has not yet handed over when its connection ends.
const LINGER: Duration = Duration::from_secs(1);

pub(super) async fn serve(port: &Port, stream: Stream) -> Result<Infallible, HangUp> {
    let (mut inbound, mut outbound) = peer::greet(port, stream, FRAMING).await?;
    let hello = timeout(port.patience, outbound.rest_until(inbound.next())).await;
    let hello = protocol::decode_hello(&hello.map_err(|_| HangUp::Slow("say hello"))???[0]);
    let admitted = hello.and_then(|hello| Ok((port.shared.admit(&hello)?, hello.liveness_ms)));
    let (peer, liveness_ms) = match admitted {
        Ok(admitted) => admitted,
        Err(refusal) => {
            send(&mut outbound, 0, &[(NO_CALL, refusal.clone().into())]).await?;
            tokio::select! {
                () = async { while inbound.next().await.is_ok() {} } => {}
                () = sleep(LINGER) => {}
            }
            return Err(refusal.into());
        }
    };
    inbound.allow(&[protocol::REQUEST_BYTES]);
    let has_read = Arc::clone(&outbound.has_moved);
    let conversation =
        Conversation { shared: &port.shared, peer, drained: Notify::new(), has_read };
    let heartbeat = protocol::heartbeat_period(Duration::from_millis(liveness_ms));
    let mut writing = pin!(conversation.write(outbound, heartbeat));
    let Err(reason) = tokio::select! {
        // Reading first lets an answer leave in the same poll as its request came.
        biased;
        end = conversation.read(inbound, heartbeat) => end,
        end = &mut writing => return end,
    };
    if reason.is_peers_fault() {
        let (connection, why) = (conversation.peer.connection, reason.to_string());
        port.shared.with(|server, now| server.hang_up(now, connection, &why));
        // Whether or not the peer listens, its fault is why the connection ends.
        drop(timeout(LINGER, writing).await);
    }
    Err(reason)
}

struct Conversation<'a> {
    shared: &'a Shared,
    peer: Admitted<'a>,
    /// Tells a reader that congestion has paused to look again.
    drained: Notify,
    /// Whether the client has read more. While its heartbeats are not read, that counts in their place.
    has_read: Arc<AtomicBool>,
}

impl Conversation<'_> {
    async fn read(
        &self,
        mut inbound: Inbound<'_>,
        heartbeat: Duration,
    ) -> Result<Infallible, HangUp> {
        let (shared, connection) = (self.shared, self.peer.connection);
        loop {
            while let Some(parts) = inbound.buffered()? {
                let (call, request) = match protocol::decode_request(&parts[0]) {
                    Ok((call, request)) => (call, Ok(request)),
                    Err(unknown) if unknown.kind() == ErrorKind::Unsupported => {
                        (protocol::decode_call(&parts[0])?, Err(unknown))
                    }
                    Err(malformed) => return Err(malformed.into()),
                };
                drop(parts);
                let state =
                    |server: &Server| (server.is_busy(connection), server.is_congested(connection));
                let (mut is_busy, mut is_congested) = shared.with(|server, now| {
                    match request {
                        Ok(request) => server.receive(now, connection, call, request),
                        Err(unknown) => server.refuse(now, connection, call, unknown),
                    }
                    state(server)
                });
                while is_busy {
                    yield_now().await;
                    (is_busy, is_congested) = shared.with(|server, now| {
                        server.go_on(now, connection);
                        state(server)
                    });
                }
                while is_congested {
                    _ = timeout(heartbeat, self.drained.notified()).await;
                    is_congested = shared.with(|server, now| {
                        if self.has_read.swap(false, Ordering::Relaxed) {
                            server.hear(now, connection);
                        }
                        server.is_congested(connection)
                    });
                }
                consume_budget().await;
            }
            if inbound.is_mid_message() {
                // A large request keeps the heartbeats waiting behind it, both on a slow link and
                // while the hub has no room to read it.
                let mut room = pin!(inbound.make_room());
                loop {
                    shared.with(|server, now| server.hear(now, connection));
                    if timeout(heartbeat, &mut room).await.is_ok() {
                        break;
                    }
                }
            }
            inbound.fill().await?;
        }
    }

    async fn write(
        &self,
        mut outbound: Outbound<'_>,
        heartbeat: Duration,
    ) -> Result<Infallible, HangUp> {
        let mut beats = interval_at(Instant::now() + heartbeat, heartbeat);
        beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let next = self.shared.with(|server, now| server.transmit(now, self.peer.connection));
            let Some(chunk) = next else {
                sleep(LINGER).await;
                return Err(HangUp::Ended);
            };
            if !chunk.items.is_empty() {
                self.drained.notify_waiters();
                send(&mut outbound, chunk.weight, &chunk.items).await?;
                continue;
            }
            let must_beat = async {
                tokio::select! {
                    () = self.peer.has_replies.notified() => false,
                    _ = beats.tick() => true,
                }
            };
            if outbound.rest_until(must_beat).await? {
                send(&mut outbound, 0, &[(NO_CALL, Reply::Heartbeat)]).await?;
            }
        }
    }
}

async fn send(to: &mut Outbound<'_>, weight: u64, replies: &[(u64, Reply)]) -> Result<(), HangUp> {
    let write = |out: &mut Vec<u8>, reply| {
        zmtp::write_message_with(out, |frame| protocol::encode(reply, frame))
    };
    Ok(to.send(weight, |out| replies.iter().try_for_each(|reply| write(out, reply))).await??)
}
