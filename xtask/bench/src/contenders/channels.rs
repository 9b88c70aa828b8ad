//! A bare tokio channel for each subscriber: no routing, no acknowledgement and no bound.

use std::sync::Arc;

use anyhow::Result;
use dotroute::{Bytes, transport::async_trait};
use tokio::{sync::mpsc, task::coop};

use super::Route;
use crate::tally::Tally;

pub(super) struct Channels(Vec<mpsc::UnboundedSender<Bytes>>);

pub(super) fn open(tallies: &[Arc<Tally>]) -> Channels {
    let channel = |tally: &Arc<Tally>| {
        let (sender, mut receiver) = mpsc::unbounded_channel::<Bytes>();
        let counter = Arc::clone(tally);
        tally.fed_by(async move {
            while let Some(payload) = receiver.recv().await {
                counter.receive(&payload);
            }
            Ok(())
        });
        sender
    };
    Channels(tallies.iter().map(channel).collect())
}

#[async_trait]
impl Route for Channels {
    async fn publish(&self, _: usize, payloads: Vec<Bytes>) -> Result<()> {
        let Some((last, others)) = self.0.split_last() else { return Ok(()) };
        for payload in payloads {
            for sender in others {
                sender.send(payload.clone())?;
            }
            last.send(payload)?;
            // A send never waits, so this lets the receivers run, as dotroute's publish does.
            coop::consume_budget().await;
        }
        Ok(())
    }

    async fn acknowledged(&self) -> Result<()> {
        Ok(())
    }
}
