//! A shop with five things wrong, and the dashboard mounted in its own web app. Find them.
//!
//! ```sh
//! cargo run --example dashboard --features dashboard
//! ```

use std::{env, future, time::Duration};

use anyhow::{Result, ensure};
use axum::Router;
use dotroute::{Bus, Message, Retry, dashboard::Dashboard};
use tokio::{net::TcpListener, time};

/// Each topic is published on every so many ticks.
const TRAFFIC: [(&str, u64); 9] = [
    ("order.created.eu.de", 1),
    ("order.created.eu.fr", 2),
    ("order.created.uk.london", 3),
    ("order.shipped.eu.de", 2),
    ("order.refunded.eu.fr", 25),
    ("user.signed_up", 10),
    ("stock.low.berlin", 40),
    ("order.craeted.eu.es", 20),
    ("order.created.us.ny", 12),
];

#[tokio::main]
async fn main() -> Result<()> {
    let url = env::var("DOTROUTE_URL").unwrap_or_else(|_| "mem://".to_owned());
    let bus = dotroute::connect(&url).await?;
    subscribe(&bus).await?;

    let app = Router::new().nest_service("/ops/bus", Dashboard::new(bus.clone()).router());
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("http://{}/ops/bus", listener.local_addr()?);

    tokio::select! {
        served = axum::serve(listener, app) => Ok(served?),
        traded = trade(&bus) => traded,
    }
}

async fn subscribe(bus: &Bus) -> Result<()> {
    let payments = bus.queue("payments").bind("order.created.eu.*").bind("order.created.uk.*");
    payments.concurrency(8).handle(|_: Message<u64>| work(40)).await?;
    bus.queue("shipping").bind("order.shipped.#").handle(|_: Message<u64>| work(10)).await?;
    bus.queue("audit").bind("#").observer(true).handle(|_: Message<u64>| work(1)).await?;
    bus.queue("welcome-mail").bind("user.signed_up").declare().await?;
    bus.queue("restocking")
        .bind("stock.low.*")
        .consumer_name("warehouse-2")
        .handle(|_: Message<u64>| future::pending())
        .await?;
    let refunds = bus.queue("refunds").bind("order.refunded.#").retry(Retry::attempts(2));
    refunds.handle_with((), refund).await?;
    Ok(())
}

async fn work(milliseconds: u64) -> dotroute::HandlerResult {
    time::sleep(Duration::from_millis(milliseconds)).await;
    Ok(())
}

async fn refund((): (), order: Message<u64>) -> Result<()> {
    ensure!(!order.body().is_multiple_of(3), "the bank answered 402: card expired");
    Ok(())
}

/// Publishes in waves, as customers come and go.
async fn trade(bus: &Bus) -> Result<()> {
    let mut next = time::Instant::now();
    for tick in 0_u64.. {
        for (topic, _) in TRAFFIC.iter().filter(|(_, every)| tick.is_multiple_of(*every)) {
            bus.publish(topic, &tick).await?;
        }
        next += Duration::from_secs_f64(0.02 + 0.008 * (tick as f64 / 300.0).sin());
        time::sleep_until(next).await;
    }
    Ok(())
}
