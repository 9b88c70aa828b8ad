//! Core's server on the simulated network.

use std::collections::BTreeMap;

use anyhow::Result;
use dotroute_chaos::history::Time;
use dotroute_core::{
    Error, ErrorKind,
    internal::{
        Broker, BrokerLimits, ConnectionId, Server,
        protocol::{NO_CALL, Reply},
    },
    transport::RawDelivery,
};

use crate::{
    disk::Disk,
    network::Network,
    plan::MILLISECOND,
    timed,
    world::{Event, SocketId, ToClient, ToHub, World},
};

pub(crate) const MEMORY: u64 = 1 << 20;
/// How often it sends heartbeats and looks for silent sessions.
pub(crate) const TICK: Time = 250 * MILLISECOND;

pub(crate) struct Hub {
    pub(crate) server: Server,
    disk: Option<Disk>,
    is_old: bool,
    /// The earliest of its timers.
    wakes_at: Option<Time>,
    connections: BTreeMap<SocketId, ConnectionId>,
    sockets: BTreeMap<ConnectionId, SocketId>,
}

impl Hub {
    pub(crate) fn start(world: &mut World) -> Result<Self> {
        let limits = BrokerLimits { clients: 1_024, exchanges: 1, memory: MEMORY };
        let epoch = world.unique_time().to_string();
        let (disk, broker) = match world.plan.commit_time {
            Some(_) => Disk::open(world, limits, &epoch).map(|(disk, it)| (Some(disk), it))?,
            None => (None, Broker::new(Some(limits))),
        };
        world.auto_deleted.note_hub_started();
        if world.tables.is_empty() {
            world.ledger.state_lost();
            world.wiped = world.now;
        }
        let (server, is_old) = (Server::new(broker, epoch), disk.is_none() && world.choose_old());
        let (connections, sockets) = Default::default();
        let mut hub = Self { server, disk, is_old, wakes_at: None, connections, sockets };
        hub.commit_all(world)?;
        world.schedule(world.now, Event::HubTimer);
        Ok(hub)
    }

    /// Ends the commit that is under way.
    pub(crate) fn commit(&mut self, world: &mut World) -> Result<()> {
        let number = self.disk.as_mut().map(|disk| disk.finish(&mut world.tables)).transpose()?;
        number.flatten().into_iter().for_each(|number| self.server.committed(number));
        Ok(())
    }

    /// Commits all that there is, as an operator's answer would wait for.
    pub(crate) fn commit_all(&mut self, world: &mut World) -> Result<()> {
        self.commit(world)?;
        self.begin_commit(world);
        self.commit(world)
    }

    fn begin_commit(&mut self, world: &mut World) {
        if let Some(Disk { writing: writing @ None, .. }) = &mut self.disk {
            *writing = self.server.take_changes(world.clocks());
            if let Some(longest) = world.plan.commit_time.filter(|_| writing.is_some()) {
                let time = world.within(longest);
                world.schedule(time, Event::HubCommit);
            }
        }
    }

    /// It is killed, or its commit fails. Either way, that may or may not have been made.
    pub(crate) fn crash(mut self, world: &mut World, network: &mut Network) -> Result<()> {
        if let Some(disk) = self.disk.as_mut().filter(|_| world.one_in(2)) {
            disk.finish(&mut world.tables)?;
        }
        if world.one_in(2) {
            drop(self.server.unload(&Error::new(ErrorKind::Disconnected, "a write failed")));
            self.transmit(world, network)?;
        }
        Ok(())
    }

    pub(crate) fn receive(
        &mut self,
        world: &mut World,
        network: &mut Network,
        from: SocketId,
        frame: ToHub,
    ) -> Result<()> {
        let now = world.clocks();
        match (frame, self.connections.get(&from).copied()) {
            (ToHub::Hello(mut hello), _) => {
                if self.is_old {
                    (hello.capabilities, hello.seen) = Default::default();
                }
                match self.server.connect(now, &hello) {
                    Ok(connection) => {
                        self.connections.insert(from, connection);
                        self.sockets.insert(connection, from);
                    }
                    Err(refusal) => {
                        let reply = ToClient::Reply(NO_CALL, Box::new(refusal.into()));
                        network.send_to_client(world, from, reply);
                    }
                }
            }
            (ToHub::Request(call, request), Some(connection)) => {
                self.server.receive(now, connection, call, *request);
            }
            (ToHub::Close, Some(connection)) => self.disconnect(world, connection),
            (_, None) => {}
        }
        self.transmit(world, network)
    }

    pub(crate) fn advance(&mut self, world: &mut World, network: &mut Network) -> Result<()> {
        self.wakes_at.take_if(|&mut time| time <= world.now);
        self.server.advance(world.clocks());
        self.transmit(world, network)
    }

    pub(crate) fn tick(&mut self, world: &mut World, network: &mut Network) -> Result<()> {
        self.server.expire(world.clocks());
        self.transmit(world, network)?;
        for &socket in self.connections.keys() {
            network.send_to_client(
                world,
                socket,
                ToClient::Reply(NO_CALL, Reply::Heartbeat.into()),
            );
        }
        Ok(())
    }

    fn disconnect(&mut self, world: &World, connection: ConnectionId) {
        self.server.disconnect(world.clocks(), connection);
        if let Some(socket) = self.sockets.remove(&connection) {
            self.connections.remove(&socket);
        }
    }

    pub(crate) fn transmit(&mut self, world: &mut World, network: &mut Network) -> Result<()> {
        self.begin_commit(world);
        drop(self.server.take_cleanup());
        while let Some(connection) = self.server.next_woken() {
            let Some(&socket) = self.sockets.get(&connection) else { continue };
            loop {
                match self.server.transmit(world.clocks(), connection) {
                    Some(chunk) if chunk.items.is_empty() => break,
                    // One by one, so that a cut can fall between any two.
                    Some(chunk) => {
                        for (call, reply) in chunk.items {
                            note_timed(world, &reply)?;
                            network.send_to_client(
                                world,
                                socket,
                                ToClient::Reply(call, reply.into()),
                            );
                        }
                    }
                    None => {
                        network.send_to_client(world, socket, ToClient::Close);
                        self.disconnect(world, connection);
                        break;
                    }
                }
            }
        }
        let deadline = self.server.next_deadline().map(Time::from);
        if let Some(time) = deadline.filter(|&time| self.wakes_at.is_none_or(|set| time < set)) {
            self.wakes_at = Some(time);
            world.schedule(time, Event::HubTimer);
        }
        Ok(())
    }
}

fn note_timed(world: &mut World, reply: &Reply) -> Result<()> {
    let Reply::Runs { runs, .. } = reply else { return Ok(()) };
    let deliveries = Vec::from_iter(runs.iter().flat_map(|run| run.to_deliveries()));
    // One can expire while it waits for its commit, and then says so.
    let is_alive = |it: &&RawDelivery| {
        it.history.as_ref().and_then(|it| it.time_left).is_none_or(|it| !it.is_zero())
    };
    let mut timed =
        deliveries.iter().filter(|it| *it.message.topic() == timed::QUEUE).filter(is_alive);
    timed.try_for_each(|it| world.ledger.handed_out(world.now, it.message.id()))
}
