//! Throughput and latency, taken in the same way for every contender.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use tokio::{task::JoinSet, time::timeout};

use crate::{
    contenders::{Contender, Route},
    counter::Counter,
    reading::{Metric, Reading},
    workload::Workload,
};

/// A burst or a latency run that takes this long has lost a message.
const TIMEOUT: Duration = Duration::from_secs(60);
/// Enough for a 99th percentile to mean something.
const FEWEST_LATENCIES: usize = 1_000;
const WARM_UP_LATENCIES: usize = 200;
/// The messages in each of [`bursts`].
pub(crate) const COUNTED_BURST: usize = 20_000;

struct Setup {
    workload: Workload,
    route: Arc<dyn Route>,
    counters: Vec<Arc<Counter>>,
}

pub(crate) async fn throughput(
    contender: Contender,
    url: &str,
    workload: Workload,
    length: Duration,
) -> Result<Reading> {
    let setup = Setup::open(contender, url, workload).await?;

    // Growing bursts warm it up, and find the size that takes about `length`.
    let largest = workload.largest_burst();
    let smallest = workload.publishers * workload.subscribers / workload.copies();
    let mut size = largest.div_ceil(1_000).max(smallest);
    let mut took = setup.burst(size).await?;
    while took < length / 8 && size < largest {
        size = largest.min(size * 3);
        took = setup.burst(size).await?;
    }
    let fitting = (size as f64 * length.div_duration_f64(took)) as usize;
    let size = fitting.clamp(smallest, largest);

    let (began, mut timed, mut deliveries) = (Instant::now(), Duration::ZERO, 0);
    while began.elapsed() < length.mul_f64(0.8) {
        timed += setup.burst(size).await?;
        deliveries += size * workload.copies();
    }
    Ok([(Metric::DeliveriesPerSecond, deliveries as f64 / timed.as_secs_f64())].into())
}

/// Sends a fixed number of messages, for callgrind to count. It takes no reading itself.
pub(crate) async fn bursts(
    contender: Contender,
    url: &str,
    workload: Workload,
    count: usize,
) -> Result<Reading> {
    let setup = Setup::open(contender, url, workload).await?;
    for _ in 0..count {
        setup.burst(COUNTED_BURST).await?;
    }
    Ok(Reading::new())
}

pub(crate) async fn latency(contender: Contender, url: &str, length: Duration) -> Result<Reading> {
    let setup = Setup::open(contender, url, Workload::PIPE).await?;
    let mut times = Vec::new();
    let one_by_one = async {
        for _ in 0..WARM_UP_LATENCIES {
            setup.single().await?;
        }
        let began = Instant::now();
        while began.elapsed() < length || times.len() < FEWEST_LATENCIES {
            times.push(setup.single().await?);
        }
        setup.route.acknowledged().await
    };
    setup.checked(one_by_one).await?;

    times.sort_unstable();
    let percentile = |rank: usize| times[times.len() * rank / 100].as_nanos() as f64;
    Ok([(Metric::P50Nanoseconds, percentile(50)), (Metric::P99Nanoseconds, percentile(99))].into())
}

impl Setup {
    async fn open(contender: Contender, url: &str, workload: Workload) -> Result<Self> {
        let counters: Vec<_> = (0..workload.subscribers).map(|_| Arc::default()).collect();
        Ok(Self { workload, route: contender.open(url, workload, &counters).await?, counters })
    }

    /// The time from the first publish to the last acknowledgement.
    async fn burst(&self, messages: usize) -> Result<Duration> {
        let publishers = self.workload.publishers;
        let share = |publisher| self.workload.payloads((messages + publisher) / publishers);
        let shares: Vec<_> = (0..publishers).map(share).collect();
        for (subscriber, counter) in self.counters.iter().enumerate() {
            counter.expect(shares.iter().flat_map(|sent| self.workload.share(subscriber, sent)));
        }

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
            for counter in &self.counters {
                counter.complete().await?;
            }
            self.route.acknowledged().await?;
            Ok(began.elapsed())
        })
        .await
    }

    /// The time from one publish to its handler.
    async fn single(&self) -> Result<Duration> {
        let (counter, payloads) = (&self.counters[0], self.workload.payloads(1));
        counter.expect(&payloads);
        let began = Instant::now();
        self.route.publish(0, payloads).await?;
        Ok(counter.complete().await? - began)
    }

    async fn checked<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let in_time = timeout(TIMEOUT, work).await.ok().transpose()?;
        self.counters.iter().try_for_each(|counter| counter.check())?;
        match in_time {
            Some(value) => Ok(value),
            None => bail!("every message arrived, but {TIMEOUT:?} passed without the last answer"),
        }
    }
}
