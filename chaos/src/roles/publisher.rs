//! Publishes small bursts at a steady pace, without waiting for the last one's answers.

use std::{ops::Range, time::Duration};

use anyhow::Result;
use dotroute_core::{Bus, Outgoing};
use futures::{StreamExt, future::OptionFuture, stream::FuturesUnordered};
use tokio::time::{MissedTickBehavior, interval};

use super::{
    ChildArguments, Phase, Phases, answer, connect, flood, measure_again, measure_first, retry,
    shut_down, timed,
};
use crate::{
    history::Record,
    recorder::Recorder,
    workload::{Key, named_queues},
};

/// With bursts of one to thirteen, that is a hundred messages a second.
const BETWEEN_BURSTS: Duration = Duration::from_millis(70);

pub(super) async fn run(
    arguments: &ChildArguments,
    recorder: &Recorder,
    phases: &Phases,
) -> Result<()> {
    let bus = connect(&arguments.address, recorder).await?;
    // So that after lost state this bus restores them before it publishes.
    for queue in named_queues(arguments.full_speed) {
        retry(async || queue.describe(&bus).declare().await).await?;
    }
    retry(async || timed::describe(&bus).declare().await).await?;
    let before = measure_first(recorder)?;

    let replicated =
        arguments.address.contains("replicas=") && !arguments.address.contains("replicas=0");
    let flood = arguments.full_speed.then(|| flood::publish(&bus, recorder, phases, replicated));
    tokio::join!(keep_pace(&bus, recorder, phases, replicated), OptionFuture::from(flood));
    println!("idle");

    let is_fault_free = measure_again(before, recorder, phases).await?;
    shut_down(bus, is_fault_free).await
}

/// Each burst has one timed message beside it.
async fn keep_pace(bus: &Bus, recorder: &Recorder, phases: &Phases, replicated: bool) {
    let mut pace = interval(BETWEEN_BURSTS);
    pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut bursts = FuturesUnordered::new();
    let mut next = 0;
    for (burst, count) in (0..).zip((1..=13).cycle()) {
        let is_due = loop {
            tokio::select! {
                _ = phases.wait_until(Phase::Idle) => break false,
                _ = pace.tick() => break true,
                Some(_) = bursts.next() => {}
            }
        };
        if !is_due {
            break;
        }
        let plain = publish(bus, recorder, next..next + count, replicated);
        bursts.push(futures::future::join(plain, timed::publish(bus, recorder, burst)));
        next += count;
    }
    bursts.count().await;
}

async fn publish(bus: &Bus, recorder: &Recorder, numbers: Range<u32>, replicated: bool) {
    let (first, count) = (numbers.start, numbers.end - numbers.start);
    let messages = numbers.map(|number| {
        let key = Key(recorder.process, number);
        Outgoing::new(key.topic(), key.payload()).id(key.to_string()).key(key.account())
    });
    recorder.write(Record::Sending { first, count, replicated });
    let results = bus.publish_all(messages).await;
    let answers = results.into_iter().map(|result| answer(result, recorder));
    recorder.write(Record::Answered { first, answers: answers.collect() });
}
