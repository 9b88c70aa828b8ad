//! The parent process: starts everything, deals the faults, and winds up.

mod auditor;
mod child;
mod crew;
mod servers;

use std::{
    path::Path,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use dotroute_testkit::Proxy;
use tokio::{runtime, task::JoinHandle};

use self::{auditor::Auditor, child::Nursery, crew::Crew, servers::Servers};
use crate::{
    history::{DIRECTOR, History, Record, Time, Upheaval, machine_time},
    schedule::{Fault, NetworkFault, Plan, Round, ServerFault, Setup, Strike},
};

/// For publishers to show that they have recovered.
const LAST_CALM: Duration = Duration::from_secs(3);

struct Director {
    setup: Setup,
    history: History,
    runtime: runtime::Handle,
    auditor: Auditor,
    crew: Crew,
    servers: Servers,
    churn: Option<JoinHandle<Result<()>>>,
    /// The node that was the master when the servers were last whole, and when that was.
    settled: (usize, Time),
}

pub(crate) fn direct(plan: Plan, directory: &Path) -> Result<()> {
    let history = History::begin(directory, DIRECTOR, machine_time())?;
    history.write(Record::Planned(plan));
    // This thread blocks as it likes, while proxies and the auditor go on in the runtime's.
    let runtime = runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let runtime_handle = runtime.handle().clone();
    let nursery = Nursery::new(history.clone(), directory)?;
    let mut servers = Servers::start(plan.setup, &nursery, &runtime_handle)?;
    let auditor = runtime.block_on(Auditor::start(&servers.direct_url(), &history))?;
    let crew = Crew::start(nursery, &mut servers)?;
    let settled = (servers.settle()?, history.now());
    let mut director = Director {
        setup: plan.setup,
        history,
        runtime: runtime_handle,
        auditor,
        crew,
        servers,
        churn: None,
        settled,
    };

    let began = Instant::now();
    let played = plan
        .rounds()
        .take_while(|_| began.elapsed() < plan.length)
        .try_for_each(|round| director.play(&round))
        .and_then(|()| director.wind_up());
    if let Err(error) = played {
        director.history.write(Record::Wrong(format!("the run broke off: {error:#}")));
    }
    director.servers.keep_logs(directory)
}

impl Director {
    fn play(&mut self, round: &Round) -> Result<()> {
        sleep(round.calm);
        let (began, mut master_struck) = (Instant::now(), None);
        let moments =
            round.strikes.iter().flat_map(|it| [(it.begins, true, it), (it.ends, false, it)]);
        let mut moments: Vec<_> = moments.collect();
        moments.sort_by_key(|(after, ..)| *after);
        for (after, begins, strike) in moments {
            sleep(after.saturating_sub(began.elapsed()));
            if begins {
                use ServerFault::{FailOver, Freeze, Restart, Wipe};
                if let Fault::Server(fault @ (FailOver | Freeze | Restart | Wipe)) = strike.fault {
                    master_struck = Some((fault, self.history.now()));
                }
                self.history.write(Record::Began(strike.fault));
                self.begin(strike).with_context(|| format!("at the start of {strike:?}"))?;
            } else {
                self.end(strike).with_context(|| format!("at the end of {strike:?}"))?;
                self.history.write(Record::Ended(strike.fault));
                if let (Fault::Server(ServerFault::Wipe), Some((_, since))) =
                    (strike.fault, master_struck)
                {
                    self.history.write(Record::Upheaval { kind: Upheaval::Wipe, since });
                }
            }
        }
        self.conclude(round, master_struck.map(|(_, since)| since))
    }

    /// Waits until all is whole again, and notes a failover that may have lost writes.
    fn conclude(&mut self, round: &Round, master_struck: Option<Time>) -> Result<()> {
        if let Some(churn) = self.churn.take() {
            self.runtime.block_on(churn)??;
        }
        let (master, (last_master, last_settled)) = (self.servers.settle()?, self.settled);
        let is_handover = self.setup == Setup::Cluster
            && round.strikes.iter().any(|strike| {
                matches!(strike.fault, Fault::Server(ServerFault::FailOver | ServerFault::MoveSlot))
            });
        if master != last_master && !is_handover {
            // A busy machine can also make a master look dead.
            let since = master_struck.unwrap_or(last_settled);
            self.history.write(Record::Upheaval { kind: Upheaval::Failover, since });
        }
        self.settled = (master, self.history.now());
        self.crew.await_recruits()
    }

    fn begin(&mut self, &Strike { fault, lot, .. }: &Strike) -> Result<()> {
        match fault {
            Fault::Client(fault) => self.crew.strike(fault, lot)?,
            Fault::Network(fault) => self.servers.proxies(lot).for_each(match fault {
                NetworkFault::Cut => Proxy::cut,
                NetworkFault::Refuse => Proxy::refuse,
                NetworkFault::Silence => Proxy::silence,
                NetworkFault::Strand => Proxy::strand,
                NetworkFault::LoseReplies => Proxy::lose_replies,
            }),
            Fault::Server(ServerFault::ChurnBindings) => {
                self.churn = Some(self.auditor.churn(&self.runtime));
            }
            Fault::Server(ServerFault::FillMemory) if self.setup == Setup::Hub => {
                self.runtime.block_on(self.auditor.take_on_ballast())?;
            }
            Fault::Server(fault) => self.servers.strike(fault, self.settled.0, lot)?,
        }
        Ok(())
    }

    fn end(&mut self, &Strike { fault, lot, .. }: &Strike) -> Result<()> {
        match fault {
            Fault::Client(fault) => self.crew.mend(fault, lot)?,
            Fault::Network(_) => self.servers.proxies(lot).for_each(Proxy::heal),
            Fault::Server(ServerFault::ChurnBindings) => {}
            Fault::Server(ServerFault::FillMemory) if self.setup == Setup::Hub => {
                self.runtime.block_on(self.auditor.drop_ballast())?;
            }
            Fault::Server(fault) => self.servers.mend(fault, self.settled.0, lot)?,
        }
        Ok(())
    }

    fn wind_up(&mut self) -> Result<()> {
        self.history.write(Record::Calm);
        sleep(LAST_CALM);
        self.crew.rest()?;
        self.runtime.block_on(self.auditor.await_drain())?;
        self.crew.dismiss()?;
        self.runtime.block_on(self.auditor.clear_up())?;
        for leftover in self.servers.leftovers()? {
            self.history.write(Record::LeftBehind(leftover));
        }
        Ok(())
    }
}
