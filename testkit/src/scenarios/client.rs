//! A bus whose connections a scenario can break.

use anyhow::{Context, Result};
use dotroute_core::{Bus, Event, Events};
use futures::{FutureExt, StreamExt};

use crate::{Proxy, in_time};

/// An [`Event`] without its details.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum News {
    Disconnected,
    Reconnected,
    Lapsed,
    StateLost,
    Other,
}

impl From<Event> for News {
    fn from(event: Event) -> Self {
        match event {
            Event::Disconnected { .. } => Self::Disconnected,
            Event::Reconnected { .. } => Self::Reconnected,
            Event::Lapsed { .. } => Self::Lapsed,
            Event::StateLost { .. } => Self::StateLost,
            _ => Self::Other,
        }
    }
}

pub(super) struct Client {
    pub(super) bus: Bus,
    pub(super) proxy: Proxy,
    events: Events,
}

impl Client {
    pub(super) fn new(bus: Bus, proxy: Proxy) -> Self {
        Self { events: bus.events(), bus, proxy }
    }

    /// Waits for `news`, and returns what came before it.
    pub(super) async fn hear(&mut self, news: News) -> Result<Vec<News>> {
        let mut earlier = Vec::new();
        loop {
            let event = in_time(&format!("{news:?} after {earlier:?}"), self.events.next()).await?;
            match News::from(event.context("the events have ended")?) {
                next if next == news => return Ok(earlier),
                next => earlier.push(next),
            }
        }
    }

    /// The news that has come and not been heard yet.
    pub(super) fn unheard(&mut self) -> Vec<News> {
        std::iter::from_fn(|| self.events.next().now_or_never()?).map(News::from).collect()
    }

    /// Keeps it from the server, and waits until it has noticed.
    pub(super) async fn go_offline(&mut self) -> Result<()> {
        self.proxy.refuse();
        self.hear(News::Disconnected).await.map(drop)
    }

    /// Heals its network, waits until it is back, and returns what it found to be lost.
    pub(super) async fn come_back(&mut self) -> Result<Vec<News>> {
        self.proxy.heal();
        let mut losses = self.hear(News::Reconnected).await?;
        losses.retain(|news| *news != News::Disconnected);
        Ok(losses)
    }
}
