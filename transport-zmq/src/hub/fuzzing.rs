//! Ways in for `cargo xtask fuzz`. A fault shows as a panic.

use std::time::{Duration, Instant};

use dotroute_core::{
    internal::{Broker, BrokerLimits, Now, Server},
    transport::{Address, Settings, Timestamp},
};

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
    let limits = BrokerLimits { clients: 4, exchanges: 2, memory: 1 << 20 };
    let mut server = Server::new(Broker::new(Some(limits)), "epoch".into());
    let hello = Hello { liveness_ms: 1_000, ..Hello::new("fuzzer".into(), &Settings::default()) };
    let Ok(mut connection) = server.connect(now, &hello) else {
        panic!("a good hello was refused")
    };

    for frame in input.split(|&byte| byte == 0xc1) {
        now.instant += Duration::from_millis(10);
        drop(protocol::decode_reply(frame));
        if let Ok((call, request)) = protocol::decode_request(frame) {
            server.receive(now, connection, call, request);
        } else if let Ok(hello) = protocol::decode_hello(frame) {
            connection = server.connect(now, &hello).unwrap_or(connection);
        }
        while let Some(chunk) =
            server.transmit(now, connection).filter(|chunk| !chunk.items.is_empty())
        {
            for reply in &chunk.items {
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
