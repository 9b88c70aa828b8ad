//! One turn of a consumer with Redis: a trade, and reading the entries that it was handed.

use std::{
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
        entry::{Row, Slot},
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
        let mut fetched = Fetched::default();
        let Some(trade) = trade else {
            return self.read(handouts, &mut fetched).await.map(|()| fetched);
        };
        let narrows = trade.narrows;
        let ((), mut traded) =
            tokio::try_join!(biased; self.read(handouts, &mut fetched), self.trade(trade, latest))?;
        // Handouts come on another connection, so some that are older than the answer may be behind it.
        // They can wait for the next turn only if this one has messages, and all of those are older.
        if narrows || !traded.rows.is_empty() || fetched.rows.is_empty() {
            let arriving = async { Ok(self.inbox.take_through(traded.handouts).await) };
            self.read(self.connection.unless_lost(arriving).await?, &mut fetched).await?;
        }
        fetched.rows.append(&mut traded.rows);
        Ok(Fetched { traded: Some(traded), ..fetched })
    }

    async fn trade(&self, trade: Trade, latest_handout: u64) -> Result<Traded> {
        let Trade { outcomes: mut runs, window, .. } = trade;
        // In the first call, so that a refusal leaves every outcome unapplied.
        let defers = runs.iter().any(Run::defers);
        let share = |all: u64| self.connection.signals.listeners().map(|each| all / each);
        let last_handout = share(HANDOUTS_AHEAD).map_or(0, |ahead| latest_handout + ahead.max(1));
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

    async fn read(&self, handouts: Vec<Handout>, into: &mut Fetched) -> Result<()> {
        let mut found = self.read_stream(&handouts).await?.into_iter().peekable();
        for Handout { entries, mut pack, .. } in handouts {
            for (entry, count) in entries {
                let id = entry.to_string();
                let stored = || found.next_if(|it| it.0 == id).map(|(_, it)| (it.1, it.3));
                match pack.take().or_else(stored) {
                    Some((mut index, text)) => {
                        index.truncate(pack::index_bytes(count));
                        into.rows.push((id, 1, 1, index, text, None));
                    }
                    None => into.missing.extend((1..=count).map(|position| {
                        Outcome::new(Slot { entry, position }.into(), Verdict::Release)
                    })),
                }
            }
        }
        Ok(())
    }

    /// The entries of those that came without their messages.
    async fn read_stream(&self, handouts: &[Handout]) -> Result<Vec<Entry>> {
        let (connection, mut commands) = (&self.connection, redis::pipe());
        for Handout { entries, .. } in handouts.iter().filter(|it| it.pack.is_none()) {
            if let Some(((first, _), (last, _))) = entries.first().zip(entries.last()) {
                commands.cmd("XRANGE").arg(connection.stream_key(&self.queue)).arg(first).arg(last);
            }
        }
        if commands.is_empty() {
            return Ok(Vec::new());
        }
        // Last: if the consumer is still attached, the entries were its own when they were read.
        commands.cmd("HGET").arg(connection.consumer_key(self.id)).arg("queue");
        let mut answers = connection.read(&commands).await?;
        let is_attached = answers.pop().is_some_and(|queue| queue != Value::Nil);
        Ok(answers.into_iter().filter(|_| is_attached).flat_map(read_entries).collect())
    }
}

/// One of another shape counts as missing, which leaves it to the script.
fn read_entries(answer: Value) -> impl Iterator<Item = Entry> {
    let entries = answer.into_sequence().into_iter().flatten();
    entries.filter_map(|entry| redis::from_redis_value(entry).ok())
}
