//! `dotroute hub`

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow};
use bytesize::ByteSize;
use dotroute::{HubBuilder, QueueName, SyncMode, transport::Declaration};
use serde::Deserialize;
use serde_json::json;

use super::declare::QueueOptions;
use crate::{output::Output, signals::Signals, terminal};

/// Serve exchanges over ZeroMQ, from memory or from disk
#[derive(clap::Args)]
#[command(after_help = r#"Examples:
  dotroute hub
  dotroute hub --data /var/lib/dotroute
  DOTROUTE_TOKEN=$(cat token) dotroute hub --listen 0.0.0.0:7470 --declare queues.toml

The file of --declare has a table for each queue, with the options of `dotroute declare`:
  [queues.payments]
  bindings = ["order.*.eu.#"]
  capacity = 100000

It prints its URL, and then `ready` on standard error. Without --data, its messages are lost
when it stops."#)]
pub(crate) struct Hub {
    /// Where clients connect; port 0 picks a free one. May be repeated, and may be ipc://PATH
    #[arg(long, value_name = "ADDRESS:PORT", default_value = "127.0.0.1:7470")]
    listen: Vec<String>,
    /// Keep the named queues in this directory, which is made if it is missing
    #[arg(long, value_name = "PATH")]
    data: Option<PathBuf>,
    /// What a confirmed publish survives: with full a power cut, with normal the process [default: full]
    #[arg(long, value_name = "full|normal", requires = "data")]
    sync: Option<SyncMode>,
    /// Admit only clients whose URL has ?token= with this text. It travels unencrypted
    #[arg(long, env = "DOTROUTE_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// Listen beyond loopback even where no token guards the port
    #[arg(long)]
    allow_unauthenticated: bool,
    /// Refuse publishes while messages take this much
    #[arg(long, value_name = "SIZE", default_value = "1GiB")]
    max_memory: ByteSize,
    /// Close connections beyond this many at each address [default: 1024]
    #[arg(long, value_name = "N")]
    max_connections: Option<usize>,
    /// Refuse exchanges beyond this many [default: 256]
    #[arg(long, value_name = "N")]
    max_exchanges: Option<usize>,
    /// A TOML file of queues that exist before anyone can publish
    #[arg(long, value_name = "FILE")]
    declare: Option<PathBuf>,
    /// Take [topic, payload] messages from plain ZeroMQ PUB sockets here
    #[arg(long, value_name = "ADDRESS:PORT")]
    plain_in: Option<String>,
    /// Send [topic, payload] messages to plain ZeroMQ SUB sockets here
    #[arg(long, value_name = "ADDRESS:PORT")]
    plain_out: Option<String>,
}

type Queues = BTreeMap<QueueName, QueueOptions>;

/// Unknown keys are refused, because a mistyped one would leave a queue unbound in silence.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    /// Those of the default exchange.
    #[serde(default)]
    queues: Queues,
    #[serde(default)]
    exchanges: BTreeMap<String, Exchange>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Exchange {
    queues: Queues,
}

impl Hub {
    pub(super) async fn run(self, out: &mut Output, signals: &Signals) -> Result<()> {
        let mut hub = dotroute::Hub::builder()
            .allow_unauthenticated(self.allow_unauthenticated)
            .max_memory(self.max_memory.as_u64());
        hub = self.listen.into_iter().fold(hub, HubBuilder::listen);
        hub = self.data.into_iter().fold(hub, HubBuilder::data);
        hub = self.sync.into_iter().fold(hub, HubBuilder::sync);
        hub = self.max_connections.into_iter().fold(hub, HubBuilder::max_connections);
        hub = self.max_exchanges.into_iter().fold(hub, HubBuilder::max_exchanges);
        hub = self.token.into_iter().fold(hub, HubBuilder::token);
        hub = self.plain_in.into_iter().fold(hub, HubBuilder::plain_in);
        hub = self.plain_out.into_iter().fold(hub, HubBuilder::plain_out);
        if let Some(path) = &self.declare {
            hub = declare(hub, path).with_context(|| format!("cannot use {}", path.display()))?;
        }
        let hub = hub.start().await?;

        let (urls, plain_in, plain_out) = (hub.urls(), hub.plain_in(), hub.plain_out());
        if out.is_json() {
            out.object(&json!({ "urls": urls, "plain_in": plain_in, "plain_out": plain_out }))?;
        } else {
            urls.iter().for_each(|url| out.line(url));
            plain_in.inspect(|address| out.line(format_args!("plain in: {address}")));
            plain_out.inspect(|address| out.line(format_args!("plain out: {address}")));
        }
        out.flush().await?;
        terminal::ready();

        signals.stop().await;
        // It logs how many messages go with it.
        hub.shutdown().await;
        Ok(())
    }
}

fn declare(mut hub: HubBuilder, path: &Path) -> Result<HubBuilder> {
    let text = std::fs::read_to_string(path)?;
    let file: File = toml::from_str(&text).map_err(|error| {
        let before = text.bytes().take(error.span().map_or(0, |span| span.start));
        anyhow!("line {}: {}", 1 + before.filter(|byte| *byte == b'\n').count(), error.message())
    })?;
    if file.queues.is_empty() && file.exchanges.is_empty() {
        terminal::note(format_args!("{} declares no queue", path.display()));
    }
    let declaration =
        |(name, options): (_, QueueOptions)| Declaration::new(name, options.into_spec());
    hub = file.queues.into_iter().map(declaration).fold(hub, HubBuilder::declare);
    for (name, exchange) in file.exchanges {
        let queues = exchange.queues.into_iter().map(declaration);
        hub = queues.fold(hub, |hub, queue| hub.declare_in(&name, queue));
    }
    Ok(hub)
}
