//! A message that has been started, and those that may follow it.

use super::schedule::Job;
use crate::{Envelope, FromPayload, HandlerError, Message, transport::Run};

/// A job that has been started, to be given back when it ends.
///
/// A quick handler that runs one message at a time also gets *followers*: the next messages of the
/// job's run. While it succeeds without waiting, it goes through them without telling its worker.
#[derive(Debug)]
pub struct Attempt {
    pub(super) job: Job,
    pub(super) slot: usize,
    pub(super) followers: Option<Run>,
    /// How many messages it has gone past.
    pub(super) passed: usize,
    pub(super) is_partitioned: bool,
}

impl Attempt {
    /// The message at hand.
    #[inline]
    pub fn message(&self) -> &Envelope {
        match (&self.followers, self.passed) {
            (Some(followers), passed @ 1..) => followers.message(passed - 1),
            _ => &self.job.delivery.message,
        }
    }

    /// How often that has been delivered.
    pub fn deliveries(&self) -> u32 {
        self.job.delivery.deliveries
    }

    /// Which attempt this is, from 1.
    pub fn number(&self) -> u32 {
        self.job.attempts
    }

    /// Counts the message at hand as handled and goes on to the next, if there is one.
    #[inline]
    pub fn pass(&mut self) -> bool {
        let has_next = self.followers.as_ref().is_some_and(|all| (self.passed as u64) < all.len());
        self.passed += usize::from(has_next);
        has_next
    }

    #[inline]
    pub(crate) fn passed(&self) -> usize {
        self.passed
    }

    /// Whether its queue has partitions.
    #[inline]
    pub(crate) fn is_partitioned(&self) -> bool {
        self.is_partitioned
    }

    pub(crate) fn has_followers(&self) -> bool {
        self.followers.is_some()
    }

    /// Decodes the message at hand. Trying again could not mend a failure here.
    #[inline]
    pub(crate) fn open<T: FromPayload>(&self) -> Result<Message<T>, HandlerError> {
        Message::open_to_handle(self.message().clone(), self.deliveries(), self.number())
    }

    /// How many messages it has, its followers included.
    pub fn count(&self) -> usize {
        1 + self.followers.as_ref().map_or(0, Run::len) as usize
    }

    /// All of those.
    pub fn messages(&self) -> impl Iterator<Item = &Envelope> {
        let followers =
            self.followers.iter().flat_map(|run| (0..run.len() as usize).map(|it| run.message(it)));
        std::iter::once(&self.job.delivery.message).chain(followers)
    }

    /// Makes the message at hand its job, and gives up the followers behind that.
    pub(super) fn take_unstarted(&mut self) -> Option<Run> {
        let message = self.message().clone();
        let passed = std::mem::take(&mut self.passed) as u64;
        self.job.place += passed;
        let delivery = &mut self.job.delivery;
        (delivery.tag, delivery.message) = (delivery.tag.plus(passed), message);
        let mut followers = self.followers.take()?;
        (passed == 0 || followers.split_front(passed).is_some()).then_some(followers)
    }
}
