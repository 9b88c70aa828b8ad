//! Bytes from a peer: the guard must keep its bounds, and decide the same however they are cut up.

#[expect(dead_code)]
#[path = "../../../transport-zmq/src/zmtp.rs"]
mod guard;

use bytes::BytesMut;
use guard::{Event, Framing, Guard};

const FRAMING: Framing =
    Framing { own_type: "ROUTER", peer_types: &["DEALER"], part_bytes: &[16, 300] };

pub(crate) fn run(input: &[u8]) {
    assert_eq!(read(input, usize::MAX), read(input, 1 + input.len() % 7));
}

/// The events, and whether the peer was then refused.
fn read(input: &[u8], chunk_bytes: usize) -> (Vec<Event>, bool) {
    let (mut guard, mut buffer, mut events) = (Guard::new(FRAMING), BytesMut::new(), Vec::new());
    for chunk in input.chunks(chunk_bytes) {
        buffer.extend_from_slice(chunk);
        while let Some(event) = guard.next(&mut buffer).transpose() {
            let Ok(event) = event else { return (events, true) };
            if let Event::Message(parts) = &event {
                assert!(parts.len() <= FRAMING.part_bytes.len());
                assert!(
                    parts.iter().zip(FRAMING.part_bytes).all(|(part, &most)| part.len() <= most)
                );
            }
            events.push(event);
        }
        assert!(guard.arriving() < 8 * 1024);
    }
    (events, false)
}
