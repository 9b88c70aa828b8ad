use std::time::Duration;

use amq_protocol::{frame::AMQPFrame, protocol::basic};
use bytes::BufMut;

use super::methods::method;
use crate::{
    fuzzing::{Harness, connection, samples},
    limits,
};

const SECOND: Duration = Duration::from_secs(1);

/// The methods that have come since the last call, in short.
fn replies(harness: &mut Harness) -> Vec<String> {
    harness.read();
    let describe = |frame| match frame {
        AMQPFrame::Method(_, method!(Basic::Ack { delivery_tag, multiple })) => {
            Some(format!("ack {}{delivery_tag}", if multiple { ".." } else { "" }))
        }
        AMQPFrame::Method(_, method!(Basic::Nack { delivery_tag, .. })) => {
            Some(format!("nack {delivery_tag}"))
        }
        AMQPFrame::Method(_, method!(Connection::Close { reply_code, .. })) => {
            Some(format!("connection {reply_code}"))
        }
        AMQPFrame::Method(_, method!(Channel::Close { reply_code, .. })) => {
            Some(format!("channel {reply_code}"))
        }
        AMQPFrame::Method(_, other) => format!("{other:?}").split('(').nth(1).map(str::to_owned),
        AMQPFrame::Heartbeat => Some("heartbeat".into()),
        _ => None,
    };
    harness.frames.drain(..).filter_map(describe).collect()
}

fn announce(harness: &mut Harness, channel: u16, bytes: u64) {
    harness.send(
        channel,
        method!(Basic::Publish(basic::Publish { mandatory: true, ..Default::default() })),
    );
    harness.send_frame(2, channel, &[&b"\0\x3c\0\0"[..], &bytes.to_be_bytes(), &[0, 0]].concat());
}

fn confirming() -> Harness {
    let mut harness = Harness::open();
    harness.send(1, method!(Confirm::Select { nowait: true }));
    harness
}

fn consuming() -> Harness {
    let mut harness = Harness::open();
    let consume = basic::Consume { queue: "q".into(), nowait: true, ..Default::default() };
    harness.send(1, method!(Basic::Consume(consume)));
    harness.answer(0);
    harness
}

#[test]
fn confirms_come_in_order_and_a_return_before_its_own() {
    let mut harness = confirming();
    (0..7).for_each(|_| announce(&mut harness, 1, 0));
    harness.publish(&[0]);
    harness.publish(&[0, 0, 2, 1, 4, 0]);
    assert_eq!(
        replies(&mut harness),
        ["ack 1", "ack ..3", "nack 4", "Return", "ack 5", "nack 6", "ack 7"]
    );
}

#[test]
fn a_full_backend_blocks_publishes_but_not_acknowledgements() {
    let mut harness = consuming();
    harness.send(1, method!(Confirm::Select { nowait: true }));
    harness.deliver(harness.consumers[0]);
    announce(&mut harness, 1, 0);
    harness.publish(&[3]);
    harness.send(1, method!(Basic::Ack { delivery_tag: 1, multiple: false }));
    assert!(harness.input.is_empty());
    harness.pass(SECOND);
    harness.publish(&[3]);
    assert_eq!(replies(&mut harness), ["Deliver", "Blocked"]);
    harness.pass(SECOND);
    harness.publish(&[0]);
    assert_eq!(replies(&mut harness), ["Unblocked", "ack 1"]);
}

#[test]
fn a_blocked_client_that_cannot_be_written_to_gives_back_what_it_holds() {
    let mut harness = consuming();
    announce(&mut harness, 1, 0);
    harness.publish(&[3]);
    harness.connection.cannot_send();
    harness.turn();
    assert_eq!(harness.connection.failure(), Some("it hung up without closing"));
}

#[test]
fn a_failed_publish_that_cannot_be_nacked_closes_the_connection() {
    let mut harness = Harness::open();
    announce(&mut harness, 1, 0);
    harness.publish(&[4]);
    assert_eq!(replies(&mut harness), ["connection 320"]);
}

#[test]
fn a_method_waits_for_the_publishes_before_it() {
    let mut harness = confirming();
    announce(&mut harness, 1, 0);
    harness.send(2, method!(Channel::Open {}));
    assert!(replies(&mut harness).is_empty());
    harness.publish(&[0]);
    assert_eq!(replies(&mut harness), ["ack 1", "OpenOk"]);
}

#[test]
fn a_channels_prefetch_holds_deliveries_back() {
    let mut harness = consuming();
    harness.send(1, method!(Basic::Qos { prefetch_count: 2, global: true }));
    harness.answer(0);
    (0..4).for_each(|_| harness.deliver(harness.consumers[0]));
    assert_eq!(replies(&mut harness), ["QosOk", "Deliver", "Deliver"]);
    harness.send(1, method!(Basic::Ack { delivery_tag: 2, multiple: false }));
    assert_eq!(replies(&mut harness), ["Deliver"]);
    harness.finish();
}

#[test]
fn a_client_has_ten_seconds_for_its_handshake() {
    let mut harness = Harness::new();
    harness.input.put_slice(b"AMQP\0\0\x09\x01");
    harness.pass(limits::HANDSHAKE - SECOND);
    assert_eq!(replies(&mut harness), ["Start"]);
    harness.pass(SECOND);
    assert!(harness.connection.is_finished());
}

#[test]
fn heartbeats_go_both_ways() {
    let mut harness = Harness::open();
    for _ in 0..3 {
        harness.pass(5 * SECOND);
        assert_eq!(replies(&mut harness), ["heartbeat"]);
    }
    assert_eq!(harness.connection.failure(), None);
    harness.pass(5 * SECOND);
    assert_eq!(harness.connection.failure(), Some("it missed two heartbeats"));
    harness.finish();
}

#[test]
fn a_client_that_never_reads_gets_no_more_and_is_dropped() {
    let mut harness = consuming();
    while harness.connection.room_for_deliveries() > 0 {
        harness.deliver(harness.consumers[0]);
    }
    assert!(harness.connection.output().len() < limits::DELIVERY_BYTES + 6_000);
    for _ in 0..limits::UNREAD.as_secs() {
        assert_eq!(harness.connection.failure(), None);
        harness.connection.heard(harness.now);
        harness.pass(SECOND);
    }
    assert_eq!(harness.connection.failure(), Some("it read nothing for 60s"));
    harness.finish();
}

#[test]
fn what_is_announced_is_bounded_before_it_comes() {
    let mut harness = Harness::open();
    announce(&mut harness, 1, u64::MAX);
    harness.answer(0);
    assert_eq!(replies(&mut harness), ["channel 406"]);
    harness.input.put_slice(b"\x01\0\x01\xff\xff\xff\xff");
    harness.turn();
    assert_eq!(replies(&mut harness), ["connection 501"]);
    harness.finish();
}

#[test]
fn shuffled_and_damaged_steps_never_break_it() {
    let samples = samples();
    for seed in 0..3_000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut input = samples[0].clone();
        for _ in 0..random.usize(..40) {
            match random.u8(..8) {
                0 => input.extend([random.u8(..), 1, random.u8(..)]),
                _ => input.extend(&samples[random.usize(..samples.len())]),
            }
        }
        let damaged = random.usize(..4 * input.len());
        input.get_mut(damaged).into_iter().for_each(|byte| *byte = random.u8(..));
        connection(&input);
    }
}
