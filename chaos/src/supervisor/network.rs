//! The proxies in front of the servers, and what is done to them.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use dotroute_testkit::Proxy;
use tokio::runtime::Handle;

use crate::schedule::NetworkFault;

/// What a client behind a proxy calls itself, as its password. The servers take any.
pub(super) fn password(client: usize) -> String {
    format!("client-{client}-")
}

pub(super) struct Network {
    /// One for each client of a single server. Where clients are told of the servers, one for each port
    /// of each server.
    proxies: Vec<Proxy>,
    is_by_client: bool,
    runtime: Handle,
}

impl Network {
    pub(super) fn new(is_by_client: bool, runtime: Handle) -> Self {
        Self { proxies: Vec::new(), is_by_client, runtime }
    }

    /// Returns where to reach `server`.
    pub(super) fn add(&mut self, server: SocketAddr) -> io::Result<SocketAddr> {
        let proxy = self.runtime.block_on(Proxy::start(server))?;
        let address = proxy.address();
        self.proxies.push(proxy);
        Ok(address)
    }

    /// Those that a fault affects: one client's, or everyone's.
    fn victims(&self, victim_seed: usize) -> impl Iterator<Item = &Proxy> {
        let chosen = victim_seed % (self.proxies.len() + 3);
        let only = self.proxies.get(chosen..=chosen).filter(|_| self.is_by_client);
        only.unwrap_or(&self.proxies).iter()
    }

    pub(super) fn inject(&self, fault: NetworkFault, victim_seed: usize) {
        for proxy in self.victims(victim_seed) {
            match fault {
                NetworkFault::Cut => proxy.cut(),
                NetworkFault::Refuse => proxy.refuse(),
                NetworkFault::Silence => proxy.silence(),
                NetworkFault::Strand => proxy.strand(),
                NetworkFault::LoseReplies => proxy.lose_replies(),
                NetworkFault::Slow => {
                    proxy.round_trip(Duration::from_millis(50 + victim_seed as u64 % 250));
                    proxy.bandwidth(200_000 << (victim_seed % 4));
                }
            }
        }
    }

    pub(super) fn repair(&self, victim_seed: usize) {
        for proxy in self.victims(victim_seed) {
            proxy.heal();
            proxy.speed_up();
        }
    }

    /// Lets nothing pass between two sides. One has these `clients`, and the servers that are reached at
    /// `ports` and connect from `sources`.
    pub(super) fn partition(&self, ports: &[SocketAddr], sources: &[IpAddr], clients: &[usize]) {
        for proxy in &self.proxies {
            let (is_inside, sources) = (ports.contains(&proxy.address()), sources.to_vec());
            let passwords = Vec::from_iter(clients.iter().copied().map(password));
            proxy.partition(Some(std::sync::Arc::new(move |source, greeting: &str| {
                let is_from_inside =
                    sources.contains(&source) || passwords.iter().any(|it| greeting.contains(it));
                is_from_inside != is_inside
            })));
        }
    }

    pub(super) fn rejoin(&self) {
        self.proxies.iter().for_each(|proxy| proxy.partition(None));
    }
}
