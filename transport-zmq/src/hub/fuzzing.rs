//! Ways in for `cargo xtask fuzz`. A fault shows as a panic.

use std::time::{Duration, Instant};

use dotroute_core::transport::{Address, Timestamp};

use super::state::{Exchanges, Now, Sessions};
use crate::protocol::{self, Hello};

/// Reads a URL as a client would, and connects to nothing.
pub fn url(url: &str) {
    if let Ok(address) = Address::parse(url, &["token"]) {
        drop(crate::endpoint::parse(&format!("{}://{}", address.scheme(), address.location())));
    }
}

/// Plays frames to a hub. They are parted by `0xc1`, which MessagePack leaves unused.
pub fn messages(input: &[u8]) {
    let mut now = Now { instant: Instant::now(), wall: Timestamp::default() };
    let mut sessions = Sessions::new(Exchanges::new(2, 1 << 20), None, 4);
    let (client, exchange) = ("fuzzer".into(), "default".into());
    let (protocol, token) = (protocol::VERSION, None);
    let hello = Hello { protocol, client, exchange, token, liveness_ms: 1_000, timeout_ms: 1_000 };
    let Ok(mut connection) = sessions.connect(now, &hello) else {
        panic!("a good hello was refused")
    };

    for frame in input.split(|&byte| byte == 0xc1) {
        now.instant += Duration::from_millis(10);
        drop(protocol::decode_reply(frame));
        if let Ok((call, request)) = protocol::decode_request(frame) {
            sessions.receive(now, connection, call, request);
        } else if let Ok(hello) = protocol::decode_hello(frame) {
            connection = sessions.connect(now, &hello).unwrap_or(connection);
        }
        while let Some(parcel) =
            sessions.transmit(now, connection).filter(|parcel| !parcel.items.is_empty())
        {
            for reply in &parcel.items {
                let mut frame = Vec::new();
                let read_back = protocol::encode(reply, &mut frame)
                    .and_then(|()| protocol::decode_reply(&frame));
                assert!(read_back.is_ok(), "a client could not read {reply:?}");
            }
        }
    }
}

#[test]
fn the_ways_in_take_good_and_bad_input() {
    url("zmq://[");
    messages(&protocol::tests::sample_frames().join(&0xc1));
}
