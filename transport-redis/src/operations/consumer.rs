//! One consumer's end of a queue.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use dotroute_core::{
    Failure, QueueName, Result,
    transport::{
        Consumer, ConsumerSpec, Outcome, RawDelivery, Terms, Verdict, Window, async_trait,
    },
};
use futures::future::{BoxFuture, OptionFuture};
use serde::Serialize;
use tokio::{sync::Notify, time::sleep_until};

use crate::{
    connection::Connection,
    format::{
        entry::{self, EntryId, Row, Slot},
        record,
    },
    lua,
};

pub(crate) struct RedisConsumer {
    connection: Arc<Connection>,
    queue: QueueName,
    id: u64,
    wake_up: Arc<Notify>,
    /// The trade under way. It outlives a dropped call, or what it fetches would be held unseen.
    fetching: Option<BoxFuture<'static, Result<Traded>>>,
    /// Each with when it was asked for.
    fetched: Vec<(Instant, Vec<RawDelivery>)>,
    /// When to trade even if nothing wakes it: see `timers.lua`.
    trade_at: Option<tokio::time::Instant>,
    /// For records that are no messages: they go to the dead letters without reaching the bus.
    unreadable: Vec<Outcome>,
    terms: Terms,
    has_new_terms: bool,
}

struct Traded {
    asked: Instant,
    rows: Vec<Row>,
    trade_in: Option<Duration>,
    terms: Terms,
}

/// What `trade.lua` returns.
type Reply = (Vec<Row>, Option<u64>, Option<String>, Option<String>, u32);

/// Neighbours in an entry that have the same outcome: the entry, the first position, the last, and
/// the verdict. `trade.lua` takes a verdict of a later core for a release, which loses nothing.
#[derive(Serialize)]
struct Run(EntryId, u8, u8, Verdict);

fn runs_of<'a>(outcomes: impl Iterator<Item = &'a Outcome>) -> Vec<Run> {
    let mut runs = Vec::new();
    for Outcome { tag, verdict, .. } in outcomes {
        let Slot { entry, position } = Slot::from(*tag);
        match (runs.last_mut(), verdict) {
            (Some(Run(of, _, last, same)), _)
                if *of == entry && last.checked_add(1) == Some(position) && same == verdict =>
            {
                *last = position;
            }
            // Made anew, for the limit on its length.
            (_, Verdict::DeadLetter(why)) => {
                let why = Box::new(Failure::new(&why.reason, why.attempts));
                runs.push(Run(entry, position, position, Verdict::DeadLetter(why)));
            }
            _ => runs.push(Run(entry, position, position, verdict.clone())),
        }
    }
    runs
}

/// How many of the first `runs` make a command that any server takes, however their text is escaped.
fn count_for_one_call(runs: &[Run]) -> usize {
    const MOST_BYTES: usize = 128 * 1024;
    const RUN_BYTES: usize = 40;
    /// Each of those that go elsewhere takes the script some tens of microseconds.
    const MOST_MOVED: usize = 512;
    let (mut bytes, mut moved) = (0, 0);
    let fits = |Run(_, first, last, verdict): &&Run| {
        if matches!(verdict, Verdict::Defer(_) | Verdict::Expire(_)) {
            moved += usize::from(last - first) + 1;
        }
        bytes += RUN_BYTES + verdict.failure().map_or(0, |why| why.reason.len());
        bytes <= MOST_BYTES && moved <= MOST_MOVED
    };
    runs.iter().take_while(fits).count()
}

impl RedisConsumer {
    pub(crate) async fn attach(connection: Arc<Connection>, spec: &ConsumerSpec) -> Result<Self> {
        let mut kept = spec.resume.clone().unwrap_or_default();
        kept.sort_unstable();
        let kept: Vec<_> = kept.into_iter().map(|tag| Outcome::new(tag, Verdict::Ack)).collect();
        let call = connection.call(&lua::ATTACH).queue(&spec.queue).arg(spec.id).arg(&spec.name);
        call.arg(spec.resume.is_some())
            .json(&runs_of(kept.iter()))
            .arg(spec.defers)
            .arg(spec.clears_suspects)
            .arg(spec.takes_one)
            .run::<()>()
            .await?;
        // The queue may have been deleted before this registers, which the first trade finds.
        let wake_up = connection.signals.register(spec.id);
        Ok(Self {
            connection,
            queue: spec.queue.clone(),
            id: spec.id,
            wake_up,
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
        let mut runs = runs_of(std::mem::take(&mut self.unreadable).iter().chain(outcomes));
        let (connection, queue, id) = (Arc::clone(&self.connection), self.queue.clone(), self.id);
        self.fetching = Some(Box::pin(async move {
            // In the first call, so that a refusal leaves every outcome unapplied.
            let defers = runs.iter().any(|Run(.., verdict)| matches!(verdict, Verdict::Defer(_)));
            loop {
                let later = runs.split_off(count_for_one_call(&runs));
                // The window stays shut until the last part, or a later release would lose its place.
                let messages = if later.is_empty() { window.messages } else { 0 };
                let call = connection.call(&lua::TRADE).about(&queue).arg(id);
                let (call, asked) =
                    (call.arg(messages).arg(window.bytes).json(&runs), Instant::now());
                let idle = if later.is_empty() { window.idle } else { 0 };
                let (rows, micros, state, by, own): Reply =
                    call.arg(defers).arg(idle).run().await?;
                if later.is_empty() {
                    let mut terms = Terms::default();
                    [terms.paused, terms.evicted] =
                        ["paused", "evicted"].map(|it| state.as_deref() == Some(it));
                    terms.partition_by = by.map(|by| by.parse()).transpose()?;
                    terms.own_partitions = own;
                    return Ok(Traded {
                        asked,
                        rows,
                        trade_in: micros.map(Duration::from_micros),
                        terms,
                    });
                }
                runs = later;
            }
        }));
    }

    async fn finish_trade(&mut self) -> Result<()> {
        let Some(fetching) = &mut self.fetching else {
            return Ok(());
        };
        let traded = fetching.await;
        self.fetching = None;
        let (Traded { asked, rows, trade_in, terms }, mut fetched) = (traded?, Vec::new());
        self.has_new_terms |= std::mem::replace(&mut self.terms, terms) != self.terms;
        self.trade_at = trade_in.and_then(|pause| tokio::time::Instant::now().checked_add(pause));
        let read = entry::each_record(rows, |slot, deliveries, history, record| {
            match record::read(record) {
                Ok(message) => {
                    let mut delivery = RawDelivery::new(slot.into(), message, deliveries);
                    delivery.history = history.cloned().map(Box::new);
                    fetched.push(delivery);
                }
                Err(cause) => {
                    let reason = format!("the record {slot} is no message: {cause}");
                    tracing::error!(queue = ?self.queue, "dead letter: {reason}");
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
                () = self.wake_up.notified() => {}
                _ = self.connection.signals.lost() => {}
                Some(()) = OptionFuture::from(self.trade_at.map(|at| Box::pin(sleep_until(at)))) => {}
            }
        }
    }

    async fn close(&mut self) -> Result<()> {
        self.connection.call(&lua::DETACH).arg(self.id).run().await
    }
}

impl Drop for RedisConsumer {
    fn drop(&mut self) {
        self.connection.signals.unregister(self.id, &self.wake_up);
    }
}
