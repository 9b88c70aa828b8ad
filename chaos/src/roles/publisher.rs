//! Publishes small bursts at a steady pace, without waiting for the last one's answers.

use std::{ops::Range, time::Duration};

use anyhow::Result;
use dotroute_core::{Bus, Outgoing};
use futures::{StreamExt, stream::FuturesUnordered};
use tokio::time::{MissedTickBehavior, interval};

use super::{Order, Orders, insist, join, leave, measure_again, measure_first};
use crate::{
    history::{Answer, History, Record},
    workload::{Key, NAMED},
};

/// With bursts of one to thirteen, that is a hundred messages a second.
const BETWEEN_BURSTS: Duration = Duration::from_millis(70);

pub(super) async fn play(url: &str, history: &History, orders: &Orders) -> Result<()> {
    let bus = join(url, history).await?;
    // So that after lost state this bus restores them before it publishes.
    for queue in NAMED {
        insist(async || queue.describe(&bus).declare().await).await?;
    }
    let before = measure_first(history)?;

    let replicated = url.contains("replicas=");
    let mut pace = interval(BETWEEN_BURSTS);
    pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut bursts = FuturesUnordered::new();
    let mut next = 0;
    for count in (1..=13).cycle() {
        let is_due = loop {
            tokio::select! {
                _ = orders.reach(Order::Rest) => break false,
                _ = pace.tick() => break true,
                Some(()) = bursts.next() => {}
            }
        };
        if !is_due {
            break;
        }
        bursts.push(publish(&bus, history, next..next + count, replicated));
        next += count;
    }
    bursts.count().await;
    println!("rested");

    let is_calm = measure_again(before, history, orders).await?;
    leave(bus, is_calm).await
}

async fn publish(bus: &Bus, history: &History, numbers: Range<u32>, replicated: bool) {
    let (first, count) = (numbers.start, numbers.end - numbers.start);
    let messages = numbers.map(|number| {
        let key = Key(history.process, number);
        Outgoing::new(key.topic(), key.payload()).id(key.to_string())
    });
    history.write(Record::Sending { first, count, replicated });
    let results = bus.publish_all(messages).await;
    let answers = results.into_iter().map(|result| {
        let Err(error) = result else { return Answer::Confirmed };
        if !error.is_transient() {
            history.write(Record::Wrong(format!("a publish failed with {error:?}")));
        }
        if error.may_be_stored() { Answer::Unsure } else { Answer::Refused }
    });
    history.write(Record::Answered { first, answers: answers.collect() });
}
