//! Core's server on the simulated network.

use std::collections::BTreeMap;

use anyhow::Result;
use dotroute_chaos::history::Time;
use dotroute_core::internal::{
    Broker, BrokerLimits, ConnectionId, Server,
    protocol::{NO_CALL, Reply},
};

use crate::{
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
    is_old: bool,
    /// The earliest of its timers.
    wakes_at: Option<Time>,
    connections: BTreeMap<SocketId, ConnectionId>,
    sockets: BTreeMap<ConnectionId, SocketId>,
}

impl Hub {
    pub(crate) fn start(world: &mut World) -> Self {
        let limits = BrokerLimits { clients: 1_024, exchanges: 1, memory: MEMORY };
        let server = Server::new(Broker::new(Some(limits)), world.unique_time().to_string());
        let (connections, sockets) = Default::default();
        world.ledger.state_lost();
        Self { server, is_old: world.choose_old(), wakes_at: None, connections, sockets }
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
                    hello.capabilities = Default::default();
                }
                match self.server.connect(now, &hello) {
                    Ok(connection) => {
                        self.connections.insert(from, connection);
                        self.sockets.insert(connection, from);
                    }
                    Err(refusal) => {
                        let reply = ToClient::Reply(NO_CALL, refusal.into());
                        network.send_to_client(world, from, reply);
                    }
                }
            }
            (ToHub::Request(call, request), Some(connection)) => {
                self.server.receive(now, connection, call, request);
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
            network.send_to_client(world, socket, ToClient::Reply(NO_CALL, Reply::Heartbeat));
        }
        Ok(())
    }

    fn disconnect(&mut self, world: &World, connection: ConnectionId) {
        self.server.disconnect(world.clocks(), connection);
        if let Some(socket) = self.sockets.remove(&connection) {
            self.connections.remove(&socket);
        }
    }

    fn transmit(&mut self, world: &mut World, network: &mut Network) -> Result<()> {
        drop(self.server.take_deferred());
        while let Some(connection) = self.server.next_woken() {
            let Some(&socket) = self.sockets.get(&connection) else { continue };
            loop {
                match self.server.transmit(world.clocks(), connection) {
                    Some(chunk) if chunk.items.is_empty() => break,
                    // One by one, so that a cut can fall between any two.
                    Some(chunk) => {
                        for (call, reply) in chunk.items {
                            note_timed(world, &reply)?;
                            network.send_to_client(world, socket, ToClient::Reply(call, reply));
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
    let Reply::Deliveries { deliveries, .. } = reply else { return Ok(()) };
    let mut timed = deliveries.iter().filter(|it| *it.message.topic() == timed::QUEUE);
    timed.try_for_each(|it| world.ledger.handed_out(world.now, it.message.id()))
}
