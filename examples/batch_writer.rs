//! Appends sensor readings to a file in batches, and acknowledges each only once it is on the disk.
//!
//!     cargo run --example batch_writer -- readings.txt

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use dotroute::Message;
use tokio::{fs::File, io::AsyncWriteExt, sync::Mutex};

async fn write(file: Arc<Mutex<File>>, batch: Vec<Message<f64>>) -> Result<()> {
    let lines = batch.iter().map(|reading| format!("{} {}\n", reading.topic(), reading.body()));
    let mut file = file.lock().await;
    file.write_all(lines.collect::<String>().as_bytes()).await?;
    file.flush().await?;
    file.sync_data().await?;
    println!("wrote {}", batch.len());
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let path = std::env::args_os().nth(1).context("name the file to append to")?;
    let file = File::options().create(true).append(true).open(path).await?;
    let url = std::env::var("DOTROUTE_URL").unwrap_or_else(|_| "mem://".to_owned());
    let bus = dotroute::connect(url).await?;
    bus.queue("readings")
        .bind("sensor.#")
        .handle_batch_with(500, Duration::from_millis(100), Arc::new(Mutex::new(file)), write)
        .await?;

    let values: Vec<_> = (0..2_000).map(|step| f64::from(step) / 4.0).collect();
    for answer in bus.publish_all(values.iter().map(|value| ("sensor.boiler", value))).await {
        answer?;
    }
    bus.idle().await?;
    bus.shutdown(Duration::from_secs(10)).await?;
    Ok(())
}
