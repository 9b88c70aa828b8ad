//! Finds the node of a Redis Cluster that has an exchange's slot.

use std::time::Duration;

use dotroute_core::{Error, ErrorKind, Result};
use futures::{StreamExt, stream::FuturesUnordered};
use redis::{Value, from_redis_value_ref};

use super::{
    node::{ANSWER_TIME, Node, best_error, no_listener},
    timeout::within,
};

/// How long a node has to answer before the next is asked too.
const HEAD_START: Duration = Duration::from_millis(100);
/// How many nodes are remembered beside those in the URL.
const REMEMBERED: usize = 16;

pub(crate) struct Cluster {
    seeds: Vec<Node>,
    /// From the last answer, so that the cluster is found when the nodes in the URL are gone.
    others: Vec<Node>,
    /// Each attempt starts with another node, since any one may be cut off and out of date.
    attempts: usize,
}

/// A row of `CLUSTER SLOTS`.
struct Shard {
    slots: std::ops::RangeInclusive<u16>,
    /// The master first.
    nodes: Vec<Node>,
}

impl Cluster {
    pub(crate) fn new(seeds: Vec<Node>) -> Self {
        Self { seeds, others: Vec::new(), attempts: 0 }
    }

    pub(crate) async fn locate(&mut self, key: &str) -> Result<Node> {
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
                Ok((master, shards)) => {
                    self.remember(shards);
                    return Ok(master);
                }
                Err(failure) => failures.push(failure),
            }
        }
        Err(best_error(failures))
    }

    fn remember(&mut self, shards: Vec<Shard>) {
        self.others.clear();
        for node in shards.into_iter().flat_map(|shard| shard.nodes) {
            let is_known = self.seeds.iter().chain(&self.others).any(|it| it.name == node.name);
            if !is_known && self.others.len() < REMEMBERED {
                self.others.push(node);
            }
        }
    }
}

/// Returns the master of `key`, and the whole cluster, as `node` sees them.
async fn ask(node: &Node, key: &str) -> Result<(Node, Vec<Shard>)> {
    let mut connection = node.connect(no_listener).await?;
    node.check(&mut connection).await?;
    let slot = redis::cmd("CLUSTER").arg("KEYSLOT").arg(key).query_async(&mut *connection).await;
    let slot: u16 = slot.map_err(|error| node.explain(&error))?;
    let rows = redis::cmd("CLUSTER").arg("SLOTS").query_async(&mut *connection).await;
    let rows: Vec<Vec<Value>> = rows.map_err(|error| node.explain(&error))?;

    let shards: Vec<_> = rows.iter().filter_map(|row| read_shard(row, node)).collect();
    let shard = shards.iter().find(|shard| shard.slots.contains(&slot));
    let Some(master) = shard.and_then(|shard| shard.nodes.first()).cloned() else {
        let message = format!(
            "Redis at {} knows no node for slot {slot}; check the cluster with \
             `redis-cli --cluster check`",
            node.name
        );
        return Err(Error::new(ErrorKind::Disconnected, message));
    };
    Ok((master, shards))
}

fn read_shard(row: &[Value], asked: &Node) -> Option<Shard> {
    let [first, last, nodes @ ..] = row else { return None };
    let read_node = |node: &Value| {
        let [host, port, ..] = node.as_sequence()? else { return None };
        let host: Option<String> = from_redis_value_ref(host).ok()?;
        // A node that gives no host is reached where the one that was asked is.
        let host = host.as_deref().filter(|host| !host.is_empty()).or(asked.host())?;
        Some(asked.at(host, from_redis_value_ref(port).ok()?))
    };
    let slots = from_redis_value_ref(first).ok()?..=from_redis_value_ref(last).ok()?;
    Some(Shard { slots, nodes: nodes.iter().map_while(read_node).collect() })
}
