//! ZMTP 3 with the NULL mechanism (<https://rfc.zeromq.org/spec/23/>), without I/O. Each frame is
//! judged by its header, before any of its body is kept.
//!
//! The `zeromq` crate would not do for either end. It allocates whatever length a stranger announces,
//! lets one stalled peer block the rest, and cannot tell a slow frame from silence.

use bytes::{Buf, Bytes, BytesMut};
use smallvec::SmallVec;

const MORE: u8 = 0b001;
const LONG: u8 = 0b010;
const COMMAND: u8 = 0b100;

const GREETING_BYTES: usize = 64;
const COMMAND_BYTES: usize = 4 * 1024;
const PING_CONTEXT_BYTES: usize = 16;
const NULL_MECHANISM: &[u8; 20] = b"NULL\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0";

/// The frames of one message.
pub(crate) type Parts = SmallVec<[Bytes; 3]>;

/// What one end takes from the other.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Framing {
    pub(crate) own_type: &'static str,
    pub(crate) peer_types: &'static [&'static str],
    /// The longest that each frame of a message may be. It may have no more frames than these.
    pub(crate) part_bytes: &'static [usize],
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Event {
    /// The handshake is complete.
    Ready,
    Message(Parts),
    /// The peer wants a pong with this context.
    Ping(Vec<u8>),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Violation {
    #[error("it does not speak ZeroMQ (ZMTP 3)")]
    NotZmtp,
    #[error("it asks for a security mechanism, and a hub has only NULL")]
    Mechanism,
    #[error("this port takes only sockets of the types {0:?}")]
    SocketType(&'static [&'static str]),
    #[error("it announced a frame of {announced} bytes where the limit is {limit}")]
    TooLong { announced: u64, limit: usize },
    #[error("it sent a message of more than {0} frames")]
    TooManyParts(usize),
    #[error("it sent {0}")]
    Malformed(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Greeting,
    Handshake,
    Traffic,
}

/// Reads what one peer sends. It must not be used again after a violation.
#[derive(Debug)]
pub(crate) struct Guard {
    pub(crate) framing: Framing,
    stage: Stage,
    parts: Parts,
    /// The length of the frame that has begun to arrive, if it passed.
    arriving: usize,
}

impl Guard {
    pub(crate) fn new(framing: Framing) -> Self {
        Self { framing, stage: Stage::Greeting, parts: Parts::new(), arriving: 0 }
    }

    /// The bytes that must be in the buffer for the frame at its start to be whole; 0 if not known.
    pub(crate) fn arriving(&self) -> usize {
        self.arriving
    }

    pub(crate) fn is_mid_message(&self) -> bool {
        !self.parts.is_empty()
    }

    /// Takes the next event from the start of `buffer`, or `None` if that needs more bytes.
    pub(crate) fn next(&mut self, buffer: &mut BytesMut) -> Result<Option<Event>, Violation> {
        if self.stage == Stage::Greeting {
            check_greeting(buffer)?;
            if buffer.len() < GREETING_BYTES {
                return Ok(None);
            }
            buffer.advance(GREETING_BYTES);
            self.stage = Stage::Handshake;
        }
        while let Some((flags, body)) = self.next_frame(buffer)? {
            if flags & COMMAND != 0 {
                if let Some(event) = self.command(&body)? {
                    return Ok(Some(event));
                }
            } else {
                self.parts.push(body);
                if flags & MORE == 0 {
                    return Ok(Some(Event::Message(std::mem::take(&mut self.parts))));
                }
            }
        }
        Ok(None)
    }

    fn next_frame(&mut self, buffer: &mut BytesMut) -> Result<Option<(u8, Bytes)>, Violation> {
        let Some(&flags) = buffer.first() else {
            return Ok(None);
        };
        let limit = self.limit(flags)?;
        let header = if flags & LONG == 0 { 2 } else { 9 };
        let Some(mut length) = buffer.get(1..header) else {
            return Ok(None);
        };
        let announced = length.get_uint(header - 1);
        if announced > limit as u64 {
            return Err(Violation::TooLong { announced, limit });
        }
        self.arriving = header + announced as usize;
        if buffer.len() < self.arriving {
            return Ok(None);
        }
        buffer.advance(header);
        self.arriving = 0;
        Ok(Some((flags, buffer.split_to(announced as usize).freeze())))
    }

    fn limit(&self, flags: u8) -> Result<usize, Violation> {
        let limits = self.framing.part_bytes;
        match (flags & !LONG, self.stage, limits.get(self.parts.len()..)) {
            (COMMAND, ..) => Ok(COMMAND_BYTES),
            (0 | MORE, Stage::Handshake, _) => Err(Violation::Malformed("a message before READY")),
            (0, _, Some([limit, ..])) | (MORE, _, Some([limit, _, ..])) => Ok(*limit),
            (0 | MORE, ..) => Err(Violation::TooManyParts(limits.len())),
            _ => Err(Violation::Malformed("a frame with unknown flags")),
        }
    }

    fn command(&mut self, body: &[u8]) -> Result<Option<Event>, Violation> {
        let (name, data) = counted(body, 1).ok_or(Violation::Malformed("a nameless command"))?;
        match (self.stage, name, data) {
            (Stage::Handshake, b"READY", properties) => {
                let types = self.framing.peer_types;
                let stated = socket_type(properties);
                if !types.iter().any(|known| Some(known.as_bytes()) == stated) {
                    return Err(Violation::SocketType(types));
                }
                self.stage = Stage::Traffic;
                Ok(Some(Event::Ready))
            }
            // Pings belong to ZMTP 3.1, but libzmq sends them to any peer.
            (Stage::Traffic, b"PING", [_, _, context @ ..]) => {
                Ok(Some(Event::Ping(context.iter().copied().take(PING_CONTEXT_BYTES).collect())))
            }
            // Unknown commands are ignored, as in libzmq, but a 3.1 subscription must not be.
            (Stage::Traffic, name, _)
                if !matches!(name, b"READY" | b"SUBSCRIBE" | b"CANCEL" | b"ERROR") =>
            {
                Ok(None)
            }
            _ => Err(Violation::Malformed("an unexpected command")),
        }
    }
}

/// Judges as much of the greeting as has come, so that another protocol is turned away at once.
fn check_greeting(start: &[u8]) -> Result<(), Violation> {
    let is_zmtp_3 = start.first().is_none_or(|&byte| byte == 0xff)
        && start.get(9).is_none_or(|&byte| byte == 0x7f)
        && start.get(10).is_none_or(|&major| major >= 3);
    match start.get(12..32) {
        _ if !is_zmtp_3 => Err(Violation::NotZmtp),
        Some(mechanism) if mechanism != NULL_MECHANISM => Err(Violation::Mechanism),
        _ => Ok(()),
    }
}

/// Splits off a field that follows its own length of `width` bytes.
fn counted(bytes: &[u8], width: usize) -> Option<(&[u8], &[u8])> {
    let (mut length, rest) = bytes.split_at_checked(width)?;
    rest.split_at_checked(length.get_uint(width).try_into().ok()?)
}

fn socket_type(mut properties: &[u8]) -> Option<&[u8]> {
    loop {
        let (name, rest) = counted(properties, 1)?;
        let (value, rest) = counted(rest, 4)?;
        if name.eq_ignore_ascii_case(b"Socket-Type") {
            return Some(value);
        }
        properties = rest;
    }
}

/// Writes this side's whole handshake. It names version 3.0, in which subscriptions are messages.
pub(crate) fn write_handshake(out: &mut Vec<u8>, socket_type: &str) {
    let end = out.len() + GREETING_BYTES;
    out.extend(b"\xff\0\0\0\0\0\0\0\0\x7f\x03\0".iter().chain(NULL_MECHANISM));
    out.resize(end, 0);
    let length = (socket_type.len() as u32).to_be_bytes();
    let ready = [b"\x05READY\x0bSocket-Type".as_slice(), &length, socket_type.as_bytes()];
    write_frame(out, COMMAND, &ready.concat());
}

pub(crate) fn write_pong(out: &mut Vec<u8>, context: &[u8]) {
    write_frame(out, COMMAND, &[b"\x04PONG", context].concat());
}

pub(crate) fn write_message(out: &mut Vec<u8>, parts: &[&[u8]]) {
    for (index, part) in parts.iter().enumerate() {
        write_frame(out, if index + 1 < parts.len() { MORE } else { 0 }, part);
    }
}

/// Writes a message of one frame, which `fill` appends in place.
pub(crate) fn write_message_with<R>(out: &mut Vec<u8>, fill: impl FnOnce(&mut Vec<u8>) -> R) -> R {
    out.push(LONG);
    let body = out.len() + 8;
    out.resize(body, 0);
    let result = fill(out);
    let length = (out.len() - body) as u64;
    out[body - 8..body].copy_from_slice(&length.to_be_bytes());
    result
}

fn write_frame(out: &mut Vec<u8>, flags: u8, body: &[u8]) {
    match u8::try_from(body.len()) {
        Ok(length) => out.extend([flags, length]),
        Err(_) => out.extend([flags | LONG].into_iter().chain((body.len() as u64).to_be_bytes())),
    }
    out.extend_from_slice(body);
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;
    use crate::protocol::tests::{damaged, seeded};

    const FRAMING: Framing =
        Framing { own_type: "SUB", peer_types: &["PUB"], part_bytes: &[8, 300] };

    fn after_handshake(traffic: &[u8]) -> Vec<u8> {
        let mut bytes = Vec::new();
        write_handshake(&mut bytes, "PUB");
        [&bytes, traffic].concat()
    }

    /// Feeds the guard `step` bytes at a time, and checks that it never waits for too much.
    fn read(bytes: &[u8], step: usize) -> (Vec<Event>, Option<Violation>) {
        let (mut guard, mut buffer, mut events) =
            (Guard::new(FRAMING), BytesMut::new(), Vec::new());
        for piece in bytes.chunks(step) {
            buffer.extend_from_slice(piece);
            loop {
                match guard.next(&mut buffer) {
                    Ok(Some(event)) => events.push(event),
                    Ok(None) => break,
                    Err(violation) => return (events, Some(violation)),
                }
            }
            assert!(buffer.len().max(guard.arriving()) <= 9 + COMMAND_BYTES);
            assert!(guard.parts.len() < FRAMING.part_bytes.len());
        }
        (events, None)
    }

    fn messages() -> impl Strategy<Value = Vec<[Vec<u8>; 2]>> {
        vec([vec(any::<u8>(), 0..=8), vec(any::<u8>(), 0..=300)], 0..4)
    }

    fn written(messages: &[[Vec<u8>; 2]]) -> Vec<u8> {
        let mut bytes = after_handshake(&[]);
        messages.iter().for_each(|[topic, payload]| write_message(&mut bytes, &[topic, payload]));
        bytes
    }

    #[test]
    fn each_violation_shows_without_waiting_for_more() {
        let mut curve = after_handshake(&[]);
        curve[12..17].copy_from_slice(b"CURVE");
        let mut request_socket = Vec::new();
        write_handshake(&mut request_socket, "REQ");
        let tebibyte = Violation::TooLong { announced: 1 << 40, limit: 8 };
        for (bytes, violation) in [
            (b"G".to_vec(), Violation::NotZmtp),
            (curve, Violation::Mechanism),
            (request_socket, Violation::SocketType(&["PUB"])),
            (after_handshake(&[LONG, 0, 0, 1, 0, 0, 0, 0, 0]), tebibyte),
            (after_handshake(&[MORE, 0, MORE]), Violation::TooManyParts(2)),
        ] {
            assert_eq!(read(&bytes, 1).1, Some(violation));
        }
    }

    #[test]
    fn a_ping_may_come_between_the_frames_of_a_message() {
        let bytes = after_handshake(b"\x01\x01a\x04\x09\x04PING\0\0hi\x00\x01b");
        let message = Event::Message([Bytes::from("a"), Bytes::from("b")].into_iter().collect());
        assert_eq!(read(&bytes, 1), (vec![Event::Ready, Event::Ping(b"hi".into()), message], None));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn what_was_written_is_read_however_it_is_cut(messages in messages(), step in 1..400_usize) {
            let parts = |message: &[Vec<u8>; 2]| message.iter().cloned().map(Bytes::from).collect();
            let mut expected = vec![Event::Ready];
            expected.extend(messages.iter().map(parts).map(Event::Message));
            prop_assert_eq!(read(&written(&messages), step), (expected, None));
        }

        #[test]
        fn any_bytes_get_one_verdict_in_bounded_memory(
            bytes in prop_oneof![
                vec(any::<u8>(), 0..200).prop_map(|noise| after_handshake(&noise)),
                vec(0..8_u8, 0..200).prop_map(|headers| after_handshake(&headers)),
                damaged(messages().prop_map(|messages| written(&messages))),
            ],
        ) {
            prop_assert_eq!(read(&bytes, 1), read(&bytes, usize::MAX));
        }
    }
}
