//! The messages of a run at full speed. They are written down by the range.

use std::time::Duration;

use dotroute_core::{Bus, Message, Outgoing, Result, Subscription};
use futures::{StreamExt, future::ready, stream};
use tokio::time::sleep;

use super::{Phases, answer};
use crate::{
    history::{Answer, Record},
    recorder::Recorder,
    workload::{FLOOD_BURST, FLOOD_START, Key, Queue},
};

const BURSTS_AT_ONCE: usize = 4;
/// So that a full backend is not asked in a tight loop.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_millis(100);

pub(super) async fn publish(bus: &Bus, recorder: &Recorder, phases: &Phases, replicated: bool) {
    let firsts = stream::iter((FLOOD_START..u32::MAX - FLOOD_BURST).step_by(FLOOD_BURST as usize));
    let publish_burst = async |first: u32| {
        let message = |number| {
            let key = Key(recorder.process, number);
            Outgoing::new(key.topic(), &(key.0, key.1))
        };
        recorder.write(Record::Sending { first, count: FLOOD_BURST, replicated });
        let results = bus.publish_all((first..first + FLOOD_BURST).map(message)).await;
        let answers = Vec::from_iter(results.into_iter().map(|result| answer(result, recorder)));
        let mut next = first;
        for alike in answers.chunk_by(PartialEq::eq) {
            let count = alike.len() as u32;
            recorder.write(Record::AnsweredAlike { first: next, count, answer: alike[0] });
            next += count;
        }
        if answers.contains(&Answer::Refused) {
            sleep(PAUSE_AFTER_REFUSAL).await;
        }
    };
    firsts
        .take_while(|_| ready(phases.is_working()))
        .for_each_concurrent(BURSTS_AT_ONCE, publish_burst)
        .await;
}

pub(super) async fn consume(bus: &Bus, recorder: &Recorder, queue: Queue) -> Result<Subscription> {
    let recorder = recorder.clone();
    let handle = move |batch: Vec<Message<(u32, u32)>>| {
        let key = |message: &Message<(u32, u32)>| Key(message.body().0, message.body().1);
        let follows = |a: &_, b: &_| {
            Key(key(a).0, key(a).1 + 1) == key(b) && a.deliveries() == b.deliveries()
        };
        for range in batch.chunk_by(follows) {
            let (count, deliveries) = (range.len() as u32, range[0].deliveries());
            recorder.write(Record::HandledRange {
                queue,
                first: key(&range[0]),
                count,
                deliveries,
            });
        }
        ready(Ok(()))
    };
    queue.describe(bus).handle_batch(FLOOD_BURST as usize, Duration::from_millis(2), handle).await
}
