//! Time in memory, which follows tokio's paused clock.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use dotroute_mem::{Bus, MemTransport, Message, Outgoing, Retry, limits};
use futures::StreamExt;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};

const MINUTE: Duration = Duration::from_mins(1);
const HOUR: Duration = Duration::from_hours(1);

#[tokio::test(start_paused = true)]
async fn a_ladder_of_three_days_takes_no_time() -> Result<()> {
    let (bus, began) = (Bus::new(MemTransport::new()), Instant::now());
    let (calls, mut times) = mpsc::unbounded_channel();
    let fail = move |_: Message| {
        calls.send(began.elapsed().as_secs()).ok();
        async { Err("down".into()) }
    };
    bus.queue("q").bind("a").retry(Retry::ladder([MINUTE, HOUR, 72 * HOUR])).handle(fail).await?;
    bus.publish("a", &0).await?;
    bus.idle().await?;
    assert!(began.elapsed() < MINUTE);
    for expected in [0, 60, 3_660, 262_860] {
        assert_eq!(times.recv().await, Some(expected));
    }
    bus.idle().await?;
    assert_eq!(bus.dead_letters("q").list(9).await?[0].failure.attempts, 4);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn delays_windows_and_ages_follow_the_paused_clock() -> Result<()> {
    let (bus, began) = (Bus::new(MemTransport::new()), Instant::now());
    let mut stream = bus.queue("q").bind("a").stream::<u32>().await?;
    bus.publish("a", &1).at(SystemTime::now() + 2 * HOUR + Duration::from_secs(30)).await?;
    bus.publish("a", &0).id("0").delay(HOUR).once(HOUR).await?;
    for (number, minutes, duplicates) in [(0, 60, 1), (1, 120, 0)] {
        let delivery = stream.next().await.unwrap()?;
        assert_eq!((*delivery.body(), began.elapsed().as_secs() / 60), (number, minutes));
        delivery.ack();
        assert_eq!(bus.publish("a", &2).id("0").once(HOUR).await?.duplicates(), duplicates);
    }

    bus.queue("brief").bind("b").ttl(MINUTE).declare().await?;
    bus.publish("b", &3).await?;
    sleep(MINUTE - Duration::from_secs(1)).await;
    let oldest = async || anyhow::Ok(bus.stats().await?.queue("brief").unwrap().oldest);
    assert_eq!(oldest().await?.map(|age| age.as_secs()), Some(59));
    sleep(Duration::from_secs(1)).await;
    assert_eq!(oldest().await?, None);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn remembered_ids_are_bounded_and_forgetting_one_is_counted() -> Result<()> {
    let bus = Bus::new(MemTransport::new());
    bus.queue("q")
        .bind("a")
        .capacity(1)
        .overflow(dotroute_mem::Overflow::DropOldest)
        .declare()
        .await?;
    let once = |number: u64, window| Outgoing::new("a", &0).id(number.to_string()).once(window);
    let rest = (1..=limits::LEAST_REMEMBERED_IDS)
        .map(|number| once(number, 2 * HOUR + Duration::from_millis(number)));
    bus.publish_all([once(0, HOUR)].into_iter().chain(rest)).await;
    assert_eq!(bus.stats().await?.queues[0].counters.ids_forgotten, 1);
    let again = bus.publish_all([once(0, HOUR), once(2, HOUR), once(1, HOUR)]).await;
    assert_eq!(Vec::from_iter(again.into_iter().map(|it| it.unwrap().duplicates())), [1, 1, 0]);
    Ok(())
}

#[test]
fn a_message_falls_due_after_the_runtime_that_scheduled_it_has_ended() -> Result<()> {
    let connect = || MemTransport::connect("mem://outlasting").map(Bus::new);
    let (lasting, brief) = (tokio::runtime::Runtime::new()?, tokio::runtime::Runtime::new()?);
    let mut stream =
        lasting.block_on(async { connect()?.queue("q").bind("a").stream::<u32>().await })?;
    brief
        .block_on(async { connect()?.publish("a", &7).delay(Duration::from_millis(200)).await })?;
    drop(brief);
    assert_eq!(*lasting.block_on(stream.next()).unwrap()?.body(), 7);
    Ok(())
}
