//! Publishes, cancels and handles the timed messages.

use std::{io, time::Duration};

use dotroute_core::{
    Bus, Envelope, HandlerResult, Message, QueueBuilder, Result, Retry, Subscription,
};
use tokio::time::sleep;

use crate::{
    history::{Record, TimedEvent},
    recorder::Recorder,
    timed::{LADDER, Purpose, QUEUE, delay},
    workload::Key,
};

/// Far longer than the time between the two publishes.
const ONCE_WINDOW: Duration = Duration::from_secs(60);

pub(crate) fn describe(bus: &Bus) -> QueueBuilder {
    bus.queue(QUEUE).bind(QUEUE)
}

fn id(key: Key) -> String {
    format!("t{key}")
}

pub(crate) fn key_of(message: &Envelope) -> Option<Key> {
    message.id().with_str(|id| Key::parse(id.strip_prefix('t')?))
}

pub(super) async fn publish(bus: &Bus, recorder: &Recorder, number: u32) {
    let key = Key(recorder.process, number);
    let (purpose, record) = (Purpose::of(key), |event| recorder.write(Record::Timed(key, event)));
    let unless_failed = |error: dotroute_core::Error| {
        if !error.is_transient() {
            recorder.write(Record::Unexpected(format!(
                "a call for the timed {key} failed with {error:?}"
            )));
        }
    };
    for _ in 0..1 + u8::from(purpose == Purpose::Repeated) {
        let publish = bus.publish(QUEUE, &number).id(id(key));
        let publish = match purpose {
            Purpose::Delayed | Purpose::Cancelled => publish.delay(delay(key)),
            Purpose::Repeated => publish.once(ONCE_WINDOW),
            Purpose::Retried | Purpose::Exhausted => publish,
        };
        record(TimedEvent::Sending);
        match publish.await {
            Ok(receipt) => record(TimedEvent::Confirmed { is_duplicate: receipt.duplicates() > 0 }),
            Err(error) if purpose == Purpose::Cancelled => return unless_failed(error),
            Err(error) => unless_failed(error),
        }
    }
    if purpose == Purpose::Cancelled {
        sleep(delay(key).mul_f32(1.3 * fastrand::f32())).await;
        record(TimedEvent::Cancelling);
        let cancelled = bus.cancel(id(key)).await;
        cancelled.map_or_else(unless_failed, |count| record(TimedEvent::Cancelled(count)));
    }
}

pub(super) async fn consume(bus: &Bus, recorder: &Recorder) -> Result<Subscription> {
    describe(bus).retry(Retry::ladder(LADDER)).handle_with(recorder.clone(), handle).await
}

async fn handle(recorder: Recorder, message: Message) -> HandlerResult {
    let (began, attempt, deliveries) = (recorder.now(), message.attempt(), message.deliveries());
    let key = key_of(&message).ok_or("its id is mangled")?;
    recorder.write(Record::Timed(key, TimedEvent::Handled { attempt, deliveries, began }));
    let purpose = Purpose::of(key);
    if attempt < purpose.last_attempt() || purpose == Purpose::Exhausted {
        Err(io::Error::other("not yet"))?;
    }
    Ok(())
}
