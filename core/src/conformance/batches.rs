//! Several batches in flight. A transport without that capability is sent one at a time.

use std::ops::Range;

use futures::future::try_join_all;

use super::world::*;
use crate::{
    Envelope, Headers, IntoPayload, MessageId, Overflow, Result, limits,
    transport::{Batch, Capability, Publication, Timestamp},
};

fn batch(sequence: u64, follows: Option<u64>, range: Range<u32>) -> Result<Batch> {
    let publication = |number: u32| {
        let (content_type, payload) = (&number).into_payload()?;
        let (id, topic, time) = (MessageId::generate(), "a".parse()?, Timestamp::now());
        let message = Envelope::new(id, topic, time, content_type, Headers::new(), payload)?;
        Ok(Publication::new(message, None))
    };
    let messages = range.map(publication).collect::<Result<_>>()?;
    Ok(Batch { sequence, messages, blocked: Vec::new(), follows })
}

pub(super) async fn batches_in_flight_are_stored_once_and_in_order(world: &World) -> Result<()> {
    let (bus, transport) = (world.bus().await?, world.transport().await?);
    bus.queue("q").bind("a").declare().await?;
    let mut stored = 3 * (limits::BATCHES_IN_FLIGHT * limits::BATCH_MESSAGES) as u32 / 2;
    publish(&bus, "a", 0..stored).await?;
    if transport.capabilities().contains(Capability::Pipelining) {
        transport.publish(&batch(1, None, stored..stored + 1)?).await?;
        let mut batches = Vec::new();
        for sequence in 2..2 + limits::BATCHES_IN_FLIGHT as u64 {
            stored += 1;
            let follows = batches.last().map(|last: &Batch| last.sequence);
            batches.push(batch(sequence, follows, stored..stored + 1)?);
        }
        stored += 1;
        let send = || try_join_all(batches.iter().map(|batch| transport.publish(batch)));
        let (first, repeated) = (send().await?, send().await?);
        assert!(first.iter().all(|routings| routings.len() == 1), "{first:?}");
        assert_eq!(first, repeated);
    }
    assert_eq!(waiting(&bus, "q").await?, numbers(0..stored));
    transport.close().await
}

pub(super) async fn a_batch_is_skipped_behind_one_that_must_wait(world: &World) -> Result<()> {
    let (bus, (transport, wide)) = (world.bus().await?, world.transport_and_queue().await?);
    let (narrow, wide) = ("q", wide.as_str());
    bus.queue(narrow).bind("a").capacity(2).overflow(Overflow::Wait).declare().await?;
    bus.queue(wide).bind("a").declare().await?;
    let refused = transport.publish(&batch(1, None, 0..3)?).await?;
    assert_eq!(refused.iter().map(|it| it.full.len()).collect::<Vec<_>>(), [0, 0, 1]);
    bus.purge(narrow).await?;
    if transport.capabilities().contains(Capability::Pipelining) {
        for sequence in [2, 3] {
            let behind = batch(sequence, Some(sequence - 1), 3..4)?;
            assert_eq!(transport.publish(&behind).await?, []);
        }
    }
    transport.publish(&batch(4, None, 4..5)?).await?;
    assert_eq!(waiting(&bus, narrow).await?, [4]);
    assert_eq!(waiting(&bus, wide).await?, [0, 1, 2, 4]);
    transport.close().await
}
