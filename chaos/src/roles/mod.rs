//! What a child process does. The supervisor sets its phase through its standard input.

mod consumer;
mod flood;
mod publisher;
pub(crate) mod timed;

use std::{
    fs,
    io::stdin,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use dotroute_core::{Bus, Event, Receipt};
use dotroute_redis::RedisTransport;
use dotroute_zmq::{Hub, HubBuilder, ZmqTransport};
use futures::StreamExt;
use tokio::{runtime, sync::watch, time::sleep};

pub(crate) use self::consumer::recognize;
use crate::{
    history::{Answer, BusEvent, ProcessId, Record, Usage},
    recorder::Recorder,
    schedule::TIMEOUT,
};

/// Small, so that it can be filled. At full speed it has four times as much.
pub(crate) const HUB_MEMORY: u64 = 4 << 20;
/// It begins a line that gives the milliseconds for which the next handler is to block.
pub(crate) const BLOCK: &str = "block ";
/// What a process prints once it has started.
pub(crate) const READY: &str = "ready";
const RETRY_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Role {
    Publisher,
    Consumer,
    Hub,
    DurableHub,
}

/// Each empty line of input moves a process to the next of these, and its end to the last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Work,
    /// Stop publishing, and stop making private queues.
    Idle,
    /// Nothing is left to do, so write down what is still held, and shut down.
    Measure,
    /// Shut down now.
    Exit,
}

/// What the supervisor tells a child on its command line.
#[derive(Args, Debug)]
pub struct ChildArguments {
    role: Role,
    process: ProcessId,
    origin: u64,
    directory: PathBuf,
    /// The URL to connect to, or where the hub listens.
    address: String,
    #[arg(long)]
    full_speed: bool,
}

#[derive(Clone)]
struct Phases {
    current: watch::Receiver<Phase>,
    /// How long the next handler blocks.
    block_millis: Arc<AtomicU64>,
}

impl ChildArguments {
    /// Runs this process in its role, until the supervisor ends it.
    pub fn run(self) -> Result<()> {
        let recorder = Recorder::begin(&self.directory, self.process, self.origin)?;
        let phases = Phases::from_input();
        let hub = || {
            Hub::builder()
                .listen(&self.address)
                .max_memory(HUB_MEMORY << (2 * u8::from(self.full_speed)))
        };
        // On one thread, events and handlers are written down in the order in which they happen.
        runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            match self.role {
                Role::Publisher => publisher::run(&self, &recorder, &phases).await,
                Role::Consumer => consumer::run(&self, &recorder, &phases).await,
                Role::Hub => serve(hub(), &recorder, &phases).await,
                Role::DurableHub => {
                    serve(hub().data(self.directory.join("store")), &recorder, &phases).await
                }
            }
        })
    }
}

impl Phases {
    fn from_input() -> Self {
        let (sender, receiver) = watch::channel(Phase::Work);
        let block_millis = Arc::<AtomicU64>::default();
        let blocks = Arc::clone(&block_millis);
        thread::spawn(move || {
            let is_for_phase = |line: &String| {
                let millis = line.strip_prefix(BLOCK).and_then(|millis| millis.parse().ok());
                millis.inspect(|&millis| blocks.store(millis, Ordering::Relaxed)).is_none()
            };
            let lines = stdin().lines().map_while(Result::ok).filter(is_for_phase);
            for (phase, _) in [Phase::Idle, Phase::Measure].into_iter().zip(lines) {
                sender.send_replace(phase);
            }
            if *sender.borrow() < Phase::Measure {
                sender.send_replace(Phase::Exit);
            }
            // Not even one that waits for its server may outlive a supervisor that was killed.
            stdin().lines().for_each(drop);
            thread::sleep(Duration::from_secs(60));
            std::process::exit(1);
        });
        Self { current: receiver, block_millis }
    }

    /// Blocks the thread, if the supervisor has asked for that.
    fn block_if_asked(&self) {
        thread::sleep(Duration::from_millis(self.block_millis.swap(0, Ordering::Relaxed)));
    }

    fn is_working(&self) -> bool {
        *self.current.borrow() == Phase::Work
    }

    /// Waits for `phase` or a later one, and returns that.
    async fn wait_until(&self, phase: Phase) -> Phase {
        self.current.clone().wait_for(|latest| *latest >= phase).await.map_or(Phase::Exit, |it| *it)
    }
}

async fn serve(hub: HubBuilder, recorder: &Recorder, phases: &Phases) -> Result<()> {
    let hub = hub.start().await?;
    let before = usage()?;
    recorder.write(Record::IdleUsage(before));
    println!("{READY} {}", hub.url());
    measure_again(before, recorder, phases).await?;
    hub.shutdown().await;
    Ok(())
}

/// Connects, however long that takes, and writes down the bus's events from then on.
pub(crate) async fn connect(url: &str, recorder: &Recorder) -> Result<Bus> {
    let bus = retry(async || {
        if url.starts_with("zmq") {
            ZmqTransport::connect(url).await.map(Bus::new)
        } else {
            RedisTransport::connect(url).await.map(Bus::new)
        }
    })
    .await?;
    recorder.write(Record::Event(BusEvent::Connected));
    let recorder = recorder.clone();
    tokio::spawn(bus.events().for_each(move |event| {
        let write =
            |shard, event| recorder.write(Record::OnShard(shard, Box::new(Record::Event(event))));
        match event {
            Event::Disconnected { shard, .. } => write(shard, BusEvent::Disconnected),
            Event::Reconnected { shard, .. } => write(shard, BusEvent::Reconnected),
            Event::Lapsed { shard, .. } => write(shard, BusEvent::Lapsed),
            Event::StateLost { shard, .. } => write(shard, BusEvent::StateLost),
            Event::Overflow { .. } | Event::DeadLetter { .. } => {}
            _ => recorder.write(Record::Unexpected(format!("the bus announced {event:?}"))),
        }
        async {}
    }));
    Ok(bus)
}

/// Repeats `call` for as long as its error says that this can help.
pub(crate) async fn retry<T>(mut call: impl AsyncFnMut() -> dotroute_core::Result<T>) -> Result<T> {
    loop {
        match call().await {
            Err(error) if error.is_transient() => sleep(RETRY_INTERVAL).await,
            result => return Ok(result?),
        }
    }
}

/// Writes down what a client holds before it has any work.
fn measure_first(recorder: &Recorder) -> Result<Usage> {
    let usage = usage()?;
    recorder.write(Record::IdleUsage(usage));
    println!("{READY}");
    Ok(usage)
}

/// Waits for the last phase, and says whether that is to measure: then the faults are over.
async fn measure_again(before: Usage, recorder: &Recorder, phases: &Phases) -> Result<bool> {
    if phases.wait_until(Phase::Measure).await == Phase::Exit {
        return Ok(false);
    }
    // Tasks and connections that are on their way out get ten seconds.
    let mut after = usage()?;
    for _ in 0..100 {
        if after.tasks > before.tasks || after.descriptors > before.descriptors {
            sleep(RETRY_INTERVAL).await;
            after = usage()?;
        }
    }
    recorder.write(Record::IdleUsage(after));
    Ok(true)
}

async fn shut_down(bus: Bus, is_fault_free: bool) -> Result<()> {
    let report = bus.shutdown(TIMEOUT).await?;
    ensure!(report.is_clean() || !is_fault_free, "a shutdown with no fault left {report:?}");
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

fn answer(result: dotroute_core::Result<Receipt>, recorder: &Recorder) -> Answer {
    let Err(error) = result else { return Answer::Confirmed };
    if !error.is_transient() {
        recorder.write(Record::Unexpected(format!("a publish failed with {error:?}")));
    }
    if error.may_be_stored() { Answer::Unsure } else { Answer::Refused }
}
