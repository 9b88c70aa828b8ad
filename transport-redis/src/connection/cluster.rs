//! Finds the node of a Redis Cluster that has an exchange's slot.

use std::time::Duration;

use dotroute_core::{Error, ErrorKind, Result};
use futures::{StreamExt, stream::FuturesUnordered};
use redis::{Value, from_redis_value_ref};

use super::{
    node::{ANSWER_TIME, Node, best_error, no_listener},
    socket::Socket,
    timeout::within,
};

/// How long a node has to answer before the next is asked too.
const HEAD_START: Duration = Duration::from_millis(100);
/// How many nodes are remembered beside those in the URL.
const REMEMBERED: usize = 16;

#[derive(Clone)]
pub(crate) struct Cluster {
    seeds: Vec<Node>,
    /// From the last answer, so that the cluster is found when the nodes in the URL are gone.
    others: Vec<Node>,
    /// Each attempt starts with another node, since any one may be cut off and out of date.
    attempts: usize,
}

/// Which node has which slots, as one node sees it.
pub(crate) struct SlotMap {
    pub(crate) asked: Node,
    pub(crate) socket: Socket,
    /// Of the key that was asked about.
    pub(crate) slot: u16,
    ranges: Vec<SlotRange>,
}

impl SlotMap {
    pub(crate) fn master(&self, slot: u16) -> Result<&Node> {
        let range = self.ranges.iter().find(|range| range.slots.contains(&slot));
        range.and_then(|range| range.nodes.first()).ok_or_else(|| {
            let message = format!(
                "Redis at {} knows no node for slot {slot}; check the cluster with \
                 `redis-cli --cluster check`",
                self.asked.name
            );
            Error::new(ErrorKind::Disconnected, message)
        })
    }
}

/// A row of `CLUSTER SLOTS`.
struct SlotRange {
    slots: std::ops::RangeInclusive<u16>,
    /// The master first.
    nodes: Vec<Node>,
}

impl Cluster {
    pub(crate) fn new(seeds: Vec<Node>) -> Self {
        Self { seeds, others: Vec::new(), attempts: 0 }
    }

    pub(crate) async fn locate(&mut self, key: &str) -> Result<Node> {
        let map = self.map(key).await?;
        map.master(map.slot).cloned()
    }

    /// From the first node that knows a master for `key`.
    pub(crate) async fn map(&mut self, key: &str) -> Result<SlotMap> {
        let mut known: Vec<_> = self.seeds.iter().chain(&self.others).cloned().collect();
        let first = self.attempts.checked_rem(known.len()).unwrap_or_default();
        known.rotate_left(first);
        self.attempts = first + 1;

        let ask_in_turn = |(place, node): (u32, Node)| async move {
            tokio::time::sleep(place * HEAD_START).await;
            within(ANSWER_TIME, &node.name, ask(&node, key)).await
        };
        let mut answers: FuturesUnordered<_> = (0..).zip(known).map(ask_in_turn).collect();
        let mut failures = Vec::new();
        while let Some(answer) = answers.next().await {
            match answer {
                Ok(map) => {
                    self.remember(&map);
                    return Ok(map);
                }
                Err(failure) => failures.push(failure),
            }
        }
        Err(best_error(failures))
    }

    fn remember(&mut self, map: &SlotMap) {
        self.others.clear();
        for node in map.ranges.iter().flat_map(|range| &range.nodes) {
            let is_known = self.seeds.iter().chain(&self.others).any(|it| it.name == node.name);
            if !is_known && self.others.len() < REMEMBERED {
                self.others.push(node.clone());
            }
        }
    }
}

async fn ask(node: &Node, key: &str) -> Result<SlotMap> {
    let mut connection = node.connect(no_listener).await?;
    node.check(&mut connection).await?;
    let slot = redis::cmd("CLUSTER").arg("KEYSLOT").arg(key).query_async(&mut *connection).await;
    let slot: u16 = slot.map_err(|error| node.explain(&error))?;
    let rows = redis::cmd("CLUSTER").arg("SLOTS").query_async(&mut *connection).await;
    let rows: Vec<Vec<Value>> = rows.map_err(|error| node.explain(&error))?;

    let ranges = rows.iter().filter_map(|row| read_range(row, node)).collect();
    let map = SlotMap { asked: node.clone(), socket: connection, slot, ranges };
    map.master(slot)?;
    Ok(map)
}

fn read_range(row: &[Value], asked: &Node) -> Option<SlotRange> {
    let [first, last, nodes @ ..] = row else { return None };
    let read_node = |node: &Value| {
        let [host, port, ..] = node.as_sequence()? else { return None };
        let host: Option<String> = from_redis_value_ref(host).ok()?;
        // A node that gives no host is reached where the one that was asked is.
        let host = host.as_deref().filter(|host| !host.is_empty()).or(asked.host())?;
        Some(asked.at(host, from_redis_value_ref(port).ok()?))
    };
    let slots = from_redis_value_ref(first).ok()?..=from_redis_value_ref(last).ok()?;
    Some(SlotRange { slots, nodes: nodes.iter().map_while(read_node).collect() })
}
