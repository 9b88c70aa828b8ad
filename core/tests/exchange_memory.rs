//! The exchange's estimate of its memory, which a hub's limit rests on, against the allocator's count.
#![cfg(test)]

use dotroute_core::{
    Bytes, ContentType, Envelope, MessageId, QueueSpec,
    exchange::Exchange,
    transport::{Declaration, Publication, Timestamp},
};

fn publication(headers: usize) -> Publication {
    let headers = (0..headers).map(|number| (number.to_string(), "x".to_owned())).collect();
    let (id, topic, time) = (MessageId::generate(), "a".parse().unwrap(), Timestamp::default());
    let message = Envelope::new(id, topic, time, ContentType::BYTES, headers, Bytes::new());
    Publication::new(message.unwrap(), None)
}

#[test]
fn the_estimate_is_near_the_truth_whatever_the_headers() {
    for headers in [0, 1, 1_000] {
        let (mut exchange, mut spec) = (Exchange::default(), QueueSpec::default());
        spec.bindings.insert("a".parse().unwrap());
        exchange.declare(0, &Declaration::new("q".parse().unwrap(), spec)).unwrap();
        let allocated = allocation_counter::measure(|| {
            for _ in 0..64 {
                exchange.publish_one(Timestamp::default(), &publication(headers));
            }
        });
        // An allocator spends about 24 bytes more on a small block than was asked for.
        let truth = (allocated.bytes_current + 24 * allocated.count_current) as u64;
        let estimate = exchange.memory();
        assert!(
            (truth * 3 / 4..2 * truth).contains(&estimate),
            "{headers}: {estimate} for {truth}"
        );
    }
}
