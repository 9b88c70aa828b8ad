//! One reading of the stats for all who ask, and a prompt answer when there is none.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    task::unconstrained,
    time::{Instant, timeout_at},
};

use crate::{Bus, Error, ErrorKind, Event, Events, Result, Stats};

const FRESH_FOR: Duration = Duration::from_secs(1);
/// Well inside Prometheus's default scrape timeout. A call on the bus itself waits far longer.
const TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Debug)]
pub(crate) struct Sample {
    pub(crate) stats: Arc<Stats>,
    #[cfg_attr(not(feature = "dashboard"), expect(dead_code))]
    pub(crate) at: Instant,
}

/// Reads on demand, so that it costs the backend nothing while nobody looks.
#[derive(Debug)]
pub(crate) struct Sampler {
    bus: Bus,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    reading: Option<Reading>,
    events: Events,
    disconnection: Option<Error>,
    state_losses: u64,
}

impl State {
    fn read_events(&mut self) {
        while let Some(Some(event)) = unconstrained(self.events.next()).now_or_never() {
            match event {
                Event::Disconnected { cause, .. } => self.disconnection = Some(cause),
                Event::Reconnected { .. } => self.disconnection = None,
                Event::StateLost { .. } => self.state_losses += 1,
                _ => {}
            }
        }
    }
}

/// One call of `stats`. It runs to its end in a task, so impatient callers cannot pile calls up.
#[derive(Clone, Debug)]
struct Reading {
    began: Instant,
    answer: watch::Receiver<Option<(Instant, Result<Arc<Stats>>)>>,
}

impl Sampler {
    pub(crate) fn new(bus: Bus) -> Self {
        let state =
            State { reading: None, events: bus.events(), disconnection: None, state_losses: 0 };
        Self { bus, state: Mutex::new(state) }
    }

    pub(crate) fn bus(&self) -> &Bus {
        &self.bus
    }

    pub(crate) async fn sample(&self) -> Result<Sample> {
        let Reading { began, mut answer } = self.reading();
        let answered = timeout_at(began + TIMEOUT, answer.wait_for(Option::is_some)).await;
        match answered.ok().and_then(|answer| answer.ok()?.clone()) {
            Some((at, stats)) => stats.map(|stats| Sample { stats, at }),
            None => Err(self.explain_silence()),
        }
    }

    fn reading(&self) -> Reading {
        let mut state = self.state.lock();
        let is_current = |reading: &Reading| {
            reading.answer.borrow().as_ref().is_none_or(|(at, _)| at.elapsed() < FRESH_FOR)
        };
        let reading = state.reading.take().filter(is_current).unwrap_or_else(|| {
            let (sender, answer) = watch::channel(None);
            let bus = self.bus.clone();
            tokio::spawn(async move {
                let stats = bus.stats().await.map(Arc::new);
                sender.send_replace(Some((Instant::now(), stats)));
            });
            Reading { began: Instant::now(), answer }
        });
        state.reading.insert(reading).clone()
    }

    /// How often the bus has found that the backend lost state.
    pub(crate) fn state_losses(&self) -> u64 {
        let mut state = self.state.lock();
        state.read_events();
        state.state_losses
    }

    fn explain_silence(&self) -> Error {
        let mut state = self.state.lock();
        state.read_events();
        state.disconnection.clone().unwrap_or_else(|| {
            Error::new(ErrorKind::Timeout, format!("the backend gave no answer in {TIMEOUT:?}"))
        })
    }
}
