//! Where a message is in a stream: which entry, and which position among that one's messages.

use std::fmt;

use dotroute_core::{Result, transport::Tag};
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

/// What a [`Tag`] stands for. It is shown as `ENTRY/POSITION`.
#[derive(Clone, Copy)]
pub(crate) struct Slot {
    pub(crate) entry: EntryId,
    /// From 1.
    pub(crate) position: u8,
}

impl From<Tag> for Slot {
    fn from(Tag(time, rest): Tag) -> Self {
        Self { entry: EntryId { time, serial: rest >> u8::BITS }, position: rest as u8 }
    }
}

impl From<Slot> for Tag {
    fn from(Slot { entry, position }: Slot) -> Self {
        Self(entry.time, entry.serial << u8::BITS | u64::from(position))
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
/// one's position, their deliveries, and the index and text of a pack of them.
pub(crate) type Row = (String, u8, u32, Vec<u8>, Vec<u8>);

/// Calls `visit` with each message's slot, deliveries and record.
pub(crate) fn each_record(
    rows: Vec<Row>,
    mut visit: impl FnMut(Slot, u32, &[u8]) -> Result<()>,
) -> Result<()> {
    for (entry, first, deliveries, index, text) in rows {
        let entry = EntryId::parse(&entry)?;
        for (position, record) in (first..=u8::MAX).zip(pack::records(&index, &text)) {
            visit(Slot { entry, position }, deliveries, record)?;
        }
    }
    Ok(())
}
