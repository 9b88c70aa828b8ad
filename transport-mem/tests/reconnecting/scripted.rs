//! The memory transport behind a connection that fails as a test tells it to.

use std::{
    collections::{HashMap, VecDeque},
    future::pending,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use dotroute_mem::{
    Bus, Error, ErrorKind, Event, Events, MemTransport, QueueSpec, Result,
    transport::{
        Answer, Batch, Command, Consumer, ConsumerSpec, Declaration, Outcome, Query, RawDelivery,
        Reconnection, Routing, Settings, Transport, Window, async_trait,
    },
};
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

pub(crate) const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Call {
    Declare,
    Publish,
    Consume,
    Trade,
    Detach,
    Inspect,
    Manage,
    Reconnect,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Fault {
    /// The connection breaks before the backend sees the call.
    LoseRequest,
    /// The backend carries the call out, and then the connection breaks.
    LoseReply,
    /// The backend never sees the call, and the connection seems fine.
    Hang,
    /// The backend is busy for so long before it carries the call out.
    Delay(Duration),
    /// The backend refuses the call.
    Refuse(ErrorKind),
}

/// A batch as the transport was given it.
#[derive(Debug, PartialEq)]
pub(crate) struct Sent {
    pub(crate) sequence: u64,
    pub(crate) numbers: Vec<u32>,
}

struct State {
    url: String,
    client: Arc<MemTransport>,
    faults: HashMap<Call, VecDeque<Fault>>,
    is_reachable: bool,
    news: Reconnection,
    most_per_batch: usize,
    last_batch: Option<(u64, Vec<Routing>)>,
    calls: Vec<(Call, Instant)>,
    sent: Vec<Sent>,
}

/// The transport, and the test's hold on it.
#[derive(Clone)]
pub(crate) struct Scripted {
    settings: Settings,
    state: Arc<Mutex<State>>,
    is_connected: Arc<watch::Sender<bool>>,
}

fn new_url() -> String {
    static EXCHANGES: AtomicU64 = AtomicU64::new(0);
    format!("mem://{}?timeout={TIMEOUT:?}", EXCHANGES.fetch_add(1, Ordering::Relaxed))
}

fn unplugged() -> Error {
    Error::new(ErrorKind::Disconnected, "the cable is unplugged")
}

impl Scripted {
    /// A bus on a new exchange, in which the queue `jobs` is bound to `job`.
    pub(crate) async fn start() -> Result<(Bus, Self)> {
        let url = new_url();
        let client = Arc::new(MemTransport::connect(&url)?);
        let settings = client.settings().clone();
        let state = State {
            url,
            client,
            faults: HashMap::new(),
            is_reachable: true,
            news: Reconnection::Resumed,
            most_per_batch: usize::MAX,
            last_batch: None,
            calls: Vec::new(),
            sent: Vec::new(),
        };
        let is_connected = Arc::new(watch::Sender::new(true));
        let this = Self { settings, state: Arc::new(Mutex::new(state)), is_connected };
        let bus = Bus::new(this.clone());
        bus.queue("jobs").bind("job").declare().await?;
        this.state.lock().calls.clear();
        Ok((bus, this))
    }

    /// Another client of the exchange as it is now, whose connection never fails.
    pub(crate) fn operator(&self) -> Result<Bus> {
        MemTransport::connect(&self.state.lock().url).map(Bus::new)
    }

    /// The numbers that wait in a queue.
    pub(crate) async fn backlog(&self, queue: &str) -> Result<Vec<u32>> {
        self.operator()?.peek(queue, 1_000).await?.iter().map(|message| message.decode()).collect()
    }

    /// Gives the next calls of this kind a fault each.
    pub(crate) fn script(&self, call: Call, faults: impl IntoIterator<Item = Fault>) {
        self.state.lock().faults.entry(call).or_default().extend(faults);
    }

    pub(crate) fn answer_at_most(&self, messages: usize) {
        self.state.lock().most_per_batch = messages;
    }

    pub(crate) fn cut(&self) {
        self.is_connected.send_replace(false);
    }

    /// Cuts the connection, fails every attempt at a new one, and lets the bus notice.
    pub(crate) async fn unplug(&self) {
        self.state.lock().is_reachable = false;
        self.cut();
        settle().await;
    }

    pub(crate) fn plug_in(&self) {
        self.state.lock().is_reachable = true;
    }

    pub(crate) async fn lapse(&self) -> Result<()> {
        self.cut();
        self.state.lock().news = Reconnection::Lapsed;
        self.client().close().await
    }

    pub(crate) fn lose_state(&self) -> Result<()> {
        self.cut();
        let mut state = self.state.lock();
        state.url = new_url();
        state.client = Arc::new(MemTransport::connect(&state.url)?);
        (state.news, state.last_batch) = (Reconnection::StateLost, None);
        Ok(())
    }

    /// When each call of this kind was made.
    pub(crate) fn times(&self, kind: Call) -> Vec<Instant> {
        let calls = &self.state.lock().calls;
        calls.iter().filter(|(call, _)| *call == kind).map(|(_, time)| *time).collect()
    }

    pub(crate) fn take_sent(&self) -> Vec<Sent> {
        std::mem::take(&mut self.state.lock().sent)
    }

    fn client(&self) -> Arc<MemTransport> {
        Arc::clone(&self.state.lock().client)
    }

    async fn make<T>(&self, call: Call, work: impl Future<Output = Result<T>>) -> Result<T> {
        let fault = {
            let mut state = self.state.lock();
            state.calls.push((call, Instant::now()));
            if call != Call::Reconnect && !*self.is_connected.borrow() {
                return Err(unplugged());
            }
            state.faults.get_mut(&call).and_then(VecDeque::pop_front)
        };
        match fault {
            None => return work.await,
            Some(Fault::Hang) => return pending().await,
            Some(Fault::Delay(time)) => return sleep(time).then(|()| work).await,
            Some(Fault::Refuse(kind)) => return Err(Error::new(kind, "the backend says no")),
            Some(Fault::LoseReply) => drop(work.await),
            Some(Fault::LoseRequest) => {}
        }
        self.cut();
        Err(unplugged())
    }

    /// Stores a batch, or gives the first answer again, as a backend must.
    async fn store(&self, batch: &Batch) -> Result<Vec<Routing>> {
        let mut batch = batch.clone();
        match &*self.state.lock() {
            State { last_batch: Some((sequence, answer)), .. } if *sequence == batch.sequence => {
                return Ok(answer.clone());
            }
            state => batch.messages.truncate(state.most_per_batch),
        }
        let answer = self.client().publish(&batch).await?;
        self.state.lock().last_batch = Some((batch.sequence, answer.clone()));
        Ok(answer)
    }
}

#[async_trait]
impl Transport for Scripted {
    fn settings(&self) -> &Settings {
        &self.settings
    }

    async fn declare(&self, declaration: &Declaration) -> Result<QueueSpec> {
        self.make(Call::Declare, self.client().declare(declaration)).await
    }

    async fn publish(&self, batch: &Batch) -> Result<Vec<Routing>> {
        let numbers = batch.messages.iter().map(|sent| sent.message.decode());
        let sent = Sent { sequence: batch.sequence, numbers: numbers.collect::<Result<_>>()? };
        self.state.lock().sent.push(sent);
        self.make(Call::Publish, self.store(batch)).await
    }

    async fn consume(&self, spec: &ConsumerSpec) -> Result<Box<dyn Consumer>> {
        let consumer = self.make(Call::Consume, self.client().consume(spec)).await?;
        Ok(Box::new(ScriptedConsumer { transport: self.clone(), consumer }))
    }

    async fn inspect(&self, query: &Query) -> Result<Answer> {
        self.make(Call::Inspect, self.client().inspect(query)).await
    }

    async fn manage(&self, command: &Command) -> Result<u64> {
        self.make(Call::Manage, self.client().manage(command)).await
    }

    async fn disconnected(&self) -> Error {
        drop(self.is_connected.subscribe().wait_for(|is_connected| !is_connected).await);
        unplugged()
    }

    async fn reconnect(&self) -> Result<Reconnection> {
        self.make(Call::Reconnect, async {
            let mut state = self.state.lock();
            if !state.is_reachable {
                return Err(unplugged());
            }
            self.is_connected.send_replace(true);
            Ok(std::mem::replace(&mut state.news, Reconnection::Resumed))
        })
        .await
    }

    async fn close(&self) -> Result<()> {
        self.make(Call::Detach, self.client().close()).await
    }
}

struct ScriptedConsumer {
    transport: Scripted,
    consumer: Box<dyn Consumer>,
}

#[async_trait]
impl Consumer for ScriptedConsumer {
    async fn trade(&mut self, outcomes: &[Outcome], window: Window) -> Result<Vec<RawDelivery>> {
        self.transport.make(Call::Trade, self.consumer.trade(outcomes, window)).await
    }

    async fn ready(&mut self) {
        self.consumer.ready().await;
    }

    async fn close(&mut self) -> Result<()> {
        self.transport.make(Call::Detach, self.consumer.close()).await
    }
}

/// Lets every task run until it waits. The paused clock moves on only then.
pub(crate) async fn settle() {
    sleep(Duration::from_millis(1)).await;
}

/// Waits for the next reconnect, and returns the names of the events before it.
pub(crate) async fn reconnected(events: &mut Events) -> Vec<String> {
    let before =
        events.take_while(|event| std::future::ready(!matches!(event, Event::Reconnected { .. })));
    // On a paused clock, a reconnect that never comes then fails the test at once.
    before
        .map(name)
        .take_until(sleep(100 * TIMEOUT).map(|()| panic!("no reconnect")))
        .collect()
        .await
}

fn name(event: Event) -> String {
    format!("{event:?}").chars().take_while(char::is_ascii_alphabetic).collect()
}

/// Publishes the numbers to `job` together, and returns how many queues each reached.
pub(crate) async fn publish(bus: &Bus, numbers: &[u32]) -> Result<Vec<usize>> {
    let receipts = bus.publish_all(numbers.iter().map(|number| ("job", number))).await;
    receipts.into_iter().map(|receipt| Ok(receipt?.queues())).collect()
}
