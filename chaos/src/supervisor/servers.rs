//! The servers of a set-up, and what is done to them.

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr, TcpListener},
    path::{Path, PathBuf},
    thread::sleep,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use dotroute_testkit::{
    Process, RedisCluster, RedisNode, RedisSentinel, RedisServer, RedisTls, Server, call_redis,
};
use tokio::runtime::Handle;

use super::{
    CLIENTS,
    child::{Child, Spawner},
    clock,
    network::{Network, password},
};
use crate::{
    roles::Role,
    schedule::{LIVENESS, LONGEST_JUMP, ServerFault, Setup, TIMEOUT},
};

/// What a shard keeps when it has no queue and no client.
const LASTING_KEYS: [&str; 12] = [
    "meta",
    "records",
    "revisions",
    "deleted",
    "published",
    "unrouted",
    "upgraded",
    "stamps",
    "all:meta",
    "all:specs",
    "all:revisions",
    "all:deleted",
];
/// Only with `always` does every write reach the file before its answer: otherwise an answer can leave
/// at once behind a large one.
const DURABLE: [&str; 4] = ["--appendonly", "yes", "--appendfsync", "always"];

enum Backend {
    /// Perhaps with a port for TLS.
    Redis(RedisServer, Option<(RedisTls, SocketAddr)>),
    Sentinel(RedisSentinel),
    /// With the slot of each shard.
    Cluster(RedisCluster, Vec<u16>),
    Hub(Child, SocketAddr),
}

pub(super) struct Servers {
    setup: Setup,
    backend: Backend,
    pub(super) network: Network,
    spawner: Spawner,
    runtime: Handle,
}

/// Whom a fault strikes.
#[derive(Clone, Copy)]
pub(super) struct Victim {
    pub(super) shard: usize,
    /// The node that had it when the servers were last whole.
    pub(super) master: usize,
    pub(super) seed: usize,
}

impl Servers {
    pub(super) fn start(setup: Setup, spawner: &Spawner, runtime: &Handle) -> Result<Self> {
        let is_replicated = matches!(setup, Setup::Sentinel | Setup::Cluster | Setup::Shards);
        let mut network = Network::new(!is_replicated, runtime.clone());
        let front = &mut |server| network.add(server);
        let variables =
            spawner.clock.iter().map(|(name, value)| format!("{name}={}", value.display()));
        let variables = Vec::from_iter(variables);
        let arguments = Vec::from_iter(variables.iter().map(String::as_str).chain(DURABLE));
        let backend = match setup {
            Setup::Redis => Backend::Redis(RedisServer::start(&arguments)?, None),
            Setup::Tls => {
                let (tls, address) = (
                    RedisTls::issue()?,
                    TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?,
                );
                let for_tls = tls.arguments(address.port());
                let arguments =
                    Vec::from_iter(arguments.into_iter().chain(for_tls.iter().map(String::as_str)));
                Backend::Redis(RedisServer::start(&arguments)?, Some((tls, address)))
            }
            Setup::Sentinel => {
                Backend::Sentinel(RedisSentinel::start_behind(&arguments, &[], front)?)
            }
            Setup::Cluster | Setup::Shards => {
                let arguments =
                    [&arguments[..], &["--cluster-require-full-coverage", "no"]].concat();
                let cluster = RedisCluster::start_behind(&arguments, front)?;
                let slot = cluster.slot_of("dotroute:{default:0}:")?;
                Backend::Cluster(cluster, vec![slot])
            }
            Setup::Hub | Setup::DurableHub => {
                let role = if setup == Setup::Hub { Role::Hub } else { Role::DurableHub };
                let hub = spawner.start(role, "127.0.0.1:0")?;
                let address = hub.report()?.split_once("://").context("no URL")?.1.parse()?;
                Backend::Hub(hub, address)
            }
        };
        Ok(Self { setup, backend, network, spawner: spawner.clone(), runtime: runtime.clone() })
    }

    /// Tells a cluster of the slots that the exchange was given, if it has several.
    pub(super) fn note_slots(&mut self, all: Vec<u16>) {
        if let (Backend::Cluster(_, slots), [_, ..]) = (&mut self.backend, &all[..]) {
            *slots = all;
        }
    }

    /// Where clients reach a single server.
    fn single(&self) -> Option<SocketAddr> {
        match &self.backend {
            Backend::Redis(_, Some((_, address))) | Backend::Hub(_, address) => Some(*address),
            Backend::Redis(server, None) => Some(server.address()),
            Backend::Sentinel(_) | Backend::Cluster(..) => None,
        }
    }

    /// A URL that avoids the proxies where it can.
    pub(super) fn direct_url(&self) -> String {
        self.url(self.single(), CLIENTS, false)
    }

    pub(super) fn client_url(&mut self, client: usize, waits_for_replicas: bool) -> Result<String> {
        let proxy = self.single().map(|server| self.network.add(server)).transpose()?;
        Ok(self.url(proxy, client, waits_for_replicas))
    }

    fn url(&self, single: Option<SocketAddr>, client: usize, waits_for_replicas: bool) -> String {
        let (options, password) =
            (format!("liveness={LIVENESS:?}&timeout={TIMEOUT:?}"), password(client));
        let replicated =
            |count| format!("{options}&replicas={}", if waits_for_replicas { count } else { 0 });
        let logged_in = |url: String| url.replacen("://", &format!("://default:{password}@"), 1);
        let single = single.map(|address| address.to_string()).unwrap_or_default();
        match &self.backend {
            Backend::Redis(_, None) => format!("redis://{single}?{options}"),
            Backend::Redis(_, Some((tls, _))) => {
                format!("rediss://{single}?{options}&{}", tls.options())
            }
            Backend::Hub(..) => format!("zmq://{single}?{options}"),
            Backend::Sentinel(setup) => {
                let options = replicated(setup.nodes.len() - 1);
                logged_in(
                    setup.url(&format!("{options}&sentinel_user=default&sentinel_pass={password}")),
                )
            }
            Backend::Cluster(cluster, _) => {
                logged_in(cluster.url(&format!("{}&shards={}", replicated(1), self.setup.shards())))
            }
        }
    }

    /// Waits until every server has its role, and returns the master of each shard.
    pub(super) fn settle(&self) -> Result<Vec<usize>> {
        match &self.backend {
            Backend::Redis(..) | Backend::Hub(..) => Ok(vec![0]),
            Backend::Sentinel(setup) => setup.settle().and_then(|()| Ok(vec![setup.master()?])),
            Backend::Cluster(cluster, slots) => {
                cluster.settle()?;
                slots.iter().map(|&slot| cluster.master_of(slot)).collect()
            }
        }
    }

    pub(super) fn inject(&mut self, fault: ServerFault, victim: Victim) -> Result<()> {
        let Victim { shard, master, seed } = victim;
        match (fault, &mut self.backend) {
            (ServerFault::Wipe | ServerFault::Restart, Backend::Hub(hub, _)) => hub.kill()?,
            (ServerFault::Wipe | ServerFault::Restart, _) => self.process(master).kill()?,
            (ServerFault::Freeze, _) => self.process(master).freeze()?,
            (ServerFault::FillMemory, _) => self.limit_memory(master, "1")?,
            (ServerFault::JumpClock, _) => {
                let seconds = (LONGEST_JUMP.as_secs() - seed as u64 / 16 % 6) as i64;
                let seconds = if (seed / 8).is_multiple_of(2) { seconds } else { -seconds };
                clock::shift(&self.directory(master), seconds)?;
                self.addresses()
                    .get(master)
                    .map_or(Ok(()), |&it| clock::await_shift(it, seconds))?
            }
            (ServerFault::Partition, _) => self.cut_off(victim)?,
            (ServerFault::KillOtherNode, _) => self.other_node(victim)?.process().kill()?,
            (ServerFault::FailOver, Backend::Sentinel(setup)) => setup.fail_over().map(drop)?,
            (ServerFault::FailOver, Backend::Cluster(cluster, slots)) => {
                cluster.fail_over(slots[shard]).map(drop)?
            }
            (ServerFault::MoveSlot, Backend::Cluster(cluster, slots)) => {
                let others: Vec<_> =
                    cluster.masters().into_iter().filter(|it| *it != master).collect();
                let moving = cluster.begin_move(slots[shard], others[seed / 8 % others.len()])?;
                // Slowly, so that clients meet the slot while it is split.
                for _ in 0..seed % 10 {
                    sleep(Duration::from_millis(100));
                    moving.move_keys(3)?;
                }
                moving.finish()?;
            }
            _ => bail!("this set-up has no such fault"),
        }
        Ok(())
    }

    pub(super) fn repair(&mut self, fault: ServerFault, victim: Victim) -> Result<()> {
        let master = victim.master;
        match (fault, &mut self.backend) {
            (ServerFault::Wipe | ServerFault::Restart, Backend::Hub(hub, address)) => {
                let role = if fault == ServerFault::Wipe { Role::Hub } else { Role::DurableHub };
                *hub = self.spawner.start(role, &address.to_string())?;
                hub.report()?;
            }
            (ServerFault::Wipe, Backend::Redis(server, _)) => {
                self.runtime.block_on(server.restart_empty())?
            }
            (ServerFault::Restart, Backend::Redis(server, _)) => server.restart()?,
            (ServerFault::Restart, Backend::Sentinel(setup)) => setup.nodes[master].restart()?,
            (ServerFault::Restart, Backend::Cluster(cluster, _)) => {
                cluster.nodes[master].restart()?
            }
            (ServerFault::Freeze, _) => self.process(master).thaw()?,
            (ServerFault::FillMemory, _) => self.limit_memory(master, "0")?,
            (ServerFault::JumpClock, _) => clock::shift(&self.directory(master), 0)?,
            (ServerFault::Partition, _) => self.network.rejoin(),
            (ServerFault::KillOtherNode, _) => self.other_node(victim)?.restart()?,
            _ => {}
        }
        Ok(())
    }

    /// Parts the master from the other servers, with some of the clients and perhaps one sentinel.
    fn cut_off(&self, Victim { master, seed, .. }: Victim) -> Result<()> {
        let (nodes, bus) = match &self.backend {
            Backend::Sentinel(setup) => (
                Vec::from_iter(
                    setup.sentinels.get(seed % 6).into_iter().chain([&setup.nodes[master]]),
                ),
                None,
            ),
            Backend::Cluster(cluster, _) => {
                (vec![&cluster.nodes[master]], Some(cluster.announced_bus(master)?))
            }
            Backend::Redis(..) | Backend::Hub(..) => bail!("this set-up has one server"),
        };
        let ports = Vec::from_iter(nodes.iter().map(|node| node.announced()).chain(bus));
        let sources = Vec::from_iter(nodes.iter().map(|node| node.source()));
        let clients = Vec::from_iter((0..CLIENTS).filter(|client| (seed >> (3 + client)) % 2 == 1));
        self.network.partition(&ports, &sources, &clients);
        Ok(())
    }

    fn process(&mut self, node: usize) -> &mut Process {
        match &mut self.backend {
            Backend::Redis(server, _) => server.process(),
            Backend::Sentinel(setup) => setup.nodes[node].process(),
            Backend::Cluster(cluster, _) => cluster.nodes[node].process(),
            Backend::Hub(hub, _) => &mut hub.process,
        }
    }

    fn directory(&self, node: usize) -> PathBuf {
        match &self.backend {
            Backend::Redis(server, _) => server.directory(),
            Backend::Sentinel(RedisSentinel { nodes, .. })
            | Backend::Cluster(RedisCluster { nodes, .. }, _) => nodes[node].directory(),
            Backend::Hub(..) => &self.spawner.directory,
        }
        .to_owned()
    }

    fn other_node(&mut self, Victim { master, seed, .. }: Victim) -> Result<&mut RedisNode> {
        let mut nodes: Vec<_> = match &mut self.backend {
            Backend::Sentinel(setup) => {
                setup.nodes.iter_mut().chain(&mut setup.sentinels).collect()
            }
            Backend::Cluster(cluster, _) => cluster.nodes.iter_mut().collect(),
            Backend::Redis(..) | Backend::Hub(..) => bail!("this set-up has one server"),
        };
        nodes.remove(master);
        Ok(nodes.swap_remove(seed % nodes.len()))
    }

    /// The Redis servers that hold data.
    fn addresses(&self) -> Vec<SocketAddr> {
        match &self.backend {
            Backend::Redis(server, _) => vec![server.address()],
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
                let (prefix, name) = key.split_once("}:").unwrap_or_default();
                // Any later client removes a record that is listed, once that is due.
                let is_due_to_go = |client| {
                    call_redis::<Option<f64>>(
                        server,
                        &["ZSCORE", &format!("{prefix}}}:records"), client],
                    )
                };
                let due = name.strip_prefix("client:").map(is_due_to_go).transpose()?.flatten();
                if !LASTING_KEYS.contains(&name) && due.is_none() {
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
            Backend::Redis(..) | Backend::Hub(..) => Vec::new(),
        };
        for node in nodes {
            let copy = directory.join(format!("redis-{}.log", node.announced().port()));
            fs::copy(node.directory().join("server.log"), copy)?;
        }
        Ok(())
    }
}
