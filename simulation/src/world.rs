//! The clock, the events to come, the source of chance and the history.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use dotroute_chaos::history::{Entry, ProcessId, Record, Time};
use dotroute_core::{
    internal::{
        MemoryTables, Now,
        protocol::{Hello, Reply, Request},
    },
    transport::Timestamp,
};
use fastrand::Rng;

use crate::{plan::Plan, temporary::AutoDeleted, timed::Ledger};

/// Never used twice in one run.
pub(crate) type SocketId = u64;

pub(crate) enum ToHub {
    Hello(Box<Hello>),
    Request(u64, Box<Request<'static>>),
    Close,
}

pub(crate) enum ToClient {
    Reply(u64, Box<Reply>),
    Close,
}

pub(crate) enum Event {
    AtHub(SocketId, ToHub),
    AtClient(ProcessId, SocketId, ToClient),
    /// A client's timer.
    Wake(ProcessId),
    HubTick,
    /// Something in the hub falls due or expires.
    HubTimer,
    /// The hub's commit is made.
    HubCommit,
    Audit,
    Fault,
    /// The fault that this process is under is over.
    Heal(ProcessId),
}

pub(crate) struct World {
    pub(crate) plan: Plan,
    pub(crate) now: Time,
    pub(crate) rng: Rng,
    pub(crate) history: Vec<Entry>,
    pub(crate) ledger: Ledger,
    pub(crate) auto_deleted: AutoDeleted,
    /// How many requests have had their reply.
    pub(crate) replies: u64,
    /// What the hub's store has, and when a hub last started with nothing.
    pub(crate) tables: MemoryTables,
    pub(crate) wiped: Time,
    origin: Instant,
    /// By time, and then in the order in which they were scheduled.
    events: BTreeMap<(Time, u64), Event>,
    scheduled: u64,
}

impl World {
    pub(crate) fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (plan, history, events) = (Plan::new(&mut rng), Vec::new(), BTreeMap::new());
        let (ledger, origin) = (Ledger::default(), Instant::now());
        Self {
            plan,
            now: 0,
            rng,
            history,
            ledger,
            auto_deleted: AutoDeleted::default(),
            replies: 0,
            tables: MemoryTables::new(),
            wiped: 0,
            origin,
            events,
            scheduled: 0,
        }
    }

    pub(crate) fn instant(&self) -> Instant {
        self.origin + Duration::from_micros(self.now)
    }

    pub(crate) fn clocks(&self) -> Now {
        Now { instant: self.instant(), wall: Timestamp::from(self.now) }
    }

    /// The first time that is not before `instant`.
    pub(crate) fn time_of(&self, instant: Instant) -> Time {
        instant.duration_since(self.origin).as_nanos().div_ceil(1_000) as Time
    }

    /// A time from now until `most` later.
    pub(crate) fn within(&mut self, most: Time) -> Time {
        self.now + self.rng.u64(..=most)
    }

    pub(crate) fn one_in(&mut self, cases: u64) -> bool {
        self.rng.u64(..cases) == 0
    }

    /// Whether a new hub or client stands for the first release, which has no capabilities.
    pub(crate) fn choose_old(&mut self) -> bool {
        !self.plan.is_timed && self.one_in(6)
    }

    pub(crate) fn schedule(&mut self, time: Time, event: Event) {
        self.scheduled += 1;
        self.events.insert((time, self.scheduled), event);
    }

    /// Moves the clock to the next event.
    pub(crate) fn next_event(&mut self) -> Option<Event> {
        let ((time, _), event) = self.events.pop_first()?;
        self.now = self.now.max(time);
        Some(event)
    }

    /// A time that nothing else has, since the checker orders by time alone.
    pub(crate) fn unique_time(&mut self) -> Time {
        self.now += 1;
        self.now
    }

    pub(crate) fn record(&mut self, process: ProcessId, record: Record) {
        self.record_together(process, [record]);
    }

    pub(crate) fn record_together(
        &mut self,
        process: ProcessId,
        records: impl IntoIterator<Item = Record>,
    ) {
        let time = self.unique_time();
        self.history.extend(records.into_iter().map(|record| Entry(time, process, record)));
    }
}
