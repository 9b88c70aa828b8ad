//! A bus whose connections a scenario can break.

use anyhow::{Context, Result};
use dotroute_core::{Bus, Event, Events};
use futures::{FutureExt, StreamExt, future::LocalBoxFuture};

use crate::{Proxy, in_time};

pub(super) type Connect = fn(String) -> LocalBoxFuture<'static, dotroute_core::Result<Bus>>;

/// An [`Event`] without its details.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum EventKind {
    Disconnected,
    Reconnected,
    Lapsed,
    StateLost,
    Other,
}

impl From<Event> for EventKind {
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

    /// Waits for an event of this `kind`, and returns what came before it.
    pub(super) async fn await_event(&mut self, kind: EventKind) -> Result<Vec<EventKind>> {
        let mut earlier = Vec::new();
        loop {
            let event = in_time(&format!("{kind:?} after {earlier:?}"), self.events.next()).await?;
            match EventKind::from(event.context("the events have ended")?) {
                next if next == kind => return Ok(earlier),
                next => earlier.push(next),
            }
        }
    }

    /// The events that have come and not been taken yet.
    pub(super) fn pending_events(&mut self) -> Vec<EventKind> {
        std::iter::from_fn(|| self.events.next().now_or_never()?).map(EventKind::from).collect()
    }

    /// Keeps it from the server, and waits until it has noticed.
    pub(super) async fn go_offline(&mut self) -> Result<()> {
        self.proxy.refuse();
        self.await_event(EventKind::Disconnected).await.map(drop)
    }

    /// Heals its network, waits until it is back, and returns what it found to be lost.
    pub(super) async fn come_back(&mut self) -> Result<Vec<EventKind>> {
        self.proxy.heal();
        let mut losses = self.await_event(EventKind::Reconnected).await?;
        losses.retain(|kind| *kind != EventKind::Disconnected);
        Ok(losses)
    }
}
