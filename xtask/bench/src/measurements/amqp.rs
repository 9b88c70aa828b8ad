//! What an AMQP server costs before any message.

use std::time::Duration;

use anyhow::{Context, Result};
use lapin::Connection;

use super::footprint::resident_bytes_of;
use crate::reading::{Metric, Reading};

const CONNECTIONS: usize = 1_000;

pub(crate) async fn footprint(
    url: &str,
    server: Option<u32>,
    started_in: Duration,
) -> Result<Reading> {
    let server = server.context("there is no server")?;
    let (idle, mut open) = (resident_bytes_of(server)?, Vec::new());
    for _ in 0..CONNECTIONS {
        let connection = Connection::connect(url, Default::default()).await?;
        open.push((connection.create_channel().await?, connection));
    }
    Ok([
        (Metric::Nanoseconds, started_in.as_nanos() as f64),
        (Metric::Bytes, idle),
        (Metric::BytesWithConnections, resident_bytes_of(server)?),
    ]
    .into())
}
