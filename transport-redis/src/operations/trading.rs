//! One turn of a consumer with Redis: a trade, and reading the entries that it was handed.

use std::{
    ops::RangeInclusive,
    sync::Arc,
    time::{Duration, Instant},
};

use dotroute_core::{
    QueueName, Result,
    transport::{Outcome, Terms, Verdict, Window},
};
use redis::Value;

use super::outcomes::{Run, count_for_one_call};
use crate::{
    connection::{Connection, Inbox},
    format::{
        entry::{EntryId, Row, Slot},
        handout::Handout,
        pack,
    },
    lua,
};

// Handouts wait on the connection that answers heartbeats. So a client's consumers share a limit on how
// many they get between two trades, and on the bytes of the messages that come along.
const HANDOUTS_AHEAD: u64 = 256;
const INLINE_BYTES: u64 = 8 * 1024;

/// What a consumer's calls need, so that they can outlive a borrow of it.
pub(super) struct Trader {
    pub(super) connection: Arc<Connection>,
    pub(super) queue: QueueName,
    pub(super) id: u64,
    pub(super) inbox: Arc<Inbox>,
}

/// What a consumer tells Redis.
pub(super) struct Trade {
    pub(super) outcomes: Vec<Run>,
    pub(super) window: Window,
    /// Whether the last window may have let in more.
    pub(super) narrows: bool,
}

#[derive(Default)]
pub(super) struct Fetched {
    /// In stored order.
    pub(super) rows: Vec<Row>,
    /// Releases for what it was handed and could not read. The trade that reports them finds the cause.
    pub(super) missing: Vec<Outcome>,
    pub(super) traded: Option<Traded>,
}

pub(super) struct Traded {
    pub(super) asked: Instant,
    pub(super) window: Window,
    pub(super) trade_in: Option<Duration>,
    pub(super) terms: Terms,
    rows: Vec<Row>,
    /// How many it had had by then.
    handouts: u64,
}

/// What `trade.lua` returns.
type Reply = (Vec<Row>, Option<u64>, Option<String>, Option<String>, u32, u64);

/// A stream entry's id, and the names and values of its fields.
type Entry = (String, (Value, Vec<u8>, Value, Vec<u8>));

impl Trader {
    /// Reads `handouts`, of which the `latest` is known, and meanwhile makes any `trade`.
    pub(super) async fn fetch(
        &self,
        (handouts, latest): (Vec<Handout>, u64),
        trade: Option<Trade>,
    ) -> Result<Fetched> {
        let (mut fetched, early) = (Fetched::default(), parts_of(handouts));
        let Some(trade) = trade else {
            return self.read(early, &mut fetched).await.map(|()| fetched);
        };
        let narrows = trade.narrows;
        let ((), mut traded) =
            tokio::try_join!(biased; self.read(early, &mut fetched), self.trade(trade, latest))?;
        // Handouts come on another connection, so some that are older than the answer may be behind it.
        // They can wait for the next turn only if this one has messages, and all of those are older.
        if narrows || !traded.rows.is_empty() || fetched.rows.is_empty() {
            let arriving = async { Ok(self.inbox.take_through(traded.handouts).await) };
            let mut parts = parts_of(self.connection.unless_lost(arriving).await?);
            for row in std::mem::take(&mut traded.rows) {
                parts.push(Part::of_row(row)?);
            }
            self.read(parts, &mut fetched).await?;
        }
        Ok(Fetched { traded: Some(traded), ..fetched })
    }

    async fn trade(&self, trade: Trade, latest_handout: u64) -> Result<Traded> {
        let Trade { outcomes: mut runs, window, .. } = trade;
        // In the first call, so that a refusal leaves every outcome unapplied.
        let defers = runs.iter().any(Run::defers);
        let share = |all: u64| self.connection.signals.listeners().map(|each| all / each);
        let last_handout =
            share(HANDOUTS_AHEAD).map_or(0, |ahead| latest_handout.saturating_add(ahead.max(1)));
        let takes = (last_handout, share(INLINE_BYTES).unwrap_or(0));
        loop {
            let later = runs.split_off(count_for_one_call(&runs));
            // The window stays shut until the last part, or a later release would lose its place.
            let (messages, idle) =
                if later.is_empty() { (window.messages, window.idle) } else { (0, 0) };
            let call = self.connection.call(&lua::TRADE).about(&self.queue).arg(self.id);
            let (call, asked) = (call.arg(messages).arg(window.bytes).json(&runs), Instant::now());
            let (rows, micros, state, by, own, handouts): Reply =
                call.arg(defers).arg(idle).arg(takes).run().await?;
            if later.is_empty() {
                let mut terms = Terms::default();
                [terms.paused, terms.evicted] =
                    ["paused", "evicted"].map(|it| state.as_deref() == Some(it));
                terms.partition_by = by.map(|by| by.parse()).transpose()?;
                terms.own_partitions = own;
                let trade_in = micros.map(Duration::from_micros);
                return Ok(Traded { asked, window, trade_in, terms, rows, handouts });
            }
            runs = later;
        }
    }

    async fn read(&self, parts: Vec<Part>, into: &mut Fetched) -> Result<()> {
        let mut found = self.read_stream(&parts).await?.into_iter();
        for part in parts {
            let (entry, positions) = match part {
                Part::Row(row) => {
                    into.rows.push(row);
                    continue;
                }
                Part::Unread(entry, positions) => (entry, positions),
            };
            // One of another shape counts as missing, which leaves it to the script.
            let stored = found.next().and_then(|answer| redis::from_redis_value(answer).ok());
            match stored.and_then(|((_, (_, index, _, text)),): (Entry,)| {
                pack::cut(index, text, &positions)
            }) {
                Some((index, text)) => {
                    into.rows.push((entry.to_string(), *positions.start(), 1, index, text, None));
                }
                None => into.missing.extend(positions.map(|position| {
                    Outcome::new(Slot { entry, position }.into(), Verdict::Release)
                })),
            }
        }
        Ok(())
    }

    /// An answer for each part that is unread, or none if the consumer is gone.
    async fn read_stream(&self, parts: &[Part]) -> Result<Vec<Value>> {
        let (connection, mut commands) = (&self.connection, redis::pipe());
        for part in parts {
            if let Part::Unread(entry, _) = part {
                commands
                    .cmd("XRANGE")
                    .arg(connection.stream_key(&self.queue))
                    .arg(entry)
                    .arg(entry);
            }
        }
        if commands.is_empty() {
            return Ok(Vec::new());
        }
        // Last: if the consumer is still attached, the entries were its own when they were read.
        commands.cmd("HGET").arg(connection.consumer_key(self.id)).arg("queue");
        let mut answers = connection.read(&commands).await?;
        let is_attached = answers.pop().is_some_and(|queue| queue != Value::Nil);
        Ok(if is_attached { answers } else { Vec::new() })
    }
}

/// Neighbours in an entry that a consumer holds.
enum Part {
    Row(Row),
    /// They are on their first delivery, and have no history.
    Unread(EntryId, RangeInclusive<u8>),
}

impl Part {
    fn of_row(row: Row) -> Result<Self> {
        let (entry, first, deliveries, index, text, history) = &row;
        if !(text.is_empty() && *deliveries == 1 && history.is_none()) {
            return Ok(Self::Row(row));
        }
        let last = first.saturating_add(pack::count(index).saturating_sub(1));
        Ok(Self::Unread(EntryId::parse(entry)?, *first..=last))
    }
}

fn parts_of(handouts: Vec<Handout>) -> Vec<Part> {
    let of_handout = |Handout { entries, mut pack, .. }| {
        entries.into_iter().map(move |(entry, count): (EntryId, u8)| match pack.take() {
            Some((index, text)) => Part::Row((entry.to_string(), 1, 1, index, text, None)),
            None => Part::Unread(entry, 1..=count),
        })
    };
    handouts.into_iter().flat_map(of_handout).collect()
}
