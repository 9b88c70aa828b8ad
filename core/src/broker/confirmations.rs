//! One client's last batches and their answers, so that a repeat stores nothing.

use std::collections::VecDeque;

use super::routings::Routings;
use crate::{Error, Result, limits};

/// A batch's sequence, its answer, and whether it was stored whole.
pub(super) type SavedAnswer = (u64, Routings, bool);

/// Oldest first.
#[derive(Debug, Default)]
pub(super) struct Confirmations(VecDeque<Confirmation>);

#[derive(Debug)]
struct Confirmation {
    sequence: u64,
    answer: Result<Routings>,
    /// Whether the next batch may be stored behind it.
    is_whole: bool,
}

impl Confirmations {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Roughly the bytes that the answers occupy.
    pub(super) fn weight(&self) -> u64 {
        self.0.iter().flat_map(|one| &one.answer).map(Routings::weight).sum()
    }

    fn get(&self, sequence: u64) -> Option<&Confirmation> {
        self.0.iter().find(|one| one.sequence == sequence)
    }

    /// The answer to a batch that is not new.
    pub(super) fn earlier_answer(&self, sequence: u64) -> Option<Result<Routings>> {
        let last = self.0.back().map(|last| last.sequence).filter(|&last| sequence <= last)?;
        let late = || Err(Error::invalid(format!("batch {sequence} came after batch {last}")));
        Some(self.get(sequence).map_or_else(late, |earlier| earlier.answer.clone()))
    }

    pub(super) fn was_whole(&self, sequence: u64) -> bool {
        self.get(sequence).is_some_and(|one| one.is_whole)
    }

    pub(super) fn push(&mut self, sequence: u64, answer: Result<Routings>, is_whole: bool) {
        if self.0.len() == limits::BATCHES_IN_FLIGHT {
            self.0.pop_front();
        }
        self.0.push_back(Confirmation { sequence, answer, is_whole });
    }

    /// A batch that failed has stored nothing, so after a restart it may as well be new.
    pub(super) fn save(&self) -> Vec<SavedAnswer> {
        let save =
            |one: &Confirmation| Some((one.sequence, one.answer.clone().ok()?, one.is_whole));
        self.0.iter().filter_map(save).collect()
    }

    pub(super) fn load(saved: Vec<SavedAnswer>) -> Self {
        let mut all = Self::default();
        for (sequence, routings, is_whole) in saved {
            all.push(sequence, Ok(routings), is_whole);
        }
        all
    }

    /// For a batch that follows none: its client has had the answer to each before it.
    pub(super) fn clear(&mut self) {
        self.0.clear();
    }
}
