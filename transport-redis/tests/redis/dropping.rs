//! Many messages pushed out at once, which must take several calls.

use anyhow::Result;
use dotroute_redis::{
    Failure, Overflow, RedisTransport,
    transport::{Outcome, Publication, Query, RawDelivery, Transport, Verdict, Window},
};
use dotroute_testkit::in_time;

use crate::site::{JOB, JOBS, Site, batch, bound, consume_jobs, ids, jobs, message};

/// More than two calls may drop.
const MANY: u32 = 9000;

async fn publish_many(client: &RedisTransport) -> Result<()> {
    for from in (0..MANY).step_by(1000) {
        client.publish(&batch(u64::from(from) + 1, from..from + 1000)?).await?;
    }
    Ok(())
}

/// The calls that the only client has made, heartbeats included.
fn steps(site: &Site) -> Result<u64> {
    site.ask(&["HGET", &site.ask::<Vec<String>>(&["KEYS", "*:client:*"])?[0], "steps"])
}

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn a_publish_makes_much_room_in_several_calls_and_stores_once() -> Result<()> {
    let site = Site::start(&[])?;
    let bytes = u64::from(MANY) * message(MANY, JOB, 8)?.size();
    // A lowered capacity, and a newcomer that needs nearly all the bytes.
    for (capacity, payload) in [(10, 8), (MANY, bytes - 100)] {
        site.tell(&["FLUSHALL"])?;
        let client = site.transport("").await?;
        let mut declaration = bound(JOBS, JOB)?;
        declaration.spec.overflow = Some(Overflow::DropOldest);
        declaration.spec.max_bytes = Some(bytes);
        client.declare(&declaration).await?;
        publish_many(&client).await?;
        declaration.spec.capacity = Some(capacity.into());
        client.declare(&declaration).await?;
        client.inspect(&Query::Route(JOB.parse()?)).await?;

        let mut last = batch(MANY.into(), 0..0)?;
        last.messages.push(Publication::new(message(MANY, JOB, payload.try_into()?)?, None));
        let before = steps(&site)?;
        assert_eq!(client.publish(&last).await?[0].full.len(), 1);
        assert!(steps(&site)? >= before + 3);

        let left = ids(&consume_jobs(&client).await?.trade(&[], Window::of(100)).await?);
        let (count, queue) = (u32::try_from(left.len())?, jobs(&client).await?);
        assert!((2..=10).contains(&count) && queue.bytes <= bytes, "{queue:?}");
        assert_eq!(left, Vec::from_iter(MANY + 1 - count..=MANY));
        assert_eq!(site.entries()?.len(), 2);
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn dead_letters_shrink_to_a_lowered_capacity_over_several_trades() -> Result<()> {
    let site = Site::start(&[])?;
    let client = site.transport("").await?;
    let mut consumer = consume_jobs(&client).await?;
    publish_many(&client).await?;
    let reject = |held: Vec<RawDelivery>| -> Vec<_> {
        let verdict = Verdict::DeadLetter(Box::new(Failure::new("no", 1)));
        held.iter().map(|delivery| Outcome::new(delivery.tag, verdict.clone())).collect()
    };
    let mut held = Vec::new();
    for window in [1000; 9].into_iter().chain([0]) {
        held = consumer.trade(&reject(held), Window::of(window)).await?;
    }
    client.publish(&batch(MANY.into(), 0..1)?).await?;
    let mut declaration = bound(JOBS, JOB)?;
    declaration.spec.capacity = Some(10);
    client.declare(&declaration).await?;

    let held = consumer.trade(&[], Window::of(1)).await?;
    consumer.trade(&reject(held), Window::of(1)).await?;
    assert!((11..u64::from(MANY)).contains(&jobs(&client).await?.dead));
    while jobs(&client).await?.dead > 10 {
        in_time("a call for another trade", consumer.ready()).await?;
        consumer.trade(&[], Window::of(1)).await?;
    }
    assert_eq!(jobs(&client).await?.counters.dead_dropped, u64::from(MANY) + 1 - 10);
    Ok(())
}
