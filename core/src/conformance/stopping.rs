//! How a bus stops.

use super::world::*;
use crate::{Bus, ErrorKind, HandlerResult, Message, Overflow, Result};

const AMPLE: std::time::Duration = millis(60_000);

pub(super) async fn stop_consuming_drains_private_queues_and_hands_back_the_rest(
    world: &World,
) -> Result<()> {
    let bus = world.bus().await?;
    let private = record_gated(bus.subscribe("a")).await?;
    let named = record_gated(bus.queue("q").bind("a").prefetch(10)).await?;
    publish(&bus, "a", 0..20).await?;
    named.seen.at_least(1).await;
    until(&bus, "q", |queue| queue.in_flight == 10).await?;
    let once_handed_back = async {
        until(&bus, "q", |queue| queue.in_flight == 1).await?;
        private.gate.open();
        named.gate.open();
        Ok(())
    };
    tokio::try_join!(bus.stop_consuming(), once_handed_back)?;
    assert_eq!((private.seen.all(), named.seen.all()), (numbers(0..20), vec![0]));
    assert_eq!(bus.publish("a", &20).await?.queues(), 1);
    assert_eq!(waiting(&bus, "q").await?, numbers(1..21));
    assert!(bus.peek("q", 20).await?.iter().all(|message| message.deliveries() == 0));
    Ok(())
}

pub(super) async fn shutdown_lets_a_handler_finish_and_publish(world: &World) -> Result<()> {
    async fn forward(
        (bus, began, gate): (Bus, Seen<()>, Gate),
        message: Message<u32>,
    ) -> HandlerResult {
        began.push(());
        gate.pass().await;
        bus.publish("b", message.body()).await?;
        Ok(())
    }
    let (bus, operator) = (world.bus().await?, world.bus().await?);
    let (began, gate) = (Seen::new(), Gate::default());
    bus.queue("out").bind("b").declare().await?;
    bus.queue("in")
        .bind("a")
        .prefetch(2)
        .handle_with((bus.clone(), began.clone(), gate.clone()), forward)
        .await?;
    publish(&bus, "a", 0..2).await?;
    began.at_least(1).await;
    until(&operator, "in", |queue| queue.in_flight == 2).await?;
    let once_stopping =
        async { until(&operator, "in", |queue| queue.ready == 1).await.map(|_| gate.open()) };
    let (report, ()) = tokio::try_join!(bus.shutdown(AMPLE), once_stopping)?;
    assert!(report.is_clean(), "{report:?}");
    assert_eq!(
        (waiting(&operator, "in").await?, waiting(&operator, "out").await?),
        (vec![1], vec![0])
    );
    Ok(())
}

pub(super) async fn shutdown_aborts_what_hangs_and_reports_it(world: &World) -> Result<()> {
    let (bus, operator) = (world.bus_with("timeout=1h").await?, world.bus().await?);
    let named = record_gated(bus.queue("q").bind("a").concurrency(2)).await?;
    let private = record_gated(bus.subscribe("a")).await?;
    bus.queue("full").bind("b").capacity(1).overflow(Overflow::Wait).declare().await?;
    publish(&bus, "a", 0..5).await?;
    publish(&bus, "b", 0..1).await?;
    named.seen.at_least(2).await;
    private.seen.at_least(1).await;

    let (waiter, report) = tokio::join!(biased; bus.publish("b", &1), patiently("the deadline", bus.shutdown(millis(100))));
    refusal(waiter, ErrorKind::Closed, "shut down");
    let report = report?;
    assert_eq!(
        (report.aborted, report.discarded, report.unconfirmed, report.cut_off),
        (3, 5, 1, false)
    );
    let mut stream = operator.queue("q").stream::<u32>().await?;
    for number in 0..5 {
        let delivery = next(&mut stream).await?;
        assert_eq!((*delivery.body(), delivery.redelivered()), (number, number < 2));
        delivery.ack();
    }
    Ok(())
}

pub(super) async fn shutdown_closes_one_bus_and_can_be_repeated(world: &World) -> Result<()> {
    let (bus, other) = (world.bus().await?, world.bus().await?);
    let seen = record(other.subscribe("a")).await?;
    let clone = bus.clone();
    let (first, second) = tokio::try_join!(bus.shutdown(AMPLE), clone.shutdown(AMPLE))?;
    assert!(first.is_clean() && second == first && bus.shutdown(AMPLE).await? == first);
    refusal(clone.publish("a", &0).await, ErrorKind::Closed, "shut down");
    refusal(record(clone.subscribe("a")).await, ErrorKind::Closed, "shut down");
    refusal(clone.queue("q").bind("a").declare().await, ErrorKind::Closed, "shut down");
    refusal(clone.stats().await, ErrorKind::Closed, "shut down");
    refusal(clone.idle().await, ErrorKind::Closed, "shut down");
    refusal(clone.stop_consuming().await, ErrorKind::Closed, "shut down");
    other.publish("a", &1).await?;
    other.idle().await?;
    assert_eq!(seen.all(), [1]);
    Ok(())
}

pub(super) async fn dropped_calls_leave_the_bus_sound(world: &World) -> Result<()> {
    /// Polls `call` so many times, and drops it.
    async fn interrupt<T>(polls: u32, call: impl Future<Output = T>) -> Option<T> {
        let mut call = std::pin::pin!(call);
        for _ in 0..polls {
            if let std::task::Poll::Ready(done) = futures::poll!(&mut call) {
                return Some(done);
            }
            tokio::task::yield_now().await;
        }
        None
    }
    let bus = world.bus().await?;
    let seen = record(bus.subscribe("a")).await?;
    for number in 0..100 {
        let polls = 1 + number % 4;
        interrupt(polls, bus.publish("a", &number)).await.transpose()?;
        interrupt(polls, bus.stats()).await.transpose()?;
        drop(interrupt(polls, bus.subscribe("b").stream::<u32>()).await.transpose()?);
    }
    bus.publish("a", &100).await?;
    bus.idle().await?;
    assert!(
        seen.all().is_sorted_by(|a, b| a < b) && seen.all().ends_with(&[100]),
        "{:?}",
        seen.all()
    );
    // The interrupted subscriptions clean up after themselves.
    patiently("the queues to go", async {
        while !bus.route("b").await?.is_empty() {
            tokio::time::sleep(millis(5)).await;
        }
        Ok(())
    })
    .await
}
