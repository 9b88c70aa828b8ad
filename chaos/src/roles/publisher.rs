//! Publishes small bursts at a steady pace, without waiting for the last one's answers.

use std::{ops::Range, time::Duration};

use anyhow::Result;
use dotroute_core::{Bus, Outgoing};
use futures::{StreamExt, stream::FuturesUnordered};
use tokio::time::{MissedTickBehavior, interval};

use super::{Phase, Phases, connect, measure_again, measure_first, retry, shut_down};
use crate::{
    history::{Answer, Record},
    recorder::Recorder,
    workload::{Key, NAMED},
};

/// With bursts of one to thirteen, that is a hundred messages a second.
const BETWEEN_BURSTS: Duration = Duration::from_millis(70);

pub(super) async fn run(url: &str, recorder: &Recorder, phases: &Phases) -> Result<()> {
    let bus = connect(url, recorder).await?;
    // So that after lost state this bus restores them before it publishes.
    for queue in NAMED {
        retry(async || queue.describe(&bus).declare().await).await?;
    }
    let before = measure_first(recorder)?;

    let replicated = url.contains("replicas=");
    let mut pace = interval(BETWEEN_BURSTS);
    pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut bursts = FuturesUnordered::new();
    let mut next = 0;
    for count in (1..=13).cycle() {
        let is_due = loop {
            tokio::select! {
                _ = phases.wait_until(Phase::Idle) => break false,
                _ = pace.tick() => break true,
                Some(()) = bursts.next() => {}
            }
        };
        if !is_due {
            break;
        }
        bursts.push(publish(&bus, recorder, next..next + count, replicated));
        next += count;
    }
    bursts.count().await;
    println!("idle");

    let is_fault_free = measure_again(before, recorder, phases).await?;
    shut_down(bus, is_fault_free).await
}

async fn publish(bus: &Bus, recorder: &Recorder, numbers: Range<u32>, replicated: bool) {
    let (first, count) = (numbers.start, numbers.end - numbers.start);
    let messages = numbers.map(|number| {
        let key = Key(recorder.process, number);
        Outgoing::new(key.topic(), key.payload()).id(key.to_string()).key(key.account())
    });
    recorder.write(Record::Sending { first, count, replicated });
    let results = bus.publish_all(messages).await;
    let answers = results.into_iter().map(|result| {
        let Err(error) = result else { return Answer::Confirmed };
        if !error.is_transient() {
            recorder.write(Record::Unexpected(format!("a publish failed with {error:?}")));
        }
        if error.may_be_stored() { Answer::Unsure } else { Answer::Refused }
    });
    recorder.write(Record::Answered { first, answers: answers.collect() });
}
