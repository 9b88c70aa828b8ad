//! The state of one channel.

use std::collections::{BTreeMap, VecDeque};

use amq_protocol::protocol::basic;

use super::calls::{ConsumerId, Delivery};
use crate::exception::{Code, Result};

pub(super) struct Channel<D> {
    /// It has sent a close, and ignores all but the answer.
    pub(super) is_closing: bool,
    /// What an empty name stands for.
    pub(super) last_declared: Option<String>,
    /// How many publishes it has had, if they are confirmed.
    pub(super) publishes: Option<u64>,
    /// The publish whose content is arriving.
    pub(super) arriving: Option<Box<Arriving>>,
    pub(super) consumers: BTreeMap<ConsumerId, Consumer>,
    /// The limit for each consumer, and for all together. 0 is none.
    pub(super) prefetch: u16,
    pub(super) shared_prefetch: u16,
    pub(super) held_back: VecDeque<(ConsumerId, Delivery<D>)>,
    pub(super) unacknowledged: Unacknowledged<D>,
}

pub(super) struct Arriving {
    pub(super) method: basic::Publish,
    pub(super) header: Option<Header>,
    pub(super) body: Vec<u8>,
}

pub(super) struct Header {
    pub(super) body_bytes: usize,
    pub(super) encoded: bytes::Bytes,
    pub(super) properties: basic::AMQPProperties,
}

pub(super) struct Consumer {
    pub(super) tag: String,
    pub(super) acknowledges: bool,
    /// Its queue, if it takes direct replies.
    pub(super) reply_queue: Option<String>,
}

impl<D> Channel<D> {
    pub(super) fn new() -> Self {
        Self {
            is_closing: false,
            last_declared: None,
            publishes: None,
            arriving: None,
            consumers: BTreeMap::new(),
            prefetch: 0,
            shared_prefetch: 0,
            held_back: VecDeque::new(),
            unacknowledged: Unacknowledged { by_tag: BTreeMap::new(), last_tag: 0, prefetched: 0 },
        }
    }

    pub(super) fn queue_name(&self, stated: &str) -> Result<String> {
        let name = if stated.is_empty() { self.last_declared.clone() } else { Some(stated.into()) };
        name.ok_or_else(|| Code::NotFound.because("no previously declared queue; name one"))
    }

    pub(super) fn consumer_with(&self, tag: &str) -> Option<ConsumerId> {
        self.consumers.iter().find(|(_, consumer)| consumer.tag == tag).map(|(&id, _)| id)
    }

    pub(super) fn reply_queue(&self) -> Option<&str> {
        self.consumers.values().find_map(|consumer| consumer.reply_queue.as_deref())
    }

    /// The most that one of its consumers can have any use for.
    pub(super) fn consumer_prefetch(&self) -> u16 {
        let limits = [self.prefetch, self.shared_prefetch];
        limits.into_iter().filter(|&limit| limit > 0).min().unwrap_or(u16::MAX)
    }

    pub(super) fn has_room(&self) -> bool {
        self.shared_prefetch == 0 || self.unacknowledged.prefetched < self.shared_prefetch.into()
    }
}

/// The deliveries that the client has, by their tags.
pub(super) struct Unacknowledged<D> {
    /// With whether each came to a consumer, and so counts as prefetched.
    by_tag: BTreeMap<u64, (D, bool)>,
    last_tag: u64,
    prefetched: usize,
}

impl<D> Unacknowledged<D> {
    /// Keeps the delivery, if there is one to settle, under the next tag.
    pub(super) fn tag(&mut self, unsettled: Option<D>, is_prefetched: bool) -> u64 {
        self.last_tag += 1;
        if let Some(unsettled) = unsettled {
            self.by_tag.insert(self.last_tag, (unsettled, is_prefetched));
            self.prefetched += usize::from(is_prefetched);
        }
        self.last_tag
    }

    /// With `multiple`, also those before it, and 0 stands for all.
    pub(super) fn take(&mut self, tag: u64, multiple: bool) -> Result<Vec<D>> {
        let last = if multiple && tag == 0 { u64::MAX } else { tag };
        let is_known = (multiple && tag == 0) || self.by_tag.contains_key(&tag);
        Code::PreconditionFailed.unless(is_known, || format!("unknown delivery tag {tag}"))?;
        let taken = self.by_tag.extract_if(if multiple { 0 } else { tag }..=last, |_, _| true);
        let uncount = |(_, (unsettled, is_prefetched)): (_, (D, bool))| {
            self.prefetched -= usize::from(is_prefetched);
            unsettled
        };
        Ok(taken.map(uncount).collect())
    }

    pub(super) fn take_all(&mut self) -> Vec<D> {
        self.take(0, true).unwrap_or_default()
    }
}
