//! Throughput and latency, taken in the same way for every contender.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use tokio::{task::JoinSet, time::timeout};

use crate::{
    contenders::{Contender, Route},
    tally::Tally,
    trial::{Metric, Reading},
    workload::Workload,
};

/// A burst or a latency run that takes this long has lost a message.
const PATIENCE: Duration = Duration::from_secs(60);
/// Enough for a 99th percentile to mean something.
const FEWEST_LATENCIES: usize = 1_000;
const WARM_UP_LATENCIES: usize = 200;

struct Course {
    workload: Workload,
    route: Arc<dyn Route>,
    tallies: Vec<Arc<Tally>>,
}

pub(crate) async fn throughput(
    contender: Contender,
    url: &str,
    workload: Workload,
    length: Duration,
) -> Result<Reading> {
    let course = Course::open(contender, url, workload).await?;

    // Growing bursts warm it up, and find the size that takes about `length`.
    let largest = workload.largest_burst();
    let mut size = largest.div_ceil(1_000).max(workload.publishers);
    let mut took = course.burst(size).await?;
    while took < length / 8 && size < largest {
        size = largest.min(size * 3);
        took = course.burst(size).await?;
    }
    let fitting = (size as f64 * length.div_duration_f64(took)) as usize;
    let size = fitting.clamp(workload.publishers, largest);

    let (began, mut timed, mut deliveries) = (Instant::now(), Duration::ZERO, 0);
    while began.elapsed() < length.mul_f64(0.8) {
        timed += course.burst(size).await?;
        deliveries += size * workload.subscribers;
    }
    Ok([(Metric::DeliveriesPerSecond, deliveries as f64 / timed.as_secs_f64())].into())
}

pub(crate) async fn latency(contender: Contender, url: &str, length: Duration) -> Result<Reading> {
    let course = Course::open(contender, url, Workload::PIPE).await?;
    let mut times = Vec::new();
    let one_by_one = async {
        for _ in 0..WARM_UP_LATENCIES {
            course.single().await?;
        }
        let began = Instant::now();
        while began.elapsed() < length || times.len() < FEWEST_LATENCIES {
            times.push(course.single().await?);
        }
        course.route.acknowledged().await
    };
    course.checked(one_by_one).await?;

    times.sort_unstable();
    let percentile = |rank: usize| times[times.len() * rank / 100].as_nanos() as f64;
    Ok([(Metric::P50Nanoseconds, percentile(50)), (Metric::P99Nanoseconds, percentile(99))].into())
}

impl Course {
    async fn open(contender: Contender, url: &str, workload: Workload) -> Result<Self> {
        let tallies: Vec<_> = (0..workload.subscribers).map(|_| Arc::default()).collect();
        Ok(Self { workload, route: contender.open(url, workload, &tallies).await?, tallies })
    }

    /// The time from the first publish to the last acknowledgement.
    async fn burst(&self, messages: usize) -> Result<Duration> {
        let publishers = self.workload.publishers;
        let share = |publisher| self.workload.payloads((messages + publisher) / publishers);
        let shares: Vec<_> = (0..publishers).map(share).collect();
        self.tallies.iter().for_each(|tally| tally.expect(shares.iter().flatten()));

        self.checked(async {
            let began = Instant::now();
            let mut tasks = JoinSet::new();
            for (publisher, payloads) in shares.into_iter().enumerate() {
                let route = Arc::clone(&self.route);
                tasks.spawn(async move { route.publish(publisher, payloads).await });
            }
            while let Some(published) = tasks.join_next().await {
                published??;
            }
            for tally in &self.tallies {
                tally.complete().await?;
            }
            self.route.acknowledged().await?;
            Ok(began.elapsed())
        })
        .await
    }

    /// The time from one publish to its handler.
    async fn single(&self) -> Result<Duration> {
        let (tally, payloads) = (&self.tallies[0], self.workload.payloads(1));
        tally.expect(&payloads);
        let began = Instant::now();
        self.route.publish(0, payloads).await?;
        Ok(tally.complete().await? - began)
    }

    async fn checked<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let in_time = timeout(PATIENCE, work).await.ok().transpose()?;
        self.tallies.iter().try_for_each(|tally| tally.check())?;
        match in_time {
            Some(value) => Ok(value),
            None => bail!("every message arrived, but {PATIENCE:?} passed without the last answer"),
        }
    }
}
