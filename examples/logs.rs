//! Routes log lines by `facility.severity`: everything to an archive, the worst to a pager, and the
//! kernel's and the mail server's to their teams.
//!
//!     cargo run --example logs

use std::time::Duration;

use dotroute::{Message, Overflow};

const LINES: [(&str, &str); 4] = [
    ("kern.critical", "disk sda has failed"),
    ("auth.info", "session opened for root"),
    ("mail.warning", "the queue is growing"),
    ("auth.emergency", "no login is possible"),
];

async fn write_to(sink: &str, line: Message<String>) -> anyhow::Result<()> {
    println!("{sink}: [{}] {}", line.topic(), line.body());
    Ok(())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let url = std::env::var("DOTROUTE_URL").unwrap_or_else(|_| "mem://".to_owned());
    let bus = dotroute::connect(url).await?;

    // A slow archive makes loggers wait, and loses nothing.
    bus.queue("archive")
        .bind("#")
        .overflow(Overflow::Wait)
        .handle_with("archive", write_to)
        .await?;
    // A pager wants the latest, so its queue is short and drops the oldest.
    let worst = bus.subscribe("*.critical").bind("*.emergency");
    worst.capacity(100).overflow(Overflow::DropOldest).handle_with("pager", write_to).await?;
    bus.subscribe("kern.*").handle_with("kernel team", write_to).await?;
    bus.subscribe("mail.*").handle_with("mail team", write_to).await?;

    for (topic, text) in LINES {
        bus.publish(topic, text).await?;
    }
    bus.idle().await?;
    bus.shutdown(Duration::from_secs(10)).await?;
    Ok(())
}
