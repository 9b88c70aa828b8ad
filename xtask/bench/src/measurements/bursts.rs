//! The rate of a pipe that is not one of the contenders.

use std::time::{Duration, Instant};

use anyhow::Result;
use dotroute::{Bus, Bytes};

use crate::{counter::Counter, workload::Workload};

const BURST: usize = 100_000;

/// Messages a second, from `publish` until `counter` has them and `subscriber` has acknowledged them.
pub(super) async fn rate<F: Future<Output = Result<()>>>(
    subscriber: &Bus,
    counter: &Counter,
    length: Duration,
    publish: impl Fn(Vec<Bytes>) -> F,
) -> Result<f64> {
    // The first burst only warms it up.
    let mut times = Vec::new();
    while times.iter().skip(1).sum::<Duration>() < length {
        let payloads = Workload::PIPE.payloads(BURST);
        counter.expect(&payloads);
        let began = Instant::now();
        publish(payloads).await?;
        counter.complete().await?;
        subscriber.idle().await?;
        times.push(began.elapsed());
    }
    counter.check()?;
    let timed = &times[1..];
    Ok((BURST * timed.len()) as f64 / timed.iter().sum::<Duration>().as_secs_f64())
}
