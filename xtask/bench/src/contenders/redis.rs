//! Redis Streams pipelined by hand: one stream, a group for each subscriber, no routing and no trimming.

use std::sync::Arc;

use anyhow::Result;
use dotroute::{Bytes, transport::async_trait};
use redis::{
    AsyncCommands, AsyncConnectionConfig, Client, IntoConnectionInfo, aio::MultiplexedConnection,
    io::tcp::TcpSettings, streams::StreamInfoGroupsReply,
};

use super::{Route, keep_in_flight};
use crate::{
    counter::Counter,
    workload::{MIB, Workload},
};

pub(super) const STREAM: &str = "orders";
/// The window is split, so that the server works on one pipeline while the next is written.
const PIPELINES: usize = 4;

pub(super) struct ByHand {
    publishers: Vec<MultiplexedConnection>,
    pipeline_length: usize,
    groups: Groups,
}

/// A look at the consumer groups of [`STREAM`], whoever reads them.
pub(super) struct Groups(MultiplexedConnection);

type Entry = (String, (redis::Value, Vec<u8>));

pub(super) async fn open(
    url: &str,
    workload: Workload,
    counters: &[Arc<Counter>],
) -> Result<ByHand> {
    let batch = (4 * MIB / workload.payload_bytes).min(1_000);
    for (number, counter) in counters.iter().enumerate() {
        let (mut connection, group) = (connect(url).await?, format!("subscriber-{number}"));
        let () = connection.xgroup_create_mkstream(STREAM, &group, "$").await?;
        counter.spawn_subscriber(consume(connection, group, batch, Arc::clone(counter)));
    }
    let mut publishers = Vec::new();
    for _ in 0..workload.publishers {
        publishers.push(connect(url).await?);
    }
    let pipeline_length = batch.min(workload.window()) / PIPELINES;
    Ok(ByHand { publishers, pipeline_length, groups: Groups::watch(url).await? })
}

async fn connect(url: &str) -> Result<MultiplexedConnection> {
    let server = url.into_connection_info()?;
    let client = Client::open(server.set_tcp_settings(TcpSettings::default().set_nodelay(true)))?;
    let no_timeouts =
        AsyncConnectionConfig::new().set_response_timeout(None).set_connection_timeout(None);
    Ok(client.get_multiplexed_async_connection_with_config(&no_timeouts).await?)
}

/// Each round trip acknowledges one batch and waits for the next.
async fn consume(
    mut connection: MultiplexedConnection,
    group: String,
    batch: usize,
    counter: Arc<Counter>,
) -> Result<()> {
    let mut handled = Vec::new();
    loop {
        let mut pipeline = redis::pipe();
        if !handled.is_empty() {
            pipeline.xack(STREAM, &group, &handled).ignore();
            handled.clear();
        }
        pipeline.cmd("XREADGROUP").arg(("GROUP", &group, "only", "COUNT", batch));
        pipeline.arg(("BLOCK", 0, "STREAMS", STREAM, ">"));
        let (((_, entries),),): (((String, Vec<redis::Value>),),) =
            pipeline.query_async(&mut connection).await?;
        for entry in entries {
            let (id, (_, payload)): Entry = redis::from_redis_value(entry)?;
            counter.receive(&payload);
            handled.push(id);
        }
    }
}

impl Groups {
    pub(super) async fn watch(url: &str) -> Result<Self> {
        connect(url).await.map(Self)
    }

    pub(super) async fn acknowledged(&self) -> Result<()> {
        loop {
            let reply: StreamInfoGroupsReply = self.0.clone().xinfo_groups(STREAM).await?;
            if reply.groups.iter().all(|group| group.pending == 0) {
                return Ok(());
            }
        }
    }
}

#[async_trait]
impl Route for ByHand {
    async fn publish(&self, publisher: usize, payloads: Vec<Bytes>) -> Result<()> {
        let mut payloads = payloads.into_iter();
        let pipelines = std::iter::from_fn(|| {
            let mut pipeline = redis::Pipeline::with_capacity(self.pipeline_length);
            for payload in payloads.by_ref().take(self.pipeline_length) {
                pipeline.cmd("XADD").arg(STREAM).arg("*").arg("p").arg(&*payload).ignore();
            }
            (!pipeline.is_empty()).then_some(pipeline)
        });
        let send = |pipeline: redis::Pipeline| async move {
            pipeline.exec_async(&mut self.publishers[publisher].clone()).await
        };
        Ok(keep_in_flight(PIPELINES, pipelines, send).await?)
    }

    async fn acknowledged(&self) -> Result<()> {
        self.groups.acknowledged().await
    }
}
