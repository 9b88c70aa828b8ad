//! What an exchange leaves for its owner to do once that holds no lock.

use super::{
    dead_letters::DeadLetters,
    queue::{Queue, Timed},
    ready::Ready,
};
use crate::notice::Notice;

/// Dropping it does the work: it logs, which runs foreign code, and frees, which can take long.
#[derive(Debug, Default)]
pub struct Cleanup {
    pub(crate) notices: Vec<Notice>,
    pub(super) garbage: Vec<Garbage>,
}

#[derive(Debug)]
#[expect(dead_code, reason = "it is only dropped")]
pub(super) enum Garbage {
    Purged(Ready, Option<Box<Timed>>),
    DeadLetters(DeadLetters),
    Queue(Box<Queue>),
}

impl Cleanup {
    /// Whether there are messages to free.
    pub fn has_garbage(&self) -> bool {
        !self.garbage.is_empty()
    }

    pub(crate) fn append(&mut self, mut later: Self) {
        self.notices.append(&mut later.notices);
        self.garbage.append(&mut later.garbage);
    }
}

impl Drop for Cleanup {
    fn drop(&mut self) {
        self.notices.iter().for_each(Notice::log);
    }
}
