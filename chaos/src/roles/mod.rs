//! What a child process does. The director gives it orders on its standard input.

mod consumer;
mod publisher;

use std::{fs, io::stdin, path::PathBuf, thread, time::Duration};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use dotroute_core::{Bus, Event};
use dotroute_redis::RedisTransport;
use dotroute_zmq::{Hub, ZmqTransport};
use futures::StreamExt;
use tokio::{runtime, sync::watch, time::sleep};

pub(crate) use self::consumer::recognize;
use crate::{
    history::{History, News, ProcessId, Record, Usage},
    schedule::TIMEOUT,
};

/// Small, so that it can be filled.
pub(crate) const HUB_MEMORY: u64 = 4 << 20;
/// What a process prints once it has started.
pub(crate) const READY: &str = "ready";
const BETWEEN_TRIES: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Role {
    Publisher,
    Consumer,
    Hub,
}

/// Each line of input moves a process to the next of these, and its end to the last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Order {
    Work,
    /// Stop publishing, and stop making private queues.
    Rest,
    /// Nothing is left to do, so write down what is still held, and shut down.
    Measure,
    /// Shut down now.
    Leave,
}

#[derive(Args)]
pub(crate) struct Part {
    role: Role,
    process: ProcessId,
    origin: u64,
    directory: PathBuf,
    /// The URL to connect to, or where the hub listens.
    address: String,
}

#[derive(Clone)]
struct Orders(watch::Receiver<Order>);

impl Part {
    pub(crate) fn play(self) -> Result<()> {
        let history = History::begin(&self.directory, self.process, self.origin)?;
        let orders = Orders::from_input();
        // On one thread, events and handlers are written down in the order in which they happen.
        runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            match self.role {
                Role::Publisher => publisher::play(&self.address, &history, &orders).await,
                Role::Consumer => consumer::play(&self.address, &history, &orders).await,
                Role::Hub => serve(&self.address, &history, &orders).await,
            }
        })
    }
}

impl Orders {
    fn from_input() -> Self {
        let (sender, receiver) = watch::channel(Order::Work);
        thread::spawn(move || {
            for (order, _) in [Order::Rest, Order::Measure].into_iter().zip(stdin().lines()) {
                sender.send_replace(order);
            }
            if *sender.borrow() < Order::Measure {
                sender.send_replace(Order::Leave);
            }
            // Not even one that waits for its server may outlive a director that was killed.
            stdin().lines().for_each(drop);
            thread::sleep(Duration::from_secs(60));
            std::process::exit(1);
        });
        Self(receiver)
    }

    fn is_working(&self) -> bool {
        *self.0.borrow() == Order::Work
    }

    /// Waits for `order` or a later one, and returns that.
    async fn reach(&self, order: Order) -> Order {
        self.0.clone().wait_for(|latest| *latest >= order).await.map_or(Order::Leave, |it| *it)
    }
}

async fn serve(address: &str, history: &History, orders: &Orders) -> Result<()> {
    let hub = Hub::builder().listen(address).max_memory(HUB_MEMORY).start().await?;
    let before = usage()?;
    history.write(Record::Resting(before));
    println!("{READY} {}", hub.url());
    measure_again(before, history, orders).await?;
    hub.shutdown().await;
    Ok(())
}

/// Connects, however long that takes, and writes down the bus's events from then on.
pub(crate) async fn join(url: &str, history: &History) -> Result<Bus> {
    let bus = insist(async || {
        if url.starts_with("zmq") {
            ZmqTransport::connect(url).await.map(Bus::new)
        } else {
            RedisTransport::connect(url).await.map(Bus::new)
        }
    })
    .await?;
    history.write(Record::Heard(News::Connected));
    let history = history.clone();
    tokio::spawn(bus.events().for_each(move |event| {
        match event {
            Event::Disconnected { .. } => history.write(Record::Heard(News::Disconnected)),
            Event::Reconnected { .. } => history.write(Record::Heard(News::Reconnected)),
            Event::Lapsed { .. } => history.write(Record::Heard(News::Lapsed)),
            Event::StateLost { .. } => history.write(Record::Heard(News::StateLost)),
            Event::Overflow { .. } | Event::DeadLetter { .. } => {}
            _ => history.write(Record::Wrong(format!("the bus announced {event:?}"))),
        }
        async {}
    }));
    Ok(bus)
}

/// Repeats `call` for as long as its error says that this can help.
pub(crate) async fn insist<T>(
    mut call: impl AsyncFnMut() -> dotroute_core::Result<T>,
) -> Result<T> {
    loop {
        match call().await {
            Err(error) if error.is_transient() => sleep(BETWEEN_TRIES).await,
            result => return Ok(result?),
        }
    }
}

/// Writes down what a client holds before it has any work.
fn measure_first(history: &History) -> Result<Usage> {
    let usage = usage()?;
    history.write(Record::Resting(usage));
    println!("{READY}");
    Ok(usage)
}

/// Waits for the last order, and says whether it was to measure, which means that all is calm.
async fn measure_again(before: Usage, history: &History, orders: &Orders) -> Result<bool> {
    if orders.reach(Order::Measure).await == Order::Leave {
        return Ok(false);
    }
    // Tasks and connections that are on their way out get ten seconds.
    let mut after = usage()?;
    for _ in 0..100 {
        if after.tasks > before.tasks || after.descriptors > before.descriptors {
            sleep(BETWEEN_TRIES).await;
            after = usage()?;
        }
    }
    history.write(Record::Resting(after));
    Ok(true)
}

async fn leave(bus: Bus, is_calm: bool) -> Result<()> {
    let report = bus.shutdown(TIMEOUT).await?;
    ensure!(report.is_clean() || !is_calm, "a shutdown with no fault left {report:?}");
    Ok(())
}

fn usage() -> Result<Usage> {
    let status = fs::read_to_string("/proc/self/status")?;
    let memory = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.strip_suffix("kB"));
    Ok(Usage {
        tasks: runtime::Handle::current().metrics().num_alive_tasks(),
        descriptors: fs::read_dir("/proc/self/fd")?.count(),
        memory_kib: memory.context("the kernel reports no RssAnon")?.trim().parse()?,
    })
}
