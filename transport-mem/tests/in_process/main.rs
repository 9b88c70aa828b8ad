//! What only a test in memory can show: paused time, one thread, and the names of exchanges.
#![cfg(test)]

mod reporting;
mod time;

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
    time::Duration,
};

use dotroute_mem::{Bus, ErrorKind, MemTransport, Message, Result, Retry};
use tokio::{runtime::Handle, time::Instant};

fn connect(url: &str) -> Bus {
    Bus::new(MemTransport::connect(url).unwrap())
}

async fn count(handled: Arc<AtomicU32>, _: Message) -> anyhow::Result<()> {
    handled.fetch_add(1, SeqCst);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn idle_skips_hours_of_retries_under_paused_time() -> Result<()> {
    let (bus, began, hour) = (connect("mem://"), Instant::now(), Duration::from_secs(3_600));
    let queue = bus.queue("q").bind("a").retry(Retry::attempts(4).backoff(hour, hour));
    queue.handle(|_: Message| async { Err(anyhow::anyhow!("down"))? }).await?;
    bus.publish("a", &1).await?;
    bus.idle().await?;
    assert_eq!(began.elapsed().as_secs(), 3 * hour.as_secs());
    assert_eq!(bus.dead_letters("q").list(9).await?[0].failure.attempts, 4);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn by_default_a_named_queue_tries_five_times_and_a_private_one_once() -> Result<()> {
    let bus = connect("mem://");
    for queue in [bus.queue("q").bind("a"), bus.subscribe("a")] {
        queue.handle(|_: Message| async { Err("down".into()) }).await?;
    }
    bus.publish("a", &1).await?;
    bus.idle().await?;
    assert_eq!(bus.handler_stats().iter().map(|stats| stats.runs()).collect::<Vec<_>>(), [5, 1]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn four_consumers_need_a_quarter_of_the_time() -> Result<()> {
    let bus = connect("mem://");
    bus.queue("q").bind("a").declare().await?;
    bus.publish_all((0..40).map(|_| ("a", &0))).await;
    let began = Instant::now();
    for _ in 0..4 {
        bus.queue("q")
            .handle(|_: Message| async {
                tokio::time::sleep(Duration::from_millis(100)).await;
                Ok(())
            })
            .await?;
    }
    bus.idle().await?;
    assert_eq!(began.elapsed().as_millis() / 100, 10);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn shutdown_ends_at_the_earliest_deadline() -> Result<()> {
    let (bus, began) = (connect("mem://"), Instant::now());
    bus.subscribe("a").handle(|_: Message| std::future::pending()).await?;
    bus.publish("a", &1).await?;
    let (patient, hasty) =
        tokio::try_join!(bus.shutdown(Duration::MAX), bus.shutdown(Duration::from_secs(5)))?;
    assert_eq!((began.elapsed().as_secs(), hasty.aborted, patient), (5, 1, hasty));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_tight_publish_loop_lets_workers_run_on_one_thread() -> Result<()> {
    let (bus, handled) = (connect("mem://"), Arc::default());
    bus.subscribe("a").capacity(5_000).handle_with(Arc::clone(&handled), count).await?;
    let tasks = Handle::current().metrics().num_alive_tasks();
    for number in 0..100_000 {
        bus.publish("a", &number).await?;
        assert_eq!(Handle::current().metrics().num_alive_tasks(), tasks);
    }
    bus.idle().await?;
    assert_eq!(handled.load(SeqCst), 100_000);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn such_a_loop_does_not_overrun_a_small_queue() -> Result<()> {
    for capacity in [300, 600, 1_000] {
        let bus = connect("mem://");
        let queue = bus.subscribe("a").capacity(capacity).prefetch(1_000);
        queue.handle_with(Arc::default(), count).await?;
        for number in 0..10_000 {
            bus.publish("a", &number).await?;
        }
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn nothing_wakes_while_idle() -> Result<()> {
    let bus = connect("mem://");
    bus.queue("q").bind("a").handle_with(Arc::default(), count).await?;
    bus.publish("a", &1).await?;
    bus.idle().await?;
    let parks = || Handle::current().metrics().worker_park_count(0);
    let before = parks();
    tokio::time::sleep(Duration::from_secs(3_600)).await;
    assert!(parks() - before < 10, "woke {} times in an hour", parks() - before);
    Ok(())
}

#[tokio::test]
async fn fan_out_shares_one_payload() -> Result<()> {
    let bus = connect("mem://");
    for queue in ["p", "q"] {
        bus.queue(queue).bind("a").declare().await?;
    }
    let payload = vec![7; 1_000];
    let address = payload.as_ptr();
    bus.publish("a", payload).await?;
    for queue in ["p", "q"] {
        assert_eq!(bus.peek(queue, 1).await?[0].payload().as_ptr(), address);
    }
    Ok(())
}

#[tokio::test]
async fn only_a_named_exchange_is_shared_and_it_outlives_its_clients() -> Result<()> {
    for (url, queues) in [("mem://", 0), ("mem://shop", 1)] {
        let first = connect(url);
        first.queue("q").bind("a").declare().await?;
        first.shutdown(Duration::ZERO).await?;
        drop(first);
        tokio::task::yield_now().await;
        assert_eq!(connect(url).publish("a", &1).await?.queues(), queues);
    }
    assert_eq!(connect("mem://shop?exchange=other").publish("a", &1).await?.queues(), 0);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_dropped_bus_leaves_no_task() -> Result<()> {
    let bus = connect("mem://");
    bus.subscribe("a").handle_with(Arc::default(), count).await?.unsubscribe().await?;
    drop(bus);
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(Handle::current().metrics().num_alive_tasks(), 0);
    Ok(())
}

#[test]
fn a_bus_that_outlives_its_runtime_says_so() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let bus = runtime().block_on(async { connect("mem://") });
    let answers = runtime().block_on(bus.publish_all([("a", &0)]));
    assert_eq!(answers[0].as_ref().unwrap_err().kind(), ErrorKind::Closed);
}

#[tokio::test]
async fn a_publish_does_not_overtake_one_that_is_in_flight() -> Result<()> {
    let bus = connect("mem://");
    bus.queue("q").bind("a").declare().await?;
    let (first, second) = futures::join!(bus.publish_all([("a", &1)]), bus.publish("a", &2));
    assert!(first[0].is_ok() && second.is_ok());
    let queued = bus.peek("q", 2).await?;
    assert_eq!(queued.iter().map(|it| it.decode()).collect::<Result<Vec<u32>>>()?, [1, 2]);
    Ok(())
}
