//! A throwaway Redis Cluster.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};

use crate::{
    Front, RedisNode,
    redis_node::{DOWN_AFTER, free_address, hosts, replication_lines, with_retries},
};

const MASTERS: usize = 3;
const SLOTS: usize = 16_384;

/// Three masters with a replica each, which give a node up after a second and a half. Dropping it
/// removes them all. Its methods block the thread, and name a node by its place in
/// [`nodes`](Self::nodes).
#[derive(Debug)]
pub struct RedisCluster {
    /// The first three start as the masters, and the others as their replicas, in the same order.
    pub nodes: Vec<RedisNode>,
    ids: Vec<String>,
    arguments: Vec<String>,
}

/// A slot on its way from one master to another, from [`RedisCluster::begin_move`].
#[derive(Debug)]
#[must_use = "the slot stays split until the move is finished"]
pub struct SlotMove<'a> {
    cluster: &'a RedisCluster,
    slot: String,
    from: usize,
    to: usize,
}

/// A line of `CLUSTER NODES`.
struct Member {
    id: String,
    flags: String,
    master: String,
    slots: Vec<(u16, u16)>,
}

impl RedisCluster {
    /// Starts one, and waits until it could fail over. `arguments` go to every node. They save
    /// nothing unless told to.
    pub fn start(arguments: &[&str]) -> Result<Self> {
        Self::start_behind(arguments, &mut Ok)
    }

    /// Like [`start`](Self::start), with every node announced where `front` says, for clients and for gossip.
    pub fn start_behind(arguments: &[&str], front: Front<'_>) -> Result<Self> {
        let this = Self::join(MASTERS, 2 * MASTERS, arguments, front)?;
        for (replica, master) in this.nodes[MASTERS..].iter().zip(&this.ids) {
            with_retries("the nodes to meet", || {
                replica.call::<()>(&["CLUSTER", "REPLICATE", master])
            })?;
        }
        this.settle().map(|()| this)
    }

    /// Starts so many masters with no replicas. Those that run go on without the others.
    pub fn without_replicas(masters: usize, arguments: &[&str], front: Front<'_>) -> Result<Self> {
        let patient = ["--cluster-require-full-coverage", "no", "--cluster-node-timeout", "60000"];
        let this = Self::join(masters, masters, &[&patient, arguments].concat(), front)?;
        this.await_acquaintance().map(|()| this)
    }

    /// Adds a master with no slots to one without replicas, and returns its place.
    pub fn add_master(&mut self) -> Result<usize> {
        self.add_node(&mut Ok)?;
        self.await_acquaintance().map(|()| self.nodes.len() - 1)
    }

    fn join(masters: usize, nodes: usize, arguments: &[&str], front: Front<'_>) -> Result<Self> {
        let arguments = arguments.iter().map(ToString::to_string).collect();
        let mut this = Self { nodes: Vec::new(), ids: Vec::new(), arguments };
        (0..nodes).try_for_each(|_| this.add_node(front))?;
        for (place, node) in this.nodes[..masters].iter().enumerate() {
            let (first, last) = (SLOTS * place / masters, SLOTS * (place + 1) / masters - 1);
            node.call::<()>(&["CLUSTER", "ADDSLOTSRANGE", &first.to_string(), &last.to_string()])?;
        }
        Ok(this)
    }

    fn add_node(&mut self, front: Front<'_>) -> Result<()> {
        let configure = |at: SocketAddr, front: Front<'_>| {
            let bus = free_address()?;
            Ok(format!(
                "{}cluster-enabled yes\ncluster-port {}\ncluster-node-timeout {DOWN_AFTER}\n\
                 cluster-announce-ip {}\ncluster-announce-port {}\ncluster-announce-bus-port {}\n\
                 cluster-replica-validity-factor 0\ncluster-allow-replica-migration no\n\
                 repl-ping-replica-period 1\n",
                replication_lines(at),
                bus.port(),
                at.ip(),
                at.port(),
                front(bus)?.port()
            ))
        };
        let arguments = Vec::from_iter(self.arguments.iter().map(String::as_str));
        let node = RedisNode::start(&arguments, front, configure)?;
        node.call::<()>(&["CLUSTER", "SET-CONFIG-EPOCH", &(self.nodes.len() + 1).to_string()])?;
        let (_, bus): (String, String) =
            node.call(&["CONFIG", "GET", "cluster-announce-bus-port"])?;
        let (ip, port) = (node.address().ip().to_string(), node.announced().port().to_string());
        for earlier in &self.nodes {
            earlier.call::<()>(&["CLUSTER", "MEET", &ip, &port, &bus])?;
        }
        self.ids.push(node.call(&["CLUSTER", "MYID"])?);
        self.nodes.push(node);
        Ok(())
    }

    /// Waits until every node knows all others, and all slots.
    fn await_acquaintance(&self) -> Result<()> {
        with_retries("the nodes to meet", || {
            self.nodes.iter().try_for_each(|node| {
                let (info, view): (String, _) = (node.call(&["CLUSTER", "INFO"])?, members(node)?);
                let is_whole = ["cluster_state:ok", "cluster_slots_assigned:16384"];
                ensure!(
                    is_whole.iter().all(|it| info.contains(it)),
                    "{} says {info}",
                    node.address()
                );
                ensure!(
                    self.ids.iter().all(|id| view.iter().any(|it| it.id == *id)),
                    "one is unknown"
                );
                Ok(())
            })
        })
    }

    /// The URL that reaches it, with `options` such as `liveness=2s&replicas=1`. It names only the
    /// first three nodes.
    pub fn url(&self, options: &str) -> String {
        format!("redis+cluster://{}?{options}", hosts(&self.nodes[..MASTERS.min(self.nodes.len())]))
    }

    /// Where the other nodes gossip with this one.
    pub fn announced_bus(&self, node: usize) -> Result<SocketAddr> {
        let (_, port): (String, u16) =
            self.nodes[node].call(&["CONFIG", "GET", "cluster-announce-bus-port"])?;
        Ok((self.nodes[node].announced().ip(), port).into())
    }

    /// The hash slot of a key.
    pub fn slot_of(&self, key: &str) -> Result<u16> {
        let slot = self.nodes.iter().find_map(|it| it.call(&["CLUSTER", "KEYSLOT", key]).ok());
        slot.context("no node of the cluster answers")
    }

    /// The master of `slot`. It waits until most nodes name one that answers as a master, so after
    /// killing the master this waits for the failover.
    pub fn master_of(&self, slot: u16) -> Result<usize> {
        with_retries("a master of the slot", || {
            let views = self.nodes.iter().filter_map(|node| members(node).ok());
            let named: Vec<_> = views.filter_map(|view| owner(view, slot)).collect();
            let has_votes =
                |id: &String| named.iter().filter(|it| *it == id).count() > self.nodes.len() / 2;
            let master = self.ids.iter().position(has_votes).context("the nodes disagree")?;
            ensure!(self.nodes[master].is_master()?, "the nodes name a replica");
            Ok(master)
        })
    }

    /// The running nodes that are masters now.
    pub fn masters(&self) -> Vec<usize> {
        let is_master = |place: &usize| self.nodes[*place].is_master().unwrap_or(false);
        (0..self.nodes.len()).filter(is_master).collect()
    }

    /// The other node of the pair: the replica of a master, or the master of a replica.
    pub fn partner_of(&self, node: usize) -> usize {
        (node + MASTERS) % self.nodes.len()
    }

    /// Has the master of `slot` hand over to its replica, which loses no write. Returns the new
    /// master. For a failover that can lose writes, kill or freeze the master.
    pub fn fail_over(&self, slot: u16) -> Result<usize> {
        let successor = self.partner_of(self.master_of(slot)?);
        self.nodes[successor].call::<()>(&["CLUSTER", "FAILOVER"])?;
        with_retries("a failover", || {
            ensure!(self.master_of(slot)? == successor, "the master is the same");
            Ok(successor)
        })
    }

    /// Marks `slot` as moving to the master `to`, and moves no key yet.
    pub fn begin_move(&self, slot: u16, to: usize) -> Result<SlotMove<'_>> {
        let from = self.master_of(slot)?;
        let slot = slot.to_string();
        self.nodes[to].call::<()>(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &self.ids[from]])?;
        self.nodes[from].call::<()>(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &self.ids[to]])?;
        Ok(SlotMove { cluster: self, slot, from, to })
    }

    /// Waits until each pair is a master and a replica that follows it, and every node knows that
    /// and finds the cluster sound. All must be running.
    pub fn settle(&self) -> Result<()> {
        with_retries("the cluster to settle", || {
            let masters = self.masters();
            ensure!(masters.len() == MASTERS, "the masters are {masters:?}");
            for &master in &masters {
                let replica = &self.nodes[self.partner_of(master)];
                ensure!(replica.follows(&self.nodes[master])?, "node {master} has no replica");
            }
            for node in &self.nodes {
                let info: String = node.call(&["CLUSTER", "INFO"])?;
                ensure!(info.contains("cluster_state:ok"), "{} says {info}", node.address());
                let view = members(node)?;
                ensure!(view.iter().all(|it| !it.flags.contains("fail")), "a node is given up");
                for &master in &masters {
                    let (master, replica) = (&self.ids[master], &self.ids[self.partner_of(master)]);
                    let is_known = view.iter().any(|it| it.id == *replica && it.master == *master);
                    ensure!(is_known, "{} does not know every replica", node.address());
                }
            }
            Ok(())
        })
    }
}

impl SlotMove<'_> {
    /// Moves up to `most` keys, and counts them.
    pub fn move_keys(&self, most: usize) -> Result<usize> {
        let (from, to) = (&self.cluster.nodes[self.from], self.cluster.nodes[self.to].address());
        let keys: Vec<String> =
            from.call(&["CLUSTER", "GETKEYSINSLOT", &self.slot, &most.to_string()])?;
        if !keys.is_empty() {
            let (ip, port) = (to.ip().to_string(), to.port().to_string());
            let mut command = vec!["MIGRATE", &ip, &port, "", "0", "3000", "KEYS"];
            command.extend(keys.iter().map(String::as_str));
            from.call::<()>(&command)?;
        }
        Ok(keys.len())
    }

    /// Moves the keys that are left, and gives the slot to its new master.
    pub fn finish(self) -> Result<()> {
        let RedisCluster { nodes, ids, .. } = self.cluster;
        while self.move_keys(10)? > 0 {}
        let others =
            self.cluster.masters().into_iter().filter(|it| ![self.from, self.to].contains(it));
        for master in [self.to, self.from].into_iter().chain(others) {
            nodes[master].call::<()>(&["CLUSTER", "SETSLOT", &self.slot, "NODE", &ids[self.to]])?;
        }
        let slot = self.slot.parse()?;
        with_retries("the nodes to learn of the move", || {
            ensure!(self.cluster.master_of(slot)? == self.to, "most name the old master");
            Ok(())
        })
    }
}

fn members(node: &RedisNode) -> Result<Vec<Member>> {
    let range = |word: &&str| {
        let (first, last) = word.split_once('-').unwrap_or((word, word));
        Some((first.parse().ok()?, last.parse().ok()?))
    };
    let member = |line: &str| match line.split(' ').collect::<Vec<_>>()[..] {
        [id, _, flags, master, _, _, _, _, ref slots @ ..] => Some(Member {
            id: id.to_owned(),
            flags: flags.to_owned(),
            master: master.to_owned(),
            // Slots on the move are listed once more, in brackets, which do not parse.
            slots: slots.iter().filter_map(range).collect(),
        }),
        _ => None,
    };
    Ok(node.call::<String>(&["CLUSTER", "NODES"])?.lines().filter_map(member).collect())
}

fn owner(view: Vec<Member>, slot: u16) -> Option<String> {
    let owns = |it: &Member| it.slots.iter().any(|(first, last)| (*first..=*last).contains(&slot));
    view.into_iter().find(owns).map(|it| it.id)
}
