//! A topic's words as numbers, read eight bytes at a time.
//!
//! A loop over a word's bytes ends where the processor cannot foresee, which costs more than looking
//! the word up.

use std::hash::BuildHasher;

/// A word of fewer bytes than this is its own key.
const CHUNK: usize = 8;
/// Marks the key of a longer word, which is a hash.
pub(super) const LONG: u64 = 1 << 63;

const fn each_byte(byte: u8) -> u64 {
    u64::from_le_bytes([byte; CHUNK])
}

/// A word is named by where it begins.
pub(super) struct Words<'a> {
    text: &'a [u8],
    /// Where its last chunk begins, and that chunk.
    tail: (usize, u64),
}

impl<'a> Words<'a> {
    #[inline]
    pub(super) fn of(text: &'a str) -> Self {
        let text = text.as_bytes();
        let tail = match text.last_chunk() {
            Some(&last) => (text.len() - CHUNK, u64::from_le_bytes(last)),
            None => (0, text.iter().rfold(0, |chunk, &byte| chunk << 8 | u64::from(byte))),
        };
        Self { text, tail }
    }

    /// Where a word behind the last would begin. The empty text has none.
    #[inline]
    pub(super) fn end(&self) -> usize {
        self.text.len() + usize::from(!self.text.is_empty())
    }

    /// The word that begins `at`, given where the `next` does.
    pub(super) fn text(&self, at: usize, next: usize) -> &'a [u8] {
        &self.text[at..next - 1]
    }

    /// The key of the word that begins `at`, and where the next does.
    #[inline(always)]
    pub(super) fn key_at(&self, at: usize, hasher: &impl BuildHasher) -> (u64, usize) {
        let rest = &self.text[at..];
        let chunk = match rest.first_chunk() {
            Some(&first) => u64::from_le_bytes(first),
            None => self.tail.1.unbounded_shr(8 * (at - self.tail.0) as u32),
        };
        // The lowest byte that is set in this is the first dot.
        let others = chunk ^ each_byte(b'.');
        let dots = others.wrapping_sub(each_byte(1)) & !others & each_byte(0x80);
        let length = rest.len().min(dots.trailing_zeros() as usize / 8);
        if length == CHUNK {
            return self.long_key_at(at, hasher);
        }
        // The leading 1 keeps a word apart from itself before a zero byte.
        let lead = 1 << (8 * length);
        (lead | chunk & (lead - 1), at + length + 1)
    }

    #[inline(never)]
    fn long_key_at(&self, at: usize, hasher: &impl BuildHasher) -> (u64, usize) {
        let word = self.text[at..].split(|&byte| byte == b'.').next().unwrap_or_default();
        (hasher.hash_one(word) | LONG, at + word.len() + 1)
    }
}
