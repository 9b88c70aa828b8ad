//! Choosing a fault's victim, and beginning and ending the fault.

use std::time::Duration;

use anyhow::Result;
use dotroute_chaos::{
    history::{ProcessId, Record, SUPERVISOR, StateLoss, Time},
    schedule::{ClientFault, Fault, NetworkFault, ServerFault},
};

use super::{HUB, Run};
use crate::{
    auditor::Auditor,
    client::{Client, Role},
    faults,
    plan::{FAULTY_TIME, LIVENESS},
    world::Event,
};

/// The checker expects a client to come back soon, so after this long away it is left alone.
const LONGEST_OUTAGE: Time = 2 * LIVENESS;

impl Run {
    pub(super) fn next_fault(&mut self) -> Result<()> {
        if self.world.now >= FAULTY_TIME {
            self.world.record(SUPERVISOR, Record::FaultsEnded);
            return Ok(());
        }
        let next = self.world.within(self.world.plan.fault_gap);
        self.world.schedule(next, Event::Fault);
        let (fault, length) = faults::choose(&mut self.world);
        let Some(victim) = self.choose_victim(fault) else { return Ok(()) };
        self.world.record(SUPERVISOR, Record::Began(fault));
        let until = (self.world.now + length).min(FAULTY_TIME);
        self.inject(fault, victim, until)
    }

    fn choose_victim(&mut self, fault: Fault) -> Option<ProcessId> {
        use ClientFault::{FreezeConsumer, FreezePublisher, KillPublisher};

        let now = self.world.now;
        for (&process, _) in self.clients.iter().filter(|(_, client)| client.is_connected()) {
            self.last_connected.insert(process, now);
        }
        let is_fit = |process: &ProcessId| self.last_connected[process] + LONGEST_OUTAGE > now;
        // A dead consumer keeps its single-active turn until it lapses. If most died sooner than
        // that, no live one would ever be served.
        let least_age = if self.world.one_in(8) { 0 } else { LONGEST_OUTAGE };
        let can_suffer = |client: &Client| match fault {
            Fault::Client(FreezePublisher | FreezeConsumer) if !client.is_connected() => false,
            Fault::Client(KillPublisher | FreezePublisher) => client.role == Role::Publisher,
            Fault::Client(_) => client.role == Role::Consumer && client.started + least_age <= now,
            Fault::Network(_) => client.has_socket(),
            Fault::Server(_) => true,
        };
        let mut victims: Vec<_> = match fault {
            Fault::Server(ServerFault::Restart) if self.world.plan.commit_time.is_none() => {
                Vec::new()
            }
            Fault::Server(_) => {
                self.clients.keys().all(is_fit).then_some(HUB).into_iter().collect()
            }
            _ => self
                .clients
                .iter()
                .filter(|it| is_fit(it.0) && can_suffer(it.1))
                .map(|it| *it.0)
                .collect(),
        };
        // A client that is stopping can still lose its connection.
        let is_brief = matches!(fault, Fault::Network(NetworkFault::Cut));
        victims.retain(|process| is_brief || !self.lasting.contains_key(process));
        self.world.rng.choice(victims)
    }

    fn inject(&mut self, fault: Fault, victim: ProcessId, mut until: Time) -> Result<()> {
        let (since, world) = (self.world.now, &mut self.world);
        match fault {
            Fault::Network(NetworkFault::Cut) => {
                self.network.inject(world, Some(victim), NetworkFault::Cut, until);
                return Ok(());
            }
            Fault::Network(fault) => self.network.inject(world, Some(victim), fault, until),
            Fault::Client(ClientFault::KillPublisher) => self.replace(victim, Role::Publisher)?,
            Fault::Client(ClientFault::KillConsumer) => self.replace(victim, Role::Consumer)?,
            Fault::Client(ClientFault::ReplaceConsumer) => {
                self.with_client(victim, Client::stop)?;
                self.spawn(Role::Consumer)?;
            }
            Fault::Client(_) | Fault::Server(ServerFault::Freeze) => {
                self.frozen.insert(victim, Vec::new());
            }
            Fault::Server(fault @ (ServerFault::Wipe | ServerFault::Restart)) => {
                self.hub.take().map(|(hub, _)| hub.crash(world, &mut self.network)).transpose()?;
                world.tables.retain(|_, _| fault == ServerFault::Restart);
                self.network.inject(world, None, NetworkFault::Cut, until);
                // Until its last replies have arrived, as the checker takes for granted.
                until += 2 * world.plan.latency;
            }
            Fault::Server(_) => self.operate(Auditor::fill_memory)?,
        }
        self.lasting.insert(victim, (fault, since));
        self.world.schedule(until, Event::Heal(victim));
        Ok(())
    }

    fn replace(&mut self, process: ProcessId, role: Role) -> Result<()> {
        self.end(process);
        self.spawn(role)
    }

    pub(super) fn heal(&mut self, process: ProcessId) -> Result<()> {
        let Some((fault, since)) = self.lasting.remove(&process) else { return Ok(()) };
        let world = &mut self.world;
        match (fault, &mut self.hub) {
            // The deadline of its shutdown.
            (Fault::Client(ClientFault::ReplaceConsumer), _) => self.end(process),
            (Fault::Server(ServerFault::Wipe), _) => {
                self.start_hub()?;
                self.world.record(SUPERVISOR, Record::StateLoss { kind: StateLoss::Wipe, since });
            }
            (Fault::Server(ServerFault::Restart), _) => self.start_hub()?,
            (Fault::Server(ServerFault::Freeze), Some((hub, _))) => {
                let pause = Duration::from_micros(world.now - since);
                hub.server.broker().excuse_silence(world.instant(), pause);
            }
            (Fault::Server(_), _) => {
                self.operate(|it, world, broker| it.free_memory(world, broker))?
            }
            _ => {}
        }
        let waiting = self.frozen.remove(&process).unwrap_or_default();
        waiting.into_iter().try_for_each(|event| self.handle(event))
    }
}
