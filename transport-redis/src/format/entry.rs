//! Where a message is in a stream: which entry, and which position among that one's messages.

use std::{fmt, time::Duration};

use dotroute_core::{
    Failure, Result,
    transport::{History, Tag},
};
use redis::RedisWrite;
use serde::Serialize;

use super::{pack, unreadable};

/// A stream entry's id.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct EntryId {
    pub(crate) time: u64,
    serial: u64,
}

impl EntryId {
    /// The serial must leave room in a tag for a position. Redis counts it up from 0.
    pub(crate) fn parse(id: &str) -> Result<Self> {
        let halves = id.split_once('-').and_then(|(time, serial)| {
            Some(Self { time: time.parse().ok()?, serial: serial.parse().ok()? })
        });
        halves.filter(|id| id.serial.leading_zeros() >= u8::BITS).ok_or_else(|| {
            unreadable(format!("the id {:?} of an entry", &id[..id.floor_char_boundary(41)]))
        })
    }
}

impl fmt::Display for EntryId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.time, self.serial)
    }
}

impl Serialize for EntryId {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

impl redis::ToRedisArgs for EntryId {
    fn write_redis_args<W: ?Sized + RedisWrite>(&self, out: &mut W) {
        out.write_arg_fmt(self);
    }
}

/// What a [`Tag`] stands for, with the position in its first number, so that neighbours make a run. It is shown as `ENTRY/POSITION`.
#[derive(Clone, Copy)]
pub(crate) struct Slot {
    pub(crate) entry: EntryId,
    /// From 1.
    pub(crate) position: u8,
}

impl From<Tag> for Slot {
    fn from(Tag(rest, time): Tag) -> Self {
        Self { entry: EntryId { time, serial: rest >> u8::BITS }, position: rest as u8 }
    }
}

impl From<Slot> for Tag {
    fn from(Slot { entry, position }: Slot) -> Self {
        Self(entry.serial << u8::BITS | u64::from(position), entry.time)
    }
}

impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.entry, self.position)
    }
}

impl redis::ToRedisArgs for Slot {
    fn write_redis_args<W: ?Sized + RedisWrite>(&self, out: &mut W) {
        out.write_arg_fmt(self);
    }
}

/// Neighbours in an entry, as `trade.lua` and `peek.lua` return them: the entry's id, the first
/// one's position, their deliveries, the index and text of a pack of them, and their history.
pub(crate) type Row = (String, u8, u32, Vec<u8>, Vec<u8>, Option<StoredHistory>);

/// The microseconds until it expires, the attempts and reason of its last failure, and the microseconds
/// for which it has been put off as undecodable.
type StoredHistory = (Option<u64>, Option<u32>, Option<String>, Option<u64>);

pub(crate) fn failure(attempts: Option<u32>, reason: Option<String>) -> Option<Failure> {
    attempts.zip(reason).map(|(attempts, reason)| Failure::new(&reason, attempts))
}

/// Calls `visit` with each message's slot, deliveries, history and record.
pub(crate) fn each_record(
    rows: Vec<Row>,
    mut visit: impl FnMut(Slot, u32, Option<&History>, &[u8]) -> Result<()>,
) -> Result<()> {
    for (entry, first, deliveries, index, text, history) in rows {
        let entry = EntryId::parse(&entry)?;
        let history = history.map(|(time_left, attempts, reason, undecodable_for)| {
            let mut history = History::default();
            history.time_left = time_left.map(Duration::from_micros);
            history.undecodable_for = undecodable_for.map(Duration::from_micros);
            history.failure = failure(attempts, reason);
            history
        });
        for (position, record) in (first..=u8::MAX).zip(pack::records(&index, &text)) {
            visit(Slot { entry, position }, deliveries, history.as_ref(), record)?;
        }
    }
    Ok(())
}
