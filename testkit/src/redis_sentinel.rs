//! A throwaway master with replicas, watched by sentinels.

use std::{collections::HashMap, fmt::Write, net::SocketAddr};

use anyhow::{Context, Result, ensure};

use crate::{
    Front, RedisNode,
    redis_node::{DOWN_AFTER, hosts, replication_lines, with_retries},
};

const NODES: usize = 3;
const SENTINELS: usize = 3;
const QUORUM: usize = 2;
const NAME: &str = RedisSentinel::MASTER_NAME;

type Fields = HashMap<String, String>;

/// A master, two replicas and three sentinels, which give a node up after a second and a half.
/// Dropping it removes them all. Its methods block the thread.
#[derive(Debug)]
pub struct RedisSentinel {
    /// The sentinels. They come first, so that none sees the nodes go.
    pub sentinels: Vec<RedisNode>,
    /// The nodes that hold data. The first starts as the master.
    pub nodes: Vec<RedisNode>,
}

impl RedisSentinel {
    /// What the sentinels call the master.
    pub const MASTER_NAME: &str = "dotroute";

    /// Starts one, and waits until it could fail over. `arguments` go to the nodes that hold data,
    /// which save nothing unless told to.
    pub fn start(arguments: &[&str]) -> Result<Self> {
        Self::start_behind(arguments, &[], &mut Ok)
    }

    /// Like [`start`](Self::start), with arguments for the sentinels too, and with every server
    /// announced where `front` says.
    pub fn start_behind(
        arguments: &[&str],
        sentinel_arguments: &[&str],
        front: Front<'_>,
    ) -> Result<Self> {
        let mut nodes: Vec<RedisNode> = Vec::new();
        for _ in 0..NODES {
            let follow = nodes.first().map(|it| format!("replicaof {}\n", words(it.announced())));
            let follow = follow.unwrap_or_default();
            nodes.push(RedisNode::start(arguments, front, |at, _| {
                Ok(replication_lines(at) + &follow)
            })?);
        }
        let arguments = [sentinel_arguments, &["--sentinel"]].concat();
        let mut sentinels = Vec::new();
        for _ in 0..SENTINELS {
            let watch = watch_lines(&nodes)?;
            let sentinel = RedisNode::start(&arguments, front, |at, _| {
                let (ip, port) = (at.ip(), at.port());
                Ok(format!("{watch}sentinel announce-ip {ip}\nsentinel announce-port {port}\n"))
            })?;
            // A sentinel that a busy machine kept waiting would otherwise do nothing for 30 seconds.
            // They also find each other, and put a returning master right, sooner.
            let periods = ["tilt-period", "1000", "publish-period", "250", "info-period", "1000"];
            sentinel.call::<()>(&[&["SENTINEL", "DEBUG"], &periods[..]].concat())?;
            sentinels.push(sentinel);
        }
        let this = Self { sentinels, nodes };
        this.settle().map(|()| this)
    }

    /// The URL that reaches it, with `options` such as `liveness=2s&replicas=1`.
    pub fn url(&self, options: &str) -> String {
        format!("redis+sentinel://{}/{NAME}?{options}", hosts(&self.sentinels))
    }

    /// The place in [`nodes`](Self::nodes) of the master. It waits until most sentinels name one
    /// that answers as a master, so after killing the master this waits for the failover.
    pub fn master(&self) -> Result<usize> {
        with_retries("a master", || self.agreed_master(QUORUM))
    }

    /// Has the sentinels promote a replica while the master still runs and takes writes. Returns
    /// the new master once most of them name it.
    pub fn fail_over(&self) -> Result<usize> {
        let old = self.master()?;
        with_retries("a failover", || {
            let master = self.agreed_master(QUORUM)?;
            if master == old {
                // Refused while one is under way, and needed again if that one is given up.
                self.sentinels[0].call::<()>(&["SENTINEL", "FAILOVER", NAME])?;
                with_retries("the failover to end", || is_stable(&self.sentinels[0]))?;
            }
            ensure!(master != old, "the master is the same");
            Ok(master)
        })
    }

    /// Waits until every other node follows the master, and every sentinel knows them all as
    /// healthy. All must be running.
    pub fn settle(&self) -> Result<()> {
        with_retries("the Sentinel set-up to settle", || {
            let master = &self.nodes[self.agreed_master(SENTINELS)?];
            for node in self.nodes.iter().filter(|node| node.address() != master.address()) {
                ensure!(node.follows(master)?, "{} does not follow the master", node.address());
            }
            for sentinel in &self.sentinels {
                is_stable(sentinel)?;
                for (list, flags, count) in
                    [("REPLICAS", "slave", NODES - 1), ("SENTINELS", "sentinel", SENTINELS - 1)]
                {
                    let known: Vec<Fields> = sentinel.call(&["SENTINEL", list, NAME])?;
                    let is_well = |it: &&Fields| {
                        it["flags"] == flags
                            && it.get("master-link-status").is_none_or(|link| link == "ok")
                    };
                    ensure!(known.iter().filter(is_well).count() == count, "it knows {known:?}");
                }
            }
            Ok(())
        })
    }

    fn agreed_master(&self, votes: usize) -> Result<usize> {
        let ask = |it: &RedisNode| it.call(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", NAME]).ok();
        let named: Vec<(String, u16)> = self.sentinels.iter().filter_map(ask).collect();
        let has_votes = |node: &RedisNode| {
            named.iter().filter(|(_, port)| *port == node.announced().port()).count() >= votes
        };
        let master = self.nodes.iter().position(has_votes);
        let master = master.with_context(|| format!("the sentinels name {named:?}"))?;
        ensure!(self.nodes[master].is_master()?, "the sentinels name a replica");
        Ok(master)
    }
}

/// Succeeds if `sentinel` sees a healthy master, with no failover under way.
fn is_stable(sentinel: &RedisNode) -> Result<()> {
    let master: Fields = sentinel.call(&["SENTINEL", "MASTER", NAME])?;
    ensure!(master["flags"] == "master", "the master is {}", master["flags"]);
    Ok(())
}

fn watch_lines(nodes: &[RedisNode]) -> Result<String> {
    let mut lines = format!("sentinel monitor {NAME} {} {QUORUM}\n", words(nodes[0].announced()));
    writeln!(lines, "sentinel down-after-milliseconds {NAME} {DOWN_AFTER}")?;
    writeln!(lines, "sentinel failover-timeout {NAME} {}", 2 * DOWN_AFTER)?;
    for replica in &nodes[1..] {
        writeln!(lines, "sentinel known-replica {NAME} {}", words(replica.announced()))?;
    }
    Ok(lines)
}

fn words(address: SocketAddr) -> String {
    format!("{} {}", address.ip(), address.port())
}
