//! What a URL leads to: one server, or a way to find the one that has the exchange now.

use std::sync::Arc;

use dotroute_core::{Error, Result};

use super::{cluster::Cluster, node::Node, sentinel::Sentinels};

#[derive(Clone)]
pub(crate) struct Endpoint {
    pub(crate) topology: Topology,
    /// The hosts and ports in the URL, or the socket's path: no secret.
    pub(crate) name: Arc<str>,
    /// How many replicas must hold a publish.
    pub(crate) replicas: u16,
    /// How many shards the URL says that the exchange has.
    pub(crate) shards: Option<usize>,
}

#[derive(Clone)]
pub(crate) enum Topology {
    Single(Node),
    Sentinel(Sentinels),
    Cluster(Cluster),
}

impl Endpoint {
    /// Finds the master that has `key`. A wrong guess does no harm: that server refuses the
    /// scripts, which is a lost connection, and the next attempt asks again.
    pub(crate) async fn locate(&mut self, key: &str) -> Result<Node> {
        match &mut self.topology {
            Topology::Single(node) => Ok(node.clone()),
            Topology::Sentinel(sentinels) => sentinels.locate().await,
            Topology::Cluster(cluster) => cluster.locate(key).await,
        }
    }

    /// Resolves when the master that was last located is replaced without knowing it. Only under
    /// Sentinel does such a master go on taking writes.
    pub(crate) fn replaced(&self) -> impl Future<Output = Error> + use<> {
        let sentinels = match &self.topology {
            Topology::Sentinel(sentinels) => Some(sentinels.clone()),
            Topology::Single(_) | Topology::Cluster(_) => None,
        };
        async move {
            match sentinels {
                Some(sentinels) => sentinels.replaced().await,
                None => std::future::pending().await,
            }
        }
    }
}
