//! Appends sensor readings to a file in batches, and acknowledges each only once it is on the disk.
//!
//!     cargo run --example batch_writer -- readings.txt

use std::time::Duration;

use anyhow::{Context, Result};
use dotroute::Deliveries;
use futures::StreamExt;
use tokio::{fs::File, io::AsyncWriteExt};

const BATCH: usize = 500;

/// Takes whatever has arrived, up to a full batch, so that no timer is needed. If a write fails,
/// the deliveries are dropped, which puts them back in the queue.
async fn write(readings: Deliveries<f64>, mut file: File) -> Result<()> {
    let mut batches = readings.ready_chunks(BATCH);
    while let Some(batch) = batches.next().await {
        let batch = batch.into_iter().collect::<Result<Vec<_>, _>>()?;
        let lines = batch.iter().map(|reading| format!("{} {}\n", reading.topic(), reading.body()));
        file.write_all(lines.collect::<String>().as_bytes()).await?;
        file.flush().await?;
        file.sync_data().await?;
        println!("wrote {}", batch.len());
        batch.into_iter().for_each(|reading| reading.ack());
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let path = std::env::args_os().nth(1).context("name the file to append to")?;
    let file = File::options().create(true).append(true).open(path).await?;
    let url = std::env::var("DOTROUTE_URL").unwrap_or_else(|_| "mem://".to_owned());
    let bus = dotroute::connect(url).await?;
    let readings = bus.queue("readings").bind("sensor.#").prefetch(2 * BATCH).stream().await?;

    let measure = async {
        let values: Vec<_> = (0..2_000).map(|step| f64::from(step) / 4.0).collect();
        for answer in bus.publish_all(values.iter().map(|value| ("sensor.boiler", value))).await {
            answer?;
        }
        bus.idle().await?;
        // This ends the stream.
        anyhow::Ok(bus.shutdown(Duration::from_secs(10)).await?)
    };
    tokio::try_join!(write(readings, file), measure)?;
    Ok(())
}
