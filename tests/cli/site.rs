//! A backend of a test's own, and the binary pointed at it.

use std::any::Any;

use dotroute::Bus;
use dotroute_testkit::{RedisServer, Server, eventually};
use serde_json::Value;
use tempfile::TempDir;

use crate::invocation::{Invocation, Outcome};

/// For the commands that need no bus, so that none can reach for the default address.
pub(crate) const NO_BUS: &str = "mem://";

pub(crate) struct Site {
    pub(crate) url: String,
    directory: TempDir,
    _server: Box<dyn Any>,
}

impl Site {
    pub(crate) async fn hub() -> Self {
        let mut hub = Invocation::start(NO_BUS, "hub --listen 127.0.0.1:0").ready().await;
        Self::of(hub.line().await, hub)
    }

    pub(crate) fn redis() -> Self {
        let server = RedisServer::start(&[]).unwrap();
        Self::of(server.url(server.address(), ""), server)
    }

    pub(crate) fn of(url: String, server: impl Any) -> Self {
        Self { url, directory: TempDir::new().unwrap(), _server: Box::new(server) }
    }

    pub(crate) fn start(&self, arguments: &str) -> Invocation {
        Invocation::start(&self.url, arguments)
    }

    pub(crate) async fn run(&self, arguments: &str) -> Outcome {
        self.start(arguments).finish().await
    }

    pub(crate) async fn ok(&self, arguments: &str) -> Outcome {
        self.run(arguments).await.ok()
    }

    pub(crate) async fn pipe(&self, input: impl AsRef<[u8]>, arguments: &str) -> Outcome {
        let mut invocation = self.start(arguments);
        invocation.send(input).await;
        invocation.finish().await
    }

    /// Publishes each number as a payload.
    pub(crate) async fn publish(&self, topic: &str, numbers: impl IntoIterator<Item = u64>) {
        self.pipe(lines(topic, numbers), "publish --jsonl").await.ok();
    }

    /// The numbers that wait in a queue.
    pub(crate) async fn waiting(&self, queue: &str) -> Vec<u64> {
        self.ok(&format!("peek {queue} --json --limit 100000")).await.numbers()
    }

    /// A queue's entry in `stats --json`.
    pub(crate) async fn queue(&self, name: &str) -> Value {
        let stats = self.ok("stats --json").await.object();
        let mut queues = stats["queues"].as_array().unwrap().iter();
        queues.find(|queue| queue["name"] == name).cloned().unwrap_or_default()
    }

    pub(crate) async fn until(&self, queue: &str, field: &str, value: u64) {
        let what = format!("{field} of {queue} to be {value}");
        eventually(&what, async || Ok(self.queue(queue).await[field] == value)).await.unwrap();
    }

    /// A program's view of the same exchange.
    pub(crate) async fn bus(&self) -> Bus {
        dotroute::connect(&self.url).await.unwrap()
    }

    /// A path in a directory that goes with the site.
    pub(crate) fn path(&self, name: &str) -> String {
        self.directory.path().join(name).to_str().unwrap().to_owned()
    }
}

pub(crate) fn lines(topic: &str, numbers: impl IntoIterator<Item = u64>) -> String {
    numbers.into_iter().map(|n| format!("{{\"topic\":\"{topic}\",\"payload\":{n}}}\n")).collect()
}
