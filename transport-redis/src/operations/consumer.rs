//! One consumer's end of a queue.

use std::{sync::Arc, time::Instant};

use dotroute_core::{
    Failure, Result,
    transport::{
        Consumer, ConsumerSpec, Outcome, RawDelivery, Terms, Verdict, Window, async_trait,
    },
};
use futures::future::{BoxFuture, OptionFuture};
use tokio::time::sleep_until;

use super::{
    outcomes::runs_of,
    trading::{Fetched, Trade, Traded, Trader},
};
use crate::{
    connection::Connection,
    format::{entry, record},
    lua,
};

pub(crate) struct RedisConsumer {
    trader: Arc<Trader>,
    /// The turn under way. It outlives a dropped call, or what it fetches would be held unseen.
    fetching: Option<BoxFuture<'static, Result<Fetched>>>,
    /// Each with when it was asked for.
    fetched: Vec<(Instant, Vec<RawDelivery>)>,
    /// The window that Redis has, unless a failure left that in doubt.
    window: Option<Window>,
    /// When to trade even if nothing wakes it: see `timers.lua`.
    trade_at: Option<tokio::time::Instant>,
    /// For records that are missing or no messages. They never reach the bus.
    unreadable: Vec<Outcome>,
    terms: Terms,
    has_new_terms: bool,
}

impl RedisConsumer {
    pub(crate) async fn attach(connection: Arc<Connection>, spec: &ConsumerSpec) -> Result<Self> {
        let mut kept = spec.resume.clone().unwrap_or_default();
        kept.sort_unstable_by_key(|tag| (tag.1, tag.0));
        let kept: Vec<_> = kept.into_iter().map(|tag| Outcome::new(tag, Verdict::Ack)).collect();
        let call = connection.call(&lua::ATTACH).queue(&spec.queue).arg(spec.id).arg(&spec.name);
        let handouts = call
            .arg(spec.resume.is_some())
            .json(&runs_of(kept.iter()))
            .arg(spec.defers)
            .arg(spec.clears_suspects)
            .arg(spec.takes_one)
            .run()
            .await?;
        // The queue may have been deleted before this registers, which the first trade finds.
        let inbox = connection.signals.register(spec.id, handouts);
        Ok(Self {
            trader: Arc::new(Trader { connection, queue: spec.queue.clone(), id: spec.id, inbox }),
            window: None,
            fetching: None,
            fetched: Vec::new(),
            trade_at: None,
            unreadable: Vec::new(),
            terms: Terms::default(),
            // A consumer that resumes may have missed a change back to these.
            has_new_terms: spec.resume.is_some(),
        })
    }

    fn start_trade(&mut self, outcomes: &[Outcome], window: Window) {
        let outcomes = runs_of(std::mem::take(&mut self.unreadable).iter().chain(outcomes));
        let trader = Arc::clone(&self.trader);
        let (is_woken, handouts) = (trader.inbox.take_wake_up(), trader.inbox.take_handouts());
        let only_collects = !(is_woken || handouts.0.is_empty())
            && outcomes.is_empty()
            && (self.window, self.trade_at) == (Some(window), None);
        let trade = (!only_collects).then(|| {
            let is_within =
                |last: Window| last.messages <= window.messages && last.bytes <= window.bytes;
            Trade { outcomes, window, narrows: !self.window.take().is_some_and(is_within) }
        });
        self.fetching = Some(Box::pin(async move { trader.fetch(handouts, trade).await }));
    }

    async fn finish_trade(&mut self) -> Result<()> {
        let Some(fetching) = &mut self.fetching else {
            return Ok(());
        };
        let result = fetching.await;
        self.fetching = None;
        let (Fetched { rows, missing, traded }, mut fetched) = (result?, Vec::new());
        let asked = traded.as_ref().map_or_else(Instant::now, |it| it.asked);
        if let Some(Traded { window, trade_in, terms, .. }) = traded {
            self.has_new_terms |= std::mem::replace(&mut self.terms, terms) != self.terms;
            self.trade_at = trade_in.and_then(|it| tokio::time::Instant::now().checked_add(it));
            self.window = Some(window);
        }
        self.unreadable.extend(missing);
        let read = entry::each_record(rows, |slot, deliveries, history, record| {
            match record::read(record) {
                Ok(message) => {
                    let mut delivery = RawDelivery::new(slot.into(), message, deliveries);
                    delivery.history = history.cloned().map(Box::new);
                    fetched.push(delivery);
                }
                Err(cause) => {
                    let reason = format!("the record {slot} is no message: {cause}");
                    tracing::error!(queue = ?self.trader.queue, "dead letter: {reason}");
                    let verdict = Verdict::DeadLetter(Box::new(Failure::new(&reason, 1)));
                    self.unreadable.push(Outcome::new(slot.into(), verdict));
                }
            }
            Ok(())
        });
        self.fetched.extend((!fetched.is_empty()).then_some((asked, fetched)));
        read
    }

    fn take_fetched(&mut self) -> Vec<RawDelivery> {
        let aged = |(asked, mut deliveries): (Instant, Vec<RawDelivery>)| {
            let elapsed = asked.elapsed();
            deliveries.iter_mut().flat_map(|it| &mut it.history).for_each(|it| it.elapse(elapsed));
            deliveries
        };
        let join = |mut first: Vec<_>, later| {
            first.extend(later);
            first
        };
        self.fetched.drain(..).map(aged).reduce(join).unwrap_or_default()
    }
}

#[async_trait]
impl Consumer for RedisConsumer {
    async fn trade(
        &mut self,
        mut outcomes: &[Outcome],
        window: Window,
    ) -> Result<Vec<RawDelivery>> {
        self.finish_trade().await?;
        loop {
            self.start_trade(std::mem::take(&mut outcomes), window);
            self.finish_trade().await?;
            if self.unreadable.is_empty() {
                return Ok(self.take_fetched());
            }
        }
    }

    fn take_terms(&mut self) -> Option<Terms> {
        std::mem::take(&mut self.has_new_terms).then(|| self.terms.clone())
    }

    async fn ready(&mut self) {
        if self.fetching.is_none() && self.fetched.is_empty() && self.unreadable.is_empty() {
            tokio::select! {
                () = self.trader.inbox.wait_for_news() => {}
                _ = self.trader.connection.signals.lost() => {}
                Some(()) = OptionFuture::from(self.trade_at.map(|at| Box::pin(sleep_until(at)))) => {}
            }
        }
    }

    async fn close(&mut self) -> Result<()> {
        self.trader.connection.call(&lua::DETACH).arg(self.trader.id).run().await
    }
}

impl Drop for RedisConsumer {
    fn drop(&mut self) {
        let Trader { connection, id, inbox, .. } = &*self.trader;
        connection.signals.unregister(*id, inbox);
    }
}
