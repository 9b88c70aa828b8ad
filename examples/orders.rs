//! Order events reach the services that want them. One subscriber fails and harms nobody, and a
//! mistyped topic is noticed.
//!
//!     cargo run --example orders

use std::time::Duration;

use dotroute::{Message, Retry};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Order {
    id: u32,
    cents: u64,
}

const SERVICES: [(&str, &str); 3] = [
    ("payments", "order.*.eu.#"),
    ("inventory", "order.created.#"),
    ("cancellations", "order.cancelled.*"),
];

async fn serve(service: &str, order: Message<Order>) -> anyhow::Result<()> {
    println!("{service:<13} got order {} on {}", order.body().id, order.topic());
    Ok(())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let url = std::env::var("DOTROUTE_URL").unwrap_or_else(|_| "mem://".to_owned());
    let bus = dotroute::connect(url).await?;

    // A named queue keeps its messages while its service is away.
    for (service, pattern) in SERVICES {
        bus.queue(service).bind(pattern).handle_with(service, serve).await?;
    }
    // A private queue lasts as long as its subscription.
    let mailer = bus
        .subscribe("order.created.us.*")
        .retry(Retry::attempts(3).backoff(Duration::from_millis(10), Duration::from_secs(1)))
        .handle(|_: Message<Order>| async { Err("the mail server is down".into()) })
        .await?;

    let topics =
        ["order.created.eu.de", "order.created.us.ny", "order.cancelled.eu", "ordr.created.eu.fr"];
    for (id, topic) in (1..).zip(topics) {
        let receipt = bus.publish(topic, &Order { id, cents: 1_999 }).await?;
        if receipt.queues() == 0 {
            println!("nobody listens to {topic}");
        }
    }
    bus.idle().await?;

    for letter in bus.dead_letters(mailer.queue()).list(10).await? {
        let (order, failure) = (letter.message.decode::<Order>()?, letter.failure);
        println!(
            "the mailer gave up on order {} after {} attempts: {}",
            order.id, failure.attempts, failure.reason
        );
    }
    let stats = bus.stats().await?;
    println!("{} published, {} unrouted", stats.published(), stats.unrouted());
    bus.shutdown(Duration::from_secs(10)).await?;
    Ok(())
}
