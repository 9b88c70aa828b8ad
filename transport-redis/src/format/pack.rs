//! The messages that share a stream entry. `pack.lua` describes the layout.

use std::{
    collections::HashMap,
    io::Write,
    ops::{Range, RangeInclusive},
};

use dotroute_core::transport::Publication;
use redis::{Cmd, RedisWrite};

use super::{record, write_json};

/// The most messages in a pack, so that a position fits in a byte.
pub(crate) const MESSAGES: usize = u8::MAX as usize;
/// A message that is still needed keeps its whole pack in memory, so packs are small.
pub(crate) const BYTES: usize = 16 * 1024;
/// Each entry costs the scripts as much as hashing that, so a few larger messages may share more.
const FEW_MESSAGES: usize = 16;
const BYTES_OF_FEW: usize = 4 * BYTES;
const MARK_BYTES: usize = 8;
/// Its mark, its number in JSON, and its share of what a pack takes besides.
const BYTES_AROUND_RECORD: usize = 32;

/// Makes the packs for each queue that a batch reaches. Queues share those that come out the same,
/// and messages are numbered from 1, as Lua does.
pub(crate) struct Packer<'a> {
    batch: &'a [Publication],
    text: Vec<u8>,
    /// Where each message's record ends in `text`, behind a 0.
    ends: Vec<usize>,
    /// The number of the pack with these messages, from 1.
    packs: HashMap<Vec<usize>, usize>,
    /// The packs for each list of messages that was asked for.
    lists: HashMap<Vec<Range<usize>>, Vec<usize>>,
}

impl<'a> Packer<'a> {
    pub(crate) fn new(batch: &'a [Publication]) -> Self {
        let (mut text, mut ends) = (Vec::new(), vec![0]);
        text.reserve(batch.iter().map(|one| record::usual_length(&one.message)).sum());
        for publication in batch {
            record::write(&mut text, &publication.message);
            ends.push(text.len());
        }
        Self { batch, text, ends, packs: HashMap::new(), lists: HashMap::new() }
    }

    fn record(&self, number: usize) -> &[u8] {
        &self.text[self.ends[number - 1]..self.ends[number]]
    }

    /// The packs that hold the messages in these places of the batch.
    pub(crate) fn pack(&mut self, places: Vec<Range<usize>>) -> Vec<usize> {
        if let Some(packs) = self.lists.get(&places) {
            return packs.clone();
        }
        let packs = self.pack_each(places.iter().cloned().flatten());
        self.lists.insert(places, packs.clone());
        packs
    }

    /// The same for places that other queues are unlikely to ask for.
    pub(crate) fn pack_each(&mut self, places: impl Iterator<Item = usize>) -> Vec<usize> {
        self.pack_numbers(&Vec::from_iter(places.map(|place| place + 1)))
    }

    fn pack_numbers(&mut self, mut messages: &[usize]) -> Vec<usize> {
        let mut packs = Vec::new();
        while !messages.is_empty() {
            let mut bytes = 0;
            let fits = |&(count, &number): &(usize, &usize)| {
                bytes += self.record(number).len();
                bytes <= if count <= FEW_MESSAGES { BYTES_OF_FEW } else { BYTES }
            };
            let count = (1..=MESSAGES).zip(messages).take_while(fits).count().max(1);
            let (pack, next) = (&messages[..count], self.packs.len() + 1);
            packs.push(*self.packs.entry(pack.to_vec()).or_insert(next));
            messages = &messages[count..];
        }
        packs
    }

    /// Adds three arguments for each pack: its index, its text, and its messages' numbers.
    pub(crate) fn write(mut self, command: &mut Cmd) {
        // The script may find a queue for a message that has none here.
        let mut is_packed = vec![false; self.ends.len()];
        self.packs.keys().flatten().for_each(|&number| is_packed[number] = true);
        self.pack_numbers(&Vec::from_iter(
            (1..is_packed.len()).filter(|&number| !is_packed[number]),
        ));

        let mut packs: Vec<_> = self.packs.iter().collect();
        packs.sort_unstable_by_key(|&(_, number)| number);
        // Growing the command would copy all that it has so far.
        let around = BYTES_AROUND_RECORD * self.ends.len();
        command.reserve_space_for_args([self.text.len() + around]);
        let mut index = Vec::new();
        for (messages, _) in packs {
            let (mut size, mut length) = (0, 0);
            index.extend([0; MARK_BYTES]);
            for &number in messages {
                size += self.batch[number - 1].message.size();
                length += self.record(number).len() as u64;
                index.extend((size << 32 | length).to_be_bytes());
            }
            command.arg(&index);
            let mut text = command.writer_for_next_arg();
            let written = messages.iter().try_for_each(|&it| text.write_all(self.record(it)));
            debug_assert!(written.is_ok(), "bytes always go into memory");
            drop(text);
            write_json(command, messages);
            index.clear();
        }
    }
}

/// The length of the index of so many messages.
pub(crate) fn index_bytes(count: u8) -> usize {
    MARK_BYTES * (usize::from(count) + 1)
}

/// How many messages an index has.
pub(crate) fn count(index: &[u8]) -> u8 {
    (index.len() / MARK_BYTES).saturating_sub(1).try_into().unwrap_or(u8::MAX)
}

fn offset(mark: [u8; MARK_BYTES]) -> u32 {
    u64::from_be_bytes(mark) as u32
}

/// The index and the text of a pack of the messages at these positions, if it has them all.
pub(crate) fn cut(
    index: Vec<u8>,
    mut text: Vec<u8>,
    positions: &RangeInclusive<u8>,
) -> Option<(Vec<u8>, Vec<u8>)> {
    let marks = index.as_chunks::<MARK_BYTES>().0;
    let own =
        marks.get(positions.start().checked_sub(1)?.into()..=usize::from(*positions.end()))?;
    let before = offset(*own.first()?).wrapping_sub(offset(marks[0])) as usize;
    text.drain(..before.min(text.len()));
    Some((own.concat(), text))
}

/// A pack's records. One that the index misplaces is empty, and so unreadable.
pub(crate) fn records<'a>(index: &'a [u8], text: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
    let marks = index.as_chunks::<MARK_BYTES>().0;
    let place = move |mark| offset(mark).wrapping_sub(offset(marks[0])) as usize;
    marks.windows(2).map(move |pair| text.get(place(pair[0])..place(pair[1])).unwrap_or_default())
}
