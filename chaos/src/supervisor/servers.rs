//! The servers of a set-up, the proxies in front of them, and what is done to both.

use std::{
    fs, io,
    net::{Ipv4Addr, SocketAddr},
    path::Path,
    thread::sleep,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use dotroute_testkit::{
    Process, Proxy, RedisCluster, RedisNode, RedisSentinel, RedisServer, Server, call_redis,
};
use tokio::runtime::Handle;

use super::child::{Child, Spawner};
use crate::{
    roles::Role,
    schedule::{LIVENESS, ServerFault, Setup, TIMEOUT},
};

const KEY_PREFIX: &str = "dotroute:{default:0}:";
/// What an exchange keeps when it has no queue and no client.
const LASTING_KEYS: [&str; 7] =
    ["meta", "records", "revisions", "deleted", "published", "unrouted", "upgraded"];
/// Only with `always` does every write reach the file before its answer: otherwise an answer can leave
/// at once behind a large one.
const DURABLE: [&str; 4] = ["--appendonly", "yes", "--appendfsync", "always"];
/// Servers reach each other through the clients' proxies. This address tells them apart.
const SERVER_SOURCE: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);

enum Backend {
    Redis(RedisServer),
    Sentinel(RedisSentinel),
    Cluster(RedisCluster, u16),
    Hub(Child, SocketAddr),
}

pub(super) struct Servers {
    backend: Backend,
    /// One for each client of a single server. Where clients are told of the servers, one for each
    /// server.
    proxies: Vec<Proxy>,
    spawner: Spawner,
    runtime: Handle,
}

impl Servers {
    pub(super) fn start(setup: Setup, spawner: &Spawner, runtime: &Handle) -> Result<Self> {
        let mut proxies = Vec::new();
        let front = &mut |server| -> io::Result<_> {
            let proxy = runtime.block_on(Proxy::sparing(server, Some(SERVER_SOURCE.into())))?;
            let address = proxy.address();
            proxies.push(proxy);
            Ok(address)
        };
        let source = SERVER_SOURCE.to_string();
        let source = ["--bind-source-addr", &source];
        let arguments = [&DURABLE[..], &source].concat();
        let backend = match setup {
            Setup::Redis => Backend::Redis(RedisServer::start(&DURABLE)?),
            Setup::Sentinel => {
                Backend::Sentinel(RedisSentinel::start_behind(&arguments, &source, front)?)
            }
            Setup::Cluster => {
                let cluster = RedisCluster::start_behind(&arguments, front)?;
                let slot = cluster.slot_of(KEY_PREFIX)?;
                Backend::Cluster(cluster, slot)
            }
            Setup::Hub | Setup::DurableHub => {
                let role = if setup == Setup::Hub { Role::Hub } else { Role::DurableHub };
                let hub = spawner.start(role, "127.0.0.1:0")?;
                let address = hub.report()?.split_once("://").context("no URL")?.1.parse()?;
                Backend::Hub(hub, address)
            }
        };
        Ok(Self { backend, proxies, spawner: spawner.clone(), runtime: runtime.clone() })
    }

    /// A URL that avoids the proxies where it can.
    pub(super) fn direct_url(&self) -> String {
        self.url(None, false)
    }

    /// A URL for one more client.
    pub(super) fn client_url(&mut self, waits_for_replicas: bool) -> Result<String> {
        let server = match &self.backend {
            Backend::Redis(server) => server.address(),
            Backend::Hub(_, address) => *address,
            Backend::Sentinel(_) | Backend::Cluster(..) => {
                return Ok(self.url(None, waits_for_replicas));
            }
        };
        self.proxies.push(self.runtime.block_on(Proxy::start(server))?);
        Ok(self.url(self.proxies.last().map(Proxy::address), waits_for_replicas))
    }

    fn url(&self, proxy: Option<SocketAddr>, waits_for_replicas: bool) -> String {
        let options = format!("liveness={LIVENESS:?}&timeout={TIMEOUT:?}");
        let replicated = |count| {
            if waits_for_replicas { format!("{options}&replicas={count}") } else { options.clone() }
        };
        match &self.backend {
            Backend::Redis(server) => server.url(proxy.unwrap_or(server.address()), &options),
            Backend::Hub(_, address) => format!("zmq://{}?{options}", proxy.unwrap_or(*address)),
            Backend::Sentinel(setup) => setup.url(&replicated(setup.nodes.len() - 1)),
            Backend::Cluster(cluster, _) => cluster.url(&replicated(1)),
        }
    }

    /// The proxies that a network fault affects: one client's, or everyone's.
    pub(super) fn proxies(&self, victim_seed: usize) -> impl Iterator<Item = &Proxy> {
        let is_by_client = matches!(self.backend, Backend::Redis(_) | Backend::Hub(..));
        let chosen = victim_seed % (self.proxies.len() + 3);
        let is_affected =
            move |place| !is_by_client || chosen >= self.proxies.len() || place == chosen;
        self.proxies
            .iter()
            .enumerate()
            .filter(move |(place, _)| is_affected(*place))
            .map(|(_, it)| it)
    }

    /// Waits until every server has its role, and returns the master.
    pub(super) fn settle(&self) -> Result<usize> {
        match &self.backend {
            Backend::Redis(_) | Backend::Hub(..) => Ok(0),
            Backend::Sentinel(setup) => setup.settle().and_then(|()| setup.master()),
            Backend::Cluster(cluster, slot) => {
                cluster.settle().and_then(|()| cluster.master_of(*slot))
            }
        }
    }

    pub(super) fn inject(
        &mut self,
        fault: ServerFault,
        master: usize,
        victim_seed: usize,
    ) -> Result<()> {
        match (fault, &mut self.backend) {
            (ServerFault::Wipe | ServerFault::Restart, Backend::Hub(hub, _)) => hub.kill()?,
            (ServerFault::Wipe | ServerFault::Restart, _) => self.process(master).kill()?,
            (ServerFault::Freeze, _) => self.process(master).freeze()?,
            (ServerFault::FillMemory, _) => self.limit_memory(master, "1")?,
            (ServerFault::KillOtherNode, _) => {
                self.other_node(master, victim_seed)?.process().kill()?
            }
            (ServerFault::FailOver, Backend::Sentinel(setup)) => setup.fail_over().map(drop)?,
            (ServerFault::FailOver, Backend::Cluster(cluster, slot)) => {
                cluster.fail_over(*slot).map(drop)?
            }
            (ServerFault::MoveSlot, Backend::Cluster(cluster, slot)) => {
                let others: Vec<_> =
                    cluster.masters().into_iter().filter(|it| *it != master).collect();
                let moving = cluster.begin_move(*slot, others[victim_seed % others.len()])?;
                // Slowly, so that clients meet the slot while it is split.
                for _ in 0..victim_seed % 10 {
                    sleep(Duration::from_millis(100));
                    moving.move_keys(3)?;
                }
                moving.finish()?;
            }
            _ => bail!("this set-up has no such fault"),
        }
        Ok(())
    }

    pub(super) fn repair(
        &mut self,
        fault: ServerFault,
        master: usize,
        victim_seed: usize,
    ) -> Result<()> {
        match (fault, &mut self.backend) {
            (ServerFault::Wipe | ServerFault::Restart, Backend::Hub(hub, address)) => {
                let role = if fault == ServerFault::Wipe { Role::Hub } else { Role::DurableHub };
                *hub = self.spawner.start(role, &address.to_string())?;
                hub.report()?;
            }
            (ServerFault::Wipe, Backend::Redis(server)) => {
                self.runtime.block_on(server.restart_empty())?
            }
            (ServerFault::Restart, Backend::Redis(server)) => server.restart()?,
            (ServerFault::Restart, Backend::Sentinel(setup)) => setup.nodes[master].restart()?,
            (ServerFault::Restart, Backend::Cluster(cluster, _)) => {
                cluster.nodes[master].restart()?
            }
            (ServerFault::Freeze, _) => self.process(master).thaw()?,
            (ServerFault::FillMemory, _) => self.limit_memory(master, "0")?,
            (ServerFault::KillOtherNode, _) => self.other_node(master, victim_seed)?.restart()?,
            _ => {}
        }
        Ok(())
    }

    fn process(&mut self, node: usize) -> &mut Process {
        match &mut self.backend {
            Backend::Redis(server) => server.process(),
            Backend::Sentinel(setup) => setup.nodes[node].process(),
            Backend::Cluster(cluster, _) => cluster.nodes[node].process(),
            Backend::Hub(hub, _) => &mut hub.process,
        }
    }

    fn other_node(&mut self, master: usize, victim_seed: usize) -> Result<&mut RedisNode> {
        let mut nodes: Vec<_> = match &mut self.backend {
            Backend::Sentinel(setup) => {
                setup.nodes.iter_mut().chain(&mut setup.sentinels).collect()
            }
            Backend::Cluster(cluster, _) => cluster.nodes.iter_mut().collect(),
            Backend::Redis(_) | Backend::Hub(..) => bail!("this set-up has one server"),
        };
        nodes.remove(master);
        Ok(nodes.swap_remove(victim_seed % nodes.len()))
    }

    /// The Redis servers that hold data.
    fn addresses(&self) -> Vec<SocketAddr> {
        match &self.backend {
            Backend::Redis(server) => vec![server.address()],
            Backend::Sentinel(RedisSentinel { nodes, .. })
            | Backend::Cluster(RedisCluster { nodes, .. }, _) => {
                nodes.iter().map(RedisNode::address).collect()
            }
            Backend::Hub(..) => Vec::new(),
        }
    }

    fn limit_memory(&self, node: usize, bytes: &str) -> Result<()> {
        call_redis(self.addresses()[node], &["CONFIG", "SET", "maxmemory", bytes])
    }

    /// With every client gone: the keys that would stay for ever. A hub measures itself instead.
    pub(super) fn leftovers(&mut self) -> Result<Vec<String>> {
        if let Backend::Hub(hub, _) = &mut self.backend {
            hub.next_phase()?;
            hub.next_phase()?;
            hub.await_exit()?;
        }
        let mut leftovers = Vec::new();
        for server in self.addresses() {
            if !call_redis::<String>(server, &["INFO", "replication"])?.contains("role:master") {
                continue;
            }
            for key in call_redis::<Vec<String>>(server, &["KEYS", "*"])? {
                let is_lasting =
                    key.strip_prefix(KEY_PREFIX).is_some_and(|it| LASTING_KEYS.contains(&it));
                // Any later client removes a record that is listed, once that is due.
                let client = key.rsplit(':').next().unwrap_or_default();
                let is_listed = ["ZSCORE", &format!("{KEY_PREFIX}records"), client];
                let is_due_to_go = key.contains(":client:")
                    && call_redis::<Option<f64>>(server, &is_listed)?.is_some();
                if !is_lasting && !is_due_to_go {
                    leftovers.push(format!("the key {key}"));
                }
            }
        }
        Ok(leftovers)
    }

    /// Copies what the servers of a larger set-up have logged, which tells of their failovers.
    pub(super) fn keep_logs(&self, directory: &Path) -> Result<()> {
        let nodes: Vec<_> = match &self.backend {
            Backend::Sentinel(setup) => setup.nodes.iter().chain(&setup.sentinels).collect(),
            Backend::Cluster(cluster, _) => cluster.nodes.iter().collect(),
            Backend::Redis(_) | Backend::Hub(..) => Vec::new(),
        };
        for node in nodes {
            let copy = directory.join(format!("redis-{}.log", node.announced().port()));
            fs::copy(node.directory().join("server.log"), copy)?;
        }
        Ok(())
    }
}
