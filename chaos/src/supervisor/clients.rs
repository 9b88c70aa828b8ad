//! The publishers and consumers, and what is done to them.

use std::time::Duration;

use anyhow::Result;

use super::{
    CLIENTS,
    child::{Child, Spawner},
    servers::Servers,
};
use crate::{roles::Role, schedule::ClientFault};

/// Consumers come first, so that they measure themselves before any message arrives. The first of
/// each role is never killed, so that its leaks add up for the whole run.
const ROLES: [Role; CLIENTS] =
    [Role::Consumer, Role::Consumer, Role::Consumer, Role::Publisher, Role::Publisher];
/// The publisher that waits for replicas, where there are any.
const REPLICATED_PUBLISHER: usize = 4;

struct Client {
    role: Role,
    url: String,
    child: Child,
    is_ready: bool,
}

pub(super) struct Clients {
    spawner: Spawner,
    all: Vec<Client>,
}

impl Clients {
    pub(super) fn start(spawner: Spawner, servers: &mut Servers) -> Result<Self> {
        let mut clients = Self { spawner, all: Vec::new() };
        for (index, role) in ROLES.into_iter().enumerate() {
            let url = servers.client_url(index, index == REPLICATED_PUBLISHER)?;
            let child = clients.spawner.start(role, &url)?;
            clients.all.push(Client { role, url, child, is_ready: false });
            clients.await_ready()?;
        }
        Ok(clients)
    }

    pub(super) fn inject(
        &mut self,
        fault: ClientFault,
        victim_seed: usize,
        length: Duration,
    ) -> Result<()> {
        let child = &mut self.all[victim(fault, victim_seed)].child;
        match fault {
            ClientFault::KillPublisher | ClientFault::KillConsumer => child.kill()?,
            ClientFault::FreezePublisher | ClientFault::FreezeConsumer => child.process.freeze()?,
            ClientFault::ReplaceConsumer => child.request_exit(),
            ClientFault::BlockHandler => child.block_a_handler(length)?,
        }
        Ok(())
    }

    pub(super) fn repair(&mut self, fault: ClientFault, victim_seed: usize) -> Result<()> {
        let client = &mut self.all[victim(fault, victim_seed)];
        match fault {
            ClientFault::FreezePublisher | ClientFault::FreezeConsumer => {
                return Ok(client.child.process.thaw()?);
            }
            // If no message has come since, no handler is to block later.
            ClientFault::BlockHandler => return client.child.block_a_handler(Duration::ZERO),
            ClientFault::ReplaceConsumer => client.child.await_exit()?,
            ClientFault::KillPublisher | ClientFault::KillConsumer => {}
        }
        (client.child, client.is_ready) = (self.spawner.start(client.role, &client.url)?, false);
        Ok(())
    }

    pub(super) fn await_ready(&mut self) -> Result<()> {
        for client in self.all.iter_mut().filter(|client| !client.is_ready) {
            client.child.report()?;
            client.is_ready = true;
        }
        Ok(())
    }

    /// Returns once every publish has its answer.
    pub(super) fn stop_work(&mut self) -> Result<()> {
        self.all.iter_mut().try_for_each(|client| client.child.next_phase())?;
        self.all.iter().try_for_each(|client| client.child.report().map(drop))
    }

    pub(super) fn shut_down(&mut self) -> Result<()> {
        self.all.iter_mut().try_for_each(|client| client.child.next_phase())?;
        self.all.iter_mut().try_for_each(|client| client.child.await_exit())
    }
}

fn victim(fault: ClientFault, victim_seed: usize) -> usize {
    let (role, spared) = match fault {
        ClientFault::KillPublisher => (Role::Publisher, 1),
        ClientFault::KillConsumer | ClientFault::ReplaceConsumer => (Role::Consumer, 1),
        ClientFault::FreezePublisher => (Role::Publisher, 0),
        ClientFault::FreezeConsumer | ClientFault::BlockHandler => (Role::Consumer, 0),
    };
    let indexes: Vec<_> = (0..ROLES.len()).filter(|&it| ROLES[it] == role).skip(spared).collect();
    indexes[victim_seed % indexes.len()]
}
