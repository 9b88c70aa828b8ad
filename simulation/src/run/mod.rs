//! One run: its processes, its faults, and its end.

mod injecting;

use std::collections::BTreeMap;

use anyhow::Result;
use dotroute_chaos::{
    history::{Entry, ProcessId, Record, SECOND, SUPERVISOR, Time},
    schedule::Fault,
    workload::Queue,
};
use dotroute_core::internal::Broker;

use crate::{
    auditor::Auditor,
    client::{Client, Context, Role},
    hub::{self, Hub},
    network::Network,
    plan::{DRAIN_TIME, FAULTY_TIME, LIVENESS, RECOVERY_TIME},
    queues,
    world::{Event, ToClient, ToHub, World},
};

const AUDIT_INTERVAL: Time = SECOND;
/// No process has this id.
const HUB: ProcessId = ProcessId::MAX;

/// Runs the simulation of this seed, and returns what its processes wrote down.
pub fn simulate(seed: u64) -> Vec<Entry> {
    let mut run = Run {
        world: World::new(seed),
        network: Network::default(),
        hub: None,
        clients: BTreeMap::new(),
        last_connected: BTreeMap::new(),
        last_process: SUPERVISOR,
        lasting: BTreeMap::new(),
        frozen: BTreeMap::new(),
    };
    if let Err(error) = run.run() {
        run.world.record(SUPERVISOR, Record::Unexpected(format!("{error:#}")));
    }
    run.world.history
}

struct Run {
    world: World,
    network: Network,
    /// `None` while it is down.
    hub: Option<(Hub, Auditor)>,
    clients: BTreeMap<ProcessId, Client>,
    last_connected: BTreeMap<ProcessId, Time>,
    last_process: ProcessId,
    /// The fault that each process is under, and since when. It has one at a time.
    lasting: BTreeMap<ProcessId, (Fault, Time)>,
    /// The events that wait for each frozen process.
    frozen: BTreeMap<ProcessId, Vec<Event>>,
}

impl Run {
    fn run(&mut self) -> Result<()> {
        self.start_hub()?;
        let plan = self.world.plan;
        if !plan.is_timed {
            self.world.record(SUPERVISOR, Record::Omitted(Queue::Partitioned));
        }
        (0..plan.publishers).try_for_each(|_| self.spawn(Role::Publisher))?;
        (0..plan.consumers).try_for_each(|_| self.spawn(Role::Consumer))?;
        for event in [Event::HubTick, Event::Audit, Event::Fault] {
            self.world.schedule(0, event);
        }
        let publishing_ends = FAULTY_TIME + RECOVERY_TIME;
        self.run_until(publishing_ends, |_| false)?;
        self.run_until(publishing_ends + DRAIN_TIME, |run| {
            let broker = run.hub.as_mut().map(|(hub, _)| hub.server.broker());
            broker.is_some_and(|it| it.depth() + it.scheduled() == 0)
                && run.clients.values().all(Client::is_flushed)
        })?;
        self.check_followed_queue()?;
        for process in self.clients.keys().copied().collect::<Vec<_>>() {
            self.with_client(process, Client::stop)?;
        }
        self.run_until(self.world.now + LIVENESS, |_| false)?;
        anyhow::ensure!(self.clients.is_empty(), "a client could not stop");
        let Some((hub, auditor)) = &mut self.hub else { anyhow::bail!("the hub is down") };
        auditor.conclude(&mut self.world, hub.server.broker())
    }

    /// By now every client that can has caught up with the changes that the others made.
    fn check_followed_queue(&mut self) -> Result<()> {
        let Some((hub, auditor)) = &mut self.hub else { anyhow::bail!("the hub is down") };
        let queue = queues::name(Queue::Shared)?;
        let spec = auditor.spec(&self.world, hub.server.broker(), &queue)?;
        for (process, followed) in self.clients.iter().map(|(id, it)| (id, it.followed(&queue))) {
            anyhow::ensure!(
                followed.is_none() || followed == spec,
                "process {process} would restore {followed:?}, not {spec:?}"
            );
        }
        Ok(())
    }

    fn run_until(&mut self, time: Time, is_done: impl Fn(&mut Self) -> bool) -> Result<()> {
        while self.world.now < time
            && !is_done(self)
            && let Some(event) = self.world.next_event()
        {
            if self.network.lets_through(&event) {
                self.handle(event)?;
            }
        }
        Ok(())
    }

    fn handle(&mut self, event: Event) -> Result<()> {
        let process = match event {
            Event::AtClient(process, ..) | Event::Wake(process) => process,
            Event::AtHub(..) | Event::HubTick | Event::HubTimer | Event::HubCommit => HUB,
            Event::Audit | Event::Fault | Event::Heal(_) => SUPERVISOR,
        };
        if let Some(waiting) = self.frozen.get_mut(&process) {
            waiting.push(event);
            return Ok(());
        }
        let (world, network) = (&mut self.world, &mut self.network);
        match (event, &mut self.hub) {
            (Event::AtClient(process, socket, frame), _) => {
                self.with_client(process, |client, cx| client.receive(cx, socket, frame))?;
            }
            (Event::Wake(process), _) => self.with_client(process, Client::wake)?,
            (Event::AtHub(socket, frame), Some((hub, _))) => {
                hub.receive(world, network, socket, frame)?;
                // A small queue keeps few of them.
                if hub.server.broker().dead_letters() > 0 {
                    self.operate(|auditor, world, broker| auditor.audit(world, broker).map(drop))?;
                }
            }
            (Event::AtHub(socket, ToHub::Hello(_)), None) => {
                network.send_to_client(world, socket, ToClient::Close);
            }
            (Event::HubTimer, Some((hub, _))) => hub.advance(world, network)?,
            (Event::HubCommit, Some((hub, _))) => {
                hub.commit(world)?;
                hub.transmit(world, network)?;
            }
            (Event::AtHub(..) | Event::HubTimer | Event::HubCommit, None) => {}
            (Event::HubTick, hub) => {
                hub.iter_mut().try_for_each(|(hub, _)| hub.tick(world, network))?;
                world.schedule(world.now + hub::TICK, Event::HubTick);
            }
            (Event::Audit, _) => {
                world.schedule(world.now + AUDIT_INTERVAL, Event::Audit);
                self.operate(|auditor, world, broker| {
                    auditor.cancel_some(world, broker)?;
                    auditor.interfere(world, broker)
                })?;
            }
            (Event::Fault, _) => self.next_fault()?,
            (Event::Heal(process), _) => self.heal(process)?,
        }
        Ok(())
    }

    fn start_hub(&mut self) -> Result<()> {
        let mut hub = Hub::start(&mut self.world)?;
        let auditor = Auditor::new(hub.server.broker());
        self.hub = Some((hub, auditor));
        Ok(())
    }

    /// Lets the auditor work on the hub, if that runs.
    fn operate(
        &mut self,
        work: impl FnOnce(&mut Auditor, &mut World, &mut Broker) -> Result<()>,
    ) -> Result<()> {
        let Some((hub, auditor)) = &mut self.hub else { return Ok(()) };
        work(auditor, &mut self.world, hub.server.broker())?;
        hub.commit_all(&mut self.world)?;
        self.world.schedule(self.world.now, Event::HubTimer);
        Ok(())
    }

    fn with_client(
        &mut self,
        process: ProcessId,
        act: impl FnOnce(&mut Client, &mut Context<'_>) -> Result<()>,
    ) -> Result<()> {
        let Some(client) = self.clients.get_mut(&process) else { return Ok(()) };
        act(client, &mut Context { world: &mut self.world, network: &mut self.network })?;
        if client.has_stopped() {
            self.end(process);
        }
        Ok(())
    }

    fn spawn(&mut self, role: Role) -> Result<()> {
        self.last_process += 1;
        let cx = &mut Context { world: &mut self.world, network: &mut self.network };
        self.clients.insert(self.last_process, Client::start(cx, self.last_process, role)?);
        self.last_connected.insert(self.last_process, self.world.now);
        Ok(())
    }

    fn end(&mut self, process: ProcessId) {
        if let Some(client) = self.clients.remove(&process) {
            client.exit(&mut Context { world: &mut self.world, network: &mut self.network });
            self.last_connected.remove(&process);
            self.world.record(SUPERVISOR, Record::Gone(process));
        }
    }
}
