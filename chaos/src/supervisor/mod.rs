//! The parent process: starts everything, injects the faults, and cleans up.

mod auditor;
mod child;
mod clients;
mod clock;
mod network;
mod servers;

use std::{
    path::Path,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use tokio::{runtime, task::JoinHandle};

use self::{
    auditor::Auditor,
    child::Spawner,
    clients::Clients,
    servers::{Servers, Victim},
};
use crate::{
    history::{Record, SUPERVISOR, StateLoss, Time},
    recorder::{Recorder, machine_time},
    schedule::{Fault, Injection, Plan, Round, ServerFault, Setup},
};

const CLIENTS: usize = 5;
/// For publishers to show that they have recovered.
const RECOVERY_TIME: Duration = Duration::from_secs(3);

struct Supervisor {
    setup: Setup,
    recorder: Recorder,
    runtime: runtime::Handle,
    auditor: Auditor,
    clients: Clients,
    servers: Servers,
    churn: Option<JoinHandle<Result<()>>>,
    /// The master of each shard when the servers were last whole, and when that was.
    settled: (Vec<usize>, Time),
}

/// Carries out `plan`, and leaves the histories and logs in `directory`.
///
/// It starts copies of this program, whose subcommand `child` must take
/// [`ChildArguments`](crate::ChildArguments).
pub fn supervise(plan: Plan, directory: &Path) -> Result<()> {
    let recorder = Recorder::begin(directory, SUPERVISOR, machine_time())?;
    recorder.write(Record::Planned(plan));
    // This thread blocks as it likes, while proxies and the auditor go on in the runtime's.
    let runtime = runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let runtime_handle = runtime.handle().clone();
    let spawner = Spawner::new(recorder.clone(), directory, plan.full_speed)?;
    let mut servers = Servers::start(plan.setup, &spawner, &runtime_handle)?;
    let auditor =
        runtime.block_on(Auditor::start(&servers.direct_url(), &recorder, plan.full_speed))?;
    servers.note_slots(runtime.block_on(auditor.slots())?);
    let clients = Clients::start(spawner, &mut servers)?;
    let settled = (servers.settle()?, recorder.now());
    let mut supervisor = Supervisor {
        setup: plan.setup,
        recorder,
        runtime: runtime_handle,
        auditor,
        clients,
        servers,
        churn: None,
        settled,
    };

    let began = Instant::now();
    let outcome = plan
        .rounds()
        .take_while(|_| began.elapsed() < plan.length)
        .try_for_each(|round| supervisor.run_round(&round))
        .and_then(|()| supervisor.finish());
    if let Err(error) = outcome {
        supervisor.recorder.write(Record::Unexpected(format!("the run broke off: {error:#}")));
    }
    supervisor.servers.keep_logs(directory)
}

impl Supervisor {
    fn run_round(&mut self, round: &Round) -> Result<()> {
        sleep(round.pause);
        let (began, mut master_fault) = (Instant::now(), None);
        let moments =
            round.injections.iter().flat_map(|it| [(it.begins, true, it), (it.ends, false, it)]);
        let mut moments: Vec<_> = moments.collect();
        moments.sort_by_key(|(after, ..)| *after);
        for (after, begins, injection) in moments {
            sleep(after.saturating_sub(began.elapsed()));
            if begins {
                use ServerFault::{FailOver, Freeze, MoveSlot, Partition, Restart, Wipe};
                if let Fault::Server(
                    fault @ (FailOver | Freeze | Restart | Wipe | Partition | MoveSlot),
                ) = injection.fault
                {
                    master_fault = Some((fault, self.victim(injection), self.recorder.now()));
                }
                self.recorder.write(Record::Began(injection.fault));
                self.begin(injection).with_context(|| format!("at the start of {injection:?}"))?;
            } else {
                self.end(injection).with_context(|| format!("at the end of {injection:?}"))?;
                self.recorder.write(Record::Ended(injection.fault));
                if let (Fault::Server(ServerFault::Wipe), Some((.., since))) =
                    (injection.fault, master_fault)
                {
                    self.recorder.write(Record::StateLoss { kind: StateLoss::Wipe, since });
                }
            }
        }
        self.finish_round(master_fault)
    }

    /// Waits until all is whole again, and notes the failovers that may have lost writes.
    fn finish_round(&mut self, master_fault: Option<(ServerFault, Victim, Time)>) -> Result<()> {
        if let Some(churn) = self.churn.take() {
            self.runtime.block_on(churn)??;
        }
        let (masters, (last_masters, last_settled)) = (self.servers.settle()?, &self.settled);
        for (shard, (&last, &master)) in last_masters.iter().zip(&masters).enumerate() {
            let since = match master_fault.filter(|(_, victim, _)| victim.master == last) {
                _ if master == last => continue,
                Some((ServerFault::FailOver, ..)) if self.setup != Setup::Sentinel => continue,
                Some((ServerFault::MoveSlot, victim, _)) if victim.shard == shard => continue,
                Some((.., since)) => since,
                // A busy machine can also make a master look dead.
                None => *last_settled,
            };
            let loss = Record::StateLoss { kind: StateLoss::Failover, since };
            self.recorder.write(Record::OnShard(shard, Box::new(loss)));
        }
        self.settled = (masters, self.recorder.now());
        self.clients.await_ready()
    }

    fn victim(&self, injection: &Injection) -> Victim {
        let (masters, seed) = (&self.settled.0, injection.victim_seed);
        let shard = seed / 256 % masters.len();
        Victim { shard, master: masters[shard], seed }
    }

    fn begin(
        &mut self,
        injection @ &Injection { fault, victim_seed, begins, ends }: &Injection,
    ) -> Result<()> {
        match fault {
            Fault::Client(fault) => self.clients.inject(fault, victim_seed, ends - begins)?,
            Fault::Network(fault) => self.servers.network.inject(fault, victim_seed),
            Fault::Server(ServerFault::ChurnBindings) => {
                self.churn = Some(self.auditor.churn(&self.runtime));
            }
            Fault::Server(ServerFault::FillMemory) if self.setup.is_hub() => {
                self.runtime.block_on(self.auditor.fill_memory())?;
            }
            Fault::Server(fault) => self.servers.inject(fault, self.victim(injection))?,
        }
        Ok(())
    }

    fn end(&mut self, injection @ &Injection { fault, victim_seed, .. }: &Injection) -> Result<()> {
        match fault {
            Fault::Client(fault) => self.clients.repair(fault, victim_seed)?,
            Fault::Network(_) => self.servers.network.repair(victim_seed),
            Fault::Server(ServerFault::ChurnBindings) => {}
            Fault::Server(ServerFault::FillMemory) if self.setup.is_hub() => {
                self.runtime.block_on(self.auditor.free_memory())?;
            }
            Fault::Server(fault) => self.servers.repair(fault, self.victim(injection))?,
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        self.recorder.write(Record::FaultsEnded);
        sleep(RECOVERY_TIME);
        self.clients.stop_work()?;
        self.runtime.block_on(self.auditor.await_drain())?;
        self.clients.shut_down()?;
        self.runtime.block_on(self.auditor.clean_up())?;
        for leftover in self.servers.leftovers()? {
            self.recorder.write(Record::LeftBehind(leftover));
        }
        Ok(())
    }
}
