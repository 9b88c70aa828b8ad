//! Publishes by topic, in bounded memory.

use hashbrown::HashMap;

use crate::{Publishes, Topic, TopicStats, limits};

/// Counts publishes under the first 1,024 routed and the first 1,024 unrouted topics, and the rest
/// together. Many routed topics therefore cannot hide a mistyped one.
#[derive(Debug, Default)]
pub struct TopicCounts {
    named: HashMap<Topic, Publishes>,
    routed_rows: usize,
    unrouted_rows: usize,
    other: Publishes,
    other_unrouted: Vec<Topic>,
}

impl TopicCounts {
    /// Counts one publish.
    pub fn count(&mut self, topic: &Topic, unrouted: bool) {
        self.count_many(topic, unrouted, 1);
    }

    #[inline]
    pub(super) fn count_many(&mut self, topic: &Topic, unrouted: bool, publishes: u64) {
        let rows = if unrouted { &mut self.unrouted_rows } else { &mut self.routed_rows };
        let row = match self.named.get_mut(topic) {
            Some(row) => row,
            None if *rows < limits::COUNTED_TOPICS => {
                *rows += 1;
                self.named.entry(topic.clone()).or_default()
            }
            None if unrouted => {
                note_latest(&mut self.other_unrouted, topic);
                &mut self.other
            }
            None => &mut self.other,
        };
        row.published += publishes;
        row.unrouted += if unrouted { publishes } else { 0 };
    }

    /// The topics that are counted by name, in order.
    pub fn named(&self) -> Vec<TopicStats> {
        let row =
            |(topic, publishes): (&Topic, &Publishes)| TopicStats::new(topic.clone(), *publishes);
        let mut rows: Vec<_> = self.named.iter().map(row).collect();
        rows.sort_by(|a, b| a.topic.cmp(&b.topic));
        rows
    }

    /// All other topics together.
    pub fn other(&self) -> Publishes {
        self.other
    }

    /// The last few of those that matched no queue, the latest last.
    pub fn other_unrouted(&self) -> &[Topic] {
        &self.other_unrouted
    }
}

#[cold]
fn note_latest(latest: &mut Vec<Topic>, topic: &Topic) {
    latest.retain(|other| other != topic);
    latest.push(topic.clone());
    latest.drain(..latest.len().saturating_sub(limits::LATEST_UNROUTED));
}
