//! Places an order in SQLite, and publishes its event exactly once, wherever an earlier run died.
//!
//!     cargo run --example outbox -- shop.db

mod store;

use std::time::Duration;

use anyhow::{Context, Result};
use dotroute::Message;

#[tokio::main]
async fn main() -> Result<()> {
    let path = std::env::args_os().nth(1).context("name the database")?;
    let mut db = store::open(path.as_ref())?;
    let url = std::env::var("DOTROUTE_URL").unwrap_or_else(|_| "mem://".to_owned());
    let bus = dotroute::connect(url).await?;
    let ship = |order: Message<u64>| async move {
        println!("shipping order {}", order.body());
        Ok(())
    };
    bus.queue("shipping").on("order.created", ship).start().await?;

    store::place_order(&mut db)?;
    let published = store::publish(&db, &bus).await?;
    store::forget(&db, &published)?;

    bus.idle().await?;
    bus.shutdown(Duration::from_secs(10)).await?;
    Ok(())
}
