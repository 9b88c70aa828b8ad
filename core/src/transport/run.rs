//! Runs: consecutive messages of a queue, which are stored, leased and settled together.
//!
//! The messages of a run lie in one shared allocation, so copying it to a queue, leasing a part of
//! it or dropping it costs the same for one message as for hundreds.

use std::{ops::Range, sync::Arc, time::Duration};

use itertools::Either;

use super::{
    consuming::{RawDelivery, Tag, TagRange},
    timing::History,
};
use crate::{Envelope, timestamp::Timestamp};

/// A run ends with the message that reaches either of these.
const RUN_MESSAGES: usize = 256;
const RUN_FOOTPRINT: u32 = 256 * 1024;
/// A run that keeps more than this many times its own footprint alive is copied out.
const PIN_FACTOR: u64 = 4;

#[derive(Clone, Debug)]
struct Item {
    message: Envelope,
    stored_at: Timestamp,
    /// Sums over the earlier items of its allocation, so that any range is measured at once.
    bytes_before: u32,
    footprint_before: u32,
}

fn bytes(items: &[Item]) -> u64 {
    let ends = items.first().zip(items.last());
    ends.map_or(0, |(first, last)| {
        u64::from(last.bytes_before - first.bytes_before) + last.message.size()
    })
}

fn footprint(items: &[Item]) -> u64 {
    let ends = items.first().zip(items.last());
    ends.map_or(0, |(first, last)| {
        u64::from(last.footprint_before - first.footprint_before) + last.message.footprint()
    })
}

/// The footprint leaves out payloads that are metered.
fn weight(items: &[Item]) -> u64 {
    footprint(items).max(bytes(items))
}

/// A run that still takes messages, and that nobody shares yet.
#[derive(Debug, Default)]
pub(crate) struct OpenRun {
    items: Vec<Item>,
    bytes: u32,
    footprint: u32,
}

impl OpenRun {
    pub(crate) fn len(&self) -> u64 {
        self.items.len() as u64
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    pub(crate) fn is_full(&self) -> bool {
        self.items.len() >= RUN_MESSAGES || self.footprint.max(self.bytes) >= RUN_FOOTPRINT
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.bytes.into()
    }

    pub(crate) fn footprint(&self) -> u64 {
        self.footprint.into()
    }

    /// Each message, and when it was stored.
    pub(crate) fn messages(&self) -> impl DoubleEndedIterator<Item = (&Envelope, Timestamp)> {
        self.items.iter().map(|item| (&item.message, item.stored_at))
    }

    /// The caller seals a full run first, which keeps the sums far from overflowing.
    #[inline]
    pub(crate) fn push(&mut self, stored_at: Timestamp, message: Envelope) {
        let (bytes_before, footprint_before) = (self.bytes, self.footprint);
        self.bytes += message.size() as u32;
        self.footprint += message.footprint() as u32;
        self.items.push(Item { message, stored_at, bytes_before, footprint_before });
    }

    pub(crate) fn clear(&mut self) {
        self.items.clear();
        (self.bytes, self.footprint) = (0, 0);
    }

    /// Moves the messages, if there are any, into a run that was never delivered.
    pub(crate) fn seal(&mut self, first: Tag) -> Option<Run> {
        (self.bytes, self.footprint) = (0, 0);
        let items = match self.items.len() {
            0 | 1 => Items::One(self.items.pop()?),
            len => Items::Shared(self.items.drain(..).collect(), 0..len as u32),
        };
        Some(Run { first, deliveries: 0, items, history: None })
    }
}

/// Neighbours in a queue, gathered into as few runs as hold them.
#[derive(Debug, Default)]
pub(crate) struct Runs {
    sealed: Vec<Run>,
    open: OpenRun,
}

impl Runs {
    /// Adds the next message.
    #[inline]
    pub(crate) fn push(&mut self, message: Envelope) {
        if self.open.is_full() {
            self.sealed.extend(self.open.seal(Tag(0, 0)));
        }
        self.open.push(message.timestamp(), message);
    }

    /// The runs, with tags from `first` on. With a `history`, each message is one.
    pub(crate) fn leased(
        mut self,
        mut first: Tag,
        deliveries: u32,
        history: Option<Box<History>>,
    ) -> impl Iterator<Item = Run> {
        let last = self.open.seal(first);
        let runs = self.sealed.into_iter().chain(last);
        let runs = match history {
            None => Either::Left(runs),
            Some(_) => Either::Right(runs.flat_map(|run| Vec::from_iter(run.singles()))),
        };
        runs.map(move |run| {
            let next = first.plus(run.len());
            Run {
                first: std::mem::replace(&mut first, next),
                deliveries,
                history: history.clone(),
                ..run
            }
        })
    }
}

#[derive(Clone, Debug)]
enum Items {
    /// A message by itself needs no allocation.
    One(Item),
    Shared(Arc<[Item]>, Range<u32>),
}

/// One or more messages of a queue, with consecutive tags and the same count of deliveries.
#[derive(Clone, Debug)]
pub struct Run {
    first: Tag,
    pub(crate) deliveries: u32,
    items: Items,
    /// Only a leased run of one message can have this.
    pub(crate) history: Option<Box<History>>,
}

impl Run {
    pub(crate) fn of_one(stored_at: Timestamp, message: Envelope, deliveries: u32) -> Self {
        let item = Item { message, stored_at, bytes_before: 0, footprint_before: 0 };
        Self { first: Tag(0, 0), deliveries, items: Items::One(item), history: None }
    }

    /// Gathers neighbours into runs.
    pub fn group(deliveries: impl IntoIterator<Item = RawDelivery>) -> Vec<Self> {
        let (mut runs, mut open) = (Vec::new(), OpenRun::default());
        let mut deliveries = deliveries.into_iter().peekable();
        while let Some(RawDelivery { tag: first, message, deliveries: count, history }) =
            deliveries.next()
        {
            open.push(message.timestamp(), message);
            while let Some(next) = deliveries.next_if(|next| {
                (next.tag, next.deliveries) == (first.plus(open.len()), count)
                    && !open.is_full()
                    && history.is_none()
                    && next.history.is_none()
            }) {
                open.push(next.message.timestamp(), next.message);
            }
            runs.extend(open.seal(first).map(|run| Self { deliveries: count, history, ..run }));
        }
        runs
    }

    #[inline]
    fn items(&self) -> &[Item] {
        match &self.items {
            Items::One(item) => std::slice::from_ref(item),
            Items::Shared(all, own) => &all[own.start as usize..own.end as usize],
        }
    }

    #[inline]
    pub(crate) fn len(&self) -> u64 {
        match &self.items {
            Items::One(_) => 1,
            Items::Shared(_, own) => (own.end - own.start).into(),
        }
    }

    #[inline]
    pub(crate) fn message(&self, position: usize) -> &Envelope {
        &self.items()[position].message
    }

    /// Each message, and when it was stored.
    pub(crate) fn messages(&self) -> impl ExactSizeIterator<Item = (&Envelope, Timestamp)> {
        self.items().iter().map(|item| (&item.message, item.stored_at))
    }

    /// Whether its message has failed before, or can expire.
    pub fn has_history(&self) -> bool {
        self.history.is_some()
    }

    /// See [`History::elapse`].
    pub fn elapse(&mut self, time: Duration) {
        self.history.iter_mut().for_each(|history| history.elapse(time));
    }

    pub(crate) fn tags(&self) -> TagRange {
        TagRange { first: self.first, len: self.len() }
    }

    pub(crate) fn bytes(&self) -> u64 {
        bytes(self.items())
    }

    pub(crate) fn footprint(&self) -> u64 {
        footprint(self.items())
    }

    /// When its first message was stored.
    pub(crate) fn stored_at(&self) -> Timestamp {
        self.items()[0].stored_at
    }

    /// The same messages in another place, as in another queue.
    pub(crate) fn at(&self, first: Tag) -> Self {
        Self { first, ..self.clone() }
    }

    /// How many of its messages begin within its first `bytes`.
    pub(crate) fn len_within(&self, bytes: u64) -> u64 {
        let items = self.items();
        let begins_within =
            |item: &Item| u64::from(item.bytes_before - items[0].bytes_before) < bytes;
        items.partition_point(begins_within) as u64
    }

    /// Its messages, one by one.
    pub fn to_deliveries(&self) -> impl Iterator<Item = RawDelivery> {
        let delivery = |(tag, item): (Tag, &Item)| {
            let (message, history) = (item.message.clone(), self.history.clone());
            RawDelivery { tag, message, deliveries: self.deliveries, history }
        };
        self.tags().iter().zip(self.items()).map(delivery)
    }

    /// Takes off its first `count` messages, or `None` if that would leave it empty.
    pub(crate) fn split_front(&mut self, count: u64) -> Option<Self> {
        let Items::Shared(all, own) = &mut self.items else { return None };
        if count == 0 || count >= own.len() as u64 {
            return None;
        }
        let front = own.start..own.start + count as u32;
        own.start = front.end;
        let items = Items::Shared(Arc::clone(all), front);
        let front = Self { first: self.first, deliveries: self.deliveries, items, history: None };
        self.first = self.first.plus(count);
        Some(front)
    }

    /// Takes off its first message, or `None` if that would leave it empty.
    #[inline]
    pub(crate) fn split_first(&mut self) -> Option<RawDelivery> {
        let Items::Shared(all, own) = &mut self.items else { return None };
        if own.end - own.start < 2 {
            return None;
        }
        let message = all[own.start as usize].message.clone();
        let delivery = RawDelivery::new(self.first, message, self.deliveries);
        (own.start, self.first) = (own.start + 1, self.first.plus(1));
        Some(delivery)
    }

    pub(crate) fn into_first(self) -> RawDelivery {
        let message = match self.items {
            Items::One(item) => item.message,
            Items::Shared(all, own) => all[own.start as usize].message.clone(),
        };
        RawDelivery { tag: self.first, message, deliveries: self.deliveries, history: self.history }
    }

    /// A run of one for each of its messages.
    pub(crate) fn singles(&self) -> impl Iterator<Item = Self> {
        let single = |(first, item): (Tag, &Item)| Self {
            first,
            deliveries: self.deliveries,
            items: Items::One(item.clone()),
            history: None,
        };
        self.tags().iter().zip(self.items()).map(single)
    }

    /// Lets go of its allocation if most of that belongs to other messages, which may be gone.
    pub(crate) fn compact(&mut self) {
        let Items::Shared(all, _) = &self.items else { return };
        self.items = match self.items() {
            [item] => Items::One(item.clone()),
            own if weight(own) * PIN_FACTOR < weight(all) => {
                Items::Shared(own.into(), 0..own.len() as u32)
            }
            _ => return,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ContentType, Headers, MessageId};

    fn run_of(payload_bytes: &[usize]) -> Run {
        let mut open = OpenRun::default();
        for &bytes in payload_bytes {
            let (id, topic) = (MessageId::new("i").unwrap(), "t".parse().unwrap());
            let (time, payload) = (Timestamp::default(), vec![0; bytes].into());
            let message =
                Envelope::new(id, topic, time, ContentType::BYTES, Headers::new(), payload);
            open.push(time, message.unwrap());
        }
        open.seal(Tag(1, 0)).unwrap()
    }

    fn pinned(run: &Run) -> u64 {
        match &run.items {
            Items::One(item) => item.message.footprint(),
            Items::Shared(all, _) => footprint(all),
        }
    }

    #[test]
    fn the_parts_of_a_run_add_up() {
        let mut rest = run_of(&[8, 18, 28, 38]);
        let front = rest.split_front(1).unwrap();
        assert_eq!((front.bytes(), rest.bytes()), (10, 90));
        assert_eq!(rest.tags(), TagRange { first: Tag(2, 0), len: 3 });
        assert_eq!([0, 1, 20, 21, 999].map(|bytes| rest.len_within(bytes)), [0, 1, 1, 2, 3]);
        assert!(rest.split_front(3).is_none());
    }

    #[test]
    fn no_part_of_a_run_pins_much_more_than_itself() {
        let sizes: Vec<_> = (0..200).map(|n| if n % 50 == 25 { 50_000 } else { n }).collect();
        for count in 1..200 {
            let mut rest = run_of(&sizes);
            for mut part in [rest.split_front(count).unwrap(), rest] {
                let before = (part.tags(), part.bytes());
                part.compact();
                assert_eq!((part.tags(), part.bytes()), before);
                assert!(pinned(&part) <= PIN_FACTOR * part.footprint());
            }
        }
    }
}
