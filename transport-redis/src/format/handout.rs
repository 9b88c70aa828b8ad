//! What is said on a client's channel: a consumer's number, and perhaps a handout for it.

use super::{entry::EntryId, pack};

/// Entries that a consumer was given as they were stored. `handing.lua` makes it.
pub(crate) struct Handout {
    /// How many its client has had, this one included.
    pub(crate) total: u64,
    /// A consumer's handouts count from 1.
    pub(crate) number: u64,
    /// Neighbours in the stream, each with how many of its first messages the consumer holds.
    pub(crate) entries: Vec<(EntryId, u8)>,
    /// The index and the text of the only one, if they came along.
    pub(crate) pack: Option<(Vec<u8>, Vec<u8>)>,
}

/// Reads `CONSUMER`, or `CONSUMER TOTAL NUMBER ENTRY COUNT ENTRY COUNT …` and perhaps a line feed and a pack.
pub(crate) fn read(message: &[u8]) -> Option<(u64, Option<Handout>)> {
    let mut parts = message.splitn(2, |&byte| byte == b'\n');
    let mut words = str::from_utf8(parts.next()?).ok()?.split(' ');
    let consumer = words.next()?.parse().ok()?;
    let Some(total) = words.next() else { return Some((consumer, None)) };
    let (total, number) = (total.parse().ok()?, words.next()?.parse().ok()?);
    let mut entries = Vec::new();
    while let Some(entry) = words.next() {
        entries.push((EntryId::parse(entry).ok()?, words.next()?.parse().ok()?));
    }
    let pack = match (parts.next(), &entries[..]) {
        (Some(pack), &[(_, count)]) => Some(pack.split_at_checked(pack::index_bytes(count))?),
        _ => None,
    };
    let pack = pack.map(|(index, text)| (index.to_vec(), text.to_vec()));
    Some((consumer, Some(Handout { total, number, entries, pack })))
}

#[test]
fn only_a_whole_handout_is_read() {
    let handout = |text: &str| read(text.as_bytes()).unwrap().1;
    assert!(handout("7").is_none());
    let Handout { number, entries, pack, .. } = handout("7 9 3 5-0 255 5-1 2").unwrap();
    assert_eq!((number, entries[0].1, entries[1].1, pack), (3, 255, 2, None));
    assert_eq!(handout("7 9 1 5-0 1\n0123456789abcdef\n\n").unwrap().pack.unwrap().1, b"\n\n");
    for text in ["", "7 x", "7 9 1 5-0", "7 9 1 5 1", "7 9 1 5-0 256", "7 9 1 5-0 1\nshort"] {
        assert!(read(text.as_bytes()).is_none(), "{text}");
    }
}
