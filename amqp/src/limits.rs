//! What one client can have.

use std::time::Duration;

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

/// As in RabbitMQ, and a client can ask for less.
pub(crate) const FRAME_BYTES: u32 = 128 * KIB as u32;
pub(crate) const CHANNELS: u16 = 2_047;
pub(crate) const HEARTBEAT_SECONDS: u16 = 60;

/// From the TCP connection to `connection.open`, TLS included.
pub(crate) const HANDSHAKE: Duration = Duration::from_secs(10);
/// For a client to take the last frames of a connection.
pub(crate) const CLOSING: Duration = Duration::from_secs(3);
/// For a client to take any of the bytes that wait for it.
pub(crate) const UNREAD: Duration = Duration::from_secs(60);

/// Of bytes that were read and wait their turn. It has room for any frame.
pub(crate) const INPUT_BYTES: usize = 2 * FRAME_BYTES as usize;
/// Of the messages that have begun to arrive, on all channels together.
pub(crate) const INCOMPLETE_BYTES: usize = 64 * MIB;
/// Deliveries pause while this much waits for the client.
pub(crate) const DELIVERY_BYTES: usize = 256 * KIB;
/// Reading pauses while this much does. Deliveries alone never reach it, since a client may have to
/// finish a write before it reads again.
pub(crate) const OUTPUT_BYTES: usize = dotroute_core::limits::PAYLOAD_BYTES + 2 * MIB;

/// Consumers, and messages that were taken with `basic.get` and are not settled.
pub(crate) const SUBSCRIPTIONS: usize = 10_000;
pub(crate) const EXCLUSIVE_QUEUES: usize = 10_000;

pub(crate) const CONNECTIONS: usize = 4_096;
pub(crate) const VIRTUAL_HOSTS: usize = 256;
