//! Prometheus metrics of an exchange, and of the handlers in this process.
//!
//! ```
//! use dotroute::metrics::Metrics;
//!
//! # #[tokio::main] async fn main() -> dotroute::Result<()> {
//! let bus = dotroute::connect("mem://").await?;
//! let metrics = Metrics::new(bus.clone());
//! bus.publish("order.created", &1999).await?;
//!
//! // The body of the answer to a scrape.
//! let text = metrics.render().await;
//! assert!(text.contains(r#"dotroute_topic_unrouted_total{topic="order.created"} 1"#));
//! # Ok(()) }
//! ```

mod exposition;
pub(crate) mod sampler;
mod totals;

use std::sync::Arc;

use exposition::Exposition;
use prometheus_client::{encoding::prometheus_text, registry::Registry};
use sampler::Sampler;
use tokio::sync::Mutex;
use totals::Totals;

use crate::Bus;

/// The `Content-Type` to serve [`Metrics::render`] with: Prometheus's text format.
pub const CONTENT_TYPE: &str = prometheus_text::CONTENT_TYPE;

/// Renders the metrics of one bus. Make one and keep it, since it remembers the counts of private
/// queues and handlers that have ended. Clones share that memory.
#[derive(Clone, Debug)]
pub struct Metrics {
    pub(crate) sampler: Arc<Sampler>,
    totals: Arc<Mutex<Totals>>,
}

impl Metrics {
    /// Asks nothing of the bus until the first [`render`](Self::render).
    pub fn new(bus: Bus) -> Self {
        Self { sampler: Arc::new(Sampler::new(bus)), totals: Arc::default() }
    }

    /// The metrics as text, which can be appended to a program's own in the same format.
    ///
    /// The exchange is read at most once a second, however many ask. If it gives no answer in three
    /// seconds, the text has `dotroute_up 0` and the handlers alone.
    pub async fn render(&self) -> String {
        // Held while sampling, so that the totals see the samples in order.
        let mut totals = self.totals.lock().await;
        let stats = self.sampler.sample().await.ok().map(|sample| sample.stats);
        let exposition = Exposition {
            handlers: totals.handlers(&self.sampler.bus().handler_stats()),
            queues: stats.as_deref().map(|stats| totals.queues(stats)).unwrap_or_default(),
            publishes: stats.as_deref().map(|stats| totals.publishes(stats)),
            store: stats.as_deref().and_then(|stats| stats.store.clone()),
            shards: stats.as_deref().map(|stats| stats.shards.clone()).unwrap_or_default(),
            state_losses: self.sampler.state_losses(),
            late_replies: self.sampler.bus().late_replies(),
        };
        drop(totals);
        let mut registry = Registry::with_prefix("dotroute");
        registry.register_collector(Box::new(exposition));
        let mut text = String::new();
        if let Err(error) = prometheus_text::encode(&mut text, &registry) {
            tracing::error!(%error, "cannot encode the metrics");
        }
        text
    }
}
