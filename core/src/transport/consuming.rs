//! What a bus and a transport say to each other about deliveries.

use serde::{Deserialize, Serialize};

use super::timing::{Deferral, History};
use crate::{
    Envelope, Failure, PartitionBy, QueueName,
    capabilities::{Capabilities, Capability},
    limits,
    stats::is_zero,
};

/// The backend's name for one message in one queue. It stays the same across connections, and says
/// nothing of the order of messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Tag(pub u64, pub u64);

impl Tag {
    /// The tag so many places further on in a run.
    #[inline]
    pub(crate) fn plus(self, places: u64) -> Self {
        Self(self.0.wrapping_add(places), self.1)
    }
}

/// Tags that follow each other in their first number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TagRange {
    pub(crate) first: Tag,
    pub(crate) len: u64,
}

impl TagRange {
    pub(crate) fn iter(self) -> impl Iterator<Item = Tag> {
        (0..self.len).map(move |places| self.first.plus(places))
    }

    /// How many tags come before `tag`, if that is one of them.
    pub(crate) fn position(self, tag: Tag) -> Option<u64> {
        let position = tag.0.wrapping_sub(self.first.0);
        (position < self.len && tag.1 == self.first.1).then_some(position)
    }
}

impl From<Tag> for TagRange {
    fn from(first: Tag) -> Self {
        Self { first, len: 1 }
    }
}

/// A consumer to attach.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ConsumerSpec {
    /// The queue to consume.
    pub queue: QueueName,
    /// Tells this consumer from the others of its session. Attaching twice makes one consumer.
    pub id: u64,
    /// What stats call it.
    pub name: String,
    /// After a reconnect: the messages that the consumer knows it holds. It keeps those and its
    /// single-active turn. Any others that it was handed never arrived, and are
    /// [released](Verdict::Release). If the backend no longer has this consumer, its queue was
    /// deleted, and the call fails with [`queue_not_found`](super::queue_not_found).
    #[serde(default)]
    pub resume: Option<Vec<Tag>>,
    /// Whether it depends on [`Verdict::Defer`]. A backend that could not take that refuses it now.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub defers: bool,
    /// Whether it tells by [`Window::idle`] that the handlers of its suspects have returned. A suspect
    /// then goes to it as soon as all that it holds is idle, and is alone only until it is idle itself.
    /// That holds up to its last delivery, on which it is alone until it is settled.
    ///
    /// Successive suspects with the same count of deliveries may travel together: one more than the
    /// consumer has cleared so far, up to 1,024, and on their next delivery 32.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub clears_suspects: bool,
    /// Whether it is there for one message only. It then neither keeps nor ends a queue that
    /// [goes with its last consumer](crate::QueueSpec::auto_delete).
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub takes_one: bool,
    /// What its client does not know.
    #[serde(skip)]
    pub(crate) lacks: Capabilities,
}

impl ConsumerSpec {
    pub(crate) fn needs(&self) -> Option<Capability> {
        Capability::Scheduling.when(self.defers)
    }

    /// A new consumer.
    pub fn new(queue: QueueName, id: u64, name: impl Into<String>) -> Self {
        let (resume, defers, clears_suspects, takes_one, lacks) = Default::default();
        Self { queue, id, name: name.into(), resume, defers, clears_suspects, takes_one, lacks }
    }
}

/// How much a consumer may hold unsettled, in all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Window {
    /// It never holds more messages than this, unless it did already.
    pub messages: usize,
    /// It gets no more while it holds this many bytes.
    pub bytes: u64,
    /// How many messages it will still hold, if all of them are *idle*: their handler has returned, so
    /// they are no suspects if it dies now. Otherwise 0.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub idle: u32,
}

impl Window {
    /// A window of so many messages and [`limits::PREFETCH_BYTES`].
    pub fn of(messages: usize) -> Self {
        Self { messages, bytes: limits::PREFETCH_BYTES, idle: 0 }
    }
}

/// What a consumer must know of its queue, beyond its deliveries.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Terms {
    /// If the queue has partitions: messages that are alike in this are to be handled in order.
    pub partition_by: Option<PartitionBy>,
    /// How many of them are this consumer's, and so share its window.
    pub own_partitions: u32,
    /// It is to release all that it has not started.
    pub paused: bool,
    /// It holds nothing any more, and gets nothing. It can still be resumed, and closed.
    pub evicted: bool,
}

/// A message on its way to a consumer.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RawDelivery {
    /// What its outcome must name.
    pub tag: Tag,
    /// The message.
    pub message: Envelope,
    /// How often it has been delivered, this time included.
    pub deliveries: u32,
    /// If it has failed before, or can expire.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub history: Option<Box<History>>,
}

impl RawDelivery {
    /// Puts a delivery together.
    pub fn new(tag: Tag, message: Envelope, deliveries: u32) -> Self {
        Self { tag, message, deliveries, history: None }
    }
}

/// A consumer's last word on a delivery.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Outcome {
    /// The delivery.
    pub tag: Tag,
    /// What to do with it.
    pub verdict: Verdict,
}

impl Outcome {
    /// Puts an outcome together.
    pub fn new(tag: Tag, verdict: Verdict) -> Self {
        Self { tag, verdict }
    }
}

/// [`Outcome`]s in order, with equal verdicts on consecutive tags kept as one range.
#[derive(Clone, Debug, Default)]
pub struct Outcomes(Vec<(TagRange, Verdict)>);

impl Outcomes {
    #[inline]
    pub(crate) fn push(&mut self, tags: TagRange, verdict: Verdict) {
        match self.0.last_mut() {
            Some((last, same)) if last.first.plus(last.len) == tags.first && *same == verdict => {
                last.len += tags.len;
            }
            _ => self.0.push((tags, verdict)),
        }
    }

    pub(crate) fn append(&mut self, later: &mut Self) {
        self.0.append(&mut later.0);
    }

    pub(crate) fn release_instead_of_abandoning(&mut self) {
        for (_, verdict) in self.0.iter_mut().filter(|(_, verdict)| *verdict == Verdict::Abandon) {
            *verdict = Verdict::Release;
        }
    }

    pub(crate) fn remove_deferrals(&mut self) {
        self.0.retain(|(_, verdict)| !matches!(verdict, Verdict::Defer(_)));
    }

    pub(crate) fn clear(&mut self) {
        self.0.clear();
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn ranges(&self) -> &[(TagRange, Verdict)] {
        &self.0
    }

    pub(crate) fn tags(&self) -> impl Iterator<Item = Tag> {
        self.0.iter().flat_map(|(tags, _)| tags.iter())
    }

    /// An outcome for each message.
    pub fn to_vec(&self) -> Vec<Outcome> {
        let mut each = Vec::with_capacity(self.0.iter().map(|(tags, _)| tags.len as usize).sum());
        for (tags, verdict) in &self.0 {
            each.extend(tags.iter().map(|tag| Outcome::new(tag, verdict.clone())));
        }
        each
    }
}

impl FromIterator<Outcome> for Outcomes {
    fn from_iter<I: IntoIterator<Item = Outcome>>(each: I) -> Self {
        let mut outcomes = Self::default();
        each.into_iter().for_each(|outcome| outcomes.push(outcome.tag.into(), outcome.verdict));
        outcomes
    }
}

/// What to do with a delivered message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Verdict {
    /// Remove it.
    Ack,
    /// Put it back in its place, as if it had not been delivered.
    Release,
    /// Put it back with the delivery counted, as [`Consumer::close`](super::Consumer::close) does.
    /// It needs [`Abandoning`](super::Capability::Abandoning).
    Abandon,
    /// Move it to the dead letters. Past their bounds the oldest go, but never the newest.
    DeadLetter(Box<Failure>),
    /// Move it to the schedule, as if it had not been delivered. If it would be due only after it
    /// has expired, it expires now.
    Defer(Box<Deferral>),
    /// Its time ran out in the consumer. It may have failed there first. It is released instead if its
    /// time has since been made longer by over [`EXPIRY_TOLERANCE`](limits::EXPIRY_TOLERANCE).
    Expire(Option<Box<Failure>>),
}

impl Verdict {
    pub(crate) fn needs(&self) -> Option<Capability> {
        match self {
            Self::Ack | Self::Release | Self::DeadLetter(_) => None,
            Self::Abandon => Some(Capability::Abandoning),
            Self::Defer(_) | Self::Expire(_) => Some(Capability::Scheduling),
        }
    }

    /// The failure that it states.
    pub fn failure(&self) -> Option<&Failure> {
        match self {
            Self::Ack | Self::Release | Self::Abandon => None,
            Self::DeadLetter(failure) => Some(failure),
            Self::Defer(deferral) => deferral.failure.as_ref(),
            Self::Expire(failure) => failure.as_deref(),
        }
    }

    pub(crate) fn failure_mut(&mut self) -> Option<&mut Failure> {
        match self {
            Self::Ack | Self::Release | Self::Abandon => None,
            Self::DeadLetter(failure) => Some(failure),
            Self::Defer(deferral) => deferral.failure.as_mut(),
            Self::Expire(failure) => failure.as_deref_mut(),
        }
    }
}
